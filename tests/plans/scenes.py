"""Where a subject runs: how to clear it, when it is at rest, and what a run wrote there."""

import contextlib
from dataclasses import dataclass, field

from lab.cluster.api import is_deleting, is_true, name_of
from lab.cluster.pods import GPU, tolerates
from lab.system import wait_until


@dataclass
class Traces:
    writes: list = field(default_factory=list)
    journal: list = field(default_factory=list)

    def __bool__(self):
        return bool(self.writes or self.journal)


class Scene:
    """Services that log their calls, and a journal in a directory."""

    def __init__(self, services, journal):
        self._services, self._journal = services, journal

    def settle(self):
        """Wait until nothing moves by itself."""

    @contextlib.contextmanager
    def watching(self):
        for service in self._services:
            service.forget_calls()
        before, traces = self._journal_files(), Traces()
        yield traces
        traces.writes += [call for service in self._services for call in service.writes()]
        traces.journal += sorted({str(path) for path, _time in before ^ self._journal_files()})

    def _journal_files(self):
        """Directories too: their times show a lease that came and went."""
        paths = [self._journal, *self._journal.rglob("*")]
        return {(path, path.stat().st_mtime_ns) for path in paths if path.exists()}


class VmScene(Scene):
    """One provider's stand-in, with no lab."""

    def __init__(self, vms):
        super().__init__([vms.service], vms.journal)
        self.vms = vms

    def clear(self):
        self.vms.reset()


class LabScene(Scene):
    """Every service of the lab, so that a write to the wrong one shows too."""

    def __init__(self, lab, cluster, modules):
        self.lab, self.cluster, self.modules = lab, cluster, modules
        # The cluster comes last, or a provider could put a node into it after its reset.
        super().__init__([lab.crusoe, lab.lyceum, lab.azure, lab.osmo, lab.aws, cluster], lab.ansible.journal)
        self._jobs = 0

    def restore(self):
        """Leave each service empty, and with its own settings."""
        self.lab.ansible.reset()
        for service in self._services:
            service.reset()
        self.cluster.register()

    def clear(self):
        self.restore()
        self.lab.aws.ec2.settings.pending_seconds = 0
        self.lab.crusoe.settings.operation_seconds = self.lab.lyceum.settings.boot_seconds = 0
        self.lab.azure.settings.retry_after = None
        # Left to itself, Karpenter removes nodes by the clock, and so also between a plan and its run.
        karpenter = self.cluster.karpenter.settings
        karpenter.consolidates = karpenter.replaces_drifted = False
        karpenter.shutdown_seconds = 0

    def settle(self):
        wait_until(self._is_at_rest, "the cluster to come to rest")

    def nodes(self, labels=""):
        return sorted(self.cluster.list("Node", labels=labels), key=lambda node: node["metadata"]["creationTimestamp"])

    def start_job(self, draw, labels=""):
        """A pod that holds a GPU on one of these nodes. It tolerates only the taints that the node has now."""
        if not (nodes := self.nodes(labels)):
            return
        self._jobs += 1
        node = draw.choice(nodes)
        spec = {
            "containers": [{"name": "job", "image": "lab.test/training", "resources": {"limits": {GPU: 1}}}],
            "restartPolicy": "Never",
            "nodeName": name_of(node),
            "tolerations": [{"key": taint["key"], "value": taint.get("value", "")} for taint in _taints(node)],
        }
        self.cluster.create(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"job-{self._jobs}"}, "spec": spec}
        )

    def end_jobs(self):
        ending = self.cluster.list("Pod", "default")
        for pod in ending:
            self.cluster.delete("Pod", name_of(pod), gracePeriodSeconds=0)
        # A Job's pod stays until the Job's controller has counted it.
        wait_until(lambda: not any(self.cluster.get("Pod", name_of(pod)) for pod in ending), "the jobs' pods to go")

    def cordon_a_node(self, draw, labels=""):
        if nodes := self.nodes(labels):
            self.cluster.patch(draw.choice(nodes), {"spec": {"unschedulable": True}})

    def _is_at_rest(self):
        cluster = self.cluster
        cluster.raise_crashes()
        nodes = {name_of(node): node for node in cluster.list("Node")}
        pods, claims = cluster.list("Pod"), cluster.list("NodeClaim")
        placed = [pod for pod in pods if "nodeName" in pod["spec"]]
        doomed = [pod for pod in placed if not (node := nodes.get(pod["spec"]["nodeName"])) or _is_evicted(pod, node)]
        for pod in doomed:
            # Kubernetes does this too, but can take a minute.
            cluster.delete("Pod", name_of(pod), pod["metadata"]["namespace"], gracePeriodSeconds=0)
        static = [pool["spec"]["replicas"] for pool in cluster.list("NodePool") if "replicas" in pool["spec"]]
        return (
            not doomed
            and not any(map(is_deleting, (*nodes.values(), *pods, *claims)))
            and not any(taint["key"].endswith("/not-ready") for node in nodes.values() for taint in _taints(node))
            and all(is_true(pod, "Ready") for pod in placed)
            and all(is_true(claim, "Initialized") for claim in claims)
            and len(claims) >= sum(static)
            and all(map(_has_rolled_out, cluster.list("Deployment")))
            and all(map(_has_rolled_out, cluster.list("DaemonSet")))
        )


def _taints(node):
    return node["spec"].get("taints", [])


def _is_evicted(pod, node):
    return not tolerates(pod, [taint for taint in _taints(node) if taint["effect"] == "NoExecute"])


def _has_rolled_out(workload):
    status, wanted = workload["status"], workload["spec"].get("replicas", 0)
    counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
    return status.get("observedGeneration") == workload["metadata"]["generation"] and counts == {wanted}
