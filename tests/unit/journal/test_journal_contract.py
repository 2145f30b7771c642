"""What every journal store must do. A subclass gives the fixtures `url`, of an empty journal, and `missing_url`."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.policy import Policy
from ansible_collections.gpufleet.core.plugins.module_utils._core.runner import Runner
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.records.entries import list_entries
from ansible_collections.gpufleet.core.plugins.module_utils._fleet.records.reconciler import RepairReconciler
from ansible_collections.gpufleet.core.plugins.module_utils._journal.entry import JournalEntry, record_key
from ansible_collections.gpufleet.core.plugins.module_utils._journal.store import Conflict, Stored
from ansible_collections.gpufleet.core.plugins.module_utils._providers.journals import open_journal

KEY = "research/ec2-capacity-block/us-east-2/march.json"


def use_only(monkeypatch, home, variables):
    """The stores run in this process, so none of the developer's own credentials or proxies may stay in it."""
    for name in [name for name in os.environ if name not in ("PATH", "PYTEST_CURRENT_TEST")]:
        monkeypatch.delenv(name)
    for name, value in {**variables, "HOME": home}.items():
        monkeypatch.setenv(name, str(value))


def connect(url):
    return open_journal({"journal": url}, Deadline(60)).store


def save_once(url):
    entry = JournalEntry(connect(url), KEY, Deadline(30))
    entry.lock()
    entry.save({"saved": True})
    entry.unlock()
    return entry.read()


def entries(url, **filters):
    return list_entries({"journal": url, "fleet": None, "kind": None, "name": None} | filters, Deadline(60))["entries"]


def repair(url, state, entry=KEY, check=False, seconds=30, **options):
    unset = dict.fromkeys(["lease_id", "token", "outcome"])
    deadline = Deadline(seconds)
    reconciler = RepairReconciler(unset | {"journal": url, "entry": entry, "state": state} | options, deadline)
    runner = Runner(reconciler, Policy(check_mode=check), deadline)
    runner.run()
    return runner.result(with_diff=True)


class StoreContract:
    @pytest.fixture
    def store(self, url):
        return connect(url)

    def test_a_new_journal_is_empty(self, store):
        assert (store.read(KEY), store.keys("")) == (None, [])

    def test_what_is_written_is_read_with_its_version(self, url, store):
        version = None
        for data in (b'{"a": 1}', "gr\u00fc\u00dfe\r\n".encode(), b"\xff\x00", b""):
            previous, version = version, store.swap(KEY, data, version)

            assert version != previous
            assert connect(url).read(KEY) == Stored(data, version)

    def test_a_write_from_any_other_version_is_refused(self, store):
        stale = store.swap(KEY, b"first", None)
        current = store.swap(KEY, b"second", stale)

        for expected in (None, stale, store.unknown_version):
            with pytest.raises(Conflict):
                store.swap(KEY, b"third", expected)
        with pytest.raises(Conflict):
            store.swap("research/other/name.json", b"third", current)
        assert (store.read(KEY), store.keys("")) == (Stored(b"second", current), [KEY])

    def test_of_eight_writers_one_wins(self, store):
        def race(number):
            start.wait()
            try:
                return Stored(data := f"{number} after {version}".encode(), store.swap(KEY, data, version))
            except Conflict:
                return None

        start, version = Barrier(8, timeout=30), None
        for _round in range(3):
            with ThreadPoolExecutor(8) as pool:
                winners = list(filter(None, pool.map(race, range(8))))

            assert winners == [store.read(KEY)]
            version = winners[0].version

    def test_any_name_is_kept_apart_and_listed(self, url, store):
        names = ["a/b", "a%2Fb", "..", "A b+c?#", "a b+c?#", "gr\u00f6\u00dfe"]
        for name in names:
            store.swap(record_key("research", "kind", name), name.encode(), None)
        store.swap(record_key("research-2", "kind", "x"), b"", None)
        connect(f"{url}-2").swap(KEY, b"a neighbour", None)

        assert [store.read(record_key("research", "kind", name)).data.decode() for name in names] == names
        assert sorted(each["name"] for each in entries(url, fleet="research")) == sorted(names)
        assert len(store.keys("")) == len(names) + 1

    def test_holders_take_turns(self, store):
        def count(_number):
            entry = JournalEntry(store, KEY, Deadline(60))
            entry.lock()
            entry.save({"count": entry.read().get("count", 0) + 1})
            entry.unlock()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(count, range(4)))

        assert JournalEntry(store, KEY, Deadline(5)).read() == {"count": 4}

    def test_a_released_holder_cannot_write(self, url, store):
        holder = JournalEntry(store, KEY, Deadline(60))
        holder.lock()
        [listed] = entries(url)

        assert listed["lease"]["pid"] == os.getpid()
        assert repair(url, "released", listed["location"], lease_id=listed["lease"]["id"])["changed"]
        with pytest.raises(FleetError, match="took over"):
            holder.save({"late": True})

    def test_a_damaged_record_stops_a_run_until_it_is_set_aside(self, url, store):
        damaged = Stored(b'{"format": \xff', store.swap(KEY, b'{"format": \xff', None))
        entry = JournalEntry(store, KEY, Deadline(60))

        with pytest.raises(FleetError, match="damaged"):
            entry.lock()
        assert repair(url, "set_aside", check=True)["changed"]
        assert (store.read(KEY), store.keys("")) == (damaged, [KEY])

        assert [repair(url, "set_aside")["changed"] for _run in range(2)] == [True, False]
        [copy] = set(store.keys("")) - {KEY}
        assert (store.read(copy).data, entry.read(), len(entries(url))) == (damaged.data, {}, 1)

    def test_a_missing_place_is_an_error_and_not_an_empty_journal(self, missing_url):
        for use in (lambda s: s.read(KEY), lambda s: s.keys(""), lambda s: s.swap(KEY, b"x", None)):
            with pytest.raises(FleetError, match="Cannot use the journal at"):
                use(connect(missing_url))
