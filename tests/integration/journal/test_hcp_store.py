"""The journal in HCP Terraform: the stores' contract, and the traps of a lock that belongs to a user."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError, TimedOut
from ansible_collections.gpufleet.core.plugins.module_utils._journal import send
from ansible_collections.gpufleet.core.plugins.module_utils._journal.entry import JournalEntry
from ansible_collections.gpufleet.core.plugins.module_utils._journal.store import Conflict
from ansible_collections.gpufleet.core.plugins.module_utils._providers.hcp import lock
from ansible_collections.gpufleet.core.plugins.module_utils._providers.hcp import store as hcp_store
from ansible_collections.gpufleet.core.plugins.module_utils._providers.journals import open_journal
from jsonschema import Draft202012Validator
from lab.stores.hcp import MEDIA_TYPE, ORGANIZATION_TOKEN, OTHER_TOKEN, ROOT, TOKEN, USERS, Hcp, Settings
from lab.web import Instead, Reply
from unit.journal.test_journal_contract import KEY, StoreContract, connect, entries, save_once, use_only
from vm_driver import actions

ANN, BOB = USERS[TOKEN], USERS[OTHER_TOKEN]
OTHER_KEY = "research/kind/other.json"
# A new journal's first writes, by number.
WRITES = {"empty state": 1, "same serial": 2, "older serial": 3, "lease": 4, "save": 5, "lease back": 6}
FOREIGN = {"version": 4, "serial": 7, "lineage": "theirs", "outputs": {}, "resources": []}


@pytest.fixture(scope="class")
def service():
    with Hcp() as running:
        yield running


@pytest.fixture
def hcp(service):
    service.reset()
    return service


@pytest.fixture
def url(hcp, monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, hcp.environment)
    hcp.add_workspace("journal-2")
    return hcp.add_workspace()


@pytest.fixture
def workspace(hcp, url):
    return hcp.workspaces["journal"]


@pytest.fixture
def used(hcp, url):
    """A store that has written once, and so has tested the service."""
    store = connect(url)
    store.swap("research/kind/first.json", b"first", None)
    hcp.forget_calls()
    return store


@pytest.fixture
def hasty(url, monkeypatch):
    """A store that waits for a second at most."""
    monkeypatch.setattr(hcp_store, "LEAST_SECONDS", 1)
    return open_journal({"journal": url}, Deadline(0)).store


def reason(expires_in):
    return f"gpufleet.core lock 1, turn {'0' * 32}, expires {int(time.time() + expires_in)}, process 7 on laptop"


def instead(reply):
    def answer(_call):
        raise Instead(reply)

    return answer


class TestContract(StoreContract):
    @pytest.fixture
    def missing_url(self, url):
        return "hcp://acme/no-such-workspace"


@pytest.mark.parametrize(
    "settings",
    [
        Settings(same_serial=412, older_serial=409, not_locked=412, link="direct", takes_replays=False),
        Settings(same_serial=422, older_serial=422, link="signed", shows_rights=False),
        Settings(finalizing_seconds=0.05),
    ],
    ids=["swapped", "422", "slow"],
)
def test_it_works_whichever_way_the_unconfirmed_facts_fall(hcp, url, workspace, settings):
    hcp.settings = settings

    assert save_once(url) == {"saved": True}
    assert ([each["lease"] for each in entries(url)], workspace.holder) == ([None], None)


class TestSerials:
    @pytest.mark.parametrize(("ignored", "probe"), [("same_serial", 2), ("older_serial", 3)])
    @pytest.mark.parametrize("fault", [None, "drop_request", "drop_reply"])
    def test_a_service_that_takes_a_stale_one_is_refused_every_time(self, hcp, url, workspace, ignored, probe, fault):
        setattr(hcp.settings, ignored, None)
        if fault:
            getattr(hcp, fault)("write", nth=probe)

        for _run in range(3):
            with pytest.raises(FleetError, match="does not honour conditional writes"):
                save_once(url)
        assert (entries(url), workspace.holder) == ([], None)

    def test_a_probe_that_lands_loses_no_record(self, hcp, url, used):
        hcp.settings.older_serial = None

        with pytest.raises(FleetError, match="does not honour conditional writes"):
            save_once(url)
        assert connect(url).read("research/kind/first.json").data == b"first"

    def test_a_probe_that_never_arrives_does_not_pass_for_a_refused_one(self, hcp, url, used, workspace):
        hcp.drop_request("write", times=None)

        with pytest.raises(FleetError, match="No answer"):
            connect(url).swap(KEY, b"x", None)
        serials = {call.params["body"]["data"]["attributes"]["serial"] for call in hcp.calls("write")}
        assert (serials, workspace.holder) == ({workspace.current.serial}, None)

    def test_a_probe_refused_for_want_of_the_lock_proves_nothing(self, hcp, url, used, workspace):
        hcp.settings.same_serial = None
        hcp.before("write", lambda _call: workspace.set_lock(None))
        # Another run on the token locks again, so that the real write would be taken.
        hcp.after("write", lambda _call: workspace.set_lock(ANN, reason(-5)), nth=2)

        with pytest.raises(FleetError, match="does not honour conditional writes"):
            connect(url).swap(KEY, b"x", None)

    def test_a_write_that_is_always_refused_ends_the_run(self, hcp, used, workspace):
        hcp.fail("write", status=409, times=None)

        with pytest.raises(FleetError, match="409"):
            used.swap(KEY, b"x", None)
        assert workspace.holder is None


class TestRunsOnOneToken:
    def overtake(self, hcp, url, workspace, key):
        """While the next write is on its way, a run breaks its lock and writes, and a third one locks."""

        def act(_call):
            workspace.set_lock(None)
            connect(url).swap(key, b"theirs", None)
            workspace.set_lock(ANN, reason(-5))

        hcp.before("write", act)

    def test_a_stalled_write_does_not_undo_one_to_another_record(self, hcp, url, used, workspace):
        self.overtake(hcp, url, workspace, OTHER_KEY)

        used.swap(KEY, b"ours", None)

        assert hcp.calls("write")[0].error == "stale"
        assert [connect(url).read(key).data for key in (KEY, OTHER_KEY)] == [b"ours", b"theirs"]

    def test_a_stalled_write_loses_to_one_to_the_same_record(self, hcp, url, used, workspace):
        self.overtake(hcp, url, workspace, KEY)

        with pytest.raises(Conflict):
            used.swap(KEY, b"ours", None)
        assert used.read(KEY).data == b"theirs"

    def test_a_stalled_first_write_does_not_empty_the_journal(self, hcp, url, workspace):
        self.overtake(hcp, url, workspace, OTHER_KEY)

        connect(url).swap(KEY, b"ours", None)

        assert connect(url).keys("") == [KEY, OTHER_KEY]

    def test_no_update_is_lost_while_locks_are_released_under_their_holders(self, hcp, url, used, workspace):
        def count(number):
            store = connect(url)
            store.swap(f"own/{number}", b"", None)
            entry = JournalEntry(store, KEY, Deadline(60))
            entry.lock()
            entry.save({"count": entry.read().get("count", 0) + 1})
            entry.unlock()

        def stall(_call):
            if workspace.holder:
                workspace.reason = reason(-5)
            time.sleep(0.15)

        for nth in range(3, 24, 4):
            hcp.before("write", stall, nth=nth)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(4)))

        assert (JournalEntry(used, KEY, Deadline(5)).read(), len(used.keys("own/"))) == ({"count": 4}, 4)
        serials = [each.serial for each in workspace.versions]
        assert serials == sorted(set(serials))


class TestLocks:
    def test_a_killed_runs_lock_is_broken_once_it_has_expired(self, hcp, used, workspace):
        used.swap(OTHER_KEY, b"x", None)
        expires = int(time.time()) + 1
        left = hcp.calls("lock")[0].params["body"]["reason"]
        workspace.set_lock(ANN, re.sub(r"expires \d+", f"expires {expires}", left))

        used.swap(KEY, b"x", None)

        assert time.time() > expires
        assert (workspace.holder, hcp.calls("force_unlock")) == (None, [])

    def test_a_clock_that_ran_ahead_does_not_make_a_lock_last(self, used, workspace, monkeypatch):
        monkeypatch.setattr(lock, "LOCK_SECONDS", 0.3)
        workspace.set_lock(ANN, reason(86400))

        assert used.swap(KEY, b"x", None) == used.read(KEY).version

    @pytest.mark.parametrize(
        ("holder", "why", "awaited"),
        [
            (ANN, None, "user-ann to unlock"),
            (ANN, f"Stop! Keep: {reason(-5)}", "user-ann to unlock"),
            (ANN, reason(3600), "a turn to write"),
            (BOB, reason(-5), "dead run of user-bob .* workspace admin"),
        ],
        ids=["a person's", "a person's that quotes ours", "a live run's", "another user's run's"],
    )
    def test_any_other_lock_is_waited_for_and_stops_no_reader(self, hcp, used, hasty, workspace, holder, why, awaited):
        workspace.set_lock(holder, why)

        with pytest.raises(TimedOut, match=awaited):
            hasty.swap(KEY, b"x", None)
        assert (workspace.holder, workspace.reason) == (holder, why)
        assert hasty.keys("") == ["research/kind/first.json"]

    @pytest.mark.parametrize("moment", ["write", "unlock"])
    def test_a_lock_that_a_person_took_after_ours_is_not_released(self, hcp, used, workspace, moment):
        hcp.after(moment, lambda _call: workspace.set_lock(ANN, "maintenance"))
        hcp.drop_reply("unlock")

        used.swap(KEY, b"x", None)

        assert workspace.reason == "maintenance"

    def test_a_throttled_unlock_is_not_sent_again_blindly(self, hcp, used, workspace):
        hcp.before("unlock", lambda _call: workspace.set_lock(ANN, "maintenance"))
        hcp.fail("unlock", status=429)

        used.swap(KEY, b"x", None)

        assert workspace.reason == "maintenance"

    def test_a_failure_to_unlock_does_not_hide_the_write(self, hcp, used, monkeypatch):
        monkeypatch.setattr(lock, "RELEASE_SECONDS", 0.2)
        hcp.fail("unlock", status=503, times=None)

        assert used.swap(KEY, b"x", None) == used.read(KEY).version

    def test_a_run_past_its_deadline_still_writes_and_unlocks(self, hcp, url, workspace):
        hcp.fail("unlock", status=503)
        store = open_journal({"journal": url}, Deadline(0)).store

        assert (store.swap(KEY, b"x", None), workspace.holder) == (store.read(KEY).version, None)

    def test_a_service_that_hides_the_reason_is_refused_and_left_unlocked(self, hcp, url, workspace):
        hcp.settings.shows_reason = False

        with pytest.raises(FleetError, match="does not show why"):
            save_once(url)
        assert (workspace.holder, workspace.versions) == (None, [])

    def test_a_request_is_not_sent_on_a_record_that_waited_long_for_the_lock(self, used, workspace, monkeypatch):
        def purchase():
            ages.append(time.time() - entry.read()["sent_at"])
            return "id"

        monkeypatch.setattr(send, "FRESH_SECONDS", 0.5)
        entry, ages = JournalEntry(used, KEY, Deadline(30)), []
        entry.lock()
        workspace.set_lock(ANN, "maintenance")
        threading.Timer(0.8, workspace.set_lock, [None]).start()

        send.send_once(entry, "for a VM", purchase, lambda sent: entry.save({"sent_at": sent.at}))

        assert [age < 0.8 for age in ages] == [True]


class TestFaults:
    @pytest.mark.parametrize(
        ("operation", "nth", "fault"),
        [
            *product(["write"], WRITES.values(), ["drop_request", "drop_reply"]),
            *product(["lock", "unlock"], [2], ["drop_request", "drop_reply", "500 after acting", "429"]),
            *product(["write"], [WRITES["save"]], ["500 after acting", "429"]),
            *product(["show", "current"], [3], ["drop_reply"]),
        ],
    )
    def test_a_fault_in_any_call_is_sat_out(self, hcp, url, workspace, operation, nth, fault):
        faults = {"500 after acting": partial(hcp.fail, after_acting=True), "429": partial(hcp.fail, status=429)}
        hook = (faults.get(fault) or getattr(hcp, fault))(operation, nth=nth)

        assert (save_once(url), hook.fired) == ({"saved": True}, 1)
        assert ([each["lease"] for each in entries(url)], workspace.holder) == ([None], None)
        assert len(workspace.versions) == len(WRITES) - 2

    def test_a_lost_reply_is_read_back_although_the_state_has_moved_on(self, hcp, url, used, workspace):
        def move_on(_call):
            workspace.set_lock(None)
            connect(url).swap(OTHER_KEY, b"theirs", None)

        hcp.after("write", move_on)
        hcp.drop_reply("write")

        assert used.swap(KEY, b"ours", None) == connect(url).read(KEY).version

    def test_a_lost_reply_is_read_back_when_the_state_is_slow_to_show(self, hcp, used, workspace):
        hcp.settings.finalizing_seconds, before = 0.3, len(workspace.versions)
        hcp.drop_reply("write")

        assert used.swap(KEY, b"ours", None) == used.read(KEY).version
        assert len(workspace.versions) == before + 1

    def test_a_run_reads_its_own_write_even_if_it_gave_up_unlocking(self, hcp, used, monkeypatch):
        monkeypatch.setattr(lock, "RELEASE_SECONDS", 0)
        hcp.settings.finalizing_seconds = 0.3

        assert used.swap(KEY, b"ours", None) == used.read(KEY).version


class TestWorkspaces:
    def refused(self, hcp, url, message):
        hcp.forget_calls()
        for use in (lambda s: s.read(KEY), lambda s: s.keys(""), lambda s: s.swap(KEY, b"x", None)):
            with pytest.raises(FleetError, match=message) as caught:
                use(connect(url))
            assert "hunter2" not in str(caught.value)
        assert hcp.writes() == []

    @pytest.mark.parametrize(
        ("fields", "message"),
        [
            ({"resources": [{"mode": "managed", "instances": [{"password": "hunter2"}]}]}, "manages resources"),
            ({"outputs": {"password": {"value": "hunter2"}}}, "not a journal's"),
            ({}, "not a journal's"),
            ({"outputs": {"gpufleet_journal": {"value": "hunter2"}}}, "damaged"),
            ({"outputs": {"gpufleet_journal": {"value": '{"format": 1, "records": []}'}}}, "damaged"),
            ({"outputs": {"gpufleet_journal": {"value": '{"format": 2}'}}}, "Upgrade the collection"),
        ],
    )
    def test_a_state_that_is_not_ours_is_refused_untouched(self, hcp, url, workspace, fields, message):
        workspace.put_state(FOREIGN | fields)

        self.refused(hcp, url, message)

    @pytest.mark.parametrize(
        ("name", "value", "message"),
        [
            ("resource_count", 3, "manages resources"),
            ("execution_mode", "remote", "execution mode to Local"),
            ("denied", {"can-read-state-versions"}, "may not read"),
        ],
    )
    def test_an_unfit_workspace_is_refused_before_its_state_is_read(self, hcp, url, workspace, name, value, message):
        setattr(workspace, name, value)

        self.refused(hcp, url, message)
        assert hcp.calls("current") == []

    def test_a_state_that_is_hidden_is_not_an_empty_journal(self, hcp, url, used, workspace):
        hcp.settings.shows_rights, workspace.denied = False, {"can-read-state-versions"}

        self.refused(hcp, url, "404.*rights to read")

    def test_resources_that_arrive_just_before_our_lock_are_kept(self, hcp, used, workspace):
        state = json.loads(workspace.current.data)
        hcp.before("lock", lambda _call: workspace.put_state(state | {"serial": 9, "resources": [{"mode": "managed"}]}))

        with pytest.raises(FleetError, match="manages resources"):
            used.swap(KEY, b"x", None)
        assert (hcp.calls("write"), workspace.holder) == ([], None)

    def test_a_workspace_made_anew_under_a_run_is_not_an_empty_journal(self, hcp, used):
        hcp.add_workspace()

        with pytest.raises(FleetError, match="must exist"):
            used.read(KEY)

    def test_format_1_opens(self, url, workspace):
        value = '{"format": 1, "nonce": "n", "records": {"a/b/c.json": {"data": "{}\\udcff", "version": "v1"}}}'
        workspace.put_state(FOREIGN | {"outputs": {"gpufleet_journal": {"value": value, "type": "string"}}})

        connect(url).swap(KEY, b"x", None)

        stored = connect(url).read("a/b/c.json")
        assert (stored.data, stored.version, workspace.current.lineage) == (b"{}\xff", "v1", "theirs")


class TestTokens:
    @pytest.mark.parametrize("link", ["redirect", "signed"])
    def test_the_token_does_not_follow_a_link_to_another_host(self, hcp, url, used, link):
        hcp.settings.link = link

        assert connect(url).keys("") == ["research/kind/first.json"]
        assert [call.params["authorization"] for call in hcp.calls("archive")] == [None]

    def test_a_redirect_of_the_api_is_not_followed(self, hcp, url):
        hcp.before("show", instead(Reply(302, b"", {"Location": hcp.archive_url})))

        with pytest.raises(FleetError, match="302"):
            connect(url).read(KEY)
        assert hcp.calls("archive") == []

    @pytest.mark.parametrize("location", ["file:///no-such-state", "http://[", "hosted_state"])
    def test_a_bad_or_endless_link_is_an_error(self, hcp, url, used, location):
        hcp.before("download", instead(Reply(302, b"", {"Location": location})), times=None)

        with pytest.raises(FleetError, match="gave a link"):
            connect(url).read(KEY)

    def test_a_failed_download_is_no_empty_journal_and_shows_no_signature(self, hcp, url, used):
        hcp.fail("archive", status=404)

        with pytest.raises(FleetError, match="404") as caught:
            connect(url).read(KEY)
        assert "signature" not in str(caught.value)

    @pytest.mark.parametrize(
        ("token", "message"),
        [("wrong-hunter2", "401. Check TFE_TOKEN"), ("hunter2\nx", "line break"), (ORGANIZATION_TOKEN, "a team's")],
    )
    def test_a_bad_token_is_an_error_that_does_not_quote_it(self, url, workspace, monkeypatch, token, message):
        monkeypatch.setenv("TFE_TOKEN", token)

        with pytest.raises(FleetError, match=message) as caught:
            save_once(url)
        assert token.split()[0] not in str(caught.value)
        assert workspace.holder is None

    def test_a_token_that_only_reads_lists_and_never_locks(self, hcp, url, used, workspace):
        workspace.denied = {"can-create-state-versions"}

        with pytest.raises(FleetError, match="may not write"):
            save_once(url)
        assert (len(entries(url)), hcp.writes()) == (1, [])

    def test_terraforms_variable_counts_only_for_its_own_host(self, hcp, url, monkeypatch):
        monkeypatch.delenv("TFE_TOKEN")
        monkeypatch.setenv("TF_TOKEN_app_terraform_io", TOKEN)
        with pytest.raises(FleetError, match="Set TFE_TOKEN or TF_TOKEN_127_0_0_1"):
            connect(url)

        monkeypatch.setenv("TF_TOKEN_127_0_0_1", OTHER_TOKEN)
        monkeypatch.setenv("TFE_ADDRESS", f"{hcp.url}/api/v2/")

        assert connect(url).keys("") == []
        assert {call.account for call in hcp.calls()} == {BOB}

    @pytest.mark.parametrize(
        ("variables", "message"),
        [
            ({"TFE_HOSTNAME": "my-tfe.invalid"}, "or TF_TOKEN_my__tfe_invalid"),
            ({"TFE_HOSTNAME": "My-tfe.invalid", "TF_TOKEN_my__tfe_invalid": "hunter2 x"}, "holds a space"),
            ({"TFE_ADDRESS": "https://me:hunter2@tfe.invalid"}, "not a plain URL"),
            ({"TFE_ADDRESS": "https://tfe.invalid:99999"}, "not a plain URL"),
        ],
    )
    def test_the_address_and_its_token_are_checked_on_opening(self, monkeypatch, tmp_path, variables, message):
        use_only(monkeypatch, tmp_path, variables)

        with pytest.raises(FleetError, match=message) as caught:
            connect("hcp://acme/journal")
        assert "hunter2" not in str(caught.value)


def test_requests_and_replies_fit_the_vendors_description(test_data, hcp, url):
    def problems(described, value):
        schema = described["content"][MEDIA_TYPE]["schema"] | {"components": document["components"]}
        return [error.message for error in Draft202012Validator(schema).iter_errors(without_nulls(value))]

    def without_nulls(value):
        """Drop nulls, which the description allows by a keyword that JSON Schema lacks."""
        return {k: without_nulls(v) for k, v in value.items() if v is not None} if isinstance(value, dict) else value

    document = json.loads((test_data / "hcp-terraform/openapi-v2-beta.json").read_text())
    save_once(url)
    calls = hcp.calls(lambda call: call.params.get("path", "").startswith(ROOT))

    assert {call.operation for call in calls} == {"show", "current", "lock", "write", "unlock"}
    for call in calls:
        [route] = [
            methods[call.params["method"].lower()]
            for path, methods in document["paths"].items()
            if re.fullmatch(ROOT + re.sub(r"{\w+}", "[^/]+", path), call.params["path"])
        ]
        replies = route["responses"]
        assert problems(replies.get(str(call.reply.status), replies["default"]), json.loads(call.reply.body)) == []
        assert call.params["body"] is None or problems(route["requestBody"], call.params["body"]) == []


@pytest.mark.parametrize("vms", ["lyceum"], indirect=True)
class TestBuying:
    def test_a_plan_writes_nothing_and_three_runs_on_one_token_buy_one_vm(self, hcp, url, vms, workspace):
        assert "create" in actions(vms.converge(journal=url, check=True))
        assert hcp.writes() == []

        runs = [vms.process(journal=url) for _run in range(3)]
        for run in runs:
            run.start()
        for run in runs:
            run.join(40)

        assert ([run.exitcode for run in runs], len(vms.live_ids()), workspace.holder) == ([0] * 3, 1, None)

    @pytest.mark.parametrize("moment", ["before", "after"])
    def test_a_run_killed_with_the_lock_is_followed_by_one_that_buys_once(self, hcp, url, vms, monkeypatch, moment):
        monkeypatch.setattr(lock, "LOCK_SECONDS", 1)
        victim = vms.process(journal=url)
        plant = partial(hcp.before, lose=True) if moment == "before" else hcp.after
        plant(lambda call: call.operation == "write" and bool(vms.live_ids()), lambda _call: victim.kill())
        victim.start()
        victim.join(20)
        assert (victim.exitcode, hcp.workspaces["journal"].holder) == (-9, ANN)

        assert [vms.converge(journal=url)["vm"]["id"]] == vms.live_ids()

    def test_nothing_is_bought_where_serials_are_ignored(self, hcp, url, vms):
        hcp.settings.same_serial = None

        assert "does not honour conditional writes" in vms.run(journal=url)["msg"]
        assert vms.live_ids() == []


def test_a_purchase_through_ansible_is_recorded_and_shows_no_token(aws, ansible, hcp):
    options = {"fleet": "research", "name": "inference", "instance_types": ["g6e.4xlarge"], "settle_timeout": 0}
    buy = {"gpufleet.core.ec2_capacity_reservation": options}
    tasks = [buy | {"check_mode": True}, buy, buy, {"gpufleet.core.journal_entry_info": {}}]
    variables = {"JOB_ID": "42", "AWX_HOST": "https://awx.invalid", "GPUFLEET_JOURNAL": hcp.add_workspace()}

    run = ansible.playbook(
        [{"hosts": "localhost", "gather_facts": False, "tasks": tasks}], [], "-vvv", env=variables | hcp.environment
    )

    assert [task["result"].get("changed") for task in run.tasks] == [True, True, False, False], run.output
    [entry] = run.result["entries"]
    assert entry["location"].startswith("hcp://acme/journal/research/")
    assert [entry["requests"][-1]["id"]] == [each.id for each in aws.ec2.live_reservations()]
    assert TOKEN not in run.output
