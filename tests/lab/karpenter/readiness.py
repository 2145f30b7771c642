"""The status of node classes and pools."""

from __future__ import annotations

import hashlib
import time
from collections import Counter

from kubernetes.utils import parse_quantity

from lab.aws.catalog import zone_id
from lab.cluster.api import condition, is_deleting, is_true, name_of
from lab.cluster.pods import GPU
from lab.karpenter.world import Verdict, World
from lab.web import Json

CLASS_FINALIZER = "karpenter.k8s.aws/termination"


class Readiness:
    def __init__(self, world: World) -> None:
        self._world = world
        self._matches: dict[str, list[tuple[float, list[Json]]]] = {}

    def reconcile(self) -> None:
        for node_class in self._world.classes.values():
            if is_deleting(node_class):
                self._finalize(node_class)
            else:
                self._world.set_finalizer(node_class, CLASS_FINALIZER, True)
                self._resolve(node_class)
        for pool in self._world.pools.values():
            self._judge(pool)

    def _finalize(self, node_class: Json) -> None:
        world = self._world
        users = [
            name for name, each in world.claims.items() if each["spec"]["nodeClassRef"]["name"] == name_of(node_class)
        ]
        if users:
            message = f"Waiting on NodeClaim termination for {', '.join(users)}"
            world.event(node_class, "WaitingOnNodeClaimTermination", message, "Normal")
        elif not world.settings.class_stuck:
            world.set_finalizer(node_class, CLASS_FINALIZER, False)

    def _resolve(self, node_class: Json) -> None:
        world, spec = self._world, node_class["spec"]
        subnets = [
            {"id": subnet, "zone": zone, "zoneID": zone_id(zone)}
            for subnet, zone, tags in world.aws.moto.subnets()
            if _selects(spec["subnetSelectorTerms"], subnet, tags)
        ]
        group = _identifier("sg", world.cluster)
        has_group = _selects(spec["securityGroupSelectorTerms"], group, {"karpenter.sh/discovery": world.cluster})
        image = str(spec.get("amiSelectorTerms", "bottlerocket@latest")).replace(
            "@latest", f"@{world.settings.latest_ami}"
        )
        verdicts: dict[str, Verdict] = {
            "AMIsReady": not any(alias in image for alias in world.settings.unpublished_images)
            or ("False", "AMINotFound", "AMISelector did not match any AMIs"),
            "SubnetsReady": bool(subnets) or ("False", "SubnetsNotFound", "SubnetSelector did not match any Subnets"),
            "SecurityGroupsReady": has_group
            or ("False", "SecurityGroupsNotFound", "SecurityGroupSelector did not match any SecurityGroups"),
            "InstanceProfileReady": True,
            "CapacityReservationsReady": True,  # also when nothing matched
            "ValidationSucceeded": True,
        }
        world.set_status(
            node_class,
            _with_ready(verdicts),
            subnets=subnets or None,
            securityGroups=[{"id": group}] if has_group else None,
            amis=[{"id": _identifier("ami", image), "requirements": []}],
            capacityReservations=self._lagging_reservations(node_class) or None,
        )

    def _lagging_reservations(self, node_class: Json) -> list[Json]:
        aws, terms = self._world.aws, node_class["spec"].get("capacityReservationSelectorTerms", [])
        matched = [
            {
                "id": each.id,
                "instanceType": each.instance_type,
                "availabilityZone": each.zone,
                "ownerID": each.account,
                "instanceMatchCriteria": each.match_criteria,
                "reservationType": "capacity-block" if each.start_date else "default",
                "state": "active",
                **({"endTime": each.end_date.strftime("%Y-%m-%dT%H:%M:%SZ")} if each.end_date else {}),
            }
            for each in aws.ec2.live_reservations()
            if each.state == "active"
            and aws.account.id in (each.account, *each.shared_with)
            and each.zone[:-1] == aws.region
            and _selects(terms, each.id, each.tags, ownerID=each.account, instanceMatchCriteria=each.match_criteria)
        ]
        history = self._matches.setdefault(node_class["metadata"]["uid"], [(float("-inf"), [])])
        if matched != history[-1][1]:
            history.append((time.monotonic(), matched))
        horizon = time.monotonic() - self._world.settings.reservation_lag
        return next(found for moment, found in reversed(history) if moment <= horizon)

    def _judge(self, pool: Json) -> None:
        node_class = self._world.class_of(pool)
        class_ready: Verdict = True
        if node_class is None:
            class_ready = ("False", "NodeClassNotFound", "NodeClass not found on cluster")
        elif is_deleting(node_class):
            class_ready = ("False", "NodeClassTerminating", "NodeClass is Terminating")
        elif not is_true(node_class, "Ready"):
            ready = condition(node_class, "Ready")
            class_ready = ("False", ready["reason"], ready["message"])
        used = usage(self._world.claims_of(pool))
        self._world.set_status(
            pool,
            _with_ready({"ValidationSucceeded": True, "NodeClassReady": class_ready}),
            nodes=used["nodes"],
            resources={name: str(used[name]) for name in ("cpu", "memory", "nodes", GPU)},
            nodeClassObservedGeneration=node_class["metadata"]["generation"] if node_class else None,
        )


def usage(claims: list[Json]) -> Counter[str]:
    """What the claims count for against their pool's limits."""
    used = Counter(nodes=len(claims))
    for claim in claims:
        used.update({name: int(parse_quantity(x)) for name, x in claim.get("status", {}).get("capacity", {}).items()})
    return used


def _with_ready(verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
    unmet = ", ".join(f"{kind}=False" for kind, verdict in verdicts.items() if verdict is not True)
    return {**verdicts, "Ready": ("False", "UnhealthyDependents", unmet) if unmet else True}


def _selects(terms: list[Json], resource_id: str, tags: dict[str, str], **fields: str) -> bool:
    """Any term may match, and it must do so in all its fields."""
    return any(
        all(key in tags and value in ("*", tags[key]) for key, value in term.get("tags", {}).items())
        and all({"id": resource_id, **fields}.get(key) == value for key, value in term.items() if key != "tags")
        for term in terms
    )


def _identifier(prefix: str, seed: str) -> str:
    return f"{prefix}-{hashlib.sha256(seed.encode()).hexdigest()[:17]}"
