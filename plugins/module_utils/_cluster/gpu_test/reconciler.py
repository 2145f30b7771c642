"""Runs test pods, reads their reports, and removes them whatever happens."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from ..._core.deadline import Deadline
from ..._core.errors import FleetError, ServiceError, some
from ..._core.runner import Reconciler
from ..._core.steps import Plan, Step
from ..._core.values import Json, dig
from ..._kube.api import EVENT, NODE, POD, Kind
from ..._kube.nodes.karpenter import NODE_CLAIM, NODE_POOL, POOL_LABEL, Claim, read_claims, unready
from ..._kube.nodes.pods import TEST_LABEL, read_pods, work_in
from ..._kube.nodes.state import Node, read_nodes
from ..._kube.objects import OBJECT_CHANGES, Apply, carry_out
from ..._providers.clusters import SERVICES, connect
from .diagnosis import why_pending
from .plan import BUSY, CORDONED, FAILED, PASSED, GpuTestWorld, Impossible, Outcome, Probe, plan_test
from .pods import (
    EXPIRY_ANNOTATION,
    OLD_NODE_LABEL,
    harmless_priority,
    held_apart,
    pod_manifest,
    report_container,
    workload_container,
)
from .reach import reach_on
from .spec import GpuTestSpec
from .verdict import judge_pod

# A message explains no more pods than this, and each costs two requests per observation.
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
        self._probes: list[Probe] = []
        self._started: set[str] = set()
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
        for probe in list(self._probes):
            if probe.name not in self._started or probe.name in self._outcomes:
                continue
            if spec.node_pool and probe.node and all(c.node != probe.node or c.terminating for c in claims):
                self._outcomes[probe.name] = Outcome(CORDONED, "Karpenter removed it meanwhile")
            elif outcome := self._read_outcome(probe, found.get(probe.name)):
                self._outcomes[probe.name] = outcome
                self._follow_launch(probe, outcome)
            else:
                events = self._warnings(found[probe.name]) if len(pending) < EXPLAINED_PODS else []
                pending[probe.name] = self._pool_trouble + why_pending(found[probe.name], events, claims)
        return GpuTestWorld(
            probes=tuple(self._probes),
            pods={name: pod for name, pod in found.items() if name in self._started},
            outcomes=dict(self._outcomes),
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
        judged = [(probe, world.outcomes[probe.name]) for probe in world.probes if probe.name in world.outcomes]
        # A node's workload comes after its report, and so has the last word.
        nodes: dict[str, Outcome] = {}
        for probe, outcome in (each for each in judged if each[0].node):
            # A look that was refused says nothing, and no later pod undoes a failure.
            earlier = nodes.get(probe.node or "")
            if not (earlier and (earlier.status == FAILED or (probe.only_looks and outcome.status == BUSY))):
                nodes[probe.node or ""] = outcome
        gpus = {
            (gpu["node"], gpu["uuid"] or index): gpu for _probe, each in judged for index, gpu in enumerate(each.gpus)
        }
        findings = {(found["node"], found["message"]): found for _probe, each in judged for found in each.findings}
        # Karpenter never removes a node that does not initialise.
        warnings = [
            f"NodeClaim {claim.name} ({claim.instance_id}) is billing, and is {claim.trouble.rstrip('.')}. "
            f"If that lasts, end it with: kubectl delete nodeclaim {claim.name}"
            for claim in world.claims
            if claim.trouble and claim.instance_id and not claim.terminating and claim.name not in self._removed
        ]
        cautions: dict[str, list[str]] = {}
        for (node, message), finding in findings.items():
            cautions.setdefault(message, []).extend([node] * (finding["severity"] == "warn"))
        warnings += [f"On {some(names)}: {message}" for message, names in cautions.items() if names]
        if not world.probes:
            warnings.append("There is no node to test, so no GPU was tested.")
        if skipped := [f"{name} ({each.status})" for name, each in nodes.items() if each.status in (BUSY, CORDONED)]:
            warnings.append(f"These nodes were not tested: {some(skipped)}.")
        caused = [c for c in world.claims if c.name not in (self._earlier_claims or ()) and not c.terminating]
        if self._free_slots is not None and caused:
            names = some(f"{claim.name} ({claim.capacity_type})" for claim in caused)
            warnings.append(f"The test launched nodes that still run: {names}. Karpenter removes them once empty.")
        if self._spec.overflow and self._free_slots is None and not world.lacking:
            warnings.append(f"The {self._spec.place} has no reservation to overflow, so it got the plain test.")
        return {
            "launched": [claim.name for claim in caused],
            "gpus": list(gpus.values()),
            "health": list(findings.values()),
            "nodes": [
                {"name": name, "status": each.status, "detail": each.detail, "unread_checks": list(each.unread)}
                for name, each in nodes.items()
            ],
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

    def _label(self, node: str, value: str | None) -> None:
        try:
            self._kube.patch(NODE, node, {"metadata": {"labels": {OLD_NODE_LABEL: value}}})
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
                self._add_probes(spec.place, None, taints)
        elif spec.selection is None:
            nodes = read_nodes(self._kube, spec.label_selector)
            self._add_probes(spec.place, None, [taint for node in nodes if node.gpus for taint in node.taints])
        else:
            nodes = spec.selection.read(self._kube)
            self._add_node_probes(nodes)
            if not nodes and spec.if_no_nodes == "fail":
                wanted = spec.selection.label_selector or "names"
                self._lacking = f"No node matches {wanted}, so no GPU could be tested. Check the nodes' labels."
                self._add_probes(f"each node of {wanted}", None, ())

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
        return tuple(node for node in nodes if node.name in names - leaving and not node.cordoned)

    def _follow_launch(self, probe: Probe, outcome: Outcome) -> None:
        """Test the other GPUs of a node that was launched for one. Nobody knew its size before."""
        if probe.node or probe.after or outcome.status != PASSED or self._free_slots is not None:
            return
        item = self._kube.get(NODE, outcome.gpus[0]["node"]) if self._spec.node_pool else None
        if item and (node := Node.parse(item)).gpus > len(outcome.gpus):
            self._add_node_probes([node], with_workload=False)

    def _add_node_probes(self, nodes: Sequence[Node], with_workload: bool = True) -> None:
        spec, pods = self._spec, read_pods(self._kube, [node.name for node in nodes])
        for node in nodes:
            reach, place = reach_on(spec, node, pods), f"node {node.name}"
            report = self._add_probes(place, node, node.taints, reach.asks, with_workload)
            if reach.outcome:
                self._outcomes[report.name] = reach.outcome
            if reach.looks:
                self._add(place, node, node.taints, report_container(spec, node, 0), only_looks=True)

    def _add_probes(
        self, place: str, node: Node | None, taints: Sequence[Json], gpus: int = 0, with_workload: bool = True
    ) -> Probe:
        spec = self._spec
        report = self._add(place, node, taints, report_container(spec, node, gpus or spec.gpu_count))
        if spec.workload and with_workload:
            self._add(place, node, taints, workload_container(spec, spec.workload, node), after=report.name)
        return report

    def _add(self, place: str, node: Node | None, taints: Sequence[Json], container: Json, **role: Any) -> Probe:
        name = f"gpufleet-test-{uuid.uuid4().hex[:10]}"
        manifest = pod_manifest(self._spec, name, container, node, taints, self._lifetime, time.time())
        self._probes.append(Probe(place, node.name if node else None, manifest, **role))
        return self._probes[-1]

    def _add_overflow_probes(self, count: int, taints: Sequence[Json]) -> None:
        run = uuid.uuid4().hex[:10]
        for number in range(1, count + 1):
            probe = self._add_probes(f"{self._spec.place}, {number} of {count}", None, taints)
            self._probes[-1] = replace(probe, manifest=held_apart(probe.manifest, run))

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
