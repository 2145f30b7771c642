"""The remote stores: their contract, their faults, and a purchase through Ansible."""

from functools import partial

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core import limits
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import TRIES
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from unit.journal.test_journal_contract import KEY, StoreContract, connect, entries, repair, save_once, use_only

RESERVATION = {"fleet": "research", "name": "inference", "instance_types": ["g6e.4xlarge"], "settle_timeout": 0}
CREATE = "CreateCapacityReservation"


def awx_credential(cluster):
    return {"K8S_AUTH_HOST": cluster.url, "K8S_AUTH_API_KEY": cluster.token, "K8S_AUTH_SSL_CA_CERT": cluster.ca_file}


class TestS3(StoreContract):
    @pytest.fixture
    def url(self, lab, aws, monkeypatch, tmp_path):
        use_only(monkeypatch, tmp_path, lab.ansible.environment)
        return f"{aws.add_bucket()}/journal"

    @pytest.fixture
    def missing_url(self, url):
        return "s3://no-such-bucket/gpufleet"

    def test_an_object_is_held_to_the_limit(self, url, monkeypatch):
        save_once(url)
        monkeypatch.setattr(limits, "REPLY_BYTES", 10)

        with pytest.raises(FleetError, match="The reply from AWS is over"):
            connect(url).read(KEY)


class TestAzure(StoreContract):
    @pytest.fixture
    def url(self, azurite, monkeypatch, tmp_path):
        use_only(monkeypatch, tmp_path, azurite.environment)
        return azurite.add_container()

    @pytest.fixture
    def missing_url(self, url):
        return url.replace("/journal-", "/missing-")

    def test_a_wrong_key_is_an_error_and_not_an_empty_journal(self, url, azurite, monkeypatch):
        monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
        monkeypatch.setenv("AZURE_STORAGE_SERVICE_ENDPOINT", azurite.url)
        monkeypatch.setenv("AZURE_STORAGE_KEY", "d3Jvbmc=")

        with pytest.raises(FleetError, match="403"):
            connect(url).read(KEY)


@pytest.mark.cluster_admin
class TestKubernetes(StoreContract):
    @pytest.fixture
    def url(self, cluster, monkeypatch, tmp_path):
        use_only(monkeypatch, tmp_path, {"KUBECONFIG": cluster.kubeconfig})
        return "k8s://default/gpufleet"

    @pytest.fixture
    def missing_url(self, url):
        return "k8s://no-such-namespace"

    def test_an_unknown_context_is_an_error_and_not_the_current_one(self, url):
        with pytest.raises(FleetError, match="check the context"):
            connect(f"{url}?context=nowhere")


class TestGcs(StoreContract):
    """Its stand-in can be told to fail, so the journal's handling of faults is tested here too."""

    @pytest.fixture
    def url(self, gcs, monkeypatch, tmp_path):
        use_only(monkeypatch, tmp_path, gcs.environment)
        return gcs.add_bucket()

    @pytest.fixture
    def missing_url(self, url):
        return "gs://no-such-bucket/gpufleet"

    @pytest.mark.parametrize(
        ("ignored", "probe"), [(("create",), 2), (("replace",), 3), (("create", "replace"), 2)], ids=str
    )
    @pytest.mark.parametrize("fault", [None, "drop_request", "drop_reply"])
    def test_a_store_that_ignores_a_condition_is_refused(self, url, gcs, ignored, probe, fault):
        gcs.settings.ignored_conditions = ignored
        if fault:
            getattr(gcs, fault)("insert", nth=probe)

        with pytest.raises(FleetError, match="does not honour conditional writes"):
            save_once(url)
        assert [each["lease"] for each in entries(url)] == [None]

    def test_a_probe_that_never_arrives_does_not_pass_for_a_refused_one(self, url, gcs):
        gcs.settings.ignored_conditions = ("create",)
        gcs.drop_request("insert", nth=2, times=TRIES)

        with pytest.raises(FleetError, match="no answer"):
            save_once(url)
        assert [each["lease"] for each in entries(url)] == [None]

    @pytest.mark.parametrize("write", range(1, 6), ids=["lock", "probe 1", "probe 2", "save", "unlock"])
    @pytest.mark.parametrize("fault", ["drop_request", "drop_reply", "500 after acting"])
    def test_a_fault_in_any_write_is_sat_out(self, url, gcs, write, fault):
        inject = partial(gcs.fail, after_acting=True) if fault.startswith("500") else getattr(gcs, fault)
        inject("insert", nth=write)

        assert save_once(url) == {"saved": True}
        assert [each["lease"] for each in entries(url)] == [None]

    def test_a_write_limit_and_a_failed_read_are_sat_out(self, url, gcs):
        gcs.settings.seconds_between_writes = 0.2
        gcs.fail("get", status=503)

        assert save_once(url) == {"saved": True}

    def test_a_copy_that_was_turned_away_is_made_again(self, url, store, gcs):
        store.swap(KEY, b"damaged", None)
        gcs.fail("insert", status=412)

        repair(url, "set_aside")

        assert [store.read(key).data for key in store.keys(f"{KEY}.damaged")] == [b"damaged"]

    def test_a_refused_token_is_an_error_that_does_not_quote_it(self, url, monkeypatch):
        monkeypatch.setenv("GOOGLE_OAUTH_ACCESS_TOKEN", "c2VjcmV0")

        with pytest.raises(FleetError, match="Google refused the credentials") as caught:
            connect(url).read(KEY)
        assert "c2VjcmV0" not in str(caught.value)


def test_a_purchase_is_recorded_in_each_remote_store_under_awx(aws, ansible, azurite, gcs, cluster):
    journals = [aws.add_bucket(), azurite.add_container(), gcs.add_bucket(), "k8s://gpufleet-journal"]
    awx = {"JOB_ID": "42", "AWX_HOST": "https://awx.invalid"}
    tasks = []
    for number, journal in enumerate(journals):
        tasks.append(
            {"gpufleet.core.ec2_capacity_reservation": RESERVATION | {"name": f"r{number}", "journal": journal}}
        )
        tasks.append({"gpufleet.core.journal_entry_info": {"journal": journal}})
    tasks.append({"gpufleet.core.ec2_capacity_reservation": RESERVATION})
    play = {"hosts": "localhost", "gather_facts": False, "tasks": tasks}

    run = ansible.playbook([play], [], env=awx | azurite.environment | gcs.environment | awx_credential(cluster))

    listed = [entry for task in run.tasks for entry in task["result"].get("entries", [])]
    assert [(entry["name"], entry["lease"]) for entry in listed] == [(f"r{n}", None) for n in range(4)], run.output
    assert {entry["requests"][-1]["id"] for entry in listed} == {each.id for each in aws.ec2.live_reservations()}
    assert "vanish with the job" in run.result["msg"]


def test_nothing_is_bought_on_a_store_that_ignores_conditions(aws, ansible, gcs):
    gcs.settings.ignored_conditions = ("create", "replace")

    result = ansible.module("ec2_capacity_reservation", journal=gcs.add_bucket(), env=gcs.environment, **RESERVATION)

    assert "does not honour conditional writes" in result["msg"]
    assert aws.writes() == []


def test_a_person_settles_what_a_killed_run_left(aws, ansible):
    victim = []
    aws.before(CREATE, lambda _call: victim[0].kill(), lose=True)
    victim.append(ansible.start_module("ec2_capacity_reservation", **RESERVATION))
    assert victim[0].wait().rc == -9
    [entry] = ansible.module("journal_entry_info", fleet="research")["entries"]
    [request] = entry["requests"]
    assert (entry["uncertain"], entry["lease"]["lapsed"]) == (True, True)

    settled = ansible.module(
        "journal_entry", entry=entry["location"], state="settled", token=request["token"], outcome="never_made"
    )
    # Unsettled, this run would look for the token for an hour.
    bought = ansible.module("ec2_capacity_reservation", **RESERVATION | {"settle_timeout": 3600, "wait_timeout": 30})

    assert settled["changed"], settled
    assert not bought["failed"], bought["msg"]
    assert [each.id for each in aws.ec2.live_reservations()] == [bought["reservation"]["id"]]
