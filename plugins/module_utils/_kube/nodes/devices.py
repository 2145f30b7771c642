"""The signs in a pod that it uses an accelerator. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..._core.values import Json, dig

# Any other extended resource may be an accelerator under a name that we have not met.
NETWORK_RESOURCES = ("vpc.amazonaws.com/pod-eni", "vpc.amazonaws.com/PrivateIPv4Address", "networking.gke.io.networks/")
PLAIN_RUNTIME = re.compile(r"runc|crun|runsc|gvisor|kata(-(qemu|clh|fc|vm-isolation|mshv-vm-isolation))?")
# Schedulers that share GPUs note the share in an annotation. Helm charts keep digests under checksum/.
DEVICE_ANNOTATION = re.compile(r"(?!checksum/).*(gpu|cdi\.k8s\.io/|device-allocated)", re.IGNORECASE)
DEVICE_PATHS = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/neuron")


def held_device(pod: Json, admin_claims: frozenset[str] = frozenset()) -> str:
    """Say which device the pod was allocated, if any. `admin_claims` names its claims that only monitor devices."""
    for container in _containers(pod):
        for name, amount in dig(container, "resources", "limits", default={}).items():
            if _is_device(name) and str(amount) != "0":
                return "holds a GPU" if is_gpu_resource(name) or "gpu" in name else f"holds {name}"
    if set(claim_names(pod)) - admin_claims or dig(pod, "status", "extendedResourceClaimStatus"):
        return "holds a GPU or another claimed device"
    return ""


def device_access(pod: Json) -> str:
    """Say how the pod reaches an accelerator without asking Kubernetes for one, if it does."""
    spec = pod["spec"]
    for variable in (each for container in _containers(pod) for each in container.get("env") or ()):
        value = "all" if "valueFrom" in variable else variable.get("value", "")
        if variable["name"].endswith("_VISIBLE_DEVICES") and value not in ("", "void", "none"):
            return f"sees GPUs through {variable['name']}"
    if (runtime := spec.get("runtimeClassName")) and not PLAIN_RUNTIME.fullmatch(runtime):
        return f"has the runtime class {runtime}"
    for key in filter(DEVICE_ANNOTATION.match, dig(pod, "metadata", "annotations", default={})):
        return f"holds a GPU through the annotation {key}"
    paths = (dig(volume, "hostPath", "path", default="") for volume in spec.get("volumes") or ())
    return next((f"mounts {path}" for path in paths if path.startswith(DEVICE_PATHS)), "")


def claim_names(pod: Json) -> list[str]:
    """List the pod's ResourceClaims. One that is still to be made from its template has an empty name."""
    statuses = dig(pod, "status", "resourceClaimStatuses", default=())
    made = {each["name"]: each.get("resourceClaimName", "") for each in statuses}
    claims = pod["spec"].get("resourceClaims") or ()
    return [claim.get("resourceClaimName") or made.get(claim["name"], "") for claim in claims]


def is_admin_claim(claim: Json | None) -> bool:
    """Say whether a ResourceClaim only monitors its devices, and so keeps none from a job."""
    results = dig(claim, "status", "allocation", "devices", "results", default=())
    return bool(results) and all(each.get("adminAccess") for each in results)


def gpus_asked(pod: Json) -> int:
    """Count the pod's GPUs. A claimed device is not named in the pod, and on a GPU node it is most likely one."""
    limits = (dig(container, "resources", "limits", default={}) for container in _containers(pod))
    return sum(map(gpus_in, limits)) or len(claim_names(pod))


def is_gpu_resource(name: str) -> bool:
    """Say whether a resource is a GPU: a whole, shared or MIG one of NVIDIA's, or another vendor's."""
    vendor, _slash, resource = name.partition("/")
    return vendor == "nvidia.com" or resource == "gpu" or vendor.startswith("gpu.")


def gpus_in(resources: Mapping[str, str]) -> int:
    amounts = (str(amount) for name, amount in resources.items() if is_gpu_resource(name))
    # Kubernetes writes 1000 as 1k.
    return sum(int(amount) if amount.isdigit() else 1000 for amount in amounts)


def _is_device(resource: str) -> bool:
    return "/" in resource and not resource.startswith(("kubernetes.io/", *NETWORK_RESOURCES))


def _containers(pod: Json) -> list[Json]:
    return [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
