"""A lab cluster that is filled in bulk, and whose stand-in controllers can be kept from competing for the CPU."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import sys
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

from lab.cluster.cluster import Cluster
from lab.cluster.pods import GPU
from lab.system import wait_until
from lab.web import Json

SELECTOR = "pool=gpu"
# The list of images is most of a real Node's size.
IMAGES = [
    {"names": [f"lab.test/team/image-{n}@sha256:{hashlib.sha256(bytes(n)).hexdigest()}", f"lab.test/team/image-{n}:1"]}
    | {"sizeBytes": 10**9}
    for n in range(25)
]


class BenchCluster(Cluster):
    FAULTY_EVERY = 20

    @functools.cached_property
    def eks_kubeconfig(self) -> Path:
        """A kubeconfig that gets its token from an exec plugin, as EKS's do."""
        plugin = {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": sys.executable}
        plugin["args"] = ["-P", str(Path(__file__).with_name("get_token.py")), self.name]
        path = self.kubeconfig.with_name("eks-kubeconfig")
        path.write_text(json.dumps(self._plane.kubeconfig({"exec": plugin})))
        return path

    @contextlib.contextmanager
    def still(self) -> Iterator[None]:
        """The stand-in kubelet and Karpenter list everything four times a second. Meanwhile they do not."""
        with self._ticking:
            yield

    def grow_to(self, count: int) -> list[str]:
        """Add nodes of eight GPUs until there are that many, and return the new names."""
        names = [f"gpu-{number:04}" for number in range(len(self.list("Node")), count)]
        self._create_all(map(self._node, names))

        def settled() -> bool:
            # Listing them all would take the CPU from the controller that is awaited.
            if self.get("Node", names[-1])["spec"].get("taints"):
                return False
            return not any(key.startswith("node.kubernetes.io/") for keys in self.taint_keys() for key in keys)

        wait_until(settled, "Kubernetes to see that the nodes are ready", timeout=600, interval=1)
        return names

    def add_pods(self, nodes: Iterable[str], each: int) -> None:
        """Each holds a GPU. None has a controller, whose replacements would give a slower drain more to do."""
        self._create_all(_pod(f"{node}-job-{number}", node) for node in nodes for number in range(each))

    def taint_keys(self) -> list[set[str]]:
        return [{taint["key"] for taint in node["spec"].get("taints", ())} for node in self.list("Node")]

    def _node(self, name: str) -> Json:
        node = self.kubelet.node(name, gpus=8, model="H100")
        node["metadata"]["labels"].update([SELECTOR.split("=")])
        node["status"]["images"] = IMAGES
        is_faulty = int(name.removeprefix("gpu-")) % self.FAULTY_EVERY == 0
        node["metadata"].setdefault("annotations", {})["gpufleet.core/report"] = _last_report(name, is_faulty)
        return node

    def _create_all(self, items: Iterable[Json]) -> None:
        self._pool.clear()  # the server has closed the connections that lay idle meanwhile
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.create, items))


def _last_report(node: str, is_faulty: bool) -> str:
    """What a validation leaves on a node."""
    status = "failed" if is_faulty else "passed"
    gpus = [{"index": n, "uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}-{n}')}"} for n in range(8)]
    fault = {"check": "ecc", "severity": "fail", "action": "replace", "message": "GPU 0 has errors.", "evidence": []}
    return json.dumps(
        {"format": 1, "at": f"{datetime.now(UTC):%FT%TZ}", "status": status, "health": [fault] * is_faulty}
        | {"gpus": [gpu | {"name": "NVIDIA H100 80GB HBM3", "verdict": status} for gpu in gpus]}
    )


def _pod(name: str, node: str) -> Json:
    container = {"name": "job", "image": "lab.test/training", "resources": {"limits": {GPU: 1}}}
    spec = {"nodeName": node, "containers": [container]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
