"""A Crusoe node pool as the user declared it. Whatever is unset leaves an existing pool alone."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...._core.errors import FleetError
from ...._core.marks import KUBERNETES_PREFIX, NAME, Mark, as_label
from ...._core.module import ADOPT_OPTION, BUSY_OPTION, FLEET_MOVE_OPTION, OWNER_OPTIONS, STATE_OPTION, TIMEOUT_OPTION
from ...._core.options import EMPTY_IS_NONE, LABELS, SECONDS, about
from ...._core.ssh_keys import public_key
from ...._core.values import Json, label_value, named
from ...._kube.nodes.labels import require_valid_labels
from ...._kube.nodes.sharing import SHARING_OPTIONS, Sharing
from ...._kube.nodes.taints import DEFAULT_GPU_TAINT, Taint, TaintEdit, parse_taint
from .pool import VENDOR_PREFIX, has_nvidia_gpus

CREATION_SETTINGS = ("ssh_public_key", "subnet_id", "transport_partition_id", "nvlink_domain_id", "public_ip_type")

POOL_OPTIONS: Json = {
    **OWNER_OPTIONS,
    **FLEET_MOVE_OPTION,
    **STATE_OPTION,
    **TIMEOUT_OPTION,
    **BUSY_OPTION,
    "name": {"type": "str", "required": True},
    "cluster": {"type": "str", "required": True},
    "product_name": {"type": "str"},
    "count": {"type": "int"},
    "node_labels": {"type": "dict", **LABELS},
    "node_taints": {"type": "list", "elements": "raw"},
    "gpu_taint": {"type": "raw", "default": DEFAULT_GPU_TAINT, **EMPTY_IS_NONE},
    **SHARING_OPTIONS,
    "node_pool_version": {"type": "raw"},
    "ephemeral_storage_for_containerd": {"type": "bool"},
    "ssh_public_key": {"type": "str", "no_log": False},
    "subnet_id": {"type": "str"},
    "transport_partition_id": {"type": "str"},
    "nvlink_domain_id": {"type": "str"},
    "public_ip_type": {"type": "str", "choices": ["dynamic", "static", "none"]},
    "protected": {"type": "bool"},
    **ADOPT_OPTION,
    "settle_timeout": {"type": "float", "default": 120, **SECONDS},
}


@dataclass(frozen=True)
class CrusoePoolSpec:
    name: str
    cluster: str
    # The mark, in the spelling that labels can hold.
    mark: Mark
    present: bool
    product_name: str | None
    count: int | None
    # None as a value removes that label.
    labels: Mapping[str, str | None]
    taints: TaintEdit | None
    gpu_taint: Taint | None
    version: str | None
    containerd_on_nvme: bool | None
    creation_settings: Mapping[str, str]
    protected: bool | None
    settle_timeout: float
    # Its labels are among `labels`.
    sharing: Sharing

    @classmethod
    def from_options(cls, options: Json) -> CrusoePoolSpec:
        fleet, cluster, name = (named(options[part], part) for part in ("fleet", "cluster", "name"))
        if not re.fullmatch(NAME, name):
            raise FleetError(
                f"'{name}' cannot be a pool's name, which becomes a label of its nodes. Use up to 63 letters, "
                "digits, dashes, dots and underscores, with a letter or digit at each end."
            )
        for option in ("count", "settle_timeout"):
            if isinstance(options[option], bool) or (options[option] or 0) < 0:
                raise FleetError(f"{option} is {options[option]}. Give zero or a positive number.")
        if not isinstance(options["node_pool_version"], (str, type(None))):
            raise FleetError('node_pool_version must be text. Put it in quotes, or YAML reads "1.30" as 1.3.')
        public_key(options["ssh_public_key"])

        with about("node_taints"):
            taints = None if options["node_taints"] is None else TaintEdit.parse(options["node_taints"], present=True)
        with about("gpu_taint"):
            gpu_taint = parse_taint(options["gpu_taint"]) if options["gpu_taint"] else None
        for taint in (*(taints.add if taints else ()), *([gpu_taint] if gpu_taint else ())):
            _refuse_reserved(taint.key, "taint", (VENDOR_PREFIX,))
        former = (options["fleet_moved_from"] or "").strip()
        product_name, sharing = (options["product_name"] or "").strip().lower() or None, Sharing.from_options(options)
        if product_name:
            sharing.require_fit(product_name, has_nvidia_gpus(product_name), product_name.startswith(("l40s", "a40")))
        return cls(
            name=name,
            cluster=cluster,
            mark=Mark(as_label(fleet), as_label(cluster), name, former and as_label(former)),
            present=options["state"] == "present",
            product_name=product_name,
            count=options["count"],
            labels={**_labels(options["node_labels"] or {}), **sharing.labels},
            taints=taints,
            gpu_taint=gpu_taint,
            version=(options["node_pool_version"] or "").strip().removeprefix("v") or None,
            containerd_on_nvme=options["ephemeral_storage_for_containerd"],
            creation_settings={each: options[each].strip() for each in CREATION_SETTINGS if options[each]},
            protected=options["protected"],
            settle_timeout=options["settle_timeout"],
            sharing=sharing,
        )

    @property
    def target(self) -> str:
        return f"node pool {self.name}"


def _labels(written: Json) -> dict[str, str | None]:
    labels = {str(key): None if value is None else label_value(value) for key, value in written.items()}
    require_valid_labels(labels)
    for key in labels:
        _refuse_reserved(key, "label", (VENDOR_PREFIX, KUBERNETES_PREFIX))
    return labels


def _refuse_reserved(key: str, kind: str, prefixes: tuple[str, ...]) -> None:
    if key.startswith(prefixes):
        raise FleetError(f"The {kind} {key} has a reserved prefix. Choose another key.")
