"""An existing FSx for Lustre file system, and the volume and claim by which pods mount it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ...._core.errors import FleetError, ServiceError
from ...._core.steps import Plan, Step
from ...._core.values import Json, dig
from ...._kube.api import Kind, Kube
from ...._kube.objects import Delete, apply_step, draft
from ..client import Aws

FSX_OPTIONS: Json = {
    "file_system_id": {"type": "str", "required": True},
    "namespace": {"type": "str", "default": "default"},
    "claim": {"type": "str", "default": "fsx"},
}
DRIVER = "fsx.csi.aws.com"
CSI_DRIVER = Kind("storage.k8s.io/v1", "CSIDriver", "csidrivers")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", namespaced=True)


@dataclass(frozen=True)
class FsxSpec:
    file_system_id: str
    namespace: str
    claim: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"fs-[0-9a-f]{8,18}", self.file_system_id):
            raise FleetError(
                f"fsx.file_system_id is '{self.file_system_id}'. Give a file system's id, like fs-0123456789abcdef0."
            )
        for name in (self.namespace, self.claim):
            if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
                raise FleetError(
                    f"'{name}' cannot name fsx's namespace or claim. Use lower-case letters, digits and -."
                )


@dataclass(frozen=True)
class FileSystem:
    id: str
    zone: str
    dns_name: str
    mount_name: str
    gibibytes: int


def read_file_system(aws: Aws, spec: FsxSpec) -> FileSystem:
    try:
        [found] = aws.call("fsx", "describe_file_systems", FileSystemIds=[spec.file_system_id])["FileSystems"]
    except ServiceError as error:
        if error.code != "FileSystemNotFound":
            raise
        raise FleetError(
            f"This account has no file system {spec.file_system_id} in {aws.region}. Check fsx.file_system_id."
        ) from None
    if found["FileSystemType"] != "LUSTRE":
        raise FleetError(
            f"{spec.file_system_id} is of the type {found['FileSystemType']}. Give fsx a Lustre file system."
        )
    if found["Lifecycle"] not in ("AVAILABLE", "UPDATING"):
        raise FleetError(
            f"The file system {spec.file_system_id} is {found['Lifecycle']}. Run again when it is AVAILABLE."
        )
    [subnet] = aws.call("ec2", "describe_subnets", SubnetIds=found["SubnetIds"][:1])["Subnets"]
    mount_name = found["LustreConfiguration"]["MountName"]
    return FileSystem(
        spec.file_system_id, subnet["AvailabilityZone"], found["DNSName"], mount_name, found["StorageCapacity"]
    )


def plan_volume(kube: Kube, spec: FsxSpec, file_system: FileSystem) -> Plan:
    """Plan the volume and its claim. Neither can be edited, so one that exists is only checked."""
    if not kube.get(CSI_DRIVER, DRIVER):
        raise FleetError(
            f"No pod could mount {spec.file_system_id} without {DRIVER}. Install the add-on aws-fsx-csi-driver."
        )
    name, title = f"{spec.file_system_id}.{spec.namespace}.{spec.claim}", f"{CLAIM.kind} {spec.namespace}/{spec.claim}"
    claim = kube.get(CLAIM, spec.claim, spec.namespace)
    bound_to = dig(claim, "spec", "volumeName") if claim else name
    volume = kube.get(VOLUME, bound_to) if bound_to else None
    if bound_to != name:
        if dig(volume, "spec", "csi", "volumeHandle") != spec.file_system_id:
            raise FleetError(f"The {title} exists, and is not for {spec.file_system_id}. Give fsx another claim.")
        return []
    plan: Plan = []
    if volume and not claim and dig(volume, "spec", "claimRef", "uid"):
        reason = "its claim was deleted, and Kubernetes gives it no other. The files stay"
        plan.append(Step("delete", f"{VOLUME.kind} {name}", reason, Delete(VOLUME, name)))
    missing = [(VOLUME, f"{VOLUME.kind} {name}")] * (bool(plan) or not volume) + [(CLAIM, title)] * (not claim)
    manifests = _manifests(spec, file_system, name)
    for kind, target in missing:
        plan += filter(None, [apply_step(kind, draft(kube, kind, manifests[kind], None), target)])
    return plan


def _manifests(spec: FsxSpec, file_system: FileSystem, name: str) -> dict[Kind, Json]:
    size = {"storage": f"{file_system.gibibytes}Gi"}
    # With no class, nothing provisions a second file system for the claim.
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    attributes = {"dnsname": file_system.dns_name, "mountname": file_system.mount_name}
    claim_name = {"namespace": spec.namespace, "name": spec.claim}
    volume = {
        "capacity": size,
        "persistentVolumeReclaimPolicy": "Retain",
        "mountOptions": ["flock"],
        "claimRef": claim_name,
        "csi": {"driver": DRIVER, "volumeHandle": spec.file_system_id, "volumeAttributes": attributes},
    }
    parts = {
        VOLUME: ({"name": name}, volume),
        CLAIM: (claim_name, {"resources": {"requests": size}, "volumeName": name}),
    }
    return {
        kind: {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata, "spec": common | body}
        for kind, (metadata, body) in parts.items()
    }
