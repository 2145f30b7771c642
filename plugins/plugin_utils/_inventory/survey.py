"""Tells the survey what the whole inventory declares, and holds each host to what it found."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import as_list
from ...module_utils._core.values import Json
from ...module_utils._fleet.placement.sellers import SELLER_OPTIONS, given_options, listed_providers
from ...module_utils._fleet.providers import CLOUDS
from ...module_utils._gpu.models import WantedGpus
from ...module_utils._journal.holdings import VM, Item, Member
from ...module_utils._vm.cloud import PLACED
from .._output.text import printable
from .._plan.notes import latest, note
from .._providers.base import ClusterProvider, Provider, former_names, one_line, only_options_of
from .._settings.reading import Settings, named_options, plain
from .._task.task import Task
from .providers import VMS, VmProvider, provider_of


def survey_fleet(task: Task, step: str, hosts: Collection[str]) -> Json:
    """Read the providers and journals of these hosts, once for a playbook. What the others declare counts too."""
    found = _survey(task, step, list(_members(task, hosts, by_group=True)))
    for host in (each for each in hosts if step == "prepare" or each in found["names"]):
        refusal = found["refusals"].get(host) or found["errors"].get(host)
        note(f"survey {host}", {"names": found["names"].get(host), "refusal": refusal, "unused": True})
    return found


def read_bill(task: Task, hosts: Collection[str]) -> Json:
    """Survey the fleet again, only to learn what it pays for now."""
    return _survey(task, "report", list(_members(task, hosts, by_group=True)), probe=True)


def guard_purchases(task: Task) -> None:
    """Refuse a purchase that nothing could use, or that may exist under an old name."""
    if not (all_own := members_of(task.value, in_play=True)):
        return
    own = all_own[0]
    known = latest(f"survey {task.host}")
    if not (task.playbook and known.get("unused")):
        members = list(_members(task, (), by_group=False))
        is_partial = not any(each.host == own.host and _identity(each) == _identity(own) for each in members)
        others = [each for each in members if each.host != own.host and not is_partial]
        found = _survey(task, "guard", [*all_own, *others], is_partial)
        for leftover in found["leftovers"]:
            Display().warning(printable(f"Still billing, and no longer declared: {leftover}"))
        # A play of the user's may give the modules credentials that a survey lacks, so an error only warns.
        known = {"names": found["names"].get(own.host), "refusal": found["refusals"].get(own.host)}
    note(f"survey {task.host}", {"names": known["names"]})
    # Nothing must stand in the way of ending a bill.
    if known["refusal"] and any(item.present for item in own.items or ()):
        raise FleetError(known["refusal"])


def members_of(value: Settings, in_play: bool, by_group: bool = False) -> list[Member]:
    """Describe a host. One whose VM may go to several providers is a member of each."""
    member = _member_of(value, in_play, by_group)
    if not (member and member.provider == PLACED):
        return [member] if member else []
    sellers = named_options(value, "gpu_vm", *SELLER_OPTIONS)
    given = given_options(sellers) if in_play else {}
    return [
        replace(
            member,
            provider=name,
            connection=only_options_of(CLOUDS[name].connection_options, given.get(name, {})),
            is_placed=True,
        )
        for name in listed_providers(sellers)
    ]


def _member_of(value: Settings, in_play: bool, by_group: bool) -> Member | None:
    """Describe a host, or return None for one that belongs to no fleet.

    The playbooks go `by_group`, and so a host outside gpu_vms declares no VM to them. A user's play takes any host.
    """
    provider = provider_of(value)
    if not (fleet := provider.fleet(value)):
        return None
    cluster = provider.cluster_name(value) if isinstance(provider, ClusterProvider) else ""
    name = provider.name if provider.role else ""
    member = Member(
        value("inventory_hostname"), name, fleet, value("gpufleet_moved_from") or "", cluster, in_play=in_play
    )
    try:
        described = _described(member, provider, value)
    except (FleetError, AnsibleError):
        if in_play:
            raise
        return replace(member, items=None)
    is_passed_by = by_group and isinstance(provider, VmProvider) and VMS not in value("group_names")
    return replace(described, items=()) if is_passed_by else described


def _described(member: Member, provider: Provider, value: Settings) -> Member:
    connection, scope, items = {}, "", tuple[Item, ...]()
    if isinstance(provider, ClusterProvider):
        connection, items = provider.pool_connection(value), tuple(provider.items(value))
        scope = one_line(*map(connection.get, provider.scope_options))
    elif isinstance(provider, VmProvider):
        connection, items = value("gpu_vm_connection"), (_vm_item(value),)
    if value(f"{provider.role}_state") == "absent":
        items = tuple(replace(item, present=False, block="", extend_to="") for item in items)
    member = replace(member, scope=scope, items=items)
    if not member.in_play:
        return member
    return replace(
        member,
        connection=connection,
        journals=provider.journals(value),
        purge=bool(value(f"{provider.role}_purge")),
        allow_duplicate=bool(value("gpufleet_allow_duplicate")),
        prices=value("gpufleet_prices") or {},
    )


def _vm_item(value: Settings) -> Item:
    return Item(
        VM,
        value("gpu_vm_name") or value("inventory_hostname"),
        former_names(value("gpu_vm_moved_from")),
        buys="" if value("gpu_vm_id") or value("gpu_vm_state") == "stopped" else VM,
        hardware=tuple(str(each).strip() for each in as_list(value("gpu_vm_hardware_profile")))
        or tuple(WantedGpus.parse(each).gpu.model for each in value("gpu_vm_gpus") or ()),
        rebuys=bool(value("gpu_vm_allow_replace")),
        id=value("gpu_vm_id") or "",
        hourly_price=value("gpu_vm_hourly_price"),
    )


def _members(task: Task, in_play: Collection[str], by_group: bool) -> Iterator[Member]:
    for host in task.variables["groups"]["all"]:
        try:
            own = members_of(task.settings_of(host), host in in_play, by_group)
        except (FleetError, AnsibleError):
            if host in in_play:
                raise
            continue
        yield from (member for member in own if member.provider or member.in_play)


def _survey(task: Task, step: str, members: Sequence[Member], is_partial: bool = False, probe: bool = False) -> Json:
    if not any(member.in_play for member in members):
        return {"names": {}, "leftovers": [], "bill": [], "refusals": {}, "errors": {}, "unread": {}, "is_read": False}
    # Hosts without a provider differ only in their journals, and there may be a thousand.
    alike = {(each.host, each.provider) if each.provider else (each.fleets, each.journals): each for each in members}
    options = {"step": step, "members": plain([asdict(each) for each in alike.values()]), "partial": is_partial}
    found = task.on_controller("_survey", options, probe)
    return found | {"is_read": any(member.provider and member.in_play for member in members) or bool(found["bill"])}


def _identity(member: Member) -> object:
    """Return what tells a host's declarations in the inventory from those in a play."""
    return member.provider, member.fleet, member.cluster, [(each.kind, each.name) for each in member.items or ()]
