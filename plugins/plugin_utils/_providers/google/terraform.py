"""Finds the GKE node pools in a Terraform state. Pure."""

from __future__ import annotations

from collections.abc import Iterator

from ....module_utils._core.errors import FleetError
from ....module_utils._core.values import Json
from ....module_utils._providers.google.pools.spec import PoolSpec
from ..._terraform.findings import Cluster, Finding, Pool, State, attempt, unsupported, without_empty
from ..._terraform.state import Resource

POOL_ID = r"projects/([^/]+)/locations/([^/]+)/clusters/([^/]+)/nodePools/([^/]+)"
UNSUPPORTED = {"google_compute_reservation": "a pool only names an existing reservation, and goes on using this one"}


def find_pools(state: State) -> Iterator[Finding]:
    yield from (attempt(each, _pool) for each in state.managed("google_container_node_pool"))
    yield from unsupported(state, UNSUPPORTED)


def _pool(resource: Resource) -> Pool:
    project, location, cluster, name = resource.parts("id", POOL_ID)
    if _block(resource.values, "queued_provisioning").get("enabled"):
        raise FleetError("it uses queued provisioning, which is not supported")
    config = _block(resource.values, "node_config")
    if not config.get("machine_type"):
        raise FleetError("its machine_type is missing, or marked as sensitive")
    accelerator, affinity = _block(config, "guest_accelerator"), _block(config, "reservation_affinity")
    if not (accelerator.get("count") or PoolSpec(name, given={"machine_type": config["machine_type"]}).has_gpus):
        raise FleetError("it has no GPUs, and may run the cluster's own pods")
    is_specific = affinity.get("consume_reservation_type") == "SPECIFIC_RESERVATION"
    reservations = (affinity.get("values") or []) if is_specific else []
    entry = {
        "machine_type": config["machine_type"],
        "accelerator_type": accelerator.get("count") and accelerator.get("type"),
        "accelerator_count": accelerator.get("type") and accelerator.get("count"),
        "capacity_type": "spot" if config.get("spot") else "flex-start" if config.get("flex_start") else None,
        "reservation_name": reservations[0] if len(reservations) == 1 else None,
        "allow_adopt": True,
    }
    variables = {"gke_project": project, "gke_location": location, "gke_gpu_taint": ""}
    return Pool(Cluster("gke", cluster, variables), name, without_empty(entry), (resource,))


def _block(values: Json, name: str) -> Json:
    """Return a nested block, which a state holds as a list."""
    return dict((values.get(name) or [None])[0] or {})
