"""A module that takes a chart's values, and does not echo them."""

from __future__ import annotations

from typing import Any

from ..._core.module import FleetModule
from ..._core.values import Json
from ..._kube.connection import kubeconfig_secrets
from .objects import HIDDEN
from .spec import helm_secrets

VALUES_OPTIONS = ("values", "release_values")


class HelmModule(FleetModule):
    """A module that hides chart values, as any may be secret. `no_log` would blank images and `true` in a diff."""

    def __init__(self, argument_spec: Json, **rules: Any) -> None:
        super().__init__(argument_spec, lambda given: [*kubeconfig_secrets(given), *helm_secrets(given)], **rules)

    def log(self, msg: str, log_args: Json | None = None) -> None:
        # Only the record of the invocation has arguments, and its text repeats them.
        if log_args:
            msg, log_args = "Invoked", _without_values(log_args)
        super().log(msg, log_args)

    def _prepared(self, result: Json) -> Json:
        prepared = super()._prepared(result)
        # Ansible adds the parameters to the result.
        self.params: Json = _without_values(self.params)
        return prepared


def _without_values(options: Json) -> Json:
    return {name: HIDDEN if name in VALUES_OPTIONS else value for name, value in options.items()}
