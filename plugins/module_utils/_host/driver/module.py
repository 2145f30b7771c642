"""The options and the entry point of the module nvidia_driver."""

from __future__ import annotations

from ..._core.module import BUSY_OPTION, STATE_OPTION, TIMEOUT_OPTION, FleetModule
from .reconcilers import DriverReconciler
from .spec import PACKAGE_OPTIONS, secrets_in

OPTIONS = {
    "version": {"type": "raw"},
    "source": {"type": "str", "choices": ["nvidia", "distribution", "mirror"], "default": "nvidia"},
    "kernel": {"type": "str"},
    "cuda_version": {"type": "raw"},
    "fabric_manager": {"type": "bool"},
    "persistence_daemon": {"type": "bool", "default": True},
    "epel_url": {"type": "str"},
    "epel_key_fingerprint": {"type": "str", "no_log": False},
    "package_versions": {"type": "dict"},
    "module_flavour": {"type": "str", "choices": ["open", "proprietary"]},
    "allow_uninstall": {"type": "bool", "default": False},
    "allow_reboot": {"type": "bool", "default": False},
}


def nvidia_driver() -> None:
    options = PACKAGE_OPTIONS | OPTIONS | STATE_OPTION | BUSY_OPTION | TIMEOUT_OPTION
    FleetModule(options, secrets_in, required_if=[("state", "present", ["version"])]).converge(DriverReconciler)
