import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._journal.entry import JournalEntry, record_key
from ansible_collections.gpufleet.core.plugins.module_utils._journal.stores.directory import DirectoryStore
from hypothesis import given, settings
from hypothesis import strategies as st


def entry(directory, seconds=30):
    return JournalEntry(DirectoryStore(directory), "record.json", Deadline(seconds))


def edit_lease(directory, **fields):
    path = directory / "record.json"
    record = json.loads(path.read_text())
    record["lease"] |= fields
    path.write_text(json.dumps(record))


def test_holders_take_turns(tmp_path):
    def count(_):
        mine = entry(tmp_path)
        mine.lock()
        mine.save({"count": mine.read().get("count", 0) + 1})
        mine.unlock()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(count, range(16)))

    assert entry(tmp_path).read() == {"count": 16}


def test_a_live_holder_is_waited_for_and_named(tmp_path):
    entry(tmp_path).lock()

    with pytest.raises(FleetError, match=r"waiting for another run \(process \d+"):
        entry(tmp_path, seconds=0.3).lock()


def test_a_dead_holders_lease_frees_itself(tmp_path):
    holder = entry(tmp_path)
    holder.lock()
    holder.save({"kept": True})
    with subprocess.Popen([sys.executable, "-c", ""]) as finished:
        finished.wait()
    edit_lease(tmp_path, pid=finished.pid)

    successor = entry(tmp_path, seconds=0)
    successor.lock()

    assert successor.read() == {"kept": True}


def test_a_stalled_holder_cannot_write_after_a_takeover(tmp_path):
    stalled, successor = entry(tmp_path), entry(tmp_path)
    stalled.lock()
    edit_lease(tmp_path, expires=0)
    successor.lock()
    successor.save({"by": "successor"})

    with pytest.raises(FleetError, match="Another run took over"):
        stalled.save({"by": "stalled"})
    assert entry(tmp_path).read() == {"by": "successor"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "damaged"), ('{"format": 1', "damaged"), ("[]", "damaged"), ('{"format": 2}', "Upgrade the collection")],
)
def test_an_unreadable_record_stops_the_run_and_is_left_alone(tmp_path, text, message):
    (tmp_path / "record.json").write_text(text)

    with pytest.raises(FleetError, match=message):
        entry(tmp_path).lock()
    assert (tmp_path / "record.json").read_text() == text


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_any_name_stays_one_path_segment(parts):
    segments = record_key(*parts).removesuffix(".json").split("/")

    assert len(segments) == len(parts)
    assert not {"", ".", ".."} & set(segments)
