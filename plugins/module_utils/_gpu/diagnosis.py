"""Turns a failure of nvidia-smi into its cause and the next step. Pure."""

from __future__ import annotations

# With these, nvidia-smi says that a GPU has an interrupt fault, a damaged infoROM, or has left the bus.
LOST_STATUSES = (10, 14, 15)
# The exit status, the words that go with it (a log has only those), and what both mean.
FAILURES = (
    (
        18,
        "Driver/library version mismatch",
        "The driver's libraries and the loaded kernel module have different versions. Reboot to load the new module.",
    ),
    (
        9,
        "couldn't communicate with the NVIDIA driver",
        "The driver's kernel module is not loaded. Run 'modprobe nvidia', and read 'dkms status' and 'dmesg'.",
    ),
    (
        12,
        "couldn't find libnvidia-ml.so",
        "The library libnvidia-ml is missing. Install the driver, or in a container, use the NVIDIA runtime.",
    ),
    (
        6,
        "No devices were found",
        "The driver sees no GPU. Check with 'lspci -k -d 10de:' that there is one, and that nouveau does not hold it.",
    ),
    (
        15,
        "Unable to determine the device handle",
        "A GPU has dropped off the bus. Look for Xid errors in 'dmesg', then power-cycle or replace the machine.",
    ),
    (
        4,
        "NVML: Insufficient Permissions",
        "This user may not open /dev/nvidia*. Run as root, or join the group that owns those devices.",
    ),
    (
        None,
        "NVML: Unknown Error",
        "The GPUs cannot be opened, as happens to containers after a systemd reload. Recreate the container.",
    ),
    (14, "infoROM is corrupted", "A GPU's infoROM is damaged. Ask the provider to replace the machine."),
    (None, "GPU access blocked by the operating system", "A cgroup or a security policy hides the GPUs. Lift it."),
    (2, None, "This nvidia-smi does not know an option that it was given. Install a newer driver."),
    (3, None, "A GPU does not support the query. Check that this driver branch supports the model."),
    (255, None, "The driver had an internal error. Look for Xid errors in 'dmesg', then reboot."),
    (8, None, "A GPU lacks external power. Have its cables checked."),
    (10, None, "The kernel found a fault in a GPU's interrupts. Read 'dmesg', then reboot."),
    (13, None, "nvidia-smi is newer than libnvidia-ml. Install every driver package at one version."),
)


def diagnose(output: str, status: int | None = None) -> str | None:
    """Explain a failure from its output or exit status, or return None if it is not a known one."""
    by_words = (meaning for _status, words, meaning in FAILURES if words and words in output)
    by_status = (meaning for known, _words, meaning in FAILURES if status is not None and status == known)
    return next(by_words, None) or next(by_status, None)
