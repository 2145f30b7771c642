"""What GKE's device plugin does to a container: it mounts the driver where no image looks, and limits shared GPUs."""

from __future__ import annotations

import re

from lab.cluster.pods import GPU
from lab.web import Json

# On the nodes whose GPUs this plugin offers.
MOUNT_ANNOTATION = "lab.test/gke-device-plugin"
SHARING_LABEL = "cloud.google.com/gke-gpu-sharing-strategy"
PROGRAMS, LIBRARIES = "/usr/local/nvidia/bin", "/usr/local/nvidia/lib64"
_IMAGE_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def serves(node: Json) -> bool:
    return MOUNT_ANNOTATION in node["metadata"]["annotations"]


def refusal(pod: Json, node: Json) -> str | None:
    """Say why the plugin will not give a pod its GPUs."""
    shared = serves(node) and node["metadata"]["labels"].get(SHARING_LABEL) == "time-sharing"
    if shared and any(_asked(each) > 1 for each in pod["spec"]["containers"]):
        return f"Allocate failed: a container may ask for at most 1 {GPU} on a node with time-sharing"
    return None


def finds(container: Json, variable: str, directory: str) -> bool:
    """Tell whether a directory of the driver is mounted, and is in the search path that the container's program has."""
    value = _environment(container).get(variable, "")
    if _words(container)[0].rpartition("/")[2] in ("sh", "bash"):
        for assigned in re.findall(rf"(?<![\w${{]){variable}=([^\s;]+)", " ".join(_words(container))):
            value = re.sub(rf"\${variable}\b|\${{{variable}[^}}]*}}", f":{value}:", assigned).replace('"', "")
    return bool(_asked(container)) and directory in [each.strip("'").rstrip("/") for each in value.split(":")]


def failure(container: Json) -> tuple[int, str] | None:
    """Give the exit code and log of a container that cannot find its program, nvidia-smi, or NVML."""
    first, text = _words(container)[0], " ".join(_words(container))
    # Kubernetes does not expand $(PATH) to the image's.
    keeps_own = {"/bin", "/usr/bin", "/usr/local/bin"} & set(_environment(container)["PATH"].split(":"))
    if first and "/" not in first and first != "nvidia-smi" and not keeps_own:
        return 128, f'exec: "{first}": executable file not found in $PATH'
    # The load test's program really runs, and finds out for itself.
    if first == "python3":
        return None
    if called := re.search(r"([\w/]*/)?nvidia-smi", text):
        by_path = called[1] == f"{PROGRAMS}/" and _asked(container)
        if not (by_path if called[1] else finds(container, "PATH", PROGRAMS)):
            if first == called[0]:
                return 128, f'exec: "{first}": executable file not found in $PATH'
            return 127, f"sh: {called[0]}: not found\n"
    if (called or "dcgmi" in text) and not finds(container, "LD_LIBRARY_PATH", LIBRARIES):
        return 12, "NVIDIA-SMI couldn't find libnvidia-ml.so library in your system.\n"
    return None


def _asked(container: Json) -> int:
    return int(container.get("resources", {}).get("limits", {}).get(GPU, 0))


def _words(container: Json) -> list[str]:
    return [*container.get("command", [""]), *container.get("args", [])]


def _environment(container: Json) -> dict[str, str]:
    return {"PATH": _IMAGE_PATH} | {each["name"]: each.get("value", "") for each in container.get("env", [])}
