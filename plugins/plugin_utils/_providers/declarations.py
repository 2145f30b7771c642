# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns a host's variables into what the survey compares with the providers' listings."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ansible.errors import AnsibleError

from ...module_utils._core.errors import FleetError
from ...module_utils._core.options import as_list, validated
from ...module_utils._core.values import Json, format_time, parse_time
from ...module_utils._journal.holdings import AKS, BLOCK, CMK, EKS, POOL, RESERVATION, VM, Item, Member
from ...module_utils._providers.aws.karpenter.spec import DEFAULT_RESERVED_TYPE, WITH_RESERVATION
from ...module_utils._providers.azure.pool_map import parse_pools
from .._settings.variables import ENTRIES, MOVED_FROM, Lookup, entries
from .aws.guide import GUIDE_POOLS
from .connection import pool_connection
from .pools import KUBERNETES, pools_by_key, provider_of


def member_of(value: Lookup, in_play: bool, by_group: bool = False) -> Member | None:
    """Describe a host, or return None for one that belongs to no fleet.

    The playbooks go `by_group`, and so a host outside gpu_vms declares no VM to them. A user's play takes any host.
    """
    host = value("inventory_hostname")
    if value("gpu_vm_provider") and not {"eks_clusters", "aks_clusters", "cmk_clusters"} & set(value("group_names")):
        provider, prefix = value("gpu_vm_provider"), "gpu_vm"
    else:
        provider = prefix = "" if provider_of(value) == KUBERNETES else provider_of(value)
    if not (fleet := value(f"{prefix}_fleet") or value("gpufleet_name")):
        return None
    cluster = (value(f"{prefix}_cluster_name") or host) if prefix in (EKS, AKS, CMK) else ""
    member = Member(host, provider, fleet, value("gpufleet_moved_from") or "", cluster, in_play=in_play)
    try:
        described = _described(member, prefix, value)
    except (FleetError, AnsibleError):
        if in_play:
            raise
        return replace(member, items=None)
    is_passed_by = by_group and prefix == "gpu_vm" and "gpu_vms" not in value("group_names")
    return replace(described, items=()) if is_passed_by else described


def journals_of(value: Lookup, prefix: str) -> tuple[str, ...]:
    """List a host's journals. An empty one is the default, and a pool or a block can name its own."""
    variables = {EKS: ("eks_node_pools", "eks_capacity_blocks"), CMK: ("cmk_node_pools",)}.get(prefix, ())
    own = (entry.get("journal") for name in variables for entry in entries(name, value(name)).values())
    return tuple(dict.fromkeys((value(f"{prefix}_journal") or value("gpufleet_journal") or "", *filter(None, own))))


def _described(member: Member, prefix: str, value: Lookup) -> Member:
    connection = pool_connection(value) if member.cluster else {}
    scope = connection.get("region") or connection.get("aws_region") or connection.get("resource_group") or ""
    items = tuple({EKS: _eks, AKS: _aks, CMK: _cmk, "gpu_vm": _vm}[prefix](value)) if prefix else ()
    if value(f"{prefix}_state") == "absent":
        items = tuple(replace(item, present=False, block="", extend_to="") for item in items)
    member = replace(member, scope=str(scope).strip(), items=items)
    if not member.in_play:
        return member
    return replace(
        member,
        connection=dict(value("gpu_vm_connection") or {}) if prefix == "gpu_vm" else connection,
        journals=journals_of(value, prefix),
        purge=bool(value(f"{prefix}_purge")),
        allow_duplicate=bool(value("gpufleet_allow_duplicate")),
    )


def _vm(value: Lookup) -> Iterator[Item]:
    allow_replace = value("gpu_vm_allow_replace")
    yield Item(
        VM,
        value("gpu_vm_name") or value("inventory_hostname"),
        _former(value("gpu_vm_moved_from")),
        buys="" if value("gpu_vm_id") or value("gpu_vm_state") == "stopped" else VM,
        hardware=tuple(str(each).strip() for each in as_list(value("gpu_vm_hardware_profile"))),
        rebuys=bool(value("gpufleet_allow_replace") if allow_replace is None else allow_replace),
        id=value("gpu_vm_id") or "",
    )


def _eks(value: Lookup) -> Iterator[Item]:
    allow_replace = value("eks_allow_replace") or value("gpufleet_allow_replace")
    for name, written in pools_by_key(EKS, value).items():
        pool = validated(ENTRIES["eks_node_pools"], written, f"eks_node_pools.{name}")
        reservation: Json = pool["reservation"] or {}
        is_present = pool["state"] == "present"
        reserves = is_present and (pool["strategy"] in WITH_RESERVATION if pool["strategy"] else bool(reservation))
        borrows = reservation.get("id") or reservation.get("capacity_block")
        # A key of the EKS guide stands for a pool of another name.
        former = _former(pool[MOVED_FROM]) + _former(GUIDE_POOLS.get(pool[MOVED_FROM], ("",))[0])
        yield Item(
            POOL,
            name,
            former,
            is_present,
            buys=RESERVATION if reserves and not borrows else "",
            hardware=tuple(reservation.get("instance_types") or [DEFAULT_RESERVED_TYPE]),
            rebuys=bool(written.get("allow_replace", allow_replace)),
            id=reservation.get("id") or "",
            block=(reservation.get("capacity_block") or "") if reserves else "",
        )
    for name, block in entries("eks_capacity_blocks", value("eks_capacity_blocks")).items():
        yield Item(
            BLOCK,
            name,
            _former(block.get(MOVED_FROM)),
            buys=BLOCK,
            hardware=(block.get("instance_type", ""),),
            rebuys=block.get("allow_replace", False),
            extend_to=format_time(parse_time(block["extend_to"], "extend_to")) if "extend_to" in block else "",
        )


def _aks(value: Lookup) -> Iterator[Item]:
    written = pools_by_key(AKS, value)
    pools = parse_pools({name: {k: v for k, v in pool.items() if k != MOVED_FROM} for name, pool in written.items()})
    for name, pool in pools.items():
        yield Item(POOL, name, _former(written[name].get(MOVED_FROM)), pool.present, POOL, (pool.vm_size or "",))
    for name in sorted({pool.replaces for pool in pools.values() if pool.replaces and pool.replaces not in pools}):
        yield Item(POOL, name, present=False)


def _cmk(value: Lookup) -> Iterator[Item]:
    for name, pool in pools_by_key(CMK, value).items():
        is_present = pool.get("state") != "absent"
        yield Item(POOL, name, _former(pool.get(MOVED_FROM)), is_present, POOL, (pool.get("product_name", ""),))


def _former(name: object) -> tuple[str, ...]:
    return (str(name).strip(),) if name else ()
