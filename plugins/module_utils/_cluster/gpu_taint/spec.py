"""The taint to keep, as the user declared it. Pure."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from ..._core.errors import FleetError
from ..._core.module import TENANT_OPTIONS
from ..._core.options import EMPTY_IS_NONE, SELECTOR
from ..._core.values import Json, named
from ..._kube.nodes.selection import DEFAULT_GPU_SELECTOR
from ..._kube.nodes.taints import DEFAULT_GPU_TAINT, Taint, TaintEdit, parse_taint
from .selector import Selector

AUTO, POLICY, DAEMONSET = "auto", "admission_policy", "daemonset"
# Docker's official image, from a mirror that does not limit pulls as Docker Hub does.
DEFAULT_IMAGE = "public.ecr.aws/docker/library/python:3.13.11-alpine3.23"

TAINT_OPTIONS: Json = {
    **TENANT_OPTIONS,
    "taint": {"type": "raw", "default": DEFAULT_GPU_TAINT, **EMPTY_IS_NONE},
    "label_selector": {"type": "raw", "default": DEFAULT_GPU_SELECTOR, **SELECTOR},
    "name": {"type": "str"},
    "mechanism": {"type": "str", "choices": [AUTO, POLICY, DAEMONSET], "default": AUTO},
    "cover_late_labels": {"type": "bool", "default": True},
    "evict_strays": {"type": "bool", "default": False},
    "remove_taints": {"type": "bool", "default": False},
    "image": {"type": "str", "default": DEFAULT_IMAGE},
    "image_pull_policy": {"type": "str", "choices": ["Always", "IfNotPresent", "Never"], "default": "IfNotPresent"},
}


@dataclass(frozen=True)
class GpuTaintSpec:
    name: str
    taint: Taint
    selector: Selector
    present: bool
    mechanism: str
    cover_late_labels: bool
    evict_strays: bool
    remove_taints: bool
    image: str
    image_pull_policy: str

    @classmethod
    def from_options(cls, options: Json) -> GpuTaintSpec:
        taint, selector = parse_taint(options["taint"]), Selector.parse(options["label_selector"])
        name = options.get("name") or _default_name(taint, selector)
        if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", name):
            raise FleetError(f"name is '{name}'. Use up to 40 lower-case letters, digits and inner dashes.")
        return cls(
            name=name,
            taint=taint,
            selector=selector,
            present=options["state"] == "present",
            mechanism=options["mechanism"],
            cover_late_labels=options["cover_late_labels"],
            evict_strays=options["evict_strays"],
            remove_taints=options["remove_taints"],
            image=named(options["image"], "image"),
            image_pull_policy=options["image_pull_policy"],
        )

    @property
    def namespace(self) -> str:
        return f"gpufleet-taint-{self.name}"

    @property
    def object_name(self) -> str:
        return f"gpufleet-tainter-{self.name}"

    @property
    def agent_user(self) -> str:
        return f"system:serviceaccount:{self.namespace}:{self.object_name}"

    @property
    def edit(self) -> TaintEdit:
        if self.present:
            return TaintEdit(add=(self.taint,))
        return TaintEdit(remove=(self.taint,) if self.remove_taints else ())


def _default_name(taint: Taint, selector: Selector) -> str:
    """Derive a name from keys, not values: adding a pool to a selector keeps it, and another use gets its own."""
    return hashlib.sha256(" ".join([taint.key, taint.effect, *selector.keys]).encode()).hexdigest()[:8]
