"""Commands inside a running lab: `make lab` and the Molecule scenarios."""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from pathlib import Path

from lab import system
from lab.fleet import Lab
from lab.vms import VmHosts

_TERMINAL_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "EDITOR")
# Each takes time to start, so a scenario gets only those that it names.
OPTIONAL_GROUPS = ("aks_clusters", "cmk_clusters", "gke_clusters", "gpu_vms")


def run(lab: Lab, inventory: Path, command: list[str], groups: Collection[str] = OPTIONAL_GROUPS) -> int:
    """Run a command, or a shell if there is none, with the lab's inventory and cluster as defaults."""
    if "aks_clusters" in groups:
        lab.add_aks_cluster(inventory)
    if "cmk_clusters" in groups:
        lab.add_cmk_clusters(inventory)
    if "gke_clusters" in groups:
        lab.add_gke_clusters(inventory)
    vm_hosts = lab.add_gpu_vms(inventory) if "gpu_vms" in groups else None
    environment = {
        **{name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ},
        **lab.ansible.environment,
        "ANSIBLE_INVENTORY": str(inventory),
        "LAB_HOSTS": str(_write_addresses(lab, inventory, vm_hosts)),
        "KUBECONFIG": str(lab.cluster().kubeconfig),
        "XDG_CACHE_HOME": str(system.cache_dir().parent),
        "PS1": r"(lab) \w \$ ",
        system.INSIDE_LAB: "1",
    }
    if not command:
        system.say("try `ansible-playbook site.yml`, or follow docs/first-run.md; `exit` ends the lab")
    # In our own session, because a shell and a prompt need the terminal.
    process = system.start(command or ["bash", "--norc"], env=environment, stdin=None, start_new_session=False)
    try:
        status = process.wait()
    finally:
        system.kill_tree(process)
    lab.cluster().raise_crashes()
    lab.crusoe.raise_crashes()
    lab.azure.raise_crashes()
    lab.google.raise_crashes()
    return status


def _write_addresses(lab: Lab, inventory: Path, vm_hosts: VmHosts | None) -> Path:
    """Write what a user's own inventory lacks: addresses, keys and repositories. It puts no host in a group."""
    known = inventory / "lab.json"
    addresses = {
        "all": json.loads(known.read_text())["gpu_hosts"] if known.exists() else {},
        "gpu_vms": {"vars": vm_hosts.variables if vm_hosts else {}},
    }
    (path := lab.directory / "addresses.json").write_text(json.dumps(addresses, indent=2))
    return path


def run_scenarios(lab: Lab, inventory: Path, names: list[str], why_no_hosts: str | None) -> int:
    """Run the named Molecule scenarios, or all, and stop at the first that fails."""
    scenarios = system.REPOSITORY / "molecule"
    every = sorted(path.parent.name for path in scenarios.glob("*/molecule.yml"))
    # The longest goes first, before the others have started control planes that would idle beside it.
    for name in names or sorted(every, key=lambda name: name != "hosts"):
        plays = (scenarios / name / "converge.yml").read_text()
        # Plays that match no host would pass.
        if why_no_hosts and "gpu_hosts" in plays:
            system.say(f"skipping the scenario {name}: {why_no_hosts}")
            continue
        command = ["molecule", "test", "--scenario-name", name]
        if status := run(lab, inventory, command, [group for group in OPTIONAL_GROUPS if group in plays]):
            return status
    return 0
