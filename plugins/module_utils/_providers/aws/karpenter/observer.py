"""Reads a pool in the cluster and in EC2, and has the API server judge its manifests."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from ...._core.deadline import Deadline
from ...._core.errors import FleetError, ServiceError, some
from ...._core.values import Json, dig
from ...._journal.records import Journal
from ...._kube.api import POD, Kind, Kube, UndeclaredFields
from ...._kube.nodes.karpenter import NODE_POOL, POOL_LABEL, class_reference, read_claims
from ...._kube.nodes.pods import TEST_LABEL, read_pods
from ...._kube.nodes.state import read_nodes
from ...._kube.objects import Draft, comparable, draft
from ..client import Aws
from ..compute import AUTO_MODE, DISCOVERY_TAG, MANAGED_CLASS, ZONE_ID_LABEL, Compute, listed_reservations
from ..ec2 import Ec2
from ..reservations.holding import find_marked
from ..reservations.plan import ReservationWorld
from ..reservations.reconciler import ReservationReconciler
from .efa import network_interfaces
from .fsx import FileSystem, plan_volume, read_file_system
from .keeping import require_keepable
from .manifests import (
    Shape,
    class_manifest,
    kept_class_manifest,
    kept_pool_manifest,
    mark_of,
    pool_manifest,
    strategy_of,
)
from .plan import replicas_for
from .spec import DEFAULT_RESERVED_TYPE, RESERVED, SPOT, STATIC, WITH_RESERVATION, PoolSpec
from .world import Chain, PoolWorld

DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", namespaced=True)
DAEMON_SET = Kind("apps/v1", "DaemonSet", "daemonsets", namespaced=True)
# After this many rereads a stray instance is taken as real, which errs towards a refusal.
REREADS = 3


class PoolObserver:
    def __init__(self, spec: PoolSpec, compute: Compute, kube: Kube, aws: Aws, journal: Journal, deadline: Deadline):
        self._aws, self._ec2 = aws, Ec2(aws)
        self._account, self._region = aws.account(), aws.region
        self._compute = compute
        self._kube = kube
        self._spec = spec
        self._claims_seen: set[str] = set()
        self.reservation = ReservationReconciler(spec.reservation, aws, journal, deadline, choices=self._choices)

    def observe(self) -> PoolWorld:
        """Read the pool until each stray has shown twice: a machine that comes or goes mid-read looks like one."""
        world, strays = self._read(), set[str]()
        for _again in range(REREADS):
            if world.strays <= strays:
                break
            strays, world = world.strays, self._read()
        self._claims_seen.update(claim.name for claim in world.claims)
        return replace(world, departed=len(self._claims_seen) - len(world.claims))

    def _read(self) -> PoolWorld:
        spec, kube = self._spec, self._kube
        pool = kube.get(NODE_POOL, spec.name)
        if spec.keep_spec and spec.present:
            require_keepable(spec, self._compute, pool)
        file_system = self._file_system
        strategy, reservation = self._strategy_and_reservation(pool)
        node_class = self._read_class()
        shape = Shape.of(replace(spec, reservation=self.reservation.spec), self._compute, strategy, pool, node_class)
        shape = replace(shape, zone=file_system.zone if file_system else None)
        # Read EC2 before Kubernetes, so that an instance launched in between is not taken for a hidden one.
        instances = self._ec2.billed_instances(self._compute.instance_tags(spec.mark.cluster, spec.name))
        nodes = read_nodes(kube, f"{POOL_LABEL}={spec.name}")
        class_users = self._class_users() if node_class else ()
        sharing = f"{POOL_LABEL} in ({','.join(class_users)})"
        other_nodes = read_nodes(kube, sharing) if class_users and spec.present else ()
        pool_draft = self._pool_draft(shape, pool, reservation) if spec.present else None
        class_draft = self._class_draft(shape, node_class, reservation) if spec.present and shape.own_class else None
        edited = any(
            not d.current or comparable(d.current) != comparable(d.outcome) for d in (pool_draft, class_draft) if d
        )
        return PoolWorld(
            shape=shape,
            pool=pool,
            node_class=node_class,
            pool_draft=pool_draft,
            class_draft=class_draft,
            class_users=class_users,
            claims=read_claims(kube, spec.name),
            nodes=nodes,
            other_nodes=other_nodes,
            pods=read_pods(kube, [node.name for node in (*nodes, *other_nodes)]),
            test_pods=() if spec.present else self._test_pods(),
            instances=instances,
            chain=self._chain(shape, node_class, reservation, edited) if self.reservation.present else None,
            reservation=reservation,
            volume=plan_volume(kube, spec.fsx, file_system) if spec.fsx and file_system else [],
        )

    def _read_class(self) -> Json | None:
        return self._kube.get(self._compute.class_kind, self._class_name) if self._class_name else None

    @cached_property
    def _class_name(self) -> str | None:
        """Name the class that goes with the pool. It is remembered, because a removal deletes the pool first."""
        spec = self._spec
        if spec.node_class or (spec.present and not spec.keep_spec):
            return spec.node_class or spec.name
        # A purge knows only the pool's name, and an adopted class may have any.
        used = class_reference(self._kube.get(NODE_POOL, spec.name)).get("name")
        mark = mark_of(self._kube.get(self._compute.class_kind, used)) if used else None
        if mark and mark.fleet in spec.mark.fleets:
            return used
        return None if spec.keep_spec else spec.name

    def _strategy_and_reservation(self, pool: Json | None) -> tuple[str, ReservationWorld]:
        spec = self._spec
        strategy = spec.strategy_given(self._current_strategy(pool))
        self.reservation.present = spec.present and strategy in WITH_RESERVATION
        awaits_block = bool(spec.capacity_block) and not self.block_id
        if self.reservation.present and not spec.reservation.id:
            self.reservation.spec = replace(
                spec.reservation, id=self.block_id or self._borrowed_id, awaits_block=awaits_block
            )
        reservation = self.reservation.observe()
        if spec.present and not spec.strategy and strategy == SPOT and reservation.held_id:
            # A run died between the purchase and the pool. An unset strategy is no reason to cancel the purchase.
            strategy = RESERVED
        return strategy, reservation

    def _current_strategy(self, pool: Json | None) -> str | None:
        """Return the live pool's strategy. Someone else's pool that admits reserved nodes is no request to buy."""
        spec, current = self._spec, strategy_of(pool)
        if current not in WITH_RESERVATION or mark_of(pool) or spec.declares_reservation or spec.strategy:
            return current
        if current == STATIC and spec.present and not spec.keep_spec:
            raise FleetError(
                f"NodePool {spec.name} is static, and our static pools run on a reservation. "
                "Give its reservation.id, or the instance_types of one to buy, or set keep_spec."
            )
        return SPOT

    @cached_property
    def block_id(self) -> str | None:
        if not self._spec.capacity_block:
            return None
        blocks = find_marked(self._ec2, self._spec.capacity_block, blocks=True).values()
        newest = max(blocks, key=lambda each: (each.state != "payment-failed", each.create_date), default=None)
        return newest.id if newest else None

    @cached_property
    def _borrowed_id(self) -> str | None:
        """Return the borrowed reservation that the class selects if none is declared, so that no other is bought."""
        if self._spec.declares_reservation or self._spec.keep_spec:
            return None
        node_class = self._read_class()
        selected = dig(node_class, "spec", "capacityReservationSelectorTerms", default=[{}])[0].get("id")
        ours = mark_of(node_class) in self._spec.mark.spellings
        found = self._ec2.reservation(selected) if selected and ours else None
        return found.id if found and (found.is_block or found.owner_id != self._account) else None

    @cached_property
    def _managed_class(self) -> Json | None:
        return self._kube.get(AUTO_MODE.class_kind, MANAGED_CLASS) if self._compute == AUTO_MODE else None

    @cached_property
    def _file_system(self) -> FileSystem | None:
        if not (self._spec.fsx and self._spec.present):
            return None
        found = read_file_system(self._aws, self._spec.fsx)
        if self._subnet_zones and found.zone not in self._subnet_zones:
            raise FleetError(
                f"The file system {found.id} is in {found.zone}, where the cluster has no node subnet. Add one."
            )
        return found

    @property
    def _zones(self) -> tuple[str, ...] | None:
        """Return the zones in which the pool can launch, or None if only Karpenter can tell."""
        return (self._file_system.zone,) if self._file_system and self._subnet_zones != () else self._subnet_zones

    @cached_property
    def _subnet_zones(self) -> tuple[str, ...] | None:
        if self._spec.keep_spec:
            subnets = dig(self._read_class(), "status", "subnets", default=())
            return tuple(sorted({subnet["zone"] for subnet in subnets})) or None
        if terms := self._spec.class_overrides.get("subnetSelectorTerms"):
            by_tags = [dig(term, "tags") for term in terms]
            if not all(by_tags) or any("*" in tags.values() for tags in by_tags):
                return None
            return tuple(sorted({zone for tags in by_tags for zone in self._ec2.subnet_zones(tags)}))
        if subnets := dig(self._managed_class, "status", "subnets"):
            return tuple(sorted({subnet["zone"] for subnet in subnets}))
        return self._ec2.subnet_zones({DISCOVERY_TAG: self._spec.mark.cluster})

    @cached_property
    def _zone_ids(self) -> dict[str, str]:
        return self._ec2.zone_ids()

    @cached_property
    def _cluster_role(self) -> str:
        """Return the role that the cluster's nodes use, or else the name that Karpenter's own guide gives it."""
        classes = [self._managed_class] if self._managed_class else self._kube.find(self._compute.class_kind)
        roles = sorted({role for item in classes if (role := dig(item, "spec", "role"))})
        if len(roles) > 1 or (not roles and self._compute == AUTO_MODE):
            raise FleetError(
                f"The cluster's node classes use {some(roles) or 'no IAM role'}. Set node_role to one role."
            )
        return str(roles[0]) if roles else f"KarpenterNodeRole-{self._spec.mark.cluster}"

    @cached_property
    def _gates(self) -> dict[str, bool] | None:
        """Read Karpenter's feature gates, or None if unseen. Auto Mode hides them, and enables what it supports."""
        if self._compute == AUTO_MODE:
            return None
        for item in self._list_if_allowed(DEPLOYMENT, "app.kubernetes.io/name=karpenter") or ():
            variables = (each for container in _pod_spec(item)["containers"] for each in container.get("env", ()))
            text = next((each.get("value", "") for each in variables if each["name"] == "FEATURE_GATES"), "")
            pairs = (pair.strip().partition("=") for pair in text.split(","))
            return {name: value.lower() == "true" for name, _equals, value in pairs}
        return None

    @cached_property
    def _device_plugins(self) -> dict[str, Json] | None:
        if not self._spec.check_device_plugin:
            return None
        daemons = self._list_if_allowed(DAEMON_SET)
        # The GPU Operator makes its DaemonSets only once a GPU node exists.
        if daemons is None or "ClusterPolicy" in self._kube.kinds("nvidia.com/v1"):
            return None
        return {item["metadata"]["name"]: _pod_spec(item) for item in daemons if _is_device_plugin(item)}

    def _list_if_allowed(self, kind: Kind, labels: str = "") -> list[Json] | None:
        try:
            return list(self._kube.find(kind, labels=labels))
        except ServiceError as error:
            if error.status != 403:
                raise
            return None

    def _choices(self) -> tuple[Sequence[str], Sequence[str]]:
        if self._zones is None and not self._spec.reservation.zones:
            raise FleetError("class_overrides chooses the subnets, so give the reservation's availability_zones too.")
        return [DEFAULT_RESERVED_TYPE], self._zones or ()

    def _chain(
        self, shape: Shape, node_class: Json | None, reservation: ReservationWorld, edited: bool
    ) -> Chain | None:
        held, declared = reservation.held, self.reservation.spec
        in_use = held and dig(node_class, "spec", "capacityReservationSelectorTerms") == [{"id": held.id}]
        grows = held and declared.settings.get("instance_count", 0) > held.instance_count
        if self._spec.keep_spec:
            # Taking over what already bills buys nothing, so only growth has anything to prove.
            if not (held and grows):
                return None
            in_use = held.id in listed_reservations(node_class)
        if declared.awaits_block:
            zones = declared.zones or self._zones or ()
            places = [(each, zone) for each in declared.instance_types for zone in zones]
        elif in_use and not (grows or edited):
            return None
        else:
            places = [
                (each.instance_type, each.availability_zone) for each in ([held] if held else reservation.candidates)
            ]
        sizes = self.reservation.market.sizes([instance_type for instance_type, _zone in places])
        for instance_type, size in sizes.items() if self._spec.efa else ():
            network_interfaces(instance_type, size.description)
        zone_ids = self._zone_ids if ZONE_ID_LABEL in str(self._spec.pool_overrides) else {}
        # A missing plugin is no reason to refuse an edit of a pool that is paid for already.
        plugins = self._device_plugins if (declared.awaits_block or not in_use) and not shape.has_own_plugin else None
        return Chain(tuple(places), self._zones, sizes, self._gates, plugins, self._region, zone_ids)

    def _pool_draft(self, shape: Shape, current: Json | None, reservation: ReservationWorld) -> Draft:
        if current and shape.spec.keep_spec:
            return draft(self._kube, NODE_POOL, kept_pool_manifest(shape, current), current)
        if current and ("replicas" in current["spec"]) != (shape.strategy == STATIC):
            raise FleetError(f"A pool cannot become static or stop being so. Give {shape.spec.name} a new name.")
        manifest = pool_manifest(shape, replicas_for(shape.spec, reservation, current))
        try:
            return draft(self._kube, NODE_POOL, manifest, current)
        except FleetError as error:
            if not (isinstance(error.__cause__, UndeclaredFields) and ".spec.replicas" in error.__cause__.fields):
                raise
            raise FleetError(
                "This Karpenter has no static pools (spec.replicas). Upgrade to 1.8 or later, with StaticCapacity on."
            ) from error

    def _class_draft(self, shape: Shape, current: Json | None, reservation: ReservationWorld) -> Draft:
        if current and shape.spec.keep_spec:
            return draft(self._kube, self._compute.class_kind, kept_class_manifest(shape, current), current)
        # An old reservation stays selected until its successor is held.
        selected = reservation.held_id or next((seen.id for seen in reservation.outdated), None)
        manifest = class_manifest(
            shape,
            # Left unset, it stays as it is, so that a new default of ours replaces no node.
            role=self._spec.node_role or dig(current, "spec", "role") or self._cluster_role,
            reservation_id=selected if shape.strategy in WITH_RESERVATION else None,
            managed=self._managed_class,
            interfaces=self._interfaces(reservation, selected) if self._spec.efa else None,
        )
        return draft(self._kube, self._compute.class_kind, manifest, current)

    def _interfaces(self, reservation: ReservationWorld, selected: str | None) -> list[Json] | None:
        """Lay out EFA for the reservation that the class selects, or else for the first that the pool may get."""
        in_use = reservation.held or reservation.reservations.get(selected or "")
        candidates = [each.instance_type for each in reservation.candidates if each.offered]
        types = [in_use.instance_type] if in_use else candidates or self._spec.reservation.instance_types
        sizes = self.reservation.market.sizes(types)
        return next((network_interfaces(name, size.description) for name, size in sizes.items()), None)

    def _class_users(self) -> tuple[str, ...]:
        ours = (self._compute.group, self._class_name)
        return tuple(
            item["metadata"]["name"]
            for item in self._kube.find(NODE_POOL)
            if (class_reference(item).get("group"), class_reference(item).get("name")) == ours
            and item["metadata"]["name"] != self._spec.name
        )

    def _test_pods(self) -> tuple[tuple[str, str], ...]:
        return tuple(
            (item["metadata"]["namespace"], item["metadata"]["name"])
            for item in self._kube.find(POD, labels=TEST_LABEL)
            if dig(item, "spec", "nodeSelector", POOL_LABEL) == self._spec.name
            and "deletionTimestamp" not in item["metadata"]
        )


def _pod_spec(workload: Json) -> Json:
    return dict(workload["spec"]["template"]["spec"])


def _is_device_plugin(daemon_set: Json) -> bool:
    names = " ".join([daemon_set["metadata"]["name"], *(each["image"] for each in _pod_spec(daemon_set)["containers"])])
    return "device-plugin" in names and "nvidia" in names and "mps-control" not in daemon_set["metadata"]["name"]
