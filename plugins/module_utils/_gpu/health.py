"""Judges the health of GPUs from nvidia-smi's XML and the kernel's log. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from .._core.errors import some, unknown_key
from .._core.values import Json
from .report import xml_root

CHECKS = ("lost", "ecc", "ecc_history", "row_remapping", "retired_pages", "recovery", "fabric", "throttling", "pcie")
QUANTITY = re.compile(r"(-?\d{1,18}(\.\d+)?) ?(?:MiB|KB/s|MHz|mV|W|C|%|x|us)|-?\d{1,18}")
XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9A-Fa-f:.]+)[^)]*\): (\d+)")

RESET = "Reboot, and have the machine replaced if it comes back."
REPLACE = "Have the machine replaced."
# Any other Xid is most often a fault in a program.
FATAL_XIDS = {
    48: "a double-bit ECC error",
    62: "a halt of its microcontroller",
    63: "memory that awaits remapping",
    64: "a failure to remap memory",
    74: "an NVLink error",
    79: "that it fell off the bus",
    94: "a contained memory error",
    95: "an uncontained memory error",
    119: "a time-out of its firmware",
    120: "an error in its firmware",
    140: "an ECC error that it could not recover from",
}
SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown")


@dataclass(frozen=True)
class Finding:
    check: str
    fatal: bool
    # Completes "GPU 0 ...", and ends with the next step.
    text: str


def read_details(xml: str) -> list[Json]:
    """Read each GPU's elements as nested mappings, with numbers for quantities and None for N/A."""
    root = xml_root(xml)
    return [] if root is None else [_plain(gpu) or {} for gpu in root.findall("gpu")]


def read_xids(kernel_log: str) -> list[Json]:
    counts: dict[tuple[str, str], int] = {}
    for event in XID.findall(kernel_log):
        counts[event] = counts.get(event, 0) + 1
    return [{"pci": pci, "code": int(code), "count": count} for (pci, code), count in counts.items()]


def check_names(ignored: Collection[str]) -> None:
    for name in ignored:
        if name not in CHECKS and not re.fullmatch(r"xid(_\d+)?", name):
            raise unknown_key(name, (*CHECKS, "xid", "xid_94"), "the health checks to ignore")


def is_fabric_starting(details: Sequence[Json]) -> bool:
    return any(_at(gpu, "fabric", "state") == "In Progress" for gpu in details)


def judge(details: Sequence[Json], xids: Sequence[Json], ignored: Collection[str] = ()) -> list[Json]:
    """Judge the GPUs' health. Return one entry for each finding, naming all the GPUs that share it."""
    places: dict[Finding, list[str]] = {}
    for index, gpu in enumerate(details):
        for finding in (*_memory(gpu), *_fabric(gpu), *_condition(gpu)):
            places.setdefault(finding, []).append(str(index))
    for xid in xids if "xid" not in ignored else ():
        places.setdefault(_xid(xid["code"]), []).append(xid["pci"])
    return [
        {"check": each.check, "severity": "fail" if each.fatal else "warn", "message": f"GPU {some(gpus)} {each.text}"}
        for each, gpus in places.items()
        if each.check not in ignored
    ]


def _xid(code: int) -> Finding:
    if code in FATAL_XIDS:
        return Finding(f"xid_{code}", True, f"logged Xid {code} since the boot: {FATAL_XIDS[code]}. {RESET}")
    return Finding(f"xid_{code}", False, f"logged Xid {code} since the boot. If jobs fail, read it in 'dmesg'.")


def _memory(gpu: Json) -> Iterator[Finding]:
    if count := _uncorrectable(_at(gpu, "ecc_errors", "volatile")):
        yield Finding("ecc", True, f"had uncorrectable ECC errors since the driver loaded ({count}). {RESET}")
    elif count := _uncorrectable(_at(gpu, "ecc_errors", "aggregate")):
        yield Finding("ecc_history", False, f"had uncorrectable ECC errors in the past ({count}). Watch for more.")
    if _at(gpu, "ecc_errors", "aggregate", "sram_threshold_exceeded") == "Yes":
        yield Finding("ecc", True, f"is over its limit of SRAM errors. {REPLACE}")
    if _at(gpu, "remapped_rows", "remapped_row_failure") == "Yes":
        yield Finding("row_remapping", True, f"failed to remap a row of memory. {REPLACE}")
    if _at(gpu, "remapped_rows", "remapped_row_pending") == "Yes":
        yield Finding("row_remapping", True, "has a row of memory that awaits remapping. Reboot, or reset the GPU.")
    if "Yes" in (_at(gpu, "retired_pages", name) for name in ("pending_retirement", "pending_blacklist")):
        yield Finding("retired_pages", True, "has a page of memory that awaits retirement. Reboot.")
    if "Yes" in (_at(gpu, "ecc_errors", name) for name in ("channel_repair_pending", "tpc_repair_pending")):
        yield Finding("recovery", True, "has a repair pending. Reboot.")


def _fabric(gpu: Json) -> Iterator[Finding]:
    state, status = _at(gpu, "fabric", "state"), _at(gpu, "fabric", "status")
    advice = "Read 'journalctl -u nvidia-fabricmanager'; its version must be the driver's."
    if state in ("Not Started", "In Progress"):
        yield Finding("fabric", True, f"has not joined the NVLink fabric ({state}). {advice}")
    elif state == "Completed" and status not in ("Success", None):
        yield Finding("fabric", True, f"failed to join the NVLink fabric ({status}). {advice}")
    elif _at(gpu, "fabric", "health", "summary") == "Unhealthy":
        yield Finding("fabric", True, f"calls its NVLink fabric unhealthy. {advice}")
    elif _at(gpu, "fabric", "health", "bandwidth") == "Degraded":
        yield Finding("fabric", False, "has reduced NVLink bandwidth. See 'nvidia-smi nvlink -s'.")


def _condition(gpu: Json) -> Iterator[Finding]:
    if _mentions(gpu, "GPU is lost"):
        yield Finding("lost", True, "is lost to the driver. Power-cycle the machine, or have it replaced.")
    action = gpu.get("gpu_recovery_action")
    asks = isinstance(action, str) and re.search("Reset|Reboot|Drain", action)
    if asks or _at(gpu, "reset_status", "reset_required") == "Yes" or _mentions(gpu, "GPU requires reset"):
        yield Finding("recovery", True, f"asks for recovery ({action if asks else 'Reset'}). {RESET}")
    active = [
        reason
        for reason in SLOWDOWNS
        for group in ("clocks_event_reason", "clocks_throttle_reason")
        if _at(gpu, f"{group}s", f"{group}_{reason}") == "Active"
    ]
    if active:
        yield Finding("throttling", False, f"is slowed by {some(active)}. If that lasts, check cooling and power.")
    widths = ("pci", "pci_gpu_link_info", "link_widths")
    now, most = _at(gpu, *widths, "current_link_width"), _at(gpu, *widths, "max_link_width")
    if isinstance(now, int) and isinstance(most, int) and now < most:
        text = f"has a PCIe link of x{now} out of x{most}. That is usual in clouds; elsewhere, check the slot."
        yield Finding("pcie", False, text)


def _uncorrectable(counts: object) -> int:
    if not isinstance(counts, dict):
        return 0
    found = [value for name, value in counts.items() if "_uncorrectable" in name] + [_at(counts, "double_bit", "total")]
    return sum(value for value in found if isinstance(value, int))


def _at(node: object, *path: str) -> Any:
    """Return the value at `path`, or None. In place of a whole group the report may have one word, such as N/A."""
    for name in path:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _mentions(node: object, text: str) -> bool:
    return any(_mentions(each, text) for each in node.values()) if isinstance(node, dict) else node == text


def _plain(element: ElementTree.Element) -> Any:
    if len(element):
        children: dict[str, list[Any]] = {}
        # Skip the table of clock rates, which is nine tenths of a report.
        for child in (each for each in element if each.tag != "supported_clocks"):
            children.setdefault(child.tag, []).append(_plain(child))
        lists = ("process_info", "mig_device")
        return {tag: found if found[1:] or tag in lists else found[0] for tag, found in children.items()}
    text = (element.text or "").strip()
    # Serial numbers and PCI addresses only look like numbers.
    if (match := QUANTITY.fullmatch(text)) and not re.match("serial|pci_|board_|.*_version", element.tag):
        return float(match[1]) if match[2] else int(match[1] or text)
    return None if text in ("", "N/A") else text
