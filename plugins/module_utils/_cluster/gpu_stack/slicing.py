"""The device plugin's configurations for time-slicing: the default one, and those that nodes choose by label. Pure."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ..._core.values import Json, dig
from ..._kube.nodes.sharing import PLUGIN_CONFIG_LABEL, config_name, time_slicing_in
from ..._kube.nodes.state import GPU_RESOURCE
from .catalogue import OPERATOR
from .spec import StackSpec
from .survey import Survey

DEFAULT = "any"


@dataclass(frozen=True)
class Configs:
    """The configurations in a release's values."""

    default: str
    by_name: Mapping[str, str]

    @classmethod
    def of(cls, kind: str, values: Json | None) -> Configs:
        section, key = (dig(values, "devicePlugin"), "data") if kind == OPERATOR else (values, "map")
        by_name = dig(section, "config", key, default={})
        return cls(by_name.get(dig(section, "config", "default")) or _config(1), by_name)

    def for_node(self, labels: Mapping[str, str]) -> str | None:
        """Return a node's configuration, or None if its label names one that is missing, which stops its plugin."""
        name = labels.get(PLUGIN_CONFIG_LABEL)
        return self.by_name.get(name) if name and self.by_name else self.default


def named_slicings(spec: StackSpec, survey: Survey, installed: Json | None) -> list[int]:
    """List the numbers of pods that need a configuration. One stays once it exists, as a pool may have no node now."""
    names = [*Configs.of(spec.kind, installed).by_name]
    if spec.pool_time_slicing or spec.time_slicing > 1:
        names += [node.labels.get(PLUGIN_CONFIG_LABEL, "") for node in survey.nodes]
    return sorted({*spec.pool_time_slicing, *filter(None, map(time_slicing_in, names))})


def config_values(spec: StackSpec, named: Collection[int]) -> Json | None:
    """Build the chart's `config`, or return None if no GPU is time-sliced."""
    if spec.time_slicing == 1 and not named:
        return None
    configs = {DEFAULT: _config(spec.time_slicing), **{config_name(each): _config(each) for each in named}}
    if spec.kind != OPERATOR:
        return {"default": DEFAULT, "map": configs}
    # The operator does not notice an edit to the ConfigMap, but it does notice a new name.
    name = "-".join((config_name(spec.time_slicing), *map(str, named)))
    return {"create": True, "name": name, "default": DEFAULT, "data": configs}


def _config(pods: int) -> str:
    sharing = {"timeSlicing": {"resources": [{"name": GPU_RESOURCE, "replicas": pods}]}}
    return json.dumps({"version": "v1", **({"sharing": sharing} if pods > 1 else {})})
