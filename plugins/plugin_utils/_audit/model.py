"""What an audit is given, and what it collects. Pure."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar

from ...module_utils._core.values import Json, parse_time
from .._output.commands import playbook

CRITICAL, UNKNOWN, WARNING = SEVERITIES = ("critical", "unknown", "warning")
# Where a price comes from. Spot whose own is unknown counts at the On-Demand price, which it does not exceed.
LISTED, DECLARED, AT_MOST, PREPAID, UNPRICED = "list price", "declared price", "at most", "prepaid", "no price"
STOPPED = "stopped"


@dataclass(frozen=True)
class Member:
    """An inventory host in one of its roles: a cluster, a VM or a GPU host."""

    host: str
    # False if --limit leaves it out. What it declares still counts.
    audited: bool = True
    # The result of each module that looked at it, by the module's subject.
    readings: Mapping[str, Json] = field(default_factory=dict)
    fleet: str = ""
    # Our name for the platform, and the member's own name there.
    provider: str = ""
    name: str = ""


@dataclass(frozen=True)
class Cluster(Member):
    """A cluster with no provider that we know. Each provider's subclass judges its pools."""

    # Whether each pool has taints of its own, in place of one for the cluster.
    pools_choose_taints: ClassVar[bool] = False

    # The pools that are to exist.
    pools: frozenset[str] = frozenset()
    # The key of the GPU taint. Empty if the cluster is to have none.
    taint_key: str = "nvidia.com/gpu"
    # How the cluster is reached, for the commands in findings. Each is empty if the inventory leaves it open.
    journal: str = ""
    kubeconfig: str = ""
    context: str = ""

    @classmethod
    def judge(cls, tally: Tally, clusters: Sequence[Any]) -> None:
        """Price and judge the pools of all this provider's clusters, which may share an account."""

    def declares(self, entry: Json) -> bool:
        """Say whether a journal record is for something that this cluster declares."""
        return False

    def account_options(self, with_cluster: bool) -> dict[str, str]:
        """Return the options by which a command reaches this cluster's account, and perhaps the cluster itself."""
        return {f"{self.provider}_cluster": self.name} if with_cluster else {}


@dataclass(frozen=True)
class Vm(Member):
    present: bool = True
    stopped: bool = False
    hourly_price: float | None = None
    # The host that lists this VM's account for all who share it.
    read_by: str = ""
    # The providers that a placed VM may be at.
    sellers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fleet:
    clusters: Sequence[Cluster] = ()
    vms: Sequence[Vm] = ()
    hosts: Sequence[Member] = ()
    # One member for each journal, with its reading under `journal`.
    journals: Sequence[Member] = ()
    # The title of each provider that bills, in the report's order.
    titles: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    severity: str
    check: str
    subject: str
    message: str
    command: str
    # The inventory host to which the command should be limited.
    limit: str = ""


@dataclass(frozen=True)
class Charge:
    provider: str
    pool: str
    resource: str
    machine_type: str
    count: int
    # For all `count` machines. None if unknown.
    hourly_cost: float | None
    basis: str
    idle_cost: float | None = 0.0
    # What its pool would cost at its limit, if it scales.
    most_hourly_cost: float | None = None
    # The value of the tag by which the spend is grouped.
    tag: str | None = None


@dataclass
class Tally:
    """What the checks have found so far."""

    now: datetime
    horizon_hours: float
    # The user's own prices, by machine type.
    prices: Mapping[str, float] = field(default_factory=dict)
    # The fleet's declared list, for the types that have no other price.
    last_prices: Mapping[str, float] = field(default_factory=dict)
    # The tag by which the spend is grouped, and its value by host and by HOST/POOL.
    group_by: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    # The providers whose spend is incomplete, because something could not be read.
    unread: set[str] = field(default_factory=set)
    # The ids that providers listed, whatever their state.
    seen: set[str] = field(default_factory=set)
    # By subject: when it ends, and the last load test of each host and node.
    ends: dict[str, str] = field(default_factory=dict)
    load_tests: dict[str, Json] = field(default_factory=dict)

    def read(self, member: Member, source: str, what: str, billed: bool = False) -> Json | None:
        """Return a reading, or report it unknown if it failed or never ran. Get every reading through this."""
        result = member.readings.get(source) or {}
        if result and not any(result.get(flag) for flag in ("failed", "unreachable", "skipped")):
            return result
        self.unknown(member, what, result.get("msg") or "The audit did not get that far.")
        if billed:
            self.unread.add(member.provider)
        return None

    def unknown(self, member: Member, what: str, why: str) -> None:
        self.find(UNKNOWN, "unread", member.host, f"Cannot read {what}: {why}", playbook("audit"), member.host)

    def find(self, severity: str, check: str, subject: str, message: str, command: str, limit: str = "") -> None:
        self.findings.append(Finding(severity, check, subject, message, command, limit))

    def price(self, machine_type: str, listed: float | None = None, own: float | None = None) -> tuple[Any, str]:
        """Return one machine's price and its basis. The user's price beats a list, which knows of no discount."""
        own = self.last_prices.get(machine_type) if own is None else own
        for price, basis in ((self.prices.get(machine_type), DECLARED), (listed, LISTED), (own, DECLARED)):
            if price is not None:
                return price, basis
        return None, UNPRICED

    def charge(
        self,
        provider: str,
        pool: str,
        resource: str,
        kind: str,
        count: int,
        price: tuple[Any, str],
        idle: int = 0,
        most: int | None = None,
        host: str = "",
    ) -> None:
        each, basis = price
        cost = None if each is None else each * count
        idle_cost = None if each is None and idle else (each or 0) * idle
        most_cost = each * most if each is not None and most and most > count else None
        tag = self.tags.get(host or pool) or self.tags.get(pool.partition("/")[0])
        if count or most_cost:
            self.charges.append(Charge(provider, pool, resource, kind, count, cost, basis, idle_cost, most_cost, tag))

    def ends_soon(self, subject: str, end: str | None) -> str | None:
        """Note when something ends. Say so in words, or return None if that is not within the horizon."""
        self.ends |= {subject: end} if end else {}
        hours = (parse_time(end, "An end date") - self.now).total_seconds() / 3600 if end else None
        if hours is None or hours > self.horizon_hours:
            return None
        return f"in {max(0.0, hours):.1f} h, at {end}"


def kubectl(cluster: Cluster, *arguments: str) -> str:
    """Build a kubectl command for the cluster. It never uses the user's current context, which may be another's."""
    context = cluster.context or ("" if cluster.kubeconfig else cluster.name)
    flags = {"kubeconfig": cluster.kubeconfig, "context": context}
    return shlex.join(["kubectl", *(f"--{flag}={text}" for flag, text in flags.items() if text), *arguments])


def ad_hoc(module: str, **options: str) -> str:
    """Build an ad hoc command. Ansible splits and templates options, so one that is not plain becomes a placeholder."""
    words = (
        f"{key}={text if re.fullmatch(r'[A-Za-z0-9_./:%@+~,-]+', text) else key.upper()}"
        for key, text in options.items()
        if text
    )
    return shlex.join(["ansible", "localhost", "-m", f"gpufleet.core.{module}", "-a", " ".join(words)])
