"""Which hosts each playbook takes, and which roles each of them gets in each stage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json
from .._inventory.providers import CLUSTER_GROUPS, HOSTS, PLAIN_CLUSTER, VMS, provider_of
from .._plan.notes import latest
from .._providers.base import ClusterProvider
from .._roles.clusters import has_stack, tests_due
from .._roles.gpu_vm import lacks_vm
from .._roles.rolling_rules import is_host_list
from .._settings.reading import Settings

TAGS = ("capacity", "hosts", "cluster", "validate")


@dataclass(frozen=True)
class Playbook:
    groups: tuple[str, ...]
    # Whether check mode ends in a plan that can be approved.
    has_plan: bool = False
    # How far its survey goes, if it has one.
    survey: str = ""


PLAYBOOKS = {
    "site": Playbook((*CLUSTER_GROUPS, VMS, HOSTS), has_plan=True, survey="prepare"),
    "teardown": Playbook((*CLUSTER_GROUPS, VMS), has_plan=True, survey="report"),
    "reap": Playbook((VMS,), has_plan=True, survey="report"),
    "pin_driver": Playbook((HOSTS,), has_plan=True),
    "validate": Playbook((*CLUSTER_GROUPS, HOSTS), survey="names"),
    "repair": Playbook((*CLUSTER_GROUPS, HOSTS), has_plan=True, survey="report"),
    "validate_hosts": Playbook((HOSTS,)),
    "verify_rebuild": Playbook((VMS,)),
    "audit": Playbook((*CLUSTER_GROUPS, VMS, HOSTS), survey="names"),
}


def hosts_of(playbook: str, variables: Json) -> list[str]:
    """List the hosts of a playbook's play. It is never empty, since Ansible would then report success."""
    groups, is_limited = variables["groups"], bool(variables.get("ansible_limit"))
    if not groups["all"] and is_limited:
        raise FleetError("The inventory is empty. Pass one with -i.")
    ours = {host for group in PLAYBOOKS[playbook].groups for host in groups.get(group, ())}
    takes_all = is_limited or (
        playbook == "pin_driver" and is_host_list(variables.get("ansible_inventory_sources") or ())
    )
    return [host for host in groups["all"] if takes_all or host in ours] or groups["all"] or ["localhost"]


def roles_for(stage: str, value: Settings) -> list[Json]:
    """List the roles that a host gets in a stage, each with its `name` and its task file, `entry`."""
    run, host = latest("run"), value("inventory_hostname")
    if stage in ("removal", "reap", "rebuild", "repair") and not run["runs_untagged"]:
        return []
    return [
        {"name": name, "entry": entry or "main"}
        for name, _slash, entry in (each.partition("/") for each in _STAGES[stage](_Host(value, run, host)))
    ]


@dataclass(frozen=True)
class _Host:
    value: Settings
    # What the playbook's first task has noted.
    run: Json
    name: str

    def is_in(self, *groups: str) -> bool:
        return not set(groups).isdisjoint(self.value("group_names"))

    def has(self, tag: str) -> bool:
        return tag in self.run["tags"]

    @property
    def is_pinned(self) -> bool:
        return self.name in self.run["pinned"]

    @property
    def is_validated(self) -> bool:
        """Say whether the host is validated on its own. One that is pinned is validated then."""
        is_due = self.is_in(HOSTS) and self.has("validate") and self.run["playbook"] != "pin_driver"
        return is_due and not self.is_pinned and self.value("nvidia_driver_state") != "absent"


def _machines(host: _Host) -> Iterator[str]:
    """Get the clusters' capacity, and get and pin the hosts. Different roles may run in any order."""
    provider, is_site = provider_of(host.value), host.run["playbook"] == "site"
    if is_site and host.has("capacity") and host.is_in(provider.group) and isinstance(provider, ClusterProvider):
        yield provider.role
    if host.is_pinned:
        # All pinned hosts must take the same file, so that they roll together.
        yield "rolling/with_vms" if host.run["pins_vms"] else "rolling"
    else:
        yield from _vm(host)


def _vm(host: _Host) -> Iterator[str]:
    if host.is_in(VMS) and host.run["playbook"] == "site" and host.has("capacity"):
        yield "gpu_vm"
    # Under any tags, since a later play of the user's must not reach the inventory's own, perhaps stale, address.
    elif host.is_in(VMS) and (host.is_in(HOSTS) or host.run["playbook"] == "site"):
        yield "gpu_vm/find"


def _software(host: _Host) -> Iterator[str]:
    """Set the clusters up, and validate what has not been."""
    playbook = host.run["playbook"]
    if host.is_in(*CLUSTER_GROUPS) and playbook in ("site", "validate"):
        # A provider's pools bring their taints with them.
        roles = ["gpu_taint"] * _is_plain_cluster(host) + ["gpu_stack"] * has_stack(host.value)
        yield from (installs := roles if playbook == "site" and host.has("cluster") else [])
        if host.has("validate") and (installs or tests_due(host.value, playbook, host.run["play"], False)):
            yield "validate_cluster"
    if playbook != "site":
        yield from _vm(host)
    if host.is_validated and not lacks_vm(host.name):
        yield "validate_host"


def _removal(host: _Host) -> Iterator[str]:
    provider = provider_of(host.value)
    if host.is_in(*CLUSTER_GROUPS):
        yield from [provider.role] * isinstance(provider, ClusterProvider)
        yield from ["gpu_stack"] * has_stack(host.value)
        yield from ["gpu_taint"] * _is_plain_cluster(host)
    yield from ["gpu_vm/remove"] * host.is_in(VMS)


def _repair(host: _Host) -> Iterator[str]:
    """Choose a role's file by the kind of host. The two never run at once, so a node is not loaded from both sides."""
    yield from ["gpu_repair/cluster"] * host.is_in(*CLUSTER_GROUPS)
    yield from ["gpu_repair"] * (host.is_in(HOSTS) and host.value("nvidia_driver_state") != "absent")


def _is_plain_cluster(host: _Host) -> bool:
    return host.is_in(PLAIN_CLUSTER.group) and not isinstance(provider_of(host.value), ClusterProvider)


_STAGES: dict[str, Callable[[_Host], Iterable[str]]] = {
    "machines": _machines,
    "vm": _vm,
    "software": _software,
    "removal": _removal,
    "repair": _repair,
    "reap": lambda host: ["gpu_vm/reap"] * host.is_in(VMS),
    "rebuild": lambda host: ["gpu_vm/rebuild"] * host.is_in(VMS),
}
