"""Lists a fleet's VMs."""

from __future__ import annotations

from dataclasses import replace
from urllib.parse import unquote

from .._core.deadline import Deadline
from .._core.environment import with_fallbacks
from .._core.errors import FleetError
from .._core.marks import Mark
from .._core.module import MOVE_OPTIONS, OWNER_OPTIONS
from .._core.values import Json, named
from .._journal.acquire_plan import plan_accounting
from .._journal.entry import record_key
from .._providers.crusoe.vms import CRUSOE_LISTING_OPTIONS, CrusoeCloud
from .._providers.journals import open_journal
from .._providers.lyceum.vms import LYCEUM_VM_OPTIONS, LyceumCloud
from .cloud import Cloud, State
from .label import Label, digest
from .records import VmRecord, record_kind
from .world import VmWorld

INFO_OPTIONS: Json = OWNER_OPTIONS | MOVE_OPTIONS | {"name": {"type": "str"}}
PROVIDERS: dict[str, tuple[type[Cloud], Json]] = {
    "lyceum": (LyceumCloud, LYCEUM_VM_OPTIONS),
    "crusoe": (CrusoeCloud, CRUSOE_LISTING_OPTIONS),
}


def read_fleet(provider_name: str, options: Json, deadline: Deadline) -> Json:
    """List the VMs that may be billing, and the names whose rental has ended."""
    fleet = named(options.get("fleet"), "fleet")
    only = None if options.get("name") is None else named(options["name"], "name")
    cloud, journal = connect(provider_name, options, deadline), open_journal(options, deadline)
    account, listing = cloud.account(), cloud.listing()
    prefix = record_key(fleet, record_kind(cloud)).removesuffix(".json") + "/"
    keys = [] if only else [key.removeprefix(prefix) for key in journal.keys(prefix) if key.endswith(".json")]
    names = {only} if only else {unquote(key.removesuffix(".json")) for key in keys if "/" not in key}
    labelled = [(vm, label) for vm in listing if (label := Label.parse(vm.label))]
    marked = [] if only else [(vm, label) for vm, label in labelled if label.fleet_digest == digest(fleet)]
    names |= {label.slug for _vm, label in marked if label.marks(fleet, label.slug)}

    shown, ended = [], []
    for name in sorted(names):
        mark = Mark(fleet, "", name).moved(options if only else {})
        world = VmRecord(cloud, journal, mark, deadline).observe(account, listing)
        plan_accounting(world.ledger, f"VM {name}")  # It refuses the credentials of another account.
        shown += [world.describe(vm, fleet, name, cloud.user) for vm in world.billing]
        ended += [name] if world.has_ended else []
    # With the journal lost, a name that does not survive as a slug is known only to whoever declares it.
    strays = [vm for vm, label in marked if not any(label.marks(fleet, name) for name in names)]
    ids, unrecorded = {vm["id"] for vm in shown}, replace(VmWorld.unrecorded(), can_rename=cloud.can_rename)
    live = (vm for vm in strays if vm.state is not State.TERMINATED and vm.id not in ids)
    shown += [unrecorded.describe(vm, fleet, vm.label, cloud.user) for vm in live]
    return {"vms": sorted(shown, key=lambda vm: (vm["name"], vm["created_at"] or "")), "ended_names": ended}


def connect(provider_name: str, options: Json, deadline: Deadline) -> Cloud:
    """Connect to a provider. An option that is left out comes from its environment variable."""
    if provider_name not in PROVIDERS:
        raise FleetError(f"There is no VM provider '{provider_name}'. Choose {' or '.join(PROVIDERS)}.")
    cloud, known = PROVIDERS[provider_name]
    return cloud(with_fallbacks(options, known), deadline)
