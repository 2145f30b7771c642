"""The rules for a pool that keeps the spec which something else gave it. Pure."""

from __future__ import annotations

from dataclasses import replace

from ...._core.errors import FleetError
from ...._core.steps import Step
from ...._core.values import Json, dig, merged
from ...._kube.nodes.karpenter import class_reference
from ..compute import AUTO_MODE, MANAGED_CLASS, Compute
from .spec import PoolSpec

HIDDEN: Json = {"spec": {"userData": "(hidden)"}}


def require_keepable(spec: PoolSpec, compute: Compute, pool: Json | None) -> None:
    if pool is None:
        raise FleetError(
            f"The cluster {spec.mark.cluster} has no NodePool {spec.name}, so there is no spec to keep. "
            "Check the cluster's name, or leave out keep_spec and node_class to make the pool."
        )
    used = class_reference(pool)["name"]
    if spec.node_class not in (None, used):
        raise FleetError(f"NodePool {spec.name} uses the class {used}, not {spec.node_class}. Correct node_class.")
    if (compute, spec.node_class) == (AUTO_MODE, MANAGED_CLASS):
        raise FleetError(f"On Auto Mode the class {MANAGED_CLASS} is AWS's own. Leave out node_class.")
    if "replicas" in spec.pool_overrides and "replicas" not in pool["spec"]:
        raise FleetError(f"A pool cannot become static. Take replicas out of the pool_overrides of {spec.name}.")


def without_user_data(step: Step) -> Step:
    """Hide a class's own user data, which may hold secrets. What the inventory puts in its place stays visible."""
    if (own := dig(step.before, "spec", "userData")) is None:
        return step
    stays = dig(step.after, "spec", "userData") == own
    return replace(step, before=merged(step.before, HIDDEN), after=merged(step.after, HIDDEN) if stays else step.after)
