"""Sums a test's pods up by node: for the module's result, and for the annotations that keep it. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from ..._core.errors import some
from ..._core.values import Json
from ..._gpu.findings import DCGM, FAILED, LOAD, NOT_TESTED, PASSED, REPORT, faults_in
from ..._gpu.results import parse_result, result_text
from ..._kube.nodes.health import LOAD_ANNOTATION, REPORT_ANNOTATION
from ..._kube.nodes.state import Node
from .plan import BUSY, CORDONED, LOOK, GpuTestWorld, Outcome, Probe

Judged = Sequence[tuple[Probe, Outcome]]


def judged_in(world: GpuTestWorld) -> Judged:
    return [(probe, world.outcomes[probe.name]) for probe in world.probes if probe.name in world.outcomes]


def summed_up(judged: Judged, warns_of_untested: bool) -> Json:
    nodes = _by_node(judged)
    reports = [each for probe, each in judged if probe.kind in (REPORT, LOOK)]
    gpus = {(gpu["node"], gpu["uuid"] or index): gpu for each in reports for index, gpu in enumerate(each.gpus)}
    findings = {(found["node"], found["message"]): found for _probe, each in judged for found in each.findings}
    unread = {probe.node: list(each.unread) for probe, each in judged if each.unread}
    untested = [each for _probe, each in judged if each.status == NOT_TESTED and (each.is_excused or warns_of_untested)]
    return {
        "gpus": list(gpus.values()),
        "loaded_gpus": [gpu for probe, each in judged if probe.kind == LOAD for gpu in each.gpus],
        "health": list(findings.values()),
        "nodes": [
            {"name": name, "status": each.status, "detail": each.detail, "unread_checks": unread.get(name, [])}
            for name, each in nodes.items()
        ],
        "warnings": [*_warnings(nodes, list(findings.values())), *(each.detail for each in untested[:10])],
    }


def annotations_for(node: Node, judged: Judged, now: datetime) -> Json:
    """Return the changes that keep a test's results on its node. A clean report leaves nothing behind."""
    changes: Json = {}
    for key, kinds in ((REPORT_ANNOTATION, (REPORT, LOOK)), (LOAD_ANNOTATION, (LOAD, DCGM))):
        own = [each for probe, each in judged if probe.kind in kinds]
        health = [found for each in own for found in each.findings if found["node"] == node.name]
        gpus = list({(g["uuid"], g["name"]): g for each in own for g in each.gpus if g["node"] == node.name}.values())
        has_failed = any(found["severity"] == "fail" for found in health)
        if faults_in(health) or (gpus and key == LOAD_ANNOTATION):
            changes[key] = result_text(FAILED if has_failed else PASSED, health, gpus, now)
        elif gpus and (stored := parse_result(node.annotations.get(key))):
            # On a busy node the test may have seen only the good GPUs.
            suspects = {gpu["uuid"] for gpu in stored["gpus"] if gpu["verdict"] == FAILED}
            changes |= {key: None} if suspects <= {gpu["uuid"] for gpu in gpus} else {}
    return changes


def _by_node(judged: Judged) -> dict[str, Outcome]:
    """Give each node the worst outcome of its pods. A full node that could be read counts by what was read."""
    order, nodes = (BUSY, PASSED, CORDONED, NOT_TESTED, FAILED), dict[str, Outcome]()
    for probe, outcome in judged:
        earlier = nodes.get(probe.node or "")
        if probe.node and not (earlier and order.index(earlier.status) >= order.index(outcome.status)):
            nodes[probe.node] = outcome
    return nodes


def _warnings(nodes: Mapping[str, Outcome], findings: Sequence[Json]) -> Iterator[str]:
    cautions: dict[str, list[str]] = {}
    for finding in (each for each in findings if each["severity"] == "warn"):
        cautions.setdefault(finding["message"], []).append(finding["node"])
    yield from (f"On {some(names)}: {message}" for message, names in cautions.items())
    if skipped := [f"{name} ({each.status})" for name, each in nodes.items() if each.status in (BUSY, CORDONED)]:
        yield f"These nodes were not tested: {some(skipped)}."
