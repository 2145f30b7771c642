"""Stands in for the operator, feature discovery, the MIG manager and the device plugin.

The real DaemonSet controller and scheduler place every pod, so a wrong toleration or affinity leaves a node
without GPUs, as it would in a real cluster.
"""

from __future__ import annotations

import contextlib
import json
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import yaml

from lab.cluster.api import Api, ApiError, is_deleting, is_race, is_true, name_of
from lab.cluster.cluster import Cluster
from lab.cluster.pods import GPU
from lab.web import Json

# How many GPUs a node has, whether or not anything offers them.
HARDWARE_LABEL = "lab.test/gpus"
CONFIG_ANNOTATION = "lab.test/config"
POLICY_PATH = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
PRESENT, MIG, MIG_STATE = "nvidia.com/gpu.present", "nvidia.com/mig.config", "nvidia.com/mig.config.state"
SLICES = {"all-disabled": 1, "all-1g.10gb": 7, "all-3g.40gb": 2}
OPERANDS = {
    "driver": ("nvidia-driver-daemonset", "driver:{}-ubuntu24.04"),
    "toolkit": ("nvidia-container-toolkit-daemonset", "container-toolkit:{}"),
    "devicePlugin": ("nvidia-device-plugin-daemonset", "k8s-device-plugin:{}"),
}


@contextlib.contextmanager
def running(api: Cluster) -> Iterator[None]:
    """A crash of the stand-in is raised on the way out."""
    stopping = threading.Event()

    def loop() -> None:
        seen = ""
        while not stopping.wait(0.25):
            try:
                # A tick depends on nothing but what the cluster holds.
                if seen != (seen := api.revision()):
                    _tick(api)
            except ApiError as error:
                if not is_race(error):
                    raise

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(loop)
        try:
            yield
        finally:
            stopping.set()
        task.result()


def _tick(api: Api) -> None:
    pods = [pod for pod in api.list("Pod") if is_true(pod, "Ready") and not is_deleting(pod)]
    for node in api.list("Node", labels=HARDWARE_LABEL):
        _serve(api, node, [pod for pod in pods if pod["spec"]["nodeName"] == name_of(node)])
    # Until the chart is installed this is a 404, which ends the tick.
    policy = api.request("GET", POLICY_PATH)
    for section in OPERANDS:
        if policy["spec"][section]["enabled"]:
            api.apply(_operand(api, policy, section), "gpu-operator")
    # Like the real one, it says so even when no node has a GPU.
    api.request("PATCH", f"{POLICY_PATH}/status", {"status": {"state": "ready"}}, "application/merge-patch+json")


def _serve(api: Api, node: Json, pods: list[Json]) -> None:
    def pod_of(image: str) -> Json | None:
        return next((pod for pod in pods if f"/{image}:" in pod["spec"]["containers"][0]["image"]), None)

    labels, plugin = node["metadata"]["labels"], pod_of("k8s-device-plugin")
    if pod_of("node-feature-discovery") and PRESENT not in labels:
        api.patch(node, {"metadata": {"labels": {PRESENT: "true"}}})
    gpus = 0
    if plugin:
        replicas = _replicas(json.loads(plugin["metadata"]["annotations"][CONFIG_ANNOTATION]), labels)
        gpus = int(labels[HARDWARE_LABEL]) * SLICES.get(labels.get(MIG), 1) * replicas
    if node["status"]["allocatable"].get(GPU, "0") != str(gpus):
        api.patch(node, {"status": {"capacity": {GPU: str(gpus)}, "allocatable": {GPU: str(gpus)}}}, "status")
    elif plugin and MIG in labels:
        state = "success" if labels[MIG] in SLICES else "failed"
        unchanged = node["metadata"]["resourceVersion"]
        api.patch(node, {"metadata": {"resourceVersion": unchanged, "labels": {MIG_STATE: state}}})


def _replicas(config: Json, labels: dict[str, str]) -> int:
    """As the config manager does: the node's label, or else the default. A missing name keeps the plugin down."""
    if not config["map"]:
        return 1
    if (name := labels.get("nvidia.com/device-plugin.config") or config["default"]) not in config["map"]:
        return 0
    sharing = yaml.safe_load(config["map"][name]).get("sharing")
    return sharing["timeSlicing"]["resources"][0]["replicas"] if sharing else 1


def _operand(api: Api, policy: Json, section: str) -> Json:
    (name, image), settings = OPERANDS[section], policy["spec"][section]
    namespace = policy["metadata"]["annotations"]["meta.helm.sh/release-namespace"]
    config, source = {"map": {}}, settings.get("config", {})
    if source.get("name") and (found := api.get("ConfigMap", source["name"], namespace)):
        config = {"map": found["data"], "default": source["default"]}
    owner = {key: policy[key] for key in ("apiVersion", "kind")} | {"uid": policy["metadata"]["uid"]}
    owner["name"] = name_of(policy)
    if settings.get("nvidiaDriverCRD", {}).get("enabled"):
        # Its uid stays the policy's, so that the DaemonSet goes with the release.
        name, owner = "nvidia-gpu-driver-ubuntu24.04-5f9c", owner | {"kind": "NVIDIADriver", "name": "default"}
    template = {
        "metadata": {"labels": {"app": name}, "annotations": {CONFIG_ANNOTATION: json.dumps(config)}},
        "spec": {
            "nodeSelector": {PRESENT: "true"},
            "tolerations": policy["spec"]["daemonsets"]["tolerations"],
            "containers": [{"name": "main", "image": f"lab.test/{image.format(settings['version'])}"}],
        },
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "ownerReferences": [{**owner, "controller": True}],
        },
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }
