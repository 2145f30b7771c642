"""Judges EKS clusters together, since they share a Region's reservations. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ....module_utils._core.errors import some
from ....module_utils._core.marks import TAG_PREFIX, Mark
from ....module_utils._core.values import Json, dig
from ....module_utils._journal.ledger import Phase
from ....module_utils._providers.aws.compute import AUTO_MODE
from ....module_utils._providers.aws.reservations.holding import BLOCK, PHASES, RESERVATION
from ..._audit.clusters import owned_pools, purge
from ..._audit.model import AT_MOST, CRITICAL, DECLARED, LISTED, PREPAID, WARNING, Cluster, Tally, ad_hoc, kubectl
from ..._output.commands import playbook

Pools = Mapping[str, Sequence[Json]]


@dataclass(frozen=True)
class AuditedEks(Cluster):
    pools_choose_taints = True

    # The Capacity Blocks that are to exist.
    blocks: frozenset[str] = frozenset()
    # The price of one reserved instance, where a pool states it.
    pool_prices: Mapping[str, float] = field(default_factory=dict)
    # The Region and the profile. Each is empty if the inventory leaves it open.
    region: str = ""
    profile: str = ""

    @classmethod
    def judge(cls, tally: Tally, clusters: Sequence[AuditedEks]) -> None:
        _judge_clusters(tally, clusters)

    def declares(self, entry: Json) -> bool:
        names = {RESERVATION: self.pools, BLOCK: self.blocks}.get(entry["kind"], frozenset())
        if entry["name"] not in names or (entry["fleet"], *entry["scope"][1:]) != (self.fleet, self.name):
            return False
        if self.region:
            return bool(entry["scope"][0] == self.region)
        # Only a profile knows the Region. Once that has been listed, an id that it lacks is taken to be elsewhere.
        return "reservations" not in self.readings.get("reservations", {})

    def account_options(self, with_cluster: bool) -> dict[str, str]:
        cluster = {"eks_cluster": self.name, "region": self.region} if with_cluster else {}
        return cluster | {"profile": self.profile}


def _judge_clusters(tally: Tally, clusters: Sequence[AuditedEks]) -> None:
    pools: dict[str, list[Json]] = {}
    listed: dict[str, tuple[AuditedEks, Json]] = {}
    for cluster in (each for each in clusters if each.audited):
        if found := tally.read(cluster, "karpenter", "Karpenter's pools", billed=True):
            pools[cluster.host] = found["pools"]
        if found := tally.read(cluster, "reservations", "EC2's reservations", billed=True):
            for reservation in found["reservations"]:
                mark = Mark.read(reservation["tags"], TAG_PREFIX)
                if reservation["id"] not in listed or (mark and _is_for(mark, cluster)):
                    listed[reservation["id"]] = (cluster, reservation)
    tally.seen |= listed.keys()

    # A reservation that someone else made is ours to pay for once one of our pools draws on it.
    borrowers: dict[str, tuple[AuditedEks, str]] = {}
    claims: list[tuple[AuditedEks, str, Json]] = []
    for cluster in (each for each in clusters if each.host in pools):
        for pool in owned_pools(tally, cluster, pools[cluster.host]):
            borrowers |= dict.fromkeys(pool["reservation_ids"], (cluster, pool["name"]))
            claims += [(cluster, pool["name"], claim) for claim in pool["node_claims"]]
    for cluster, name, claim in claims:
        borrowers.setdefault(claim["reservation_id"], (cluster, name))

    by_mark: dict[tuple[object, ...], list[tuple[AuditedEks, Json]]] = {}
    for reader, reservation in listed.values():
        mark = Mark.read(reservation["tags"], TAG_PREFIX)
        if PHASES.get(reservation["state"], Phase.PENDING) not in (Phase.LIVE, Phase.PENDING):
            continue
        if mark and mark.fleet in {cluster.fleet for cluster in clusters}:
            owner = next((each for each in (reader, *clusters) if _is_for(mark, each)), None)
            if owner is None or owner.audited:
                key = (_region(reservation), _is_block(reservation), mark.fleet, mark.cluster, mark.name)
                by_mark.setdefault(key, []).append((reader, reservation))
            if owner is None:
                _judge_ownerless(tally, reader, mark, reservation, reservation["id"] in borrowers)
            elif owner.audited:
                _judge_marked(tally, owner, mark, reservation, pools)
        elif reservation["id"] in borrowers:
            _judge_reservation(tally, *borrowers[reservation["id"]], reservation, usable=True)
    for twins in (each for each in by_mark.values() if len(each) > 1):
        _report_twins(tally, twins[0][0], [reservation for _reader, reservation in twins])

    charged = {charge.resource for charge in tally.charges}
    for cluster, name, claim in claims:
        _judge_claim(tally, cluster, name, claim, claim["reservation_id"] in charged)


def _report_twins(tally: Tally, reader: AuditedEks, twins: Sequence[Json]) -> None:
    ids = [each["id"] for each in twins]
    advice = "A block cannot be cancelled, so use each." if _is_block(twins[0]) else "Cancel all but one at AWS."
    message = f"The reservations {some(ids)} have one mark, and each is paid for. {advice}"
    joined = ",".join(ids)
    command = ad_hoc("ec2_capacity_reservation_info", region=_region(twins[0]), profile=reader.profile, ids=joined)
    tally.find(CRITICAL, "twins", ids[0], message, command)


def _region(reservation: Json) -> str:
    return re.sub(r"(?<=\d)\D.*", "", reservation["availability_zone"])


def _is_for(mark: Mark, cluster: AuditedEks) -> bool:
    return (mark.fleet, mark.cluster) == (cluster.fleet, cluster.name)


def _is_block(reservation: Json) -> bool:
    return bool(reservation["reservation_type"] == "capacity-block")


def _price(tally: Tally, cluster: AuditedEks, pool: str, instance_type: str) -> tuple[Any, str]:
    listed = cluster.readings.get("prices", {}).get("prices", {})
    return tally.price(instance_type, listed.get(instance_type), cluster.pool_prices.get(pool))


def _judge_claim(tally: Tally, cluster: AuditedEks, pool: str, claim: Json, is_charged: bool) -> None:
    name = claim["node"] or claim["name"]
    if claim["instance_id"] and not is_charged:
        kind = claim["instance_type"] or "unknown type"
        price, basis = _price(tally, cluster, pool, kind)
        if claim["capacity_type"] == "spot" and basis != DECLARED:
            spot = dig(cluster.readings, "prices", "spot_prices", kind, claim.get("zone") or "")
            price, basis = (spot, LISTED) if spot else (price, AT_MOST if basis == LISTED else basis)
        tally.charge("eks", f"{cluster.host}/{pool}", claim["instance_id"], kind, 1, (price, basis))
    if not claim["terminating"] and (when := tally.ends_soon(f"{cluster.host}/{name}", claim["expires_at"])):
        message = f"Karpenter drains the node for its age {when}. See what runs on it, and save that work."
        command = kubectl(cluster, "get", "pods", "--all-namespaces", f"--field-selector=spec.nodeName={name}")
        tally.find(WARNING, "ending", f"{cluster.host}/{name}", message, command)


def _judge_marked(tally: Tally, cluster: AuditedEks, mark: Mark, reservation: Json, pools: Pools) -> None:
    if _is_block(reservation) and mark.name not in cluster.blocks:
        message = "No inventory declares this Capacity Block, and it cannot be cancelled. Declare it to use it."
        tally.find(WARNING, "undeclared", reservation["id"], message, playbook("site"), cluster.host)
    elif not _is_block(reservation) and mark.name not in cluster.pools:
        message = f"It is reserved for the pool {mark.name}, which no inventory declares. Declare it, or purge it."
        tally.find(CRITICAL, "undeclared", reservation["id"], message, purge(cluster))

    def can_use(pool: Json) -> bool:
        # Auto Mode does not promise to list a class's reservations.
        unlisted = pool["compute"] == AUTO_MODE.name and not pool["reservation_ids"]
        return bool(pool["ready"] and (unlisted or reservation["id"] in pool["reservation_ids"]))

    # Pools that could not be read are a finding of their own.
    usable = cluster.host not in pools or any(can_use(pool) for found in pools.values() for pool in found)
    _judge_reservation(tally, cluster, mark.name, reservation, usable)


def _judge_ownerless(tally: Tally, reader: AuditedEks, mark: Mark, reservation: Json, borrowed: bool) -> None:
    """Judge a marked reservation whose cluster has left the inventory, or that a user's task made for no cluster."""
    if borrowed:
        _judge_reservation(tally, reader, mark.name, reservation, usable=True)
        return
    _charge(tally, reader, "/".join(filter(None, (mark.cluster, mark.name))), mark.name, reservation)
    account = {"region": _region(reservation), "profile": reader.profile}
    names = {"fleet": mark.fleet, "cluster": mark.cluster or "", "name": mark.name}
    whose = f"It has the fleet's mark for {mark.name} of {mark.cluster or 'no cluster'}, which no inventory declares."
    if _is_block(reservation):
        command = ad_hoc("ec2_capacity_reservation_info", **account, **names)
        tally.find(WARNING, "undeclared", reservation["id"], f"{whose} A block cannot be cancelled.", command)
    else:
        command = ad_hoc("ec2_capacity_reservation", **account, journal=reader.journal, **names, state="absent")
        message = f"{whose} Declare it, or cancel it with the credentials of {reader.host}."
        tally.find(CRITICAL, "undeclared", reservation["id"], message, command)


def _charge(tally: Tally, cluster: AuditedEks, label: str, pool: str, reservation: Json) -> None:
    kind, idle = reservation["instance_type"], reservation["available_instance_count"]
    price = (0.0, PREPAID) if _is_block(reservation) else _price(tally, cluster, pool, kind)
    tally.charge("eks", label, reservation["id"], kind, reservation["instance_count"], price, idle)


def _judge_reservation(tally: Tally, cluster: AuditedEks, pool: str, reservation: Json, usable: bool) -> None:
    _charge(tally, cluster, f"{cluster.host}/{pool}", pool, reservation)
    subject, idle = reservation["id"], reservation["available_instance_count"]
    what = f"{reservation['instance_count']} x {reservation['instance_type']} for {cluster.host}/{pool}"
    converge = playbook("site", "--tags", "capacity")
    if reservation["state"] == "active" and idle and not usable:
        message = f"No Ready pool selects this reservation of {what}, so nothing can launch into it."
        tally.find(CRITICAL, "unusable_reservation", subject, message, converge, cluster.host)
    elif reservation["state"] == "active" and idle:
        advice = "Give it work." if _is_block(reservation) else "Give it work, or lower instance_count."
        tally.find(WARNING, "idle_reservation", subject, f"Of {what}, {idle} idle. {advice}", converge, cluster.host)
    if when := tally.ends_soon(subject, reservation["end_date"]):
        advice = "Save its work, or extend it." if _is_block(reservation) else "To keep it, move its end_date."
        noun = "Capacity Block" if _is_block(reservation) else "reservation"
        tally.find(WARNING, "ending", subject, f"The {noun} of {what} ends {when}. {advice}", converge, cluster.host)
