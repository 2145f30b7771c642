"""Turns each GPU's part of nvidia-smi's XML into plain mappings. Pure."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

from .._core.values import Json
from .report import xml_root

QUANTITY = re.compile(r"(-?\d{1,18}(\.\d+)?) ?(?:MiB|KB/s|MHz|mV|W|C|%|x|us)|-?\d{1,18}")
SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown", "sw_thermal_slowdown")


def read_details(xml: str) -> list[Json]:
    """Read each GPU's elements as nested mappings, with numbers for quantities and None for N/A."""
    root = xml_root(xml)
    return [] if root is None else [{"id": gpu.get("id"), **(_plain(gpu) or {})} for gpu in root.findall("gpu")]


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


def at(node: object, *path: str) -> Any:
    """Return the value at `path`, or None. In place of a whole group the report may have one word, such as N/A."""
    for name in path:
        node = node.get(name) if isinstance(node, dict) else None
    return node


def slowdowns(gpu: Json) -> list[str]:
    """List what slows a GPU down just now. Being idle or at its power limit is normal, and does not count."""
    groups = ("clocks_event_reason", "clocks_throttle_reason")
    return [reason for reason in SLOWDOWNS for group in groups if at(gpu, f"{group}s", f"{group}_{reason}") == "Active"]
