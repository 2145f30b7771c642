"""The two ways in which an EKS cluster runs Karpenter, and the names that differ between them."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

from ..._core.values import Json, dig
from ..._kube.api import Kind
from ..._kube.nodes.karpenter import POOL_LABEL, class_reference

ZONE_ID_LABEL = "topology.k8s.aws/zone-id"
DISCOVERY_TAG = "karpenter.sh/discovery"

# AWS manages these on Auto Mode, and nobody else may write them.
MANAGED_CLASS = "default"
BUILT_IN_POOLS = ("general-purpose", "system")


@dataclass(frozen=True)
class Compute:
    name: str
    class_kind: Kind

    @property
    def group(self) -> str:
        """Return the class's API group, which is also the prefix of the labels."""
        return self.class_kind.api_version.partition("/")[0]

    def label(self, name: str) -> str:
        return f"{self.group}/{name}"

    def instance_tags(self, cluster: str, pool: str) -> dict[str, str]:
        if self == AUTO_MODE:
            return {"eks:eks-cluster-name": cluster, "eks:kubernetes-node-pool-name": pool}
        return {f"kubernetes.io/cluster/{cluster}": "owned", POOL_LABEL: pool}


SELF_MANAGED = Compute("karpenter", Kind("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses"))
AUTO_MODE = Compute("auto-mode", Kind("eks.amazonaws.com/v1", "NodeClass", "nodeclasses"))
COMPUTES = (SELF_MANAGED, AUTO_MODE)


def compute_of(pool: Json | None) -> Compute | None:
    return next((each for each in COMPUTES if each.group == class_reference(pool).get("group")), None)


def listed_reservations(node_class: Json | None) -> list[str]:
    """Find the reservation ids anywhere in a class's status. Auto Mode does not document where it puts them."""
    return list(dict.fromkeys(re.findall(r"\bcr-[0-9a-f]+\b", json.dumps(dig(node_class, "status")))))
