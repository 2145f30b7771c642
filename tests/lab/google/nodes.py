"""A pool's instances, as Nodes on a real API server."""

from __future__ import annotations

from lab.cluster.api import ApiError, name_of
from lab.cluster.gke_plugin import MOUNT_ANNOTATION, SHARING_LABEL
from lab.cluster.pods import is_workload
from lab.google.books import Instance, Pool
from lab.google.catalog import ACCELERATORS, MACHINE_TYPES, PROJECT, REGION, SCOPES, Settings
from lab.gpu_operator.controller import HARDWARE_LABEL
from lab.web import Json

PREFIX = "cloud.google.com/"
POOL_LABEL = f"{PREFIX}gke-nodepool"
NO_PLUGIN_LABEL = "gke-no-default-nvidia-gpu-device-plugin"
EFFECTS = {"NO_SCHEDULE": "NoSchedule", "PREFER_NO_SCHEDULE": "PreferNoSchedule", "NO_EXECUTE": "NoExecute"}
_STORAGE_SCOPES = {
    SCOPES + name
    for name in ("devstorage.read_only", "devstorage.read_write", "devstorage.full_control", "cloud-platform")
}


def taints_of(config: Json) -> list[Json]:
    return [each | {"effect": EFFECTS[each["effect"]]} for each in config.get("taints", [])]


def labels_of(pool: Pool, zone: str) -> dict[str, str]:
    config, accelerator = pool.config, pool.accelerator
    sharing = accelerator.get("gpuSharingConfig", {})
    own = {
        "gke-nodepool": pool.name,
        "gke-os-distribution": config["imageType"].partition("_")[0].lower(),
        "machine-family": config["machineType"].partition("-")[0],
        "gke-accelerator": accelerator.get("acceleratorType"),
        "gke-gpu": accelerator and "true",
        "gke-spot": config.get("spot") and "true",
        "gke-flex-start": config.get("flexStart") and "true",
        "gke-gpu-partition-size": accelerator.get("gpuPartitionSize"),
        SHARING_LABEL.removeprefix(PREFIX): sharing.get("gpuSharingStrategy", "").lower().replace("_", "-"),
        "gke-max-shared-clients-per-gpu": sharing.get("maxSharedClientsPerGpu"),
    }
    return {
        **config.get("labels", {}),
        **{PREFIX + key: value for key, value in own.items() if value},
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": config["machineType"],
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": zone,
    }


def advertised(pool: Pool) -> int:
    """Count what the device plugin offers on each node: cards, times slices, times shares."""
    if not (accelerator := pool.accelerator):
        return 0
    slices = ACCELERATORS[accelerator["acceleratorType"]][1].get(accelerator.get("gpuPartitionSize"), 1)
    shares = int(accelerator.get("gpuSharingConfig", {}).get("maxSharedClientsPerGpu", 1))
    return int(accelerator["acceleratorCount"]) * slices * shares


def pods_on(instance: Instance) -> list[Json]:
    cluster = instance.pool.cluster.control_plane
    return cluster.list("Pod", fields=f"spec.nodeName={instance.name}") if cluster else []


def held_by_budget(instance: Instance) -> bool:
    cluster = instance.pool.cluster.control_plane
    for pod in filter(is_workload, pods_on(instance)):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
        try:
            cluster.request("POST", f"{cluster.path_of(pod)}/eviction?dryRun=All", eviction)
        except ApiError as error:
            if error.status == 429:
                return True
    return False


class Nodes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.killed: list[str] = []

    def join(self, instance: Instance) -> None:
        pool, name = instance.pool, instance.name
        if not ((cluster := pool.cluster.control_plane) and self._settings.nodes_join):
            return
        size, cards = MACHINE_TYPES[instance.machine_type], int(pool.accelerator.get("acceleratorCount", 0))
        model = ACCELERATORS[pool.accelerator["acceleratorType"]][0] if cards else ""
        built_in = pool.config.get("labels", {}).get(NO_PLUGIN_LABEL) != "true"
        gpus = advertised(pool) if cards and built_in and self._has_driver(pool) else 0
        node = cluster.kubelet.node(name, gpus, model, size.cpus, size.memory_gb * 1024)
        node["metadata"]["labels"] |= labels_of(pool, instance.zone)
        node["metadata"]["annotations"]["container.googleapis.com/instance_id"] = instance.id
        node["spec"] = {"providerID": f"gce://{PROJECT}/{instance.zone}/{name}", "taints": taints_of(pool.config)}
        node["status"]["nodeInfo"] = {"kubeletVersion": f"v{pool.fields['version']}"}
        if cards and built_in:
            node["metadata"]["annotations"][MOUNT_ANNOTATION] = "true"
        elif cards:
            node["metadata"]["labels"][HARDWARE_LABEL] = str(cards)
        if gpus > cards:
            cluster.kubelet.settings.cards[name] = cards
        driver = pool.accelerator.get("gpuDriverInstallationConfig", {})
        if version := driver.get("specificVersion") or self._settings.drivers.get(driver.get("gpuDriverVersion")):
            cluster.kubelet.settings.drivers[name] = version
        cluster.create(node)

    def leave(self, instance: Instance) -> None:
        if cluster := instance.pool.cluster.control_plane:
            for pod in pods_on(instance):
                if is_workload(pod):
                    self.killed.append(name_of(pod))
                cluster.delete("Pod", name_of(pod), pod["metadata"]["namespace"], gracePeriodSeconds=0)
            cluster.delete("Node", instance.name)

    def restyle(self, pool: Pool, old_config: Json) -> None:
        """Bring the pool's labels and taints to its nodes, and keep everyone else's."""
        cluster, taints = pool.cluster.control_plane, taints_of(pool.config)
        ours = {(each["key"], each["effect"]) for each in taints_of(old_config) + taints}
        labels = dict.fromkeys(old_config.get("labels", {})) | pool.config.get("labels", {})
        for node in cluster.list("Node", labels=f"{POOL_LABEL}={pool.name}") if cluster else []:
            others = [each for each in node["spec"].get("taints", []) if (each["key"], each["effect"]) not in ours]
            cluster.patch(node, {"metadata": {"labels": labels}, "spec": {"taints": others + taints}})

    def _has_driver(self, pool: Pool) -> bool:
        disabled = pool.accelerator["gpuDriverInstallationConfig"]["gpuDriverVersion"] == "INSTALLATION_DISABLED"
        downloads = bool(_STORAGE_SCOPES & set(pool.config["oauthScopes"]))
        return self._settings.gpus_appear and downloads and (self._settings.manual_driver or not disabled)
