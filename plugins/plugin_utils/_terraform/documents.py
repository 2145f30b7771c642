"""Writes an import's two documents: the inventory, and the blocks that make Terraform let go. Pure."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Sequence

import yaml

from ...module_utils._core.values import Json
from .findings import Cluster, Pool
from .selection import Selection

INVENTORY_HEAD = """\
---
# Imported from Terraform. What an entry leaves out, such as a pool's size, stays as it is.
# Once a run has adopted the pools, delete each line that has allow_adopt.
"""
REMOVED_HEAD = """\
# These blocks make Terraform forget what gpufleet has adopted, and destroy nothing.
# Take each address after `from` out of the configuration, and check that the plan destroys nothing.
"""
REMOVED = "removed {{\n  from = {}\n\n  lifecycle {{\n    destroy = false\n  }}\n}}\n"
MOVED = "# The other instances stay, so take only this key out of for_each.\nmoved {{\n  from = {}\n  to   = {}\n}}\n"
# Ansible has its own meaning for these hosts.
RESERVED_HOSTS = ("all", "ungrouped", "localhost")


class _Dumper(yaml.SafeDumper):
    """Writes text so that Ansible never takes it for a template, and indents lists as yamllint wants."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_template = re.search(r"\{[{%#]|^#jinja2:", text)
        return self.represent_scalar("!unsafe", text, '"') if is_template else self.represent_str(text)

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)


def inventory(pools: Sequence[Pool], fleet: str) -> str:
    groups: Json = {}
    hosts: dict[str, Cluster] = {}
    for pool in pools:
        cluster = pool.cluster
        host = next((name for name, each in hosts.items() if each == cluster), None) or _host_name(cluster, hosts)
        hosts[host] = cluster
        own_name = {} if host == cluster.name else {f"{cluster.role}_cluster_name": cluster.name}
        group = groups.setdefault(f"{cluster.role}_clusters", {"hosts": {}, "vars": {"gpufleet_name": fleet}})
        variables = group["hosts"].setdefault(host, own_name | cluster.variables)
        variables.setdefault(f"{cluster.role}_node_pools", {})[pool.name] = pool.entry
    return INVENTORY_HEAD + yaml.dump(groups, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def removed_blocks(selection: Selection) -> str:
    """A `removed` block takes no key and so covers every instance. One that goes alone is first moved aside."""
    blocks, split = [REMOVED_HEAD], selection.split_blocks
    for address in (each.address for each in selection.taken):
        if address.block in split:
            aside = f"{address.type}.gpufleet_{hashlib.sha256(str(address).encode()).hexdigest()[:12]}"
            blocks += [MOVED.format(address, aside), REMOVED.format(aside)]
        else:
            blocks.append(REMOVED.format(address.block))
    return "\n".join(dict.fromkeys(blocks))


def _host_name(cluster: Cluster, used: Collection[str]) -> str:
    """Choose a name that no other cluster has, and in which Ansible sees no range, port or template."""
    base = name = re.sub(r"[^A-Za-z0-9_.-]+", "-", cluster.name)
    number = 1
    while name in (*used, *RESERVED_HOSTS):
        number += 1
        name = f"{base}-{number}"
    return name
