"""Lists what each provider holds under our marks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from .._core.deadline import Deadline
from .._core.environment import with_fallbacks
from .._core.errors import ServiceError, some
from .._core.marks import TAG_PREFIX, Mark
from .._core.options import validated
from .._core.values import counted, dig
from .._journal.holdings import AKS, BLOCK, CMK, EKS, POOL, RESERVATION, VM, Holding, Member, spelt
from .._journal.ledger import Phase
from .._kube.access import Access
from .._kube.api import Kube
from .._kube.connection import CLUSTER_OPTIONS, connect_aks, connect_cmk, connect_eks
from .._providers.aws.client import AWS_OPTIONS, Aws
from .._providers.aws.compute import NODE_CLAIM, NODE_POOL, POOL_LABEL
from .._providers.aws.costs import hourly_price
from .._providers.aws.ec2 import Ec2, Reservation
from .._providers.aws.karpenter.manifests import mark_of
from .._providers.aws.karpenter.world import Claim
from .._providers.aws.reservations.holding import PHASES
from .._providers.azure.client import Azure
from .._providers.azure.cluster import AksCluster
from .._providers.azure.pools.live import LivePool
from .._providers.crusoe.client import Crusoe
from .._providers.crusoe.cluster import CmkCluster
from .._providers.crusoe.pools.pool import Pool
from .._vm import info as vms
from .._vm.cloud import Offer, State, Vm
from .._vm.label import Label


@dataclass(frozen=True)
class Listing:
    holdings: tuple[Holding, ...] = ()
    # The way into the member's cluster, which may keep its journal.
    cluster: Callable[[], Access] | None = None


def list_holdings(member: Member, deadline: Deadline) -> Listing:
    if member.provider in vms.PROVIDERS:
        cloud = vms.connect(member.provider, member.connection, deadline)
        offers = cache(cloud.offers)
        return Listing(tuple(each for vm in cloud.listing() if (each := _marked_vm(cloud.provider, vm, offers))))
    return {EKS: _eks, AKS: _aks, CMK: _cmk}[member.provider](member, deadline) if member.provider else Listing()


def confirmed(recorded: Holding, member: Member | None, deadline: Deadline) -> Holding | None:
    """Ask the provider about what only a journal shows, with a member's credentials or else the environment's.

    Returns None if it has gone, and the holding as it was if these credentials are another account's.
    """
    connection = member.connection if member else {}
    if recorded.provider == EKS:
        aws = Aws(with_fallbacks({**connection, "region": recorded.scope}, AWS_OPTIONS), deadline)
        if aws.account() != recorded.recorded_in:
            return recorded
        reservation = Ec2(aws).reservation(recorded.id)
        mark = Mark(recorded.fleet, recorded.cluster, recorded.name)
        found = _reservation(aws, reservation, mark) if reservation else None
    else:
        cloud = vms.connect(recorded.provider, connection, deadline)
        if cloud.account() != recorded.recorded_in:
            return recorded
        vm = cloud.find(recorded.id)
        found = _vm(vm, cloud.offers, recorded) if vm else None
    return found if found and found.bills else None


def _eks(member: Member, deadline: Deadline) -> Listing:
    options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
    aws = Aws(options, deadline)
    kube = connect_eks(options, deadline, aws, member.cluster)
    # Without a cluster in its mark it is no pool's or block's, and so nothing that an inventory can declare.
    marked = ((each, Mark.read(each.tags, TAG_PREFIX)) for each in Ec2(aws).reservations({}))
    reservations = [_reservation(aws, each, mark) for each, mark in marked if mark and mark.cluster]
    return Listing((*reservations, *_karpenter_pools(member, aws, kube)), lambda: kube.access)


def _reservation(aws: Aws, reservation: Reservation, mark: Mark) -> Holding:
    phase, count = PHASES.get(reservation.state, Phase.PENDING), reservation.instance_count
    return Holding(
        *(EKS, BLOCK if reservation.is_block else RESERVATION, mark.fleet, mark.name, mark.name, reservation.id),
        cluster=mark.cluster,
        scope=aws.region,
        hardware=reservation.instance_type,
        size=f"{count} x {reservation.instance_type}",
        bills=phase in (Phase.PENDING, Phase.LIVE),
        ended=phase is Phase.EXPIRED,
        end_date=reservation.end_date or "",
        hourly_cost=partial(_on_demand, aws, [reservation.instance_type] * count),
    )


def _karpenter_pools(member: Member, aws: Aws, kube: Kube) -> Iterator[Holding]:
    if NODE_POOL.kind not in kube.kinds(NODE_POOL.api_version):
        return
    # A reserved node is paid for with its reservation.
    types: dict[str, list[str]] = {}
    for item in kube.find(NODE_CLAIM):
        claim = Claim.parse(item)
        if claim.instance_type and claim.capacity_type != "reserved":
            types.setdefault(dig(item, "metadata", "labels", POOL_LABEL), []).append(claim.instance_type)
    for item in kube.find(NODE_POOL):
        name, mark = item["metadata"]["name"], mark_of(item)
        nodes = types.get(name, [])
        yield Holding(
            *(EKS, POOL, mark.fleet if mark else "", name, name),
            cluster=member.cluster,
            scope=aws.region,
            size=f"{counted(len(nodes), 'node')} of {some(sorted(set(nodes)))} at up to the On-Demand price",
            bills=bool(nodes),
            hourly_cost=partial(_on_demand, aws, nodes),
        )


def _on_demand(aws: Aws, instance_types: list[str]) -> float | None:
    prices = {each: hourly_price(aws, each) or 0 for each in set(instance_types)}
    return sum(prices[each] for each in instance_types) if all(prices.values()) else None


def _aks(member: Member, deadline: Deadline) -> Listing:
    options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
    cluster = AksCluster(Azure(options, deadline), options["resource_group"], member.cluster)
    holdings = (
        Holding(
            *(AKS, POOL, pool.mark.fleet if pool.mark else "", pool.name, pool.name),
            cluster=member.cluster,
            scope=member.scope,
            hardware=pool.settings["vm_size"],
            size=f"{pool.count} x {pool.settings['vm_size']}",
            is_marked=pool.mark is not None,
            # At zero its autoscaler may add nodes at any time.
            bills=bool(pool.count or pool.settings["max_count"]),
        )
        for pool in map(LivePool.parse, cluster.pools())
        if pool.state != "Deleting"
    )
    return Listing(tuple(holdings), lambda: connect_aks(options, deadline, cluster).access)


def _cmk(member: Member, deadline: Deadline) -> Listing:
    options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
    cluster = CmkCluster(Crusoe(options, deadline), member.cluster)
    holdings = []
    for item in cluster.project_pools():
        pool, is_here = Pool.parse(item), item["cluster_id"] == cluster.id
        if (is_here or pool.mark) and pool.state != "STATE_DELETING":
            holdings.append(
                Holding(
                    *(CMK, POOL, pool.mark.fleet if pool.mark else "", spelt(CMK, pool.name), pool.name, pool.id),
                    cluster=pool.mark.cluster if pool.mark and not is_here else spelt(CMK, member.cluster),
                    hardware=pool.product_name,
                    size=f"{max(pool.count, len(pool.instance_ids))} x {pool.product_name}",
                    bills=bool(pool.count or pool.instance_ids),
                )
            )
    return Listing(tuple(holdings), lambda: connect_cmk(options, deadline, cluster).access)


def _marked_vm(provider: str, vm: Vm, offers: Callable[[], list[Offer]]) -> Holding | None:
    label = Label.parse(vm.label)
    if label is None:
        return None
    return _vm(vm, offers, Holding(provider, VM, label.fleet_digest, label.name_digest, label.slug))


def _vm(vm: Vm, offers: Callable[[], list[Offer]], named: Holding) -> Holding:
    def hourly_cost() -> float | None:
        try:
            return next((each.hourly_cost for each in offers() if each.hardware == vm.hardware), None)
        except ServiceError:
            return None

    return replace(
        named,
        id=vm.id,
        hardware=vm.hardware.hardware_profile,
        size=f"{vm.hardware}{', stopped' if vm.state is State.STOPPED else ''}",
        bills=vm.state not in (State.TERMINATING, State.TERMINATED),
        recorded_in=None,
        hourly_cost=hourly_cost,
    )
