"""Simulated nodes. No container runs: one loop sets the pods' status, and one port serves their logs."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from lab import cuda
from lab.cluster import gke_plugin
from lab.cluster.api import Api, is_deleting, name_of, timestamp
from lab.cluster.pods import GPU, has_ended
from lab.web import Json, Reply, Request

MODEL_ANNOTATION = "lab.test/gpu-model"
# What nvidia-smi prints, which for some models is not what EC2's catalogue says.
GPU_MODELS = {
    "T4": ("Tesla T4", 15360),
    "A10G": ("NVIDIA A10G", 23028),
    "L4": ("NVIDIA L4", 23034),
    "L40S": ("NVIDIA L40S", 46068),
    "A100": ("NVIDIA A100-SXM4-40GB", 40960),
    "A100-80GB": ("NVIDIA A100-SXM4-80GB", 81920),
    "H100": ("NVIDIA H100 80GB HBM3", 81559),
    "H200": ("NVIDIA H200", 143771),
    "B200": ("NVIDIA B200", 183359),
    "RTX PRO Server 6000": ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887),
}
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"


@dataclass
class KubeletSettings:
    driver_version: str = "580.178.04"
    cuda_version: str = "13.0"
    image_pull_fails: bool = False
    nvidia_smi_fails: bool = False
    termination_seconds: float = 0
    unpullable_images: set[str] = field(default_factory=set)
    # The runtime obeys NVIDIA_VISIBLE_DEVICES, as on AL2023. Bottlerocket's does not, and nor does runc with CDI.
    shows_all: bool = False
    # By node: the cards that nvidia-smi sees, if fewer than it offers, and elements for its last GPU's report.
    cards: dict[str, int] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    # By node: its driver, if not `driver_version`.
    drivers: dict[str, str] = field(default_factory=dict)
    # The nodes on which a GPU has left the bus.
    lost: set[str] = field(default_factory=set)
    # The nodes on which a container outlives its program, whose child is stuck in the driver.
    stuck: set[str] = field(default_factory=set)
    # By node: faults of lab.cuda, each with its GPU's index.
    load_faults: dict[str, dict[str, int]] = field(default_factory=dict)
    # What dcgmi prints.
    dcgm_output: str = ""


class Kubelet:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.port = 0
        self.reset()

    def reset(self) -> None:
        self.settings = KubeletSettings()
        self._logs: dict[tuple[str, str, str], str] = {}
        self._terminating_since: dict[str, float] = {}

    def node(self, name: str, gpus: int, model: str, cpus: int = 16, memory_mib: int = 65536) -> Json:
        """A Ready node of this kubelet, still to be created."""
        resources = {"cpu": str(cpus), "memory": f"{memory_mib}Mi", "pods": "110", **({GPU: str(gpus)} if gpus else {})}
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        ready = {"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": timestamp()}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels, "annotations": {MODEL_ANNOTATION: model}},
            "spec": {},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{**ready, "lastTransitionTime": timestamp()}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
            },
        }

    def answer(self, request: Request) -> Reply:
        found = re.fullmatch(r"/containerLogs/([^/]+)/([^/]+)/([^/]+)", request.path)
        log = self._logs.get((found[1], found[2], found[3])) if found else None
        if log is None:
            return Reply(400, b"the container is waiting to start")
        if tail := request.query.get("tailLines"):
            log = "".join(log.splitlines(keepends=True)[-int(tail) :])
        limit = int(request.query["limitBytes"]) if "limitBytes" in request.query else None
        return Reply(200, log.encode()[:limit], {"Content-Type": "text/plain"})

    def tick(self) -> None:
        for pod in self._api.list("Pod", fields="spec.nodeName!="):
            if is_deleting(pod):
                self._finish(pod)
            elif pod["status"]["phase"] == "Pending":
                self._start(pod)

    def _finish(self, pod: Json) -> None:
        metadata = pod["metadata"]
        since = self._terminating_since.setdefault(metadata["uid"], time.monotonic())
        if has_ended(pod) or time.monotonic() - since >= self.settings.termination_seconds:
            only_this = {"uid": metadata["uid"]}
            self._api.delete("Pod", name_of(pod), metadata["namespace"], gracePeriodSeconds=0, preconditions=only_this)

    def _start(self, pod: Json) -> None:
        node = self._api.get("Node", pod["spec"]["nodeName"])
        if node is None or MODEL_ANNOTATION not in node["metadata"].get("annotations", {}):
            return
        if message := gke_plugin.refusal(pod, node):
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            self._api.patch(pod, {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}, "status")
            return
        statuses = [self._run(pod, container, node) for container in pod["spec"]["containers"]]
        phase = _phase([each["state"] for each in statuses], pod["spec"]["restartPolicy"])
        ready = str(all(each["ready"] for each in statuses))
        conditions = [
            {"type": kind, "status": status, "lastTransitionTime": timestamp()}
            for kind, status in (("PodScheduled", "True"), ("ContainersReady", ready), ("Ready", ready))
        ]
        if statuses != pod["status"].get("containerStatuses"):
            status = {"phase": phase, "startTime": timestamp(), "conditions": conditions, "containerStatuses": statuses}
            self._api.patch(pod, {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}, "status")

    def _run(self, pod: Json, container: Json, node: Json) -> Json:
        image = container["image"]
        state: Json
        if self.settings.image_pull_fails or image in self.settings.unpullable_images:
            state = {"waiting": {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}}
        else:
            exit_code, log = self._execute(container, node)
            self._logs[pod["metadata"]["namespace"], name_of(pod), container["name"]] = log
            state = {"running": {"startedAt": timestamp()}}
            if exit_code is not None:
                reason = "Error" if exit_code else "Completed"
                state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp()}}
        status = {"name": container["name"], "image": image, "imageID": "", "restartCount": 0, "lastState": {}}
        return {**status, "state": state, "ready": "running" in state}

    def _execute(self, container: Json, node: Json) -> tuple[int | None, str]:
        """The exit code, which is None while the command runs, and the log."""
        if gke_plugin.serves(node) and (failure := gke_plugin.failure(container)):
            return failure
        if container.get("command", [""])[0] == "python3" and container["name"] == "load":
            return self._run_python(container, node)
        if "dcgmi diag" in container.get("command", [""])[-1]:
            return 0, self.settings.dcgm_output
        words = " ".join([*container.get("command", []), *container.get("args", [])]).replace(";", " ").split()
        if not ({"-q", "-x"} <= set(words) and any(word.split("/")[-1] == "nvidia-smi" for word in words)):
            return None, ""
        gpus = int(container.get("resources", {}).get("limits", {}).get(GPU, 0))
        if {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in container.get("env", []) and self.settings.shows_all:
            gpus = int(node["status"]["capacity"].get(GPU, 0))
        gpus = min(gpus, self.settings.cards.get(name_of(node), gpus))
        if not gpus:
            return 127, "nvidia-smi: not found\n"  # the runtime mounts it only along with a GPU
        if name_of(node) in self.settings.lost:
            return 15, "Unable to determine the device handle for GPU0000:31:00.0: Unknown Error\n"
        if self.settings.nvidia_smi_fails:
            return 9, NO_DRIVER
        report = self.report(name_of(node), node["metadata"]["annotations"][MODEL_ANNOTATION], gpus)
        last, field_xml = (
            f"<minor_number>{int(node['status']['capacity'].get(GPU, 0)) - 1}</minor_number>",
            self.settings.faults.get(name_of(node), ""),
        )
        return None if "sleep" in words else 0, report.replace(last, last + field_xml)

    def _run_python(self, container: Json, node: Json) -> tuple[int | None, str]:
        """Really run a pod's program, with the stand-in libcuda and the GPUs that the pod has asked for."""
        if container["image"].endswith("minimal"):
            return 128, 'exec: "python3": executable file not found in $PATH'
        name, model = name_of(node), node["metadata"]["annotations"][MODEL_ANNOTATION]
        asked = int(container["resources"]["limits"].get(GPU, 0))
        report = self.report(name, model, min(asked, self.settings.cards.get(name, asked)))
        uuids, faults = re.findall("<uuid>(.*)</uuid>", report), self.settings.load_faults.get(name, {})
        with tempfile.TemporaryDirectory() as directory:
            environment = cuda.machine(Path(directory), GPU_MODELS[model][0], uuids, report, faults)
            if gke_plugin.serves(node):
                if not gke_plugin.finds(container, "PATH", gke_plugin.PROGRAMS):
                    environment["PATH"] = os.defpath
                if not gke_plugin.finds(container, "LD_LIBRARY_PATH", gke_plugin.LIBRARIES):
                    del environment["LD_LIBRARY_PATH"]
            command = [sys.executable, *container["command"][1:]]
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        return None if name in self.settings.stuck else done.returncode, done.stdout + done.stderr

    def report(self, node: str, model: str, count: int) -> str:
        """What `nvidia-smi -q -x` prints in a container with that many GPUs."""
        product, memory = GPU_MODELS[model]
        gpus = "".join(
            f"""\t<gpu id="00000000:{0x30 + index:02X}:00.0">
\t\t<product_name>{product}</product_name>
\t\t<uuid>GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f"{index}.{node}")}</uuid>
\t\t<minor_number>{index}</minor_number>
\t\t<fb_memory_usage>
\t\t\t<total>{memory} MiB</total>
\t\t\t<used>0 MiB</used>
\t\t\t<free>{memory} MiB</free>
\t\t</fb_memory_usage>
\t\t<processes>
\t\t</processes>
\t</gpu>
"""
            for index in range(count)
        )
        return f"""<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">
<nvidia_smi_log>
\t<timestamp>{time.ctime()}</timestamp>
\t<driver_version>{self.settings.drivers.get(node, self.settings.driver_version)}</driver_version>
\t<cuda_version>{self.settings.cuda_version}</cuda_version>
\t<attached_gpus>{count}</attached_gpus>
{gpus}</nvidia_smi_log>
"""


def _phase(states: list[Json], restart_policy: str) -> str:
    if any("waiting" in state for state in states):
        return "Pending"
    if any("running" in state for state in states) or restart_policy == "Always":
        return "Running"
    if any(state["terminated"]["exitCode"] for state in states):
        return "Failed" if restart_policy == "Never" else "Running"
    return "Succeeded"
