# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The rules of the role gpu_vm: what its variables mean, which VM may be contacted, and how. Pure."""

from __future__ import annotations

import hashlib
import posixpath
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._core.errors import FleetError, unknown_key
from ...module_utils._core.options import is_blank, tidy
from ...module_utils._core.steps import DESTRUCTIVE, DISRUPTIVE
from ...module_utils._core.values import Json, parse_time
from ...module_utils._providers.crusoe.vms import CRUSOE_LISTING_OPTIONS, CRUSOE_VM_OPTIONS
from ...module_utils._providers.lyceum.client import LYCEUM_OPTIONS
from ...module_utils._providers.lyceum.vms import LYCEUM_VM_OPTIONS
from ...module_utils._vm.spec import FOREVER, VM_OPTIONS, parse_lifetime
from .._settings.variables import Lookup

# What gpu_vm_connection may hold, by provider.
CONNECTIONS = {"crusoe": CRUSOE_LISTING_OPTIONS, "lyceum": LYCEUM_OPTIONS}
MODULE_OPTIONS = {"crusoe": VM_OPTIONS | CRUSOE_VM_OPTIONS, "lyceum": VM_OPTIONS | LYCEUM_VM_OPTIONS}
# Each is the variable gpu_vm_NAME and the module's option NAME.
SETTINGS = (
    *("state", "id", "hardware_profile", "capacity_types", "gpu_count", "ssh_public_key", "location", "image"),
    *("protected", "expires_after", "max_hourly_cost", "hourly_price", "create_before_destroy", "on_failure"),
    *("settle_timeout", "allow_replace", "wait_timeout", "moved_from"),
)
REBUILD_LIFETIME = "2h"
GIVE_UP = "To give up its work and its results, pass -e '{gpu_vm_when_busy: evict, gpu_vm_results: []}'."
_OUR_SSH_OPTIONS = re.compile(r"\s*-o HostKeyAlias=gpufleet-.*")


@dataclass(frozen=True)
class Declaration:
    """It holds no credential, because Ansible prints it."""

    provider: str
    # The options that say whose VMs to list.
    owner: Json
    options: Json
    results: list[str]
    when_busy: str


def declared(value: Lookup) -> Declaration:
    """`value` gives a variable's value, or None. The role's defaults may be out of sight, as in the first check."""

    def first(rules: Json, *names: str) -> Any:
        return next((tidy(name, rules, found) for name in names if not is_blank(found := value(name))), None)

    provider = first({"choices": sorted(CONNECTIONS)}, "gpu_vm_provider")
    if provider is None:
        raise FleetError(f"gpu_vm_provider is not set. Set it to one of {', '.join(sorted(CONNECTIONS))}.")
    spec = MODULE_OPTIONS[provider]
    if str(value("ansible_connection")).rpartition(".")[2] == "local":
        raise FleetError("ansible_connection is local, so the VM's tasks would run on this machine. Unset it for VMs.")
    check_connection(provider, value("gpu_vm_connection") or {}, "gpu_vm_connection")
    fleet = first(spec["fleet"], "gpu_vm_fleet", "gpufleet_name")
    journal = first(spec["journal"], "gpu_vm_journal", "gpufleet_journal")
    if fleet is None:
        raise FleetError("gpufleet_name is not set. Set it in the inventory: it marks what this fleet owns.")
    owner = {"fleet": fleet, **({"journal": journal} if journal else {})}
    given = {name: setting for name in SETTINGS if (setting := first(spec.get(name, {}), f"gpu_vm_{name}")) is not None}
    if foreign := sorted(set(given) - set(spec)):
        raise FleetError(f"{provider} has no gpu_vm_{foreign[0]}. Unset it for this host.")
    if former_fleet := first(spec["fleet"], "gpufleet_moved_from"):
        given["fleet_moved_from"] = former_fleet
    options = {"state": "present", "name": first(spec["name"], "gpu_vm_name", "inventory_hostname"), **owner, **given}
    when_busy = first(spec["when_busy"], "gpu_vm_when_busy", "gpufleet_when_busy") or "fail"
    return Declaration(provider, owner, options, _result_paths(value), when_busy)


def check_connection(provider: str, connection: object, place: str) -> None:
    if not isinstance(connection, Mapping):
        raise FleetError(f"{place} must be a mapping of the provider's connection options.")
    for key in connection:
        if key not in CONNECTIONS[provider]:
            raise unknown_key(str(key), CONNECTIONS[provider], place)


def _result_paths(value: Lookup) -> list[str]:
    # The role's own output has that name, so the check of names lets this slip through, and nothing would be saved.
    if isinstance(value("gpu_vm_result"), (str, list)) and not is_blank(value("gpu_vm_result")):
        raise FleetError("Unknown variable 'gpu_vm_result'. Did you mean 'gpu_vm_results'?")
    paths = tidy("gpu_vm_results", {"type": "list", "elements": "str"}, value("gpu_vm_results")) or []
    for path in paths:
        if not str(path).startswith("/") or not str(path).strip("/.") or ".." in str(path).split("/"):
            raise FleetError(f"gpu_vm_results has '{path}'. Give an absolute path below /, like /data/checkpoints.")
    if paths and is_blank(value("gpu_vm_results_dir")):
        raise FleetError("gpu_vm_results_dir is not set. Give a lasting directory on the controller for the results.")
    return [posixpath.normpath("/" + str(path).lstrip("/")) for path in paths]


def _rebuild_prefix(name: str) -> str:
    """It ties a disposable VM to its model, so that `reap` finds it, and is short whatever the model's name."""
    return f"rebuild-{hashlib.sha256(name.encode()).hexdigest()[:6]}-"


def disposable(model: Declaration, lifetime: object) -> Declaration:
    """A VM like the model that cannot be an existing one: it has a random name, and adopts nothing."""
    if "max_hourly_cost" not in model.options:
        raise FleetError("gpu_vm_max_hourly_cost is not set. Give the most that the VM may cost an hour, in USD.")
    if parse_lifetime(str(lifetime or REBUILD_LIFETIME)) in (None, FOREVER):
        raise FleetError("A disposable VM must expire. Set gpu_vm_rebuild_lifetime to a time like 2h, or unset it.")
    of_the_model = ("id", "protected", "allow_replace", "moved_from", "fleet_moved_from")
    kept = {key: each for key, each in model.options.items() if key not in of_the_model}
    own = {
        "name": _rebuild_prefix(model.options["name"]) + secrets.token_hex(4),
        "state": "present",
        "on_failure": "terminate",
        "expires_after": lifetime or REBUILD_LIFETIME,
    }
    return Declaration(model.provider, model.owner, {**kept, **own}, [], "fail")


def for_removal(model: Declaration, name: str | None) -> Declaration:
    """The model's own VM, or one of its disposable ones, which share neither its results nor its protection."""
    if name in (None, model.options["name"]):
        return replace(model, options={**model.options, "state": "absent"})
    waits = {key: each for key, each in model.options.items() if key.endswith("_timeout")}
    options = {**model.owner, **waits, "name": name, "state": "absent"}
    return Declaration(model.provider, model.owner, options, [], model.when_busy)


def expired_names(options: Json, vms: Sequence[Json], now: float) -> list[str]:
    """The disposable ones first, so that a refusal of the host's own VM does not leave them billing."""
    name, lifetime = options["name"], parse_lifetime(str(options.get("expires_after", "")))

    def has_time(vm: Json) -> bool:
        """Go by the inventory's lifetime if it is longer than the stored one, or if none can have been stored."""
        is_unrecorded = not (vm["in_journal"] or vm["expires_at"])
        if vm["name"] != name or lifetime is None or not (vm["expired"] or is_unrecorded):
            return not vm["expired"]
        created = parse_time(vm["created_at"], "created_at").timestamp()
        return lifetime == FOREVER or now < created + lifetime

    # Removal goes by name, and so would take an expired VM's successor along.
    expired = {vm["name"] for vm in vms} - {vm["name"] for vm in vms if has_time(vm)}
    return sorted(each for each in expired if each.startswith(_rebuild_prefix(name))) + [name] * (name in expired)


def in_use(name: str, vms: Sequence[Json], before_change: bool = False) -> Json | None:
    """Pick the VM that work may be on.

    Nothing is put on one that our journal has not handed over. Before a change it is asked even so, since an operator
    with another journal may have.
    """
    vm = min((vm for vm in vms if vm["name"] == name), key=lambda vm: not vm["handed_over"], default=None)
    if vm is None or vm["handed_over"]:
        return vm
    if before_change and vm["address"]:
        return {**vm, "host": vm["address"], "status": "ready"}
    return vm if before_change and vm["status"] == "stopped" else None


def has_address(vm: Json | None) -> bool:
    """A VM that was stopped, has failed or was reclaimed still shows an address, which may be another's by now."""
    return bool(vm and vm["host"] and vm["status"] == "ready")


def takes_vm_away(plan: Sequence[Json], vm_id: str) -> bool:
    return any({DESTRUCTIVE, DISRUPTIVE} & set(step["impact"]) for step in plan if vm_id in step["target"])


def successor_comes_first(declared: Json, found: Json) -> bool:
    """Whether the old VM outlasts a boot, perhaps that of a successor which an earlier run left."""
    options = declared["options"]
    new_first = boolean(options.get("create_before_destroy", False)) or found["several"]
    return bool(new_first and options["state"] == "present" and not declared["check_mode"])


def module_when_busy(declared: Json, found: Json, plan: Sequence[Json]) -> str:
    """What the module may do about work on a VM that the plan takes away."""
    # Evicting covers the whole plan, and nobody has looked at a second VM in use, or copied its results.
    second = any(takes_vm_away(plan, vm_id) for vm_id in found["others"])
    if declared["when_busy"] == "evict":
        return "fail" if second and declared["results"] else "evict"
    # A real run has waited on the VM by now. Check mode has not, and its plan must not ask for what was given.
    would_wait = declared["when_busy"] == "wait" and declared["check_mode"] and found["login"] and not second
    return "evict" if would_wait else "fail"


def ssh_options(provider: str, vm_id: str, known_hosts: str | None, current: str | None) -> str:
    """Files the host key under the VM's id: a reused address is a new host, and a changed key is still refused.

    SSH takes the first value of each option, so the user's own come first.
    """
    alias = f"gpufleet-{provider}-{re.sub(r'[^A-Za-z0-9-]', '-', vm_id)}"
    options = [f"HostKeyAlias={alias}", "StrictHostKeyChecking=accept-new", "CheckHostIP=no"]
    if known_hosts:
        options.append(f'UserKnownHostsFile="{Path(known_hosts).expanduser().absolute()}"')
    ours = " ".join(f"-o {shlex.quote(option)}" for option in options)
    return f"{_OUR_SSH_OPTIONS.sub('', current or '')} {ours}".strip()
