"""Runs every check, and gives the audit's document. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from ...module_utils._core.values import Json, format_time
from ...module_utils._vm.cloud import PLACED
from .._output.commands import limited
from .clusters import judge_nodes
from .hosts import judge_host, with_slow_hosts
from .journal import judge_journals
from .model import CRITICAL, SEVERITIES, UNKNOWN, Charge, Fleet, Tally
from .speeds import judge_load_tests
from .vms import judge_vms

FORMAT_VERSION = 1
# What is unknown may be critical, so no threshold lets it pass.
FAILS_ON = {"never": (), "critical": (CRITICAL, UNKNOWN), "warning": SEVERITIES}


def audit(fleet: Fleet, tally: Tally) -> Json:
    for provider, kind in {cluster.provider: type(cluster) for cluster in fleet.clusters}.items():
        kind.judge(tally, [cluster for cluster in fleet.clusters if cluster.provider == provider])
    for cluster in (each for each in fleet.clusters if each.audited):
        judge_nodes(tally, cluster)
    judge_vms(tally, fleet.vms)
    hosts = [judge_host(tally, host) for host in fleet.hosts if host.audited]
    judge_journals(tally, fleet)
    load_tests = judge_load_tests(tally)

    members = [*fleet.clusters, *fleet.vms, *fleet.hosts]
    providers = {member.provider for member in members if member.audited} - {PLACED}
    providers |= tally.unread | {charge.provider for charge in tally.charges}
    findings = sorted(dict.fromkeys(tally.findings), key=lambda each: (SEVERITIES.index(each.severity), each.check))
    counts = Counter(finding.severity for finding in findings)
    return {
        "format_version": FORMAT_VERSION,
        "created_at": format_time(tally.now),
        "fleets": sorted({member.fleet for member in members if member.fleet}),
        "hosts_left_out": len({each.host for each in members} - {each.host for each in members if each.audited}),
        "counts": {severity: counts[severity] for severity in SEVERITIES},
        "spend": {
            **_total(tally.charges, bool(tally.unread)),
            "providers": [
                _provider(name, tally) | {"title": title} for name, title in fleet.titles.items() if name in providers
            ],
            **({"group_by": tally.group_by, "groups": _groups(tally.charges)} if tally.group_by else {}),
        },
        "findings": [{**asdict(each), "run": limited(each.command, [each.limit])} for each in findings],
        "hosts": with_slow_hosts(hosts, tally),
        "load_tests": load_tests,
        "ends": [{"subject": subject, "at": end} for subject, end in sorted(tally.ends.items())],
    }


def summary(report: Json) -> Json:
    """Summarise the report for `set_stats`, with no outside text: AWX passes it on as variables, which it templates."""
    totals = ("hourly_cost", "idle_cost", "complete")
    return {
        **{key: report[key] for key in ("format_version", "created_at", "counts")},
        **{key: report["spend"][key] for key in totals},
        "providers": {each["provider"]: {key: each[key] for key in totals} for each in report["spend"]["providers"]},
        "checks": dict(Counter(finding["check"] for finding in report["findings"])),
    }


def _provider(name: str, tally: Tally) -> Json:
    pools: dict[str, list[Charge]] = {}
    for charge in (each for each in tally.charges if each.provider == name):
        pools.setdefault(charge.pool, []).append(charge)
    rows = [
        {"pool": pool, **_total(charges, unread=False), "charges": [asdict(charge) for charge in charges]}
        for pool, charges in pools.items()
    ]
    return {
        "provider": name,
        **_total([charge for charges in pools.values() for charge in charges], name in tally.unread),
        "unread": name in tally.unread,
        "pools": sorted(rows, key=lambda row: (-(row["hourly_cost"] or 0), row["pool"])),
    }


def _groups(charges: Sequence[Charge]) -> list[Json]:
    tags = dict.fromkeys(charge.tag for charge in charges)
    rows = [{"tag": tag, **_total([each for each in charges if each.tag == tag], unread=False)} for tag in tags]
    return sorted(rows, key=lambda row: (-(row["hourly_cost"] or 0), row["tag"] or ""))


def _total(charges: Sequence[Charge], unread: bool) -> Json:
    """Add up the charges. A sum of which nothing is known is None, never zero."""
    known = sum(charge.hourly_cost or 0 for charge in charges)
    complete = not unread and all(charge.hourly_cost is not None for charge in charges)
    idle = sum(charge.idle_cost or 0 for charge in charges)
    knows_idle = not unread and all(charge.idle_cost is not None for charge in charges)
    return {
        "hourly_cost": round(known, 4) if known or complete else None,
        "idle_cost": round(idle, 4) if idle or knows_idle else None,
        "machines": sum(charge.count for charge in charges),
        "complete": complete,
    }
