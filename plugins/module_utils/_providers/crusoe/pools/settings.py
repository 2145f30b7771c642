"""Works out the version, labels and taints that a pool and its nodes should have. Pure."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from ...._core.errors import FleetError, some
from ...._core.marks import KUBERNETES_PREFIX, as_label
from ...._core.values import label_value, version_order
from ...._kube.nodes.taints import DEFAULT_GPU_TAINT, Taint, TaintEdit, parse_taint
from .pool import PROTECTED_LABEL, VENDOR_PREFIX, VERSION_LABEL, Pool, has_nvidia_gpus
from .spec import CrusoePoolSpec
from .world import CrusoePoolWorld

MOST_TAINTS = 50


@dataclass(frozen=True)
class Settings:
    # Set only when Crusoe must be told.
    new_version: str | None
    native_taints: bool
    labels: dict[str, str]
    pool_taints: tuple[Taint, ...]
    node_taints: TaintEdit
    # Future nodes will lack the GPU taint unless something in the cluster adds it.
    needs_tainter: bool


def wanted_settings(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool | None) -> Settings:
    recorded = pool.labels.get(VERSION_LABEL) if pool else None
    current = next((name for name in world.versions if as_label(name) == recorded), recorded)
    new_version = _new_version(spec, world, current, creating=pool is None)
    had = pool.taints if pool else ()
    native = "node_taints" in world.versions.get(new_version or current or "", ())
    # Whatever its version is, a pool that holds taints can hold them.
    native = native or (bool(had) and not new_version)

    declared = spec.taints or TaintEdit()
    add, product_name = declared.add, pool.product_name if pool else spec.product_name or ""
    gpu_taint = spec.gpu_taint if has_nvidia_gpus(product_name) else None
    if gpu_taint and any(taint.covers(gpu_taint) for taint in (*add, *declared.remove)):
        gpu_taint = gpu_taint if gpu_taint in add else None
    elif gpu_taint:
        add = (*add, gpu_taint)
    dropped = tuple(old for old in had if spec.taints is not None and not any(new.covers(old) for new in add))
    dropped += tuple(old for old in _ours_before(spec, world, pool, native) if not any(new.covers(old) for new in add))
    edit = TaintEdit(add, (*declared.remove, *dropped))
    taints = tuple(map(Taint.of, edit.applied_to([taint.as_json() for taint in had]))) if native else ()
    if len(taints) > MOST_TAINTS:
        raise FleetError(f"The {spec.target} would have {len(taints)} taints. Keep to Crusoe's {MOST_TAINTS}.")
    labels = _labels(spec, pool, new_version)
    for old in dropped:
        labels.pop(_record_of(old), None)
    # Record only the taints that a later run could not learn from the pool's own list or the default.
    labels |= {_record_of(taint): "declared" for taint in declared.add if not native}
    if gpu_taint and not gpu_taint.covers(parse_taint(DEFAULT_GPU_TAINT)):
        labels[_record_of(gpu_taint)] = "gpu"
    return Settings(new_version, native, labels, taints, edit, bool(gpu_taint) and not native)


def _ours_before(spec: CrusoePoolSpec, world: CrusoePoolWorld, pool: Pool | None, native: bool) -> list[Taint]:
    """List the taints that an earlier run set and that this declaration replaces."""
    if pool is None or pool.mark is None:
        return []
    records = {_record_of(parse_taint(DEFAULT_GPU_TAINT)): "gpu", **pool.labels}
    # Where a tainter keeps the GPU taint, it would put the old one back.
    replaced = {"declared": spec.taints is not None, "gpu": native and spec.gpu_taint is not None}
    present = [*pool.taints, *(Taint.of(each) for node in world.nodes_of(pool) for each in node.taints)]
    return [taint for taint in dict.fromkeys(present) if replaced.get(records.get(_record_of(taint), ""))]


def _record_of(taint: Taint) -> str:
    """Return the label key that records that we set a taint. A key cannot hold a taint, so it holds a digest."""
    return f"{KUBERNETES_PREFIX}taint-{hashlib.sha256(f'{taint.key}:{taint.effect}'.encode()).hexdigest()[:16]}"


def own_labels(pool: Pool) -> dict[str, str]:
    """Return the pool's labels without those that Crusoe adds, which are not ours to send back."""
    return {key: value for key, value in pool.labels.items() if not key.startswith(VENDOR_PREFIX)}


def _labels(spec: CrusoePoolSpec, pool: Pool | None, new_version: str | None) -> dict[str, str]:
    labels = {**(own_labels(pool) if pool else {}), **spec.labels, **spec.mark.fields(KUBERNETES_PREFIX)}
    if spec.protected or (spec.protected is False and pool and pool.protected):
        labels[PROTECTED_LABEL] = label_value(spec.protected)
    if new_version:
        labels[VERSION_LABEL] = as_label(new_version)
    return {key: value for key, value in labels.items() if value is not None}


def _new_version(spec: CrusoePoolSpec, world: CrusoePoolWorld, current: str | None, creating: bool) -> str | None:
    """Choose the wanted version's newest build. Return None if the pool's still fits, so no release changes it."""
    wanted = spec.version or (".".join(world.cluster_version.removeprefix("v").split(".")[:2]) if creating else "")
    if not wanted or (current and _is_build_of(current, wanted)):
        return None
    if builds := [name for name in world.versions if _is_build_of(name, wanted)]:
        return max(builds, key=version_order)
    if spec.version:
        raise FleetError(
            f"Crusoe has no node pool version {spec.version} for this product. "
            f"Set node_pool_version to one of: {some(world.versions) or 'none'}."
        )
    return None


def _is_build_of(name: str, version: str) -> bool:
    return bool(re.fullmatch(rf"v?{re.escape(version)}([.+-].*)?", name))
