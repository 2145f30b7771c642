"""Facts about NVIDIA's charts and about the platforms that GPU nodes run on."""

from __future__ import annotations

from dataclasses import dataclass

from ..._kube.service import NodeImage
from ..._providers.clusters import SERVICES

OPERATOR, DEVICE_PLUGIN, NONE = "operator", "device_plugin", "none"
DRIVER, TOOLKIT, PLUGIN = "driver", "toolkit", "device_plugin"


@dataclass(frozen=True)
class Product:
    # The chart's name, which is also the default name of the release and of its namespace.
    chart: str
    repository: str
    # The version of a first install. After that a version moves only when it is declared.
    first_version: str


PRODUCTS = {
    OPERATOR: Product("gpu-operator", "https://helm.ngc.nvidia.com/nvidia", "v26.7.0"),
    DEVICE_PLUGIN: Product("nvidia-device-plugin", "https://nvidia.github.io/k8s-device-plugin", "0.20.0"),
}
FIRST_VERSIONS = {DRIVER: "595.91.07", TOOLKIT: "v1.20.0", PLUGIN: "v0.20.0"}
# Each part's key in the operator's values, and in its ClusterPolicy.
SECTIONS = {DRIVER: "driver", TOOLKIT: "toolkit", PLUGIN: "devicePlugin"}
# How the names of each part's DaemonSets begin. The driver's have the second name if an NVIDIADriver makes them.
DAEMON_SETS = {
    DRIVER: ("nvidia-driver-daemonset", "nvidia-gpu-driver-"),
    TOOLKIT: ("nvidia-container-toolkit-daemonset",),
    PLUGIN: ("nvidia-device-plugin-daemonset",),
}
# These plugin versions turn MOFED on by default, and so take the EFA devices.
PLUGINS_THAT_TAKE_EFA = ("v0.19.0", "v0.19.1", "v0.19.2")

NODE_IMAGES = {
    image.name: image
    for image in (
        NodeImage("al2023"),
        NodeImage("bottlerocket", has_device_plugin=True),
        *(each for service in SERVICES for each in service.node_images),
    )
}
# What each platform's nodes already have.
BRINGS: dict[str, tuple[str, ...]] = {
    "bare": (),
    "host_driver": (DRIVER,),
    "host": (DRIVER, TOOLKIT),
    **{name: (DRIVER, TOOLKIT, *[PLUGIN] * image.has_device_plugin) for name, image in NODE_IMAGES.items()},
}
RUNTIME_CLASSES = {name: image.runtime_class for name, image in NODE_IMAGES.items() if image.runtime_class}

# Labels that show an NVIDIA GPU before any plugin runs, each with the value that it must have.
GPU_LABELS = {
    "nvidia.com/gpu.present": "true",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    **{key: value for service in SERVICES for key, value in service.gpu_labels.items()},
}
# Our Karpenter pools put this label on their nodes. Other people use it for nodes without a GPU too.
AMI_LABEL = "amiFamily"
POD_SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
