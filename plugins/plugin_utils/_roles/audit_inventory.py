# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Turns hosts' variables, and what the role audit registered in them, into what the audit judges."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...module_utils._core.errors import FleetError
from ...module_utils._core.values import Json, dig
from ...module_utils._kube.nodes.taints import parse_taint
from ...module_utils._providers.azure.osmo.spec import OsmoSpec
from ...module_utils._providers.journals import journal_location
from .._audit.model import Cluster, Fleet, Member, Vm
from .._providers.declarations import journals_of
from .._providers.pools import aks_pools, declared_pools, eks_blocks, eks_pools, osmo_settings, provider_of
from .._settings.variables import Lookup, host_settings, plain
from .._vm import rules as _gpu_vm

# The role registers each as __audit_NAME.
CLUSTER_READINGS = ("karpenter", "reservations", "prices", "aks", "osmo", "cmk", "nodes")
VM_READINGS = ("lyceum", "crusoe", "offers")
NO_VM = {"skipped": True, "msg": "No running VM of this host was found."}


@dataclass
class Inventory:
    variables_of: Callable[[str], Mapping[str, Any]]
    audited: Collection[str]
    clusters: Sequence[str]
    vms: Sequence[str]
    hosts: Sequence[str]
    _variables: dict[str, Mapping[str, Any]] = field(default_factory=dict, init=False)

    def journals(self) -> dict[str, list[Json]]:
        """Each journal goes to the first host that uses it, whose credentials can open it."""
        readers: dict[tuple[str, str, str], str] = {}
        for host in (each for each in (*self.clusters, *self.vms) if each in self.audited):
            value = self._lookup(host)
            prefix = "gpu_vm" if host in self.vms else provider_of(value)
            for journal in journals_of(value, prefix) if _fleet(value, prefix) else ():
                # With none named, each of a provider's clusters keeps its own.
                is_own = prefix in ("eks", "cmk") and not journal_location({"journal": journal})
                readers.setdefault((_fleet(value, prefix), journal, host if is_own else ""), host)
        by_host: dict[str, list[Json]] = {}
        for (fleet, journal, cluster), host in readers.items():
            by_host.setdefault(host, []).append({"fleet": fleet, "journal": journal, "in_cluster": bool(cluster)})
        return by_host

    def listers(self) -> dict[str, str]:
        """One listing serves all the VMs that share an account, a fleet and a journal."""
        first: dict[str, str] = {}
        listers = {}
        for host in (each for each in self.vms if each in self.audited):
            value = self._lookup(host)
            vm = _gpu_vm.declared(value)
            account = json.dumps(plain([vm.provider, vm.owner, value("gpu_vm_connection") or {}]))
            listers[host] = first.setdefault(account, host)
        return listers

    def fleet(self) -> Fleet:
        listers, journals = self.listers(), []
        for host, owners in self.journals().items():
            results = self._readings(host, ["journals"]).get("journals", {})
            found = results.get("results") or [results] * len(owners)
            journals += [
                Member(host, readings={"journal": result}, name=host if owner["in_cluster"] else "")
                for owner, result in zip(owners, found)
            ]
        vms = {host: self._vm(host, listers.get(host, "")) for host in self.vms}
        listed = {host: _names_listed(vms[host]) for host in set(listers.values())}
        return Fleet(
            [self._cluster(host) for host in self.clusters],
            list(vms.values()),
            [self._host(host, vms.get(host), listed.get(listers.get(host, ""))) for host in self.hosts],
            journals,
        )

    def _lookup(self, host: str) -> Lookup:
        if host not in self._variables:
            self._variables[host] = self.variables_of(host)
        return host_settings(self._variables[host])

    def _readings(self, host: str, names: Sequence[str]) -> Json:
        """As plain values, without Ansible's own types."""
        value = self._lookup(host)
        return {name: plain(found) for name in names if (found := value(f"__audit_{name}"))}

    def _cluster(self, host: str) -> Cluster:
        value = self._lookup(host)
        platform = provider_of(value)
        pools = eks_pools(value) if platform == "eks" else declared_pools(platform, value)
        present = {name.strip() for name, pool in pools.items() if pool.get("state") != "absent"}
        osmo = None
        if platform == "aks":
            parsed = aks_pools(value)
            present = {name for name, pool in parsed.items() if pool.present}
            if settings := osmo_settings(value):
                osmo = frozenset(OsmoSpec.from_options(settings, None, parsed).pools)
        gone = value(f"{platform}_state") == "absent"
        taints = (value("cmk_gpu_taint" if platform == "cmk" else "gpu_taint_taint"), value("gpufleet_gpu_taint"))
        taint = next((each for each in taints if each is not None), "nvidia.com/gpu:NoSchedule")
        prices = {name: dig(pool, "reservation", "hourly_price") for name, pool in pools.items()}
        return Cluster(
            host,
            host in self.audited,
            self._readings(host, CLUSTER_READINGS),
            _fleet(value, platform),
            platform,
            str(value(f"{platform}_cluster_name") or host).strip(),
            pools=frozenset(() if gone else present),
            blocks=frozenset(eks_blocks(value)),
            pool_prices={name: float(price) for name, price in prices.items() if price},
            osmo_pools=frozenset() if gone and osmo else osmo,
            taint_key=parse_taint(taint).key if taint and value("gpu_taint_state") != "absent" else "",
            **_access(value, platform),
        )

    def _vm(self, host: str, lister: str) -> Vm:
        declared = _gpu_vm.declared(self._lookup(host))
        price = declared.options.get("hourly_price")
        return Vm(
            host,
            host in self.audited,
            self._readings(host, VM_READINGS),
            declared.owner["fleet"].strip(),
            declared.provider,
            declared.options["name"].strip(),
            present=declared.options["state"] != "absent",
            stopped=declared.options["state"] == "stopped",
            hourly_price=float(price) if price else None,
            lister=lister,
        )

    def _host(self, host: str, vm: Vm | None, listed: Collection[str] | None) -> Member:
        """A VM that is not to run has no host to check, and one that is missing is a finding already."""
        value = self._lookup(host)
        readings = self._readings(host, ["pins", "gpus"])
        if vm and not dig(value("__gpu_vm_found"), "login"):
            readings = {"pins": NO_VM}
        is_gone = vm and (not vm.present or vm.stopped or (listed is not None and vm.name not in listed))
        return Member(host, host in self.audited and not is_gone, readings, _fleet(value, "gpu_vm"))


def parse_prices(given: Json) -> dict[str, float]:
    prices = {}
    for kind, price in given.items():
        try:
            prices[str(kind)] = float(price)
        except (TypeError, ValueError):
            prices[str(kind)] = -1
        if isinstance(price, bool) or not 0 <= prices[str(kind)] < float("inf"):
            raise FleetError(f"The audit's price of {kind} is '{price}'. Give USD for one machine and hour, like 3.2.")
    return prices


def _names_listed(lister: Vm) -> set[str] | None:
    found = lister.readings.get(lister.provider, {})
    return {vm["name"] for vm in found["vms"]} if "vms" in found and not found.get("failed") else None


def _access(value: Lookup, platform: str) -> dict[str, str]:
    """What a command needs to reach the same account, journal and cluster. An inline kubeconfig is a secret."""
    given = value("gpufleet_connection") or {}
    kube = value("gpu_taint_connection") or given
    choices = {
        "region": (
            *(given.get("region"), given.get("aws_region"), value("eks_region")),
            *map(os.environ.get, ("AWS_REGION", "AWS_DEFAULT_REGION")),
        ),
        "profile": (given.get("profile"), given.get("aws_profile"), value("eks_profile")),
        "journal": (value(f"{platform}_journal"), value("gpufleet_journal")),
        "kubeconfig": (kube.get("kubeconfig"),),
        "context": (kube.get("context"),),
    }
    return {key: next(filter(None, map(_one_line, options)), "") for key, options in choices.items()}


def _one_line(value: object) -> str:
    text = value.strip() if isinstance(value, str) else ""
    return "" if "\n" in text or text.startswith("{") else text


def _fleet(value: Lookup, prefix: str) -> str:
    return str(value(f"{prefix}_fleet") or value("gpufleet_name") or "").strip()
