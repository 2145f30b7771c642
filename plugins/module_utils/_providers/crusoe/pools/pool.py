"""A Crusoe node pool as the API shows it, and the labels in which we keep our own facts about it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ...._core.marks import KUBERNETES_PREFIX, Mark
from ...._core.values import Json
from ...._kube.nodes.state import Node
from ...._kube.nodes.taints import Taint

VENDOR_PREFIX = "crusoe.ai/"
POOL_ID_LABEL, POOL_NAME_LABEL = f"{VENDOR_PREFIX}nodepool.id", f"{VENDOR_PREFIX}nodepool.name"
INSTANCE_LABEL = f"{VENDOR_PREFIX}instance.id"
# New with every write, so that the pool itself shows whether a request arrived.
TOKEN_LABEL = f"{KUBERNETES_PREFIX}token"
PROTECTED_LABEL = f"{KUBERNETES_PREFIX}protected"
# Crusoe reports only an image's id, and lists features only by a version's name.
VERSION_LABEL = f"{KUBERNETES_PREFIX}pool-version"


@dataclass(frozen=True)
class Pool:
    id: str
    name: str
    product_name: str
    count: int
    state: str
    created: str
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    instance_ids: tuple[str, ...]
    document: Json

    @classmethod
    def parse(cls, item: Json) -> Pool:
        return cls(
            id=item["id"],
            name=item["name"],
            product_name=item["type"],
            count=item["count"],
            state=item["state"],
            created=item["created_at"],
            labels=item.get("node_labels") or {},
            taints=tuple(Taint.of(each) for each in item.get("node_taints") or ()),
            instance_ids=tuple(item.get("instance_ids") or ()),
            document=item,
        )

    @property
    def mark(self) -> Mark | None:
        return Mark.read(self.labels, KUBERNETES_PREFIX)

    @property
    def protected(self) -> bool:
        return self.labels.get(PROTECTED_LABEL) == "true"

    def owns(self, node: Node) -> bool:
        """Return whether the node is this pool's. One that has just registered may have only one of the two signs."""
        return node.labels.get(POOL_ID_LABEL) == self.id or instance_of(node) in self.instance_ids

    def describe(self) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "fleet": self.mark.fleet if self.mark else None,
            "product_name": self.product_name,
            "count": self.count,
            "state": self.state,
            "protected": self.protected,
            "node_pool_version": self.labels.get(VERSION_LABEL),
            "node_labels": {key: value for key, value in self.labels.items() if not key.startswith(KUBERNETES_PREFIX)},
            "node_taints": [str(taint) for taint in self.taints],
            "instance_ids": list(self.instance_ids),
        }


def instance_of(node: Node) -> str:
    return node.provider_id.removeprefix("crusoe://") or node.labels.get(INSTANCE_LABEL, "")


def has_nvidia_gpus(product_name: str) -> bool:
    """Guess from the name, by exclusion so that NVIDIA's next model counts: AMD's are like mi300x, CPUs like c1a."""
    return bool(product_name) and not re.match(r"(amd|mi\d|[a-z]\d[a-z]\.)", product_name)
