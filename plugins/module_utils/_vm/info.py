"""Lists a fleet's VMs, and what a provider sells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from .._core.deadline import Deadline
from .._core.errors import ServiceError
from .._core.marks import Mark
from .._core.module import MOVE_OPTIONS, OWNER_OPTIONS
from .._core.prices import COST_OPTION
from .._core.values import Json, distinct, named
from .._journal.acquire_plan import plan_accounting
from .._journal.entry import record_key
from .._journal.records import Journal
from .cloud import PLACED, Cloud, Hardware, State
from .label import Label, digest
from .market import listed_cost
from .records import VmRecord, record_kind
from .world import VmWorld

INFO_OPTIONS: Json = OWNER_OPTIONS | MOVE_OPTIONS | COST_OPTION | {"name": {"type": "str"}}


def read_fleet(cloud: Cloud, journal: Journal, options: Json, deadline: Deadline) -> Json:
    """List the VMs that may be billing, and the names whose rental has ended."""
    fleet = named(options.get("fleet"), "fleet")
    only = None if options.get("name") is None else named(options["name"], "name")
    account, listing = cloud.account(), cloud.listing()
    names = {only} if only else _recorded_names(journal, fleet, record_kind(cloud))
    labelled = [(vm, label) for vm in listing if (label := Label.parse(vm.label))]
    marked = [] if only else [(vm, label) for vm, label in labelled if label.fleet_digest == digest(fleet)]
    names |= {label.slug for _vm, label in marked if label.marks(fleet, label.slug)}
    if not all(any(label.marks(fleet, name) for name in names) for _vm, label in marked):
        names |= _recorded_names(journal, fleet, f"{PLACED}-vm")

    shown, ended = [], []
    for name in sorted(names):
        mark = Mark(fleet, "", name).moved(options if only else {})
        world = VmRecord(cloud, journal, mark, deadline).observe(account, listing)
        plan_accounting(world.ledger, f"VM {name}")  # It refuses the credentials of another account.
        shown += [world.describe(vm, fleet, name, cloud.user) for vm in world.billing]
        ended += [name] if world.has_ended else []
    # With the journal lost, a name that differs from its slug cannot be recovered from the label.
    strays = [vm for vm, label in marked if not any(label.marks(fleet, name) for name in names)]
    ids, unrecorded = {vm["id"] for vm in shown}, replace(VmWorld.unrecorded(), can_rename=cloud.can_rename)
    live = (vm for vm in strays if vm.state is not State.TERMINATED and vm.id not in ids)
    shown += [unrecorded.describe(vm, fleet, vm.label, cloud.user) for vm in live]
    if options.get("with_cost") and shown:
        costs = costs_of(cloud, [Hardware.of_request(vm) for vm in shown])
        shown = [vm | {"hourly_cost": cost} for vm, cost in zip(shown, costs)]
    return {"vms": sorted(shown, key=lambda vm: (vm["name"], vm["created_at"] or "")), "ended_names": ended}


def costs_of(cloud: Cloud, held: Sequence[Hardware]) -> list[float | None]:
    """Look up what each of these costs while it runs. A price is only advice, so one that cannot be read is None."""
    try:
        offers = cloud.prices(lambda offered: any(offered.is_a(each.hardware_profile) for each in held))
    except ServiceError:
        offers = []
    return [listed_cost(offers, each) for each in held]


def _recorded_names(journal: Journal, fleet: str, kind: str) -> set[str]:
    prefix = record_key(fleet, kind).removesuffix(".json") + "/"
    keys = [key.removeprefix(prefix) for key in journal.keys(prefix) if key.endswith(".json")]
    return {unquote(key.removesuffix(".json")) for key in keys if "/" not in key}


AVAILABILITY_OPTIONS: Json = {"hardware_profile": {"type": "list", "elements": "str"}, "gpu_count": {"type": "int"}}


def list_offers(cloud: Cloud, options: Json) -> list[Json]:
    profiles = distinct(options["hardware_profile"])
    return [
        offer.hardware.fields() | {"available": offer.available, "hourly_cost": offer.hourly_cost}
        for offer in cloud.prices(lambda _hardware: True)
        if (not profiles or any(map(offer.hardware.is_a, profiles)))
        and options["gpu_count"] in (None, offer.hardware.gpu_count)
        and options.get("location") in (None, offer.hardware.location)
    ]
