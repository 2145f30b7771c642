"""Reads the menu that grub-mkconfig writes. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

ENTRY = re.compile(r"""\s*(menuentry|submenu)\s+(?:'((?:[^']|'\\'')*)'|"([^"]*)")(.*)\{\s*$""")
IDENTIFIER = re.compile(r"""(?:\$menuentry_id_option|--id)[ =]['"]?([^'"\s]+)""")
KERNEL = re.compile(r"\s*linux(?:efi|16)?\s+\S*/vmlinu[xz]-(\S+?)(?:\.efi\.signed)?(?:\s|$)")


@dataclass
class Entry:
    title: str = ""
    identifier: str = ""
    kernel: str | None = None
    children: list[Entry] = field(default_factory=list)


def next_kernel(config: str, environment: Mapping[str, str]) -> str | None:
    """Return the release that the next boot starts, or None if that is no Linux kernel."""
    defaults = re.findall(r'^\s*set default="(.*)"', config, re.MULTILINE)
    default = defaults[-1] if defaults else "0"
    if default == "${saved_entry}":
        default = environment.get("saved_entry", "")
    entry = _menu(config)
    for part in (environment.get("next_entry") or default or "0").split(">"):
        named = (each for index, each in enumerate(entry.children) if part in (str(index), each.identifier, each.title))
        # GRUB falls back on the first entry.
        entry = next(named, entry.children[0] if entry.children else entry)
    return entry.kernel


def entry_paths(config: str) -> dict[str, str]:
    """Map each kernel to a value of GRUB_DEFAULT that still selects it when other kernels come and go."""
    paths: dict[str, str] = {}

    def collect(menu: Entry, prefix: str) -> None:
        for entry in menu.children:
            name = entry.identifier or entry.title
            # The entry at the top names no release, and follows the newest. Recovery comes after the normal entry.
            if entry.kernel and entry.kernel in name:
                paths.setdefault(entry.kernel, prefix + name)
            collect(entry, f"{prefix}{name}>")

    collect(_menu(config), "")
    return paths


def _menu(config: str) -> Entry:
    top = Entry()
    opened = [top]
    for line in config.splitlines():
        if match := ENTRY.match(line):
            identifier = IDENTIFIER.search(match[4])
            entry = Entry(match[2] or match[3] or "", identifier[1] if identifier else "")
            opened[-1].children.append(entry)
            opened.append(entry)
        elif line.strip() == "}" and len(opened) > 1:
            opened.pop()
        elif kernel := KERNEL.match(line):
            opened[-1].kernel = kernel[1]
    return top
