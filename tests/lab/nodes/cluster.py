"""A cluster whose nodes are real, so that its pods really run."""

from __future__ import annotations

import itertools
import json
from pathlib import Path

from lab.aws.service import Aws
from lab.cluster.api import is_true
from lab.cluster.cluster import Cluster
from lab.cluster.pods import GPU
from lab.commands import run
from lab.nodes.node import BRIDGE, GATEWAY, RealNode
from lab.system import LabError, is_isolated, wait_until
from lab.web import Json


class RealCluster(Cluster):
    """Pods reach the API server and their own node. There is no DNS, no other Service and no registry."""

    service_address = "10.96.0.1"

    def __init__(self, name: str, directory: Path, aws: Aws) -> None:
        super().__init__(name, directory, aws)
        self._directory = directory
        self._nodes: list[RealNode] = []
        self._numbers = itertools.cycle(range(2, 250))

    def register(self) -> None:
        """No cloud knows of this cluster."""

    def reset(self) -> None:
        self._stop_nodes()
        self.set_mutating_policies("acting")
        super().reset()

    def set_mutating_policies(self, treatment: str) -> None:
        """`acting`, `ignored` (stored, but never run) or `unserved`. It restarts the API server."""
        self._plane.set_mutating_policies(treatment)

    def start_node(self, name: str, gpus: int = 1, model: str = "L40S", labels: dict[str, str] | None = None) -> None:
        """Boot a node, which will register itself."""
        number = next(self._numbers)
        pem = self._plane.issue(f"system:node:{name}", "system:nodes")
        kubeconfig = self._plane.kubeconfig({"client-certificate": str(pem), "client-key": str(pem)})
        node = RealNode(name, number, self._directory / f"node-{number}", pem, self.ca_file)
        self._nodes.append(node)
        reports = [self.kubelet.report(name, model, count + 1) for count in range(gpus)]
        node.start(json.dumps(kubeconfig), labels or {}, reports)

    def add_node(
        self,
        name: str,
        gpus: int = 1,
        model: str = "L40S",
        labels: dict[str, str] | None = None,
        taints: list[Json] | None = None,
    ) -> Json:
        """Boot a node, and return it once it is Ready and offers its GPUs."""
        if taints:
            raise LabError("a real node starts without taints; patch them in afterwards")
        self.start_node(name, gpus, model, labels)

        def usable() -> Json | None:
            for each in self._nodes:
                each.require_running()
            node = self.get("Node", name)
            offered = node and int(node["status"]["allocatable"].get(GPU, 0)) == gpus
            return node if offered and is_true(node, "Ready") else None

        try:
            return wait_until(usable, f"the node {name}", interval=0.2)
        except LabError as error:
            raise LabError(f"{error}\n{self._nodes[-1].logs()}") from None

    def _start(self) -> None:
        if not is_isolated():
            raise LabError("real nodes need the lab's own network namespace")
        run("ip", "link", "add", BRIDGE, "address", "02:c8:00:00:00:01", "up", "type", "bridge")
        self._stack.callback(run, "ip", "link", "delete", BRIDGE)
        for address in (f"{GATEWAY}/24", f"{self.service_address}/32"):
            run("ip", "address", "add", address, "dev", BRIDGE)
        super()._start()
        self._stack.callback(self._stop_nodes)

    def _run_controllers(self) -> None:
        """No stand-in may finish a real kubelet's work for it."""

    def _stop_nodes(self) -> None:
        while self._nodes:
            self._nodes.pop().stop()
