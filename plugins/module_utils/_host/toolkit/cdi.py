"""The CDI specification, which tells an engine what to put into a container for each GPU."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ..._core import programs
from ..._core.errors import FleetError
from ..system import engines, gpus, host

LASTING = "/etc/cdi/nvidia.yaml"
# From 1.18 the toolkit's own service writes this one at every boot.
REFRESHED = "/var/run/cdi/nvidia.yaml"
REFRESH_SERVICE = "nvidia-cdi-refresh.service"
KIND = re.compile(r"""\bkind"?: *["']?nvidia\.com/gpu["']?\s*(,|}|$)""", re.MULTILINE)
GPU_DEVICE = re.compile(r"/dev/nvidia\d+\b")


def specifications(driver: str | None = None) -> dict[str, bool]:
    """Map each CDI file for NVIDIA's GPUs to whether it fits the devices and `driver`, by default the loaded one."""
    paths = [Path(each).with_suffix(suffix) for each in (LASTING, REFRESHED) for suffix in (".yaml", ".json")]
    texts = {str(path): text for path in paths if (text := host.read_text(path)) is not None}
    loaded = gpus.loaded_module()
    devices = {str(path) for path in Path("/dev").glob("nvidia[0-9]*")}
    return {path: fits(text, driver or (loaded.version if loaded else None), devices) for path, text in texts.items()}


def fits(text: str, driver: str | None, devices: set[str]) -> bool:
    """Say whether a specification fits the devices and names the driver's libraries. With no driver, assume so."""
    if not KIND.search(text):
        return False
    # The device files appear only when something first uses the driver.
    same_devices = not devices or set(GPU_DEVICE.findall(text)) == devices
    return driver is None or (f".so.{driver}" in text and same_devices)


def generate(found: Mapping[str, bool], seconds: float) -> None:
    stale = [path for path, fresh in found.items() if not fresh]
    for path in stale or [REFRESHED if engines.is_enabled(REFRESH_SERVICE) else LASTING]:
        outcome = programs.run(["nvidia-ctk", "cdi", "generate", f"--output={path}"], seconds)
        if outcome.status:
            raise FleetError(
                f"nvidia-ctk could not describe the GPUs for CDI: {outcome.last_words(2)}. It needs a working driver: "
                "install one, or reboot if it has just changed, then run again."
            )
