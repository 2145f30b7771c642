"""Runs test pods, reads their reports, and removes them whatever happens."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime, timezone

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, some
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json, dig
from ..._gpu.findings import FAILED, LEVELS, PASSED, REPORT
from ..._kube.api import EVENT, NODE, POD, Kind
from ..._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL, Claim, read_claims, unready
from ..._kube.nodes.pods import TEST_LABEL, by_node, read_pods, work_in
from ..._kube.nodes.selection import Selection
from ..._kube.nodes.state import Node, read_nodes
from ..._kube.objects import OBJECT_CHANGES, Apply, carry_out
from ..._providers.clusters import SERVICES, connect
from .diagnosis import why_pending
from .plan import CORDONED, LOOK, WORKLOAD, GpuTestWorld, Impossible, Outcome, Probe, plan_test
from .pods import (
    EXPIRY_ANNOTATION,
    OLD_NODE_LABEL,
    harmless_priority,
    held_apart,
    load_container,
    pod_manifest,
    report_container,
    with_driver_paths,
    workload_container,
)
from .reach import ONE_SHARE, Reach, gives_one_share, reach_on
from .spec import GpuTestSpec
from .summary import annotations_for, judged_in, summed_up
from .verdict import judge_pod, untested, with_outliers

# A message explains no more pods than this, and each costs up to three requests per observation.
EXPLAINED_PODS = 3
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")


class GpuTestReconciler(Reconciler[GpuTestWorld]):
    leaves_changes = False

    def __init__(self, options: Json, deadline: Deadline) -> None:
        self._spec = GpuTestSpec.from_options(options)
        self._kube = connect(options, deadline)
        self.account = self._kube.host
        self._spec = replace(self._spec, priority_class=harmless_priority(self._priority_classes()))
        self._lifetime = int(deadline.seconds)
        self._lacking: str | None = None
        self._possible_nodes: Sequence[Node] = ()
        self._probes: list[Probe] = []
        self._started: set[str] = set()
        self._nodes_at_work: set[str | None] = set()
        self._outcomes: dict[str, Outcome] = {}
        self._free_slots: int | None = None
        self._earlier_claims: set[str] | None = None
        self._pool_trouble = ""
        self._removed: list[str] = []
        self._labelled: list[str] = []
        self._options, self._deadline = options, deadline
        self._survey()

    def observe(self) -> GpuTestWorld:
        spec = self._spec
        found = {item["metadata"]["name"]: item for item in self._kube.find(POD, spec.namespace, labels=TEST_LABEL)}
        claims = read_claims(self._kube, spec.node_pool) if spec.node_pool and not self._lacking else ()
        if self._earlier_claims is None:
            self._earlier_claims = {claim.name for claim in claims}
        pending: dict[str, str] = {}
        staying = {claim.node for claim in claims if not claim.terminating}
        for probe in list(self._probes):
            if probe.name not in self._started or probe.name in self._outcomes:
                continue
            if dig(found, probe.name, "status", "phase", default="Pending") != "Pending":
                self._nodes_at_work.add(probe.node)
            looks_closer = probe.name not in found or len(pending) < EXPLAINED_PODS
            if spec.node_pool and probe.node and probe.node not in staying:
                self._outcomes[probe.name] = Outcome(CORDONED, "Karpenter removed it meanwhile")
            elif looks_closer and self._went_unused(probe.node):
                self._outcomes[probe.name] = Outcome(CORDONED, "it was removed before its test began")
            elif outcome := self._read_outcome(probe, found.get(probe.name)):
                self._outcomes[probe.name] = outcome
                self._follow_placement(probe, outcome)
            else:
                events = self._warnings(found[probe.name]) if len(pending) < EXPLAINED_PODS else []
                pending[probe.name] = self._pool_trouble + why_pending(found[probe.name], events, claims)
        return GpuTestWorld(
            probes=tuple(self._probes),
            pods={name: pod for name, pod in found.items() if name in self._started},
            outcomes=with_outliers(self._probes, self._outcomes),
            why_pending=pending,
            stale=tuple(name for name, pod in found.items() if name not in self._started and _expired(pod)),
            claims=claims,
            lacking=self._lacking,
            free_slots=self._free_slots,
        )

    def plan(self, world: GpuTestWorld) -> Plan:
        return plan_test(self._spec, world)

    def apply(self, step: Step) -> None:
        if isinstance(step.change, Impossible):
            raise FleetError(step.change.reason)
        if isinstance(step.change, Apply):
            self._started.add(step.change.manifest["metadata"]["name"])
        if isinstance(step.change, OBJECT_CHANGES):
            carry_out(self._kube, step.change)

    def result(self, world: GpuTestWorld) -> Json:
        summary = summed_up(judged_in(world), self._spec.if_not_tested == "warn")
        # Karpenter never removes a node that does not initialise.
        warnings = [
            f"NodeClaim {claim.name} ({claim.instance_id}) is billing, and is {claim.trouble.rstrip('.')}. "
            f"If that lasts, end it with: kubectl delete nodeclaim {claim.name}"
            for claim in world.claims
            if claim.trouble and claim.instance_id and not claim.terminating and claim.name not in self._removed
        ]
        warnings += summary["warnings"]
        if not world.probes:
            warnings.append("There is no node to test, so no GPU was tested.")
        caused = [c for c in world.claims if c.name not in (self._earlier_claims or ()) and not c.terminating]
        if self._free_slots is not None and caused:
            names = some(f"{claim.name} ({claim.capacity_type})" for claim in caused)
            warnings.append(f"The test launched nodes that still run: {names}. Karpenter removes them once empty.")
        if self._spec.overflow and self._free_slots is None and not world.lacking:
            warnings.append(f"The {self._spec.place} has no reservation to overflow, so it got the plain test.")
        return summary | {
            "launched": [claim.name for claim in caused],
            "node_claims": [asdict(claim) for claim in world.claims],
            "warnings": warnings,
        }

    def lock(self) -> bool:
        """Keep an overflow test's pods off the nodes that the pool has already."""
        for node in read_nodes(self._kube, self._spec.label_selector) if self._free_slots is not None else ():
            self._labelled.append(node.name)
            self._label(node.name, "true")
        return False

    def unlock(self) -> None:
        # A label that stays behind does no harm, and an error here would hide the test's own.
        with contextlib.suppress(FleetError):
            for name in self._labelled:
                self._label(name, None)
        with contextlib.suppress(FleetError):
            self._keep_results()

    def _keep_results(self) -> None:
        """Leave each node's results on it, for the audit and for repairs."""
        outcomes = with_outliers(self._probes, self._outcomes)
        judged = [(probe, outcomes[probe.name]) for probe in self._probes if probe.name in outcomes]
        on_node: dict[str, list[tuple[Probe, Outcome]]] = {}
        for probe, outcome in (each for each in judged if each[1].gpus or each[1].findings):
            on_node.setdefault((*outcome.gpus, *outcome.findings)[0]["node"], []).append((probe, outcome))
        for node in Selection(names=tuple(on_node)).read(self._kube, strict=False):
            if changes := annotations_for(node, on_node[node.name], datetime.now(timezone.utc)):
                self._annotate(node.name, {"annotations": changes})

    def _label(self, node: str, value: str | None) -> None:
        self._annotate(node, {"labels": {OLD_NODE_LABEL: value}})

    def _annotate(self, node: str, metadata: Json) -> None:
        try:
            self._kube.patch(NODE, node, {"metadata": metadata})
        except ServiceError as error:
            if error.status != 404:
                raise

    def abandon(self) -> str | None:
        for name in self._started:
            self._kube.delete(POD, name, self._spec.namespace)
        for claim in self._uninitialised():
            self._kube.delete(NODE_CLAIM, claim.name)
            self._removed.append(claim.name)
        removed = some(self._removed)
        return f"The test's node never initialised, and was removed: NodeClaim {removed}." if removed else None

    def _uninitialised(self) -> list[Claim]:
        """Find the idle nodes that this test launched and that never initialised. Karpenter would keep them."""
        pool = self._spec.node_pool
        # A static pool's nodes are not launched for a pod, and would only be launched again.
        if not (pool and self._started) or "replicas" in dig(self._kube.get(NODE_POOL, pool), "spec", default={}):
            return []
        # A node that is still booting may have been launched for someone else's pod.
        if any(_may_await(pod, pool) for pod in self._kube.find(POD, fields="spec.nodeName=,status.phase=Pending")):
            return []
        launched = (each for each in read_claims(self._kube, pool) if each.name not in (self._earlier_claims or ()))
        unfit = [claim for claim in launched if claim.trouble and not claim.terminating]
        return [claim for claim in unfit if not (claim.node and work_in(read_pods(self._kube, [claim.node])))]

    def _priority_classes(self) -> list[Json]:
        try:
            return list(self._kube.find(PRIORITY_CLASS))
        except ServiceError as error:
            if error.status != 403:
                raise
            raise FleetError(
                f"Without the PriorityClasses a test could preempt a job. Allow listing them. {error}"
            ) from None

    def _survey(self) -> None:
        """Decide which pods to run, and note what the cluster lacks for them."""
        spec = self._spec
        if spec.node_pool:
            pool = self._kube.get(NODE_POOL, spec.node_pool)
            self._lacking = None if pool else f"There is no NodePool {spec.node_pool} to test. Check node_pool."
            if pool and (awaited := unready(NODE_POOL, pool)):
                self._pool_trouble = f"the test began while waiting for {awaited}; "
            self._free_slots = self._count_free_slots(pool) if pool and spec.overflow else None
            taints = dig(pool, "spec", "template", "spec", "taints", default=[])
            # A static pool whose block is not running launches nothing for a pod.
            if dig(pool, "spec", "replicas") == 0:
                return
            if self._free_slots is not None:
                self._add_overflow_probes(self._free_slots + 1, taints)
            elif nodes := self._settled_nodes():
                self._add_node_probes(nodes)
            else:
                self._add_probes(spec.place, taints)
        elif spec.selection is None:
            nodes = read_nodes(self._kube, spec.label_selector)
            # The node that an autoscaler adds is most likely of the cluster's kind.
            self._possible_nodes = nodes or read_nodes(self._kube)
            self._add_probes(spec.place, [taint for node in nodes if node.gpus for taint in node.taints])
        else:
            nodes = spec.selection.read(self._kube)
            self._add_node_probes(nodes)
            if not nodes and spec.if_no_nodes == "fail":
                wanted = spec.selection.label_selector or "names"
                self._lacking = f"No node matches {wanted}, so no GPU could be tested. Check the nodes' labels."
                self._add_probes(f"each node of {wanted}", ())

    def _count_free_slots(self, pool: Json) -> int | None:
        """Count the free slots in the pool's reservation. Return None if it has none, or nowhere to overflow to."""
        if "replicas" in pool["spec"]:
            return None
        counts = (each.free_reserved_slots(self._kube, pool, self._options, self._deadline) for each in SERVICES)
        return next((count for count in counts if count is not None), None)

    def _settled_nodes(self) -> tuple[Node, ...]:
        """List the pool's nodes, less those that are still starting or already leaving."""
        claims = read_claims(self._kube, self._spec.node_pool or "") if not self._lacking else ()
        names = {claim.node for claim in claims if not (claim.trouble or claim.terminating)}
        nodes = read_nodes(self._kube, self._spec.label_selector) if names else ()
        leaving = {node.name for node in nodes if any(each["key"].startswith("karpenter.sh/") for each in node.taints)}
        return tuple(
            node for node in nodes if node.name in names - leaving and (node.is_in_repair or not node.cordoned)
        )

    def _follow_placement(self, probe: Probe, outcome: Outcome) -> None:
        """Fit the later pods to the node that the first one got. Nobody knew it, or its size, before."""
        if probe.node or probe.kind != REPORT or outcome.status != PASSED or self._free_slots is not None:
            return
        spec, item = self._spec, self._kube.get(NODE, name := outcome.gpus[0]["node"])
        node = Node.parse(item) if item else None
        others = [pod for pod in read_pods(self._kube, [name]) if pod.name != probe.name]
        reach, before = reach_on(spec, node, others) if node else Reach(), list[str]()
        if node and spec.node_pool and node.gpus > len(outcome.gpus):
            before = [self._add_reports(node, reach).name]
        for index, later in enumerate(self._probes):
            if probe.name in later.after:
                self._probes[index] = later = replace(later, after=(*later.after, *before))
            if probe.name in later.after and later.kind != WORKLOAD:
                manifest = self._manifest(
                    later.name, load_container(spec, later.kind, node), node, node.taints if node else ()
                )
                self._probes[index] = replace(later, node=name, manifest=manifest)
                if reach.users or not reach.asks:
                    self._outcomes[later.name] = untested(name, "it is not idle", is_excused=True)
                elif node and gives_one_share(node):
                    self._outcomes[later.name] = untested(name, ONE_SHARE, is_excused=True)

    def _add_node_probes(self, nodes: Sequence[Node]) -> None:
        pods_on = by_node(read_pods(self._kube, [node.name for node in nodes]))
        for node in nodes:
            reach = reach_on(self._spec, node, pods_on[node.name])
            self._add_followers(self._add_reports(node, reach), node, node.taints, reach.users)

    def _add_reports(self, node: Node, reach: Reach) -> Probe:
        spec, place = self._spec, f"node {node.name}"
        report = self._add(place, node, node.taints, report_container(spec, node, reach.asks or spec.gpu_count))
        if reach.outcome:
            self._outcomes[report.name] = reach.outcome
        if reach.looks:
            self._add(place, node, node.taints, report_container(spec, node, 0), LOOK)
        return report

    def _add_probes(self, place: str, taints: Sequence[Json]) -> None:
        """Add the pods for whichever node the scheduler chooses."""
        report = self._add(place, None, taints, report_container(self._spec, None, self._spec.gpu_count))
        self._add_followers(report, None, taints)

    def _add_followers(
        self, report: Probe, node: Node | None, taints: Sequence[Json], users: Sequence[str] = ()
    ) -> None:
        spec, earlier = self._spec, [report.name]
        for kind in LEVELS[1 : LEVELS.index(spec.level) + 1]:
            earlier.append(self._add(report.place, node, taints, load_container(spec, kind, node), kind, earlier).name)
            if users:
                self._outcomes[earlier[-1]] = untested(report.node, f"{some(users, limit=3)} may use a GPU", True)
            elif node and gives_one_share(node):
                self._outcomes[earlier[-1]] = untested(node.name, ONE_SHARE, is_excused=True)
        if spec.workload:
            self._add(report.place, node, taints, workload_container(spec, spec.workload, node), WORKLOAD, earlier)

    def _add(
        self,
        place: str,
        node: Node | None,
        taints: Sequence[Json],
        container: Json,
        kind: str = REPORT,
        after: Sequence[str] = (),
    ) -> Probe:
        manifest = self._manifest(f"gpufleet-test-{uuid.uuid4().hex[:10]}", container, node, taints)
        self._probes.append(Probe(place, node.name if node else None, manifest, kind, tuple(after)))
        return self._probes[-1]

    def _manifest(self, name: str, container: Json, node: Node | None, taints: Sequence[Json]) -> Json:
        # With no node chosen, the pod may land on any that the task selects.
        nodes = [node] if node else self._possible_nodes
        directories = (service.driver_directory(each.labels) for service in SERVICES for each in nodes)
        if container["name"] != WORKLOAD and (directory := next(filter(None, directories), None)):
            container = with_driver_paths(container, directory)
        return pod_manifest(self._spec, name, container, node, taints, self._lifetime, time.time())

    def _add_overflow_probes(self, count: int, taints: Sequence[Json]) -> None:
        run, container = uuid.uuid4().hex[:10], report_container(self._spec, None, self._spec.gpu_count)
        for number in range(1, count + 1):
            probe = self._add(f"{self._spec.place}, {number} of {count}", None, taints, container)
            self._probes[-1] = replace(probe, manifest=held_apart(probe.manifest, run))

    def _went_unused(self, node: str | None) -> bool:
        """Say whether a node has gone before any test ran on it. One that goes later may have died of the test."""
        return node is not None and node not in self._nodes_at_work and self._kube.get(NODE, node) is None

    def _read_outcome(self, probe: Probe, pod: Json | None) -> Outcome | None:
        if pod is None:
            return Outcome(FAILED, f"Something else deleted the {probe.target}. Run the test again.")
        return judge_pod(
            self._spec,
            probe,
            pod,
            holds_its_gpu=self._free_slots is not None,
            read_log=lambda optional: self._log(pod, optional),
            read_labels=lambda node: dig(self._kube.get(NODE, node), "metadata", "labels", default={}),
        )

    def _log(self, pod: Json, optional: bool = False) -> str:
        try:
            return self._kube.log(pod["metadata"]["name"], self._spec.namespace)
        except ServiceError:
            # A container that never started has no log.
            if optional:
                return ""
            raise

    def _warnings(self, pod: Json) -> list[Json]:
        own = f"type=Warning,involvedObject.uid={pod['metadata']['uid']}"
        events = list(self._kube.find(EVENT, self._spec.namespace, fields=own))
        if pool := self._spec.node_pool:
            # Events about cluster-wide objects live in the default namespace.
            events += [
                event
                for event in self._kube.find(EVENT, "default", fields="type=Warning,involvedObject.kind=NodeClaim")
                if event["involvedObject"].get("name", "").rpartition("-")[0] == pool
                and _last_seen(event) >= pod["metadata"]["creationTimestamp"]
            ]
        return sorted(events, key=_last_seen)


def _last_seen(event: Json) -> str:
    return str(event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])


def _expired(pod: Json) -> bool:
    expiry = dig(pod, "metadata", "annotations", EXPIRY_ANNOTATION, default="")
    return expiry.isdigit() and int(expiry) < time.time() and "deletionTimestamp" not in pod["metadata"]


def _may_await(pod: Json, pool: str) -> bool:
    """Return whether an unscheduled pod is not a test pod, and could run on the pool."""
    is_test = TEST_LABEL in dig(pod, "metadata", "labels", default={})
    return not is_test and dig(pod, "spec", "nodeSelector", POOL_LABEL, default=pool) == pool
