"""journal_entry's rules, on each kind of record."""

import json
import time
from dataclasses import asdict

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._journal.entry import JournalEntry
from ansible_collections.gpufleet.core.plugins.module_utils._journal.ledger import Attempt, Status
from ansible_collections.gpufleet.core.plugins.module_utils._providers.aws.blocks.plan import Extend
from ansible_collections.gpufleet.core.plugins.module_utils._providers.crusoe.pools.world import Request
from ansible_collections.gpufleet.core.plugins.module_utils._vm.world import Note
from unit.journal.test_journal_contract import KEY, connect, entries, repair, use_only

SENT_AT = 1_800_000_000
UNANSWERED = {
    "attempts": {"attempts": [asdict(Attempt("t1", "123", {"type": "p5"}, Status.SENT, SENT_AT))]},
    "extension": {"extension": asdict(Extend("cr-1", "cbe-1", "t1", SENT_AT))},
    "pool": {"request": asdict(Request("create", "t1", SENT_AT))},
}
HELD = {"attempts": [asdict(Attempt("t1", "123", {"type": "p5"}, Status.HELD, SENT_AT, "cr-1"))]}


@pytest.fixture
def url(monkeypatch, tmp_path):
    use_only(monkeypatch, tmp_path, {})
    return str(tmp_path)


@pytest.fixture
def write(tmp_path):
    def record(content, lease=None, **fields):
        path = tmp_path / KEY
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"format": 1, "nonce": "n", "lease": lease, "content": content} | fields))
        return path

    return record


def lease(seconds_left):
    return {"id": "l1", "host": "ops-1", "pid": 4711, "pid_space": "elsewhere", "expires": time.time() + seconds_left}


@pytest.mark.parametrize("kind", UNANSWERED)
def test_an_unanswered_request_is_listed_and_settled_once(url, write, kind):
    write(UNANSWERED[kind])
    [listed] = entries(url, kind="ec2-capacity-block", name="march")
    [request] = listed["requests"]

    results = [repair(url, "settled", token=request["token"], outcome="never_made") for _run in range(2)]

    assert (listed["uncertain"], request["sent_at"], listed["scope"]) == (True, "2027-01-15T08:00:00Z", ["us-east-2"])
    assert [(each["changed"], each["record"]["uncertain"]) for each in results] == [(True, False), (False, False)]
    assert ["may pay twice" in " ".join(each["warnings"]) for each in results] == [True, False]


def test_what_has_an_id_can_only_have_ended_and_leaves_a_tombstone(url, write):
    write(HELD | {"vms": {"cr-1": asdict(Note(protected=True, expires_at=SENT_AT))}})

    with pytest.raises(FleetError, match="cr-1, so it was made"):
        repair(url, "settled", token="t1", outcome="never_made")
    content = repair(url, "settled", token="t1", outcome="ended")["diff"]["after"][KEY]

    [vm] = entries(url)[0]["vms"]
    assert (content["attempts"][0]["status"], vm["protected"], vm["expires_at"]) == (
        "lost",
        True,
        "2027-01-15T08:00:00Z",
    )
    assert JournalEntry(connect(url), KEY, Deadline(1)).read() == content


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        ("settled", {"token": "t2", "outcome": "ended"}, "It has t1"),
        ("settled", {"token": "t1"}, "never_made or ended"),
        ("settled", {"token": "t1", "outcome": "ended", "seconds": 0.2}, "process 4711 on ops-1"),
        ("released", {}, "give lease_id: l1"),
        ("released", {"token": "t1"}, "goes with state: settled"),
        ("released", {"entry": "research/kind/nobody.json"}, "has no entry"),
        ("set_aside", {"entry": "../../outside.json"}, "has no entry"),
    ],
)
def test_a_refusal_changes_nothing(url, write, state, options, message):
    path = write(HELD, lease(60))
    before = path.read_bytes()

    with pytest.raises(FleetError, match=message):
        repair(url, state, **options)
    assert path.read_bytes() == before


def test_only_the_named_lease_or_a_lapsed_one_is_released(url, write):
    write(HELD, lease(60))
    other = repair(url, "released", lease_id="l0")
    write(HELD, lease(-1))
    lapsed = repair(url, "released")

    assert (other["changed"], other["warnings"]) == (False, ["The lease is not l0 but l1, so it stays."])
    assert (lapsed["changed"], lapsed["record"]["lease"], lapsed["record"]["requests"][0]["id"]) == (True, None, "cr-1")


def test_a_sound_record_is_not_set_aside(url, write):
    write(HELD)

    result = repair(url, "set_aside")

    assert (result["changed"], len(result["record"]["requests"])) == (False, 1)
    assert "is not damaged" in result["warnings"][0]


@pytest.mark.parametrize("state", ["released", "set_aside"])
def test_a_newer_record_is_listed_and_never_touched(url, write, state):
    before = (path := write(HELD, format=2)).read_bytes()

    with pytest.raises(FleetError, match="Upgrade the collection"):
        repair(url, state)
    assert (path.read_bytes(), entries(url)[0]["condition"]) == (before, "newer")


@pytest.mark.parametrize(
    "fields",
    [
        {"content": {"attempts": [{"token": "t1"}]}},
        {"content": {"attempts": None}},
        {"content": {"extension": {"surprise": 1}}},
        {"content": {"request": UNANSWERED["pool"]["request"] | {"sent_at": "noon"}}},
        {"content": {"vms": []}},
        {"content": {"vms": {"vm-1": {"expires_at": "soon"}}}},
        {"content": {"vms": {"vm-1": {"ending": "well"}}}},
        {"content": []},
        {"content": {}, "lease": lease(60) | {"expires": "soon"}},
        {"content": {}, "format": 0},
    ],
)
def test_damage_at_any_depth_is_listed_and_can_be_set_aside(url, write, fields):
    write(**fields)

    assert entries(url)[0]["condition"] == "damaged"
    assert repair(url, "set_aside")["record"]["condition"] == "sound"


def test_a_damaged_record_is_emptied_only_once_its_copy_is_there(url, write):
    before = (path := write([])).read_bytes()
    reason = repair(url, "set_aside", check=True)["plan"][0]["reason"]
    copy = path.with_name(reason.rpartition("/")[2])
    copy.write_text("edited since")

    with pytest.raises(FleetError, match="in the way"):
        repair(url, "set_aside")
    assert path.read_bytes() == before

    copy.write_bytes(before)
    assert repair(url, "set_aside")["record"]["condition"] == "sound"
