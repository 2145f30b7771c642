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

from ...module_utils._core.errors import FleetError, unknown_key
from ...module_utils._core.options import about, is_blank, tidy, validated
from ...module_utils._core.ssh_keys import public_key
from ...module_utils._core.steps import DESTRUCTIVE, DISRUPTIVE
from ...module_utils._core.values import Json, dig, parse_time
from ...module_utils._fleet.placement.modules import PLACED_OPTIONS
from ...module_utils._fleet.placement.sellers import SELLER_OPTIONS, given_options, listed_providers
from ...module_utils._providers.vm_modules import vm_options
from ...module_utils._vm.cloud import PLACED, Cloud
from ...module_utils._vm.spec import FOREVER, VmSpec, parse_lifetime
from .._inventory.providers import cloud_of
from .._settings.reading import Settings, named_options, role_options, without_unset

REBUILD_LIFETIME = "2h"
GIVE_UP = "To give up its work and its results, pass -e '{gpu_vm_when_busy: evict, gpu_vm_results: []}'."
_OUR_SSH_OPTIONS = re.compile(r"\s*-o HostKeyAlias=gpufleet-.*")


# The role's own variables. Each other gpu_vm_NAME is the option NAME of the cloud's module.
ROLE_ONLY = (
    "provider",
    "providers",
    "provider_options",
    "connection",
    "ssh_public_keys",
    "results",
    "results_dir",
    "missing_results",
    "known_hosts",
    "rebuild_lifetime",
    "most_rentals",
    "when_busy",
)


@dataclass(frozen=True)
class Declaration:
    """A VM as a host's variables declare it."""

    cloud: type[Cloud]
    # The options that say whose VMs to list.
    owner: Json
    options: Json
    results: list[str]
    when_busy: str
    # The options that lead to the provider, or to each of several.
    connection: Json

    @property
    def name(self) -> str:
        return str(self.options["name"])

    @property
    def module(self) -> str:
        return "_placed_vm" if self.cloud.provider == PLACED else f"{self.cloud.provider}_vm"

    def provider_of(self, vm: Json | None) -> str:
        return str(dig(vm, "provider") or self.cloud.provider)


def declared(value: Settings) -> Declaration:
    """Read and check a host's gpu_vm_ variables."""
    cloud = cloud_of(value)
    if str(value("ansible_connection")).rpartition(".")[2] == "local":
        raise FleetError("ansible_connection is local, so the VM's tasks would run on this machine. Unset it for VMs.")
    is_placed, given = cloud.provider == PLACED, role_options(value, "gpu_vm", *ROLE_ONLY)
    spec, connection = (
        (PLACED_OPTIONS, _sellers(value)) if is_placed else (vm_options(cloud), value("gpu_vm_connection") or {})
    )
    check_connection(cloud, connection, "gpu_vm_connection")
    if value("gpu_vm_provider_options") and not is_placed:
        raise FleetError("gpu_vm_provider_options goes with gpu_vm_providers. Unset it, or list the provider there.")
    given = (
        without_unset({"ssh_public_key": next(iter(public_keys(value)), None), "prices": value("gpufleet_prices")})
        | given
    )
    if "fleet" not in given:
        raise FleetError("gpufleet_name is not set. Set it in the inventory: it marks what this fleet owns.")
    if foreign := sorted(set(given) - set(spec)):
        if is_placed:
            raise FleetError(
                f"gpu_vm_{foreign[0]} is for one provider, and this host has gpu_vm_providers. "
                "Ask for the GPUs with gpu_vm_gpus, and put what one provider needs in gpu_vm_provider_options."
            )
        raise FleetError(f"{cloud.provider} has no gpu_vm_{foreign[0]}. Unset it for this host.")
    options = {name: tidy(f"gpu_vm_{name}", spec[name], each) for name, each in given.items()}
    options = without_unset(
        {"name": value("inventory_hostname"), **options, "fleet_moved_from": value("gpufleet_moved_from")}
    )
    checked = validated(spec, options, "the gpu_vm_ variables")
    with about("In the gpu_vm_ variables"):
        VmSpec.from_options(checked)
    owner: Json = {key: options[key] for key in ("fleet", "journal") if key in options}
    return Declaration(cloud, owner, options, _result_paths(value), value("gpu_vm_when_busy"), connection)


def public_keys(value: Settings) -> list[str]:
    """Read gpu_vm_ssh_public_keys, as a list or as the lines of a file. A key's comment may hold a comma."""
    given = value("gpu_vm_ssh_public_keys") or []
    lines = (
        line.strip()
        for each in (given if isinstance(given, list) else [given])
        for line in str(each).lstrip("\ufeff").splitlines()
    )
    with about("In gpu_vm_ssh_public_keys"):
        return list(dict.fromkeys(key for line in lines if not line.startswith("#") and (key := public_key(line))))


def _sellers(value: Settings) -> Json:
    if value("gpu_vm_connection"):
        raise FleetError("gpu_vm_connection is for one provider. With gpu_vm_providers, use gpu_vm_provider_options.")
    if not value("gpu_vm_gpus"):
        raise FleetError("gpu_vm_gpus is not set, and gpu_vm_providers needs it. Write it like 8 x H100.")
    sellers = named_options(value, "gpu_vm", *SELLER_OPTIONS)
    with about("In the gpu_vm_ variables"):
        listed_providers(sellers)
        given_options(sellers)
    return sellers


def check_connection(cloud: type[Cloud], connection: object, place: str) -> None:
    if not isinstance(connection, Mapping):
        raise FleetError(f"{place} must be a mapping of the provider's connection options.")
    for key in connection:
        if key not in cloud.connection_options:
            raise unknown_key(str(key), cloud.connection_options, place)


def _result_paths(value: Settings) -> list[str]:
    # The role's own output has that name, so the check of names lets this slip through, and nothing would be saved.
    if isinstance(value("gpu_vm_result"), (str, list)) and not is_blank(value("gpu_vm_result")):
        raise FleetError("Unknown variable 'gpu_vm_result'. Did you mean 'gpu_vm_results'?")
    paths = value("gpu_vm_results") or []
    for path in paths:
        if not str(path).startswith("/") or not str(path).strip("/.") or ".." in str(path).split("/"):
            raise FleetError(f"gpu_vm_results has '{path}'. Give an absolute path below /, like /data/checkpoints.")
    if paths and is_blank(value("gpu_vm_results_dir")):
        raise FleetError("gpu_vm_results_dir is not set. Give a lasting directory on the controller for the results.")
    return [posixpath.normpath("/" + str(path).lstrip("/")) for path in paths]


def _rebuild_prefix(name: str) -> str:
    """Return the short prefix by which `reap` knows the disposable VMs that were modelled on this one."""
    return f"rebuild-{hashlib.sha256(name.encode()).hexdigest()[:6]}-"


def disposable(model: Declaration, lifetime: object) -> Declaration:
    """Declare a new VM like the model. It has a random name and adopts nothing, so it is never an existing one."""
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
    return replace(model, options={**kept, **own}, results=[], when_busy="fail")


def for_removal(model: Declaration, name: str | None) -> Declaration:
    """Declare the model's VM absent, or a disposable one, which has neither its results nor its protection."""
    if name in (None, model.options["name"]):
        return replace(model, options={**model.options, "state": "absent"})
    waits: Json = {key: model.options[key] for key in ("wait_timeout", "settle_timeout") if key in model.options}
    options = {**model.owner, **waits, "name": name, "state": "absent"}
    return replace(model, options=options, results=[])


def expired_names(options: Json, vms: Sequence[Json], now: float) -> list[str]:
    """List the expired VMs. Disposable ones come first, so a refusal of the host's own leaves none billing."""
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
    """Say whether a VM may be contacted. One that no longer runs still shows an address, which may be another's."""
    return bool(vm and vm["host"] and vm["status"] == "ready")


def takes_vm_away(plan: Sequence[Json], vm_id: str) -> bool:
    return any({DESTRUCTIVE, DISRUPTIVE} & set(step["impact"]) for step in plan if step.get("id") == vm_id)


@dataclass(frozen=True)
class Found:
    """What the provider lists under one name."""

    # The VM that work may be on, and how to log in to it.
    vm: Json | None = None
    login: Json | None = None
    count: int = 0
    # The ids of further VMs that are in use.
    others: Sequence[str] = ()
    ended: bool = False


@dataclass(frozen=True)
class Change:
    """What a module's plan means for the VM in use."""

    is_needed: bool
    takes_vm_away: bool
    # Whether to save its results and look for work now.
    empties: bool
    # Whether it outlasts the boot of a successor, perhaps one that an earlier run left.
    successor_first: bool
    # What the module may do about work.
    when_busy: str


def judge_change(declaration: Declaration, found: Found, plan: Sequence[Json], check_mode: bool) -> Change:
    """Decide how to go about a plan that was made without a look at the VM."""
    # The module will refuse a plan that lacks consent, so nothing is then copied or waited for.
    is_allowed = lacks_no_consent(plan)
    leaves = bool(found.vm and takes_vm_away(plan, found.vm["id"]))
    new_first = declaration.options.get("create_before_destroy") or found.count > 1
    return Change(
        is_needed=bool(plan or not found.vm),
        takes_vm_away=leaves,
        # Check mode looks at the VM even so, or its plan would ask for evidence that a real run collects.
        empties=leaves and (is_allowed or check_mode),
        successor_first=bool(
            leaves and is_allowed and new_first and declaration.options["state"] == "present" and not check_mode
        ),
        when_busy=_module_when_busy(declaration, found, plan, check_mode) if leaves else "fail",
    )


def lacks_no_consent(plan: Sequence[Json]) -> bool:
    """Say whether a plan could be carried out, if the VM proves to be idle."""
    return not any(step.get("needs_when_idle", step.get("needs")) for step in plan)


def _module_when_busy(declaration: Declaration, found: Found, plan: Sequence[Json], check_mode: bool) -> str:
    # Evicting covers the whole plan, and nobody has looked at a second VM in use, or copied its results.
    second = any(takes_vm_away(plan, vm_id) for vm_id in found.others)
    if declaration.when_busy == "evict":
        return "fail" if second and declaration.results else "evict"
    # A real run has waited on the VM by now. Check mode has not, and its plan must not ask for what was given.
    would_wait = declaration.when_busy == "wait" and check_mode and found.login and not second
    return "evict" if would_wait else "fail"


def ssh_options(provider: str, vm_id: str, known_hosts: str | None, current: str | None) -> str:
    """Return SSH options that file the host key under the VM's id.

    A reused address is then a new host, and a changed key is still refused. The user's own options come
    first, since SSH takes the first value of each.
    """
    alias = f"gpufleet-{provider}-{re.sub(r'[^A-Za-z0-9-]', '-', vm_id)}"
    options = [f"HostKeyAlias={alias}", "StrictHostKeyChecking=accept-new", "CheckHostIP=no"]
    if known_hosts:
        options.append(f'UserKnownHostsFile="{Path(known_hosts).expanduser().absolute()}"')
    ours = " ".join(f"-o {shlex.quote(option)}" for option in options)
    return f"{_OUR_SSH_OPTIONS.sub('', current or '')} {ours}".strip()
