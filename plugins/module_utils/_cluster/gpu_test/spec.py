"""A GPU test's options, parsed and validated. Pure."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.options import COMMAND, LABELS
from ..._core.values import Json, dig, label_value, named
from ..._gpu.findings import DCGM, LEVELS, REPORT
from ..._gpu.health import IGNORE_OPTION, Rules
from ..._gpu.load.program import LOAD_OPTIONS, LoadTest
from ..._kube.nodes.devices import is_gpu_resource
from ..._kube.nodes.karpenter import POOL_LABEL
from ..._kube.nodes.selection import SELECTION_OPTIONS, Selection

# The container runtime mounts nvidia-smi from the node, so any image with glibc will do.
DEFAULT_IMAGE = "public.ecr.aws/amazonlinux/amazonlinux:2023-minimal"
# The same system with its package manager, and so with Python.
DEFAULT_LOAD_IMAGE = "public.ecr.aws/amazonlinux/amazonlinux:2023"
DCGM_EXAMPLE = "nvcr.io/nvidia/cloud-native/dcgm:4.4.1-2-ubuntu22.04"

TEST_OPTIONS: Json = {
    "level": {"type": "str", "choices": list(LEVELS), "default": REPORT},
    "load_image": {"type": "str"},
    "dcgm_image": {"type": "str"},
    **LOAD_OPTIONS,
    "node_pool": {"type": "str"},
    "node_selector": {"type": "dict", **LABELS},
    "namespace": {"type": "str", "default": "default"},
    "gpu_count": {"type": "int", "default": 1},
    "image": {"type": "str", "default": DEFAULT_IMAGE},
    "image_pull_policy": {"type": "str", "choices": ["Always", "IfNotPresent", "Never"], "default": "IfNotPresent"},
    "runtime_class": {"type": "str"},
    "overflow": {"type": "bool", "default": False},
    "if_no_nodes": {"type": "str", "choices": ["fail", "warn"], "default": "fail"},
    "workload": {
        "type": "dict",
        "options": {
            "image": {"type": "str", "required": True},
            "command": {"type": "list", "elements": "str", **COMMAND},
            "args": {"type": "list", "elements": "str", **COMMAND},
            "resources": {"type": "dict"},
        },
    },
    **SELECTION_OPTIONS,
    **IGNORE_OPTION,
}
TEST_RULES: Json = {
    "mutually_exclusive": [("node_pool", "label_selector", "names"), ("node_selector", "label_selector", "names")]
}


@dataclass(frozen=True)
class GpuTestSpec:
    node_pool: str | None
    node_selector: dict[str, str]
    namespace: str
    gpu_count: int
    image: str
    image_pull_policy: str
    runtime_class: str | None
    # The nodes to test one by one. Without it one pod runs, wherever the scheduler puts it.
    selection: Selection | None
    workload: Json | None
    overflow: bool
    if_no_nodes: str
    rules: Rules
    level: str
    load: LoadTest
    load_image: str
    dcgm_image: str
    dcgm_run: int
    if_not_tested: str
    # Chosen from the cluster's PriorityClasses, and not by the user.
    priority_class: str | None = None

    @classmethod
    def from_options(cls, options: Json) -> GpuTestSpec:
        if options["gpu_count"] < 1:
            raise FleetError("gpu_count must be 1 or more.")
        pool = (options["node_pool"] or "").strip() or None
        if options["overflow"] and (not pool or options["workload"]):
            raise FleetError("The overflow test needs node_pool, and takes no workload.")
        image, dcgm_image = named(options["image"], "image"), (options["dcgm_image"] or "").strip()
        if options["level"] == DCGM and not re.search(r":(?!latest$)[^/]+$", dcgm_image):
            raise FleetError(f"The level dcgm needs dcgm_image with an exact tag, such as {DCGM_EXAMPLE}.")
        selector = {str(key): label_value(value) for key, value in (options["node_selector"] or {}).items()}
        each_node = options["label_selector"] is not None or options["names"] is not None
        return cls(
            node_pool=pool,
            node_selector=selector | ({POOL_LABEL: pool} if pool else {}),
            namespace=named(options["namespace"], "namespace"),
            gpu_count=options["gpu_count"],
            image=image,
            image_pull_policy=options["image_pull_policy"],
            runtime_class=options["runtime_class"] or None,
            selection=Selection.from_options(options) if each_node else None,
            overflow=options["overflow"],
            if_no_nodes=options["if_no_nodes"],
            rules=Rules.from_options(options),
            level=options["level"],
            load=LoadTest.from_options(options),
            # Whoever has set `image` may have no route to the public one.
            load_image=(options["load_image"] or "").strip()
            or (DEFAULT_LOAD_IMAGE if image == DEFAULT_IMAGE else image),
            dcgm_image=dcgm_image,
            dcgm_run=options["dcgm_run"],
            if_not_tested=options["if_not_tested"],
            workload=options["workload"] and _checked_workload(options["workload"]),
        )

    @property
    def most_gpus(self) -> int:
        """Return the larger of the GPU counts that the nvidia-smi pod and the workload ask for."""
        limits = dig(self.workload, "resources", "limits", default={})
        asked = sum(int(amount) for name, amount in limits.items() if is_gpu_resource(name) and str(amount).isdigit())
        return max(self.gpu_count, asked)

    @property
    def label_selector(self) -> str:
        return ",".join(f"{key}={value}" for key, value in self.node_selector.items())

    @property
    def place(self) -> str:
        return f"pool {self.node_pool}" if self.node_pool else self.label_selector or "any GPU node"


def _checked_workload(workload: Json) -> Json:
    requests, limits = (dig(workload, "resources", part, default={}) for part in ("requests", "limits"))
    if not isinstance(requests, dict) or not isinstance(limits, dict):
        raise FleetError("workload.resources takes the mappings requests and limits, as a container does.")
    for name in filter(is_gpu_resource, requests):
        if str(requests[name]) != str(limits.get(name)):
            raise FleetError(
                f"The workload requests {requests[name]} of {name} and its limit is {limits.get(name, 'unset')}. "
                "Kubernetes does not overcommit GPUs: give only the limit, or make the two equal."
            )
    return {key: value for key, value in workload.items() if value is not None}
