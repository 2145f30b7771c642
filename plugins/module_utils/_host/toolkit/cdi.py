"""The CDI specification, which tells an engine what to put into a container for each GPU."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from ..._core import programs
from ..._core.errors import FleetError
from ..packages.model import FileChange
from ..system import engines, gpus, host

LASTING = "/etc/cdi/nvidia.yaml"
# From 1.18 the toolkit's own service writes this one at every boot.
REFRESHED = "/var/run/cdi/nvidia.yaml"
REFRESH_SERVICE = "nvidia-cdi-refresh.service"
# With this setting the toolkit writes CDI 0.5. The service reads its drop-in from the next boot or reload on.
OLD_FORMAT = {"NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS": "no-additional-gids-for-device-nodes"}
REFRESH_DROP_IN = f"/etc/systemd/system/{REFRESH_SERVICE}.d/gpufleet.conf"
NEW_FORMAT = re.compile(r"\badditionalGids\b")
KIND = re.compile(r"""\bkind"?: *["']?nvidia\.com/gpu["']?\s*(,|}|$)""", re.MULTILINE)
GPU_DEVICE = re.compile(r"/dev/nvidia\d+\b")
# The driver has a file here for each part of each MIG slice, which gives the number of the device that opens it.
CAPABILITIES = Path("/proc/driver/nvidia/capabilities")
# The devices 1 and 2 are for configuring and monitoring MIG, and belong to no slice.
SLICE_DEVICE = re.compile(r"/dev/nvidia-caps/nvidia-cap(?![12]\b)(\d+)")


def specifications(driver: str | None = None, old_format: bool = False) -> dict[str, bool]:
    """Map each CDI file for NVIDIA's GPUs to whether it fits the devices and `driver`, by default the loaded one."""
    paths = [Path(each).with_suffix(suffix) for each in (LASTING, REFRESHED) for suffix in (".yaml", ".json")]
    texts = {str(path): text for path in paths if (text := host.read_text(path)) is not None}
    loaded = gpus.loaded_module()
    devices = {str(path) for path in Path("/dev").glob("nvidia[0-9]*")}
    slices = _slice_devices()
    version = driver or (loaded.version if loaded else None)
    return {
        path: fits(text, version, devices, slices) and not (old_format and NEW_FORMAT.search(text))
        for path, text in texts.items()
    }


def refresh_edit(old_format: bool) -> FileChange | None:
    """Return the change that makes the toolkit's refresh service write the same format as we do."""
    lines = ("[Service]", *(f"Environment={name}={value}" for name, value in OLD_FORMAT.items()), "")
    before, after = host.read_bytes(REFRESH_DROP_IN), "\n".join(lines).encode() if old_format else None
    return None if before == after else FileChange(REFRESH_DROP_IN, before, after)


def fits(text: str, driver: str | None, devices: set[str], slices: Collection[str] = ()) -> bool:
    """Say whether a specification fits the devices and names the driver's libraries. With no driver, assume so."""
    if not KIND.search(text):
        return False
    # The device files appear only when something first uses the driver.
    same_devices = not devices or set(GPU_DEVICE.findall(text)) == devices
    same_slices = set(SLICE_DEVICE.findall(text)) == set(slices)
    return driver is None or (f".so.{driver}" in text and same_devices and same_slices)


def _slice_devices() -> set[str]:
    """Read the devices of the MIG slices that exist. The toolkit's refresh service does not notice when they change."""
    instances = (each.parent for each in CAPABILITIES.glob("gpu*/mig/gi*/ci*/access"))
    files = (folder / "access" for each in instances for folder in (each, each.parent))
    return {number for path in files for number in re.findall(r"DeviceFileMinor: (\d+)", host.read_text(path) or "")}


def generate(found: Mapping[str, bool], old_format: bool, seconds: float) -> None:
    stale = [path for path, fresh in found.items() if not fresh]
    for path in stale or [REFRESHED if engines.is_enabled(REFRESH_SERVICE) else LASTING]:
        outcome = programs.run(
            ["nvidia-ctk", "cdi", "generate", f"--output={path}"], seconds, OLD_FORMAT if old_format else None
        )
        if outcome.status:
            raise FleetError(
                f"nvidia-ctk could not describe the GPUs for CDI: {outcome.last_words(2)}. It needs a working driver: "
                "install one, or reboot if it has just changed, then run again."
            )
