"""Reads the manual's examples, so that tests run the very text that a reader copies."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "inventories/example"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The group of a host that has a variable with such a prefix. The first that fits wins.
GROUPS = {
    "eks_clusters": ("eks_",),
    "aks_clusters": ("aks_", "osmo_"),
    "cmk_clusters": ("cmk_",),
    "gke_clusters": ("gke_",),
    "gpu_vms": ("gpu_vm_",),
    "gpu_hosts": ("nvidia_", "validate_host_", "rolling_"),
    "gpu_clusters": ("gpu_stack_", "gpu_taint_", "gpufleet_"),
}


class Loader(yaml.SafeLoader):
    """Reads as Ansible does, and gives plain data."""


Loader.add_constructor("!unsafe", lambda _loader, node: "{% raw %}" + node.value + "{% endraw %}")


@dataclass(frozen=True)
class Block:
    name: str
    text: str

    @property
    def data(self):
        return yaml.load(self.text, Loader)

    @property
    def kind(self):
        if self.text.startswith("apiVersion:"):
            return "manifests"
        if isinstance(self.data, list):
            return "plays" if "hosts" in self.data[0] else "tasks"
        if "includedPermissions" in self.data:
            return "role"
        if "plugin" in self.data:
            return "plugin"
        return "inventory" if set(self.data) <= {"all", *GROUPS} else "variables"


def blocks(language, pages=PAGES):
    return [
        Block(f"{page.stem.lower()}-{number}", text)
        for page in pages
        for number, text in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M), 1)
    ]


def group_of(variables):
    return next((group for group, prefixes in GROUPS.items() if any(n.startswith(prefixes) for n in variables)), None)


def hosts_of(groups, inherited=None):
    """Yields each host's group and variables."""
    for name, group in groups.items():
        variables = (inherited or {}) | (group or {}).get("vars", {})
        for own in (group or {}).get("hosts", {}).values():
            yield name, variables | (own or {})
        yield from hosts_of((group or {}).get("children", {}), variables)


def declarations():
    """Yields a name, a group and variables for every host that the manual declares, in whole or in part."""
    for block in blocks("yaml"):
        if block.kind == "inventory":
            for number, (group, variables) in enumerate(hosts_of(block.data), 1):
                yield f"{block.name}-{number}", group, variables
        elif block.kind == "variables":
            is_pools = all(isinstance(value, dict) and "vm_size" in value for value in block.data.values())
            variables = {"aks_node_pools": block.data} if is_pools else block.data
            yield block.name, group_of(variables), variables
