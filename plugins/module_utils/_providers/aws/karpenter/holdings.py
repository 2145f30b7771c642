"""Lists the reservations, Capacity Blocks and Karpenter pools that carry our marks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

from ...._core.deadline import Deadline
from ...._core.environment import with_fallbacks
from ...._core.errors import some
from ...._core.marks import TAG_PREFIX, Mark
from ...._core.options import validated
from ...._core.values import Json, counted, dig
from ...._journal.holdings import BLOCK, POOL, RESERVATION, Holding, Listing, Member, Surveyor
from ...._journal.ledger import Phase
from ...._kube.api import Kube
from ...._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL, Claim
from ...clusters import CLUSTER_OPTIONS
from ..client import AWS_OPTIONS, Aws
from ..costs import hourly_price
from ..ec2 import Ec2, Reservation
from ..eks import connect_eks
from ..reservations import holding as records
from ..reservations.holding import PHASES
from .machines import KarpenterMachines
from .manifests import mark_of
from .prices import cost_of_claims

EKS = "eks"


class EksSurveyor(Surveyor):
    provider = EKS
    record_kinds: Mapping[str, str] = {records.RESERVATION: RESERVATION, records.BLOCK: BLOCK}

    def listing(self, member: Member, deadline: Deadline) -> Listing:
        options = validated(CLUSTER_OPTIONS, member.connection, "gpufleet_connection")
        aws = Aws(options, deadline)
        kube = connect_eks(options, deadline, aws, member.cluster)
        borrowed, reservations = {item.id for item in member.items or ()}, []
        for each in Ec2(aws).reservations({}):
            mark = Mark.read(each.tags, TAG_PREFIX)
            # A reservation with no cluster in its mark is no pool's or block's, so only its id can declare it.
            if mark and mark.cluster:
                reservations.append(_reservation(aws, each, mark))
            elif each.id in borrowed:
                reservations.append(_reservation(aws, each, Mark("", member.cluster, each.id)))
        return Listing((*reservations, *_karpenter_pools(member, aws, kube)), lambda: kube.access)

    def machines(self, options: Json, pool: str, deadline: Deadline) -> KarpenterMachines:
        return KarpenterMachines(options, pool, deadline)

    def confirm(self, recorded: Holding, connection: Json, deadline: Deadline) -> Holding | None:
        aws = Aws(with_fallbacks({**connection, "region": recorded.scope}, AWS_OPTIONS), deadline)
        if aws.account() != recorded.recorded_in:
            return recorded
        reservation = Ec2(aws).reservation(recorded.id)
        mark = Mark(recorded.fleet, recorded.cluster, recorded.name)
        return _reservation(aws, reservation, mark) if reservation else None


def _reservation(aws: Aws, reservation: Reservation, mark: Mark) -> Holding:
    phase, count = PHASES.get(reservation.state, Phase.PENDING), reservation.instance_count
    return Holding(
        *(EKS, BLOCK if reservation.is_block else RESERVATION, mark.fleet, mark.name, mark.name, reservation.id),
        cluster=mark.cluster,
        scope=aws.region,
        hardware=reservation.instance_type,
        size=f"{count} x {reservation.instance_type}",
        machines=count,
        bills=phase in (Phase.PENDING, Phase.LIVE),
        ended=phase is Phase.EXPIRED,
        end_date=reservation.end_date or "",
        hourly_cost=lambda: (hourly_price(aws, reservation.instance_type) or 0) * count or None,
    )


def _karpenter_pools(member: Member, aws: Aws, kube: Kube) -> Iterator[Holding]:
    if NODE_POOL.kind not in kube.kinds(NODE_POOL.api_version):
        return
    # A reserved node is paid for with its reservation.
    claims: dict[str, list[Claim]] = {}
    for item in kube.find(NODE_CLAIM):
        claim = Claim.parse(item)
        if claim.instance_type and claim.capacity_type != "reserved":
            claims.setdefault(dig(item, "metadata", "labels", POOL_LABEL), []).append(claim)
    for item in kube.find(NODE_POOL):
        name, mark = item["metadata"]["name"], mark_of(item)
        nodes = claims.get(name, [])
        yield Holding(
            *(EKS, POOL, mark.fleet if mark else "", name, name),
            cluster=member.cluster,
            scope=aws.region,
            size=f"{counted(len(nodes), 'node')} of {some(sorted({str(each.instance_type) for each in nodes}))}",
            machines=len(nodes),
            bills=bool(nodes),
            hourly_cost=partial(cost_of_claims, aws, nodes),
        )
