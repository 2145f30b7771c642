"""A record as a person sees it, whatever state it is in."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import datetime, timezone
from urllib.parse import unquote

from ..._core.deadline import Deadline
from ..._core.runner import THREADS
from ..._core.values import Json, format_time
from ..._journal.entry import Damaged, NewerFormat, decode, record_key
from ..._journal.lease import Lease, is_epoch
from ..._journal.records import Journal
from ..._journal.store import Store, Stored
from ..._vm.records import notes_in
from .opening import chosen_journal
from .purchases import Purchase, purchases_in

SOUND, DAMAGED, NEWER = "sound", "damaged", "newer"
SUFFIX = ".json"
FILTER_OPTIONS: Json = {"fleet": {"type": "str"}, "kind": {"type": "str"}, "name": {"type": "str"}}


@dataclass(frozen=True)
class Entry:
    key: str
    location: str
    stored: Stored
    condition: str
    content: Json = field(default_factory=dict)
    lease: Lease | None = None
    lease_lapsed: bool = False
    purchases: tuple[Purchase, ...] = ()
    vms: tuple[Json, ...] = ()

    def describe(self) -> Json:
        lease = self.lease and {
            "id": self.lease.id,
            "host": self.lease.host,
            "pid": self.lease.pid,
            "expires_at": _time(self.lease.expires),
            "lapsed": self.lease_lapsed,
        }
        return {
            "entry": self.key,
            "location": self.location,
            **names_in(self.key),
            "condition": self.condition,
            "lease": lease,
            "uncertain": any(each.uncertain for each in self.purchases),
            "requests": [{**asdict(each), "sent_at": _time(each.sent_at)} for each in self.purchases],
            "vms": list(self.vms),
        }


def names_in(key: str) -> Json:
    fleet, kind, *scope, name = map(unquote, key.removesuffix(SUFFIX).split("/"))
    return {"fleet": fleet, "kind": kind, "scope": scope, "name": name}


def is_record_key(key: str) -> bool:
    """Say whether a run can have made this key, unlike that of a set-aside copy or of most unrelated files."""
    parts = key.removesuffix(SUFFIX).split("/")
    return len(parts) >= 3 and key == record_key(*map(unquote, parts))


def read_entry(store: Store, key: str) -> Entry | None:
    stored, location = store.read(key), store.locate(key)
    if stored is None:
        return None
    try:
        content, lease = decode(stored.data, location)
    except (Damaged, NewerFormat) as error:
        return Entry(key, location, stored, DAMAGED if isinstance(error, Damaged) else NEWER)
    try:
        condition, purchases, vms = SOUND, tuple(purchases_in(content)), _vms_in(content)
    except (TypeError, KeyError, ValueError, AttributeError):
        condition, purchases, vms = DAMAGED, (), ()
    return Entry(key, location, stored, condition, content, lease, bool(lease and lease.lapsed), purchases, vms)


def read_entries(journal: Journal, wanted: Json) -> list[Entry]:
    """Read the records with these names, and those that still await being carried over to the journal."""
    prefix = record_key(wanted["fleet"]).removesuffix(SUFFIX) + "/" if "fleet" in wanted else ""
    places = [
        (store, key)
        for store in (journal.store, *journal.former_stores)
        for key in store.keys(prefix)
        if is_record_key(key) and wanted.items() <= names_in(key).items()
    ]
    with ThreadPoolExecutor(THREADS) as pool:
        entries = zip(places, pool.map(lambda place: read_entry(*place), places))
        return [entry for (store, _key), entry in entries if entry and (store is journal.store or entry.purchases)]


def list_entries(options: Json, deadline: Deadline) -> Json:
    wanted = {name: options[name].strip() for name in FILTER_OPTIONS if (options[name] or "").strip()}
    journal = chosen_journal(options, deadline)
    return {"journal": journal.store.locate(""), "entries": [each.describe() for each in read_entries(journal, wanted)]}


def _vms_in(content: Json) -> tuple[Json, ...]:
    return tuple(
        {
            "id": vm_id,
            **asdict(note),
            "expires_at": _time(note.expires_at) if note.expires_at else None,
            "ending_at": _time(note.ending_at) if note.ending_at else None,
        }
        for vm_id, note in notes_in(content).items()
    )


def _time(epoch: float) -> str:
    if not is_epoch(epoch):
        raise ValueError("not a time")
    return format_time(datetime.fromtimestamp(epoch, timezone.utc))
