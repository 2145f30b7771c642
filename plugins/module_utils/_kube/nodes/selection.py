"""Which nodes a task is about."""

from __future__ import annotations

from dataclasses import dataclass

from ..._core.errors import FleetError, ServiceError, some
from ..._core.options import SELECTOR
from ..._core.values import Json, distinct, label_value
from ..api import NODE, Kube
from .state import FEW_NODES, Node, read_nodes

DEFAULT_GPU_SELECTOR = "nvidia.com/gpu.present=true"
SELECTION_OPTIONS: Json = {
    "label_selector": {"type": "raw", "aliases": ["label_selectors"], **SELECTOR},
    "names": {"type": "list", "elements": "str", "aliases": ["name"]},
}
SELECTION_RULES: Json = {
    "required_one_of": [("label_selector", "names")],
    "mutually_exclusive": [("label_selector", "names")],
}


@dataclass(frozen=True)
class Selection:
    label_selector: str = ""
    names: tuple[str, ...] = ()

    @classmethod
    def from_options(cls, options: Json) -> Selection:
        if options.get("names") is not None:
            return cls(names=distinct(options["names"]))
        return cls(label_selector=selector_text(options["label_selector"]))

    def read(self, kube: Kube, strict: bool = True) -> tuple[Node, ...]:
        """Read the selected nodes. Unless `strict`, a named one may be missing, as when an autoscaler removes it."""
        if self.label_selector:
            try:
                return read_nodes(kube, self.label_selector)
            except ServiceError as error:
                if error.status != 400:
                    raise
                raise FleetError(f"label_selector is not valid. Write it like pool=a,tier!=b. {error}") from error
        if len(self.names) <= FEW_NODES:
            nodes = tuple(Node.parse(item) for name in self.names if (item := kube.get(NODE, name)))
        else:
            wanted = set(self.names)
            nodes = tuple(node for node in read_nodes(kube) if node.name in wanted)
        missing = sorted(set(self.names) - {node.name for node in nodes})
        if missing and strict:
            raise FleetError(f"The cluster at {kube.host} has no node {some(missing)}. Check names and the context.")
        return nodes


def selector_text(selector: object) -> str:
    """Return a selector as kubectl takes it, from that form, a list of its terms, or a mapping of labels."""
    if isinstance(selector, dict):
        selector = [f"{key}={label_value(value)}" for key, value in selector.items()]
    terms = distinct(map(str, selector if isinstance(selector, list) else [selector or ""]))
    if not terms:
        raise FleetError("label_selector is empty, which would match every node. Give a selector, or names.")
    return ",".join(terms)
