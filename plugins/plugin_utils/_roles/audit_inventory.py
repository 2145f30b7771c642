"""Turns hosts' variables, and what the role audit has read, into what the audit judges."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ...module_utils._core.values import Json, dig
from ...module_utils._fleet.placement.sellers import listed_providers
from ...module_utils._kube.nodes.taints import parse_taint
from ...module_utils._providers.journals import journal_location
from .._audit.model import Cluster, Fleet, Member, Vm
from .._inventory.providers import ANY_PROVIDER, CLUSTER_PROVIDERS, PLAIN_CLUSTER, VM_PROVIDERS, provider_of
from .._providers.base import ClusterProvider, one_line
from .._settings.reading import Settings, plain
from .._settings.variables import VARIABLES
from .._vm.rules import declared

NO_VM = {"skipped": True, "msg": "No running VM of this host was found."}


@dataclass
class AuditScope:
    settings_of: Callable[[str], Settings]
    # What was read for a host, by subject.
    readings_of: Callable[[str], Json]
    audited: Collection[str]
    clusters: Sequence[str]
    vms: Sequence[str]
    hosts: Sequence[str]

    def journals(self) -> dict[str, list[Json]]:
        """Give each journal to the first host that uses it, whose credentials can open it."""
        readers: dict[tuple[str, str, str], str] = {}
        for host in (each for each in (*self.clusters, *self.vms) if each in self.audited):
            provider = provider_of(value := self.settings_of(host))
            for journal in provider.journals(value) if provider.fleet(value) else ():
                # With none named, each cluster that records purchases keeps its own.
                is_own = (
                    host in self.clusters
                    and f"{provider.role}_journal" in VARIABLES
                    and not journal_location({"journal": journal})
                )
                readers.setdefault((provider.fleet(value), journal, host if is_own else ""), host)
        by_host: dict[str, list[Json]] = {}
        for (fleet, journal, cluster), host in readers.items():
            by_host.setdefault(host, []).append({"fleet": fleet, "journal": journal, "in_cluster": bool(cluster)})
        return by_host

    def account_readers(self) -> dict[str, str]:
        """Give each VM the first host that shares its account, fleet and journal. One listing serves them all."""
        first: dict[str, str] = {}
        readers = {}
        for host in (each for each in self.vms if each in self.audited):
            vm = declared(self.settings_of(host))
            account = json.dumps(plain([vm.cloud.provider, vm.owner, vm.connection]))
            readers[host] = first.setdefault(account, host)
        return readers

    def tags(self, key: str) -> dict[str, str]:
        """Find a tag's value for each host, and for each pool that has it among its own tags or labels."""
        found = {}
        for host in (*self.clusters, *self.vms):
            provider = provider_of(value := self.settings_of(host))
            found[host] = dig(value("gpufleet_tags"), key)
            for name, pool in provider.pools(value).items() if isinstance(provider, ClusterProvider) else ():
                own = (dig(pool, each, key) for each in ("tags", "labels", "node_labels"))
                found[f"{host}/{name}"] = next(filter(None, own), None)
        return {subject: str(tag) for subject, tag in found.items() if tag}

    def fleet(self) -> Fleet:
        readers = self.account_readers()
        journals = [
            Member(
                host,
                readings={"journal": dig(self.readings_of(host), f"journal {number}")},
                name=host * owner["in_cluster"],
            )
            for host, owners in self.journals().items()
            for number, owner in enumerate(owners)
        ]
        vms = {host: self._vm(host, readers.get(host, "")) for host in self.vms}
        listed = {host: _names_listed(vms[host]) for host in set(readers.values())}
        return Fleet(
            [self._cluster(host) for host in self.clusters],
            list(vms.values()),
            [self._host(host, vms.get(host), listed.get(readers.get(host, ""))) for host in self.hosts],
            journals,
            {provider.name: provider.title for provider in (*CLUSTER_PROVIDERS, *VM_PROVIDERS.values(), ANY_PROVIDER)},
        )

    def _cluster(self, host: str) -> Cluster:
        value = self.settings_of(host)
        provider = own if isinstance(own := provider_of(value), ClusterProvider) else PLAIN_CLUSTER
        taint, connection = provider.gpu_taint(value), provider.connection_for("gpu_taint", value)
        return provider.audited(
            value,
            host=host,
            audited=host in self.audited,
            readings=self.readings_of(host),
            fleet=provider.fleet(value),
            provider=provider.name,
            name=provider.cluster_name(value),
            taint_key=parse_taint(taint).key if taint and value("gpu_taint_state") != "absent" else "",
            journal=one_line(provider.journals(value)[0]),
            kubeconfig=one_line(connection.get("kubeconfig")),
            context=one_line(connection.get("context")),
        )

    def _vm(self, host: str, read_by: str) -> Vm:
        vm = declared(self.settings_of(host))
        return Vm(
            *(host, host in self.audited, self.readings_of(host), vm.owner["fleet"], vm.cloud.provider, vm.name),
            present=vm.options["state"] != "absent",
            stopped=vm.options["state"] == "stopped",
            hourly_price=vm.options.get("hourly_price"),
            read_by=read_by,
            sellers=listed_providers(vm.connection),
        )

    def _host(self, host: str, vm: Vm | None, listed: Collection[str] | None) -> Member:
        """Describe a GPU host. A VM that is not to run has none to check, and a missing one is a finding already."""
        readings = self.readings_of(host)
        if vm and "pins" not in readings:
            readings = {"pins": NO_VM}
        is_gone = vm and (not vm.present or vm.stopped or (listed is not None and vm.name not in listed))
        return Member(
            host, host in self.audited and not is_gone, readings, self.settings_of(host)("gpu_vm_fleet") or ""
        )


def _names_listed(reader: Vm) -> set[str] | None:
    found = reader.readings.get(reader.provider, {})
    return {vm["name"] for vm in found["vms"]} if "vms" in found and not found.get("failed") else None
