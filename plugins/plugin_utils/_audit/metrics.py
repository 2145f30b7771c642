"""Renders an audit's document in Prometheus' text format. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from ...module_utils._core.values import Json, parse_time
from .model import CRITICAL, SEVERITIES

Sample = tuple[Mapping[str, object], object]
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def metrics_text(report: Json) -> str:
    """Write the gauges. What is unknown has no sample, and is never a zero."""
    spend, findings, tests = report["spend"], report["findings"], report["load_tests"]
    pools = [
        ({"provider": each["provider"], "pool": row["pool"]}, row)
        for each in spend["providers"]
        for row in each["pools"]
    ]
    gpus = [
        ({"machine": t["machine"], "gpu": gpu["index"], "model": gpu["name"]}, gpu) for t in tests for gpu in t["gpus"]
    ]
    checks = Counter((each["severity"], each["check"]) for each in findings)
    faulty = (
        each for each in findings if each["severity"] == CRITICAL and each["check"] in ("unhealthy_gpu", "slow_gpu")
    )
    gauges: dict[tuple[str, str], Iterable[Sample]] = {
        ("audit_timestamp_seconds", "When the audit ran."): [({}, _epoch(report["created_at"]))],
        ("findings", "The findings of each severity."): [({"severity": s}, report["counts"][s]) for s in SEVERITIES],
        ("check_findings", "The findings of each check."): [
            ({"severity": severity, "check": check}, count) for (severity, check), count in checks.items()
        ],
        ("machine_faulty", "1 for a host or node with a faulty GPU."): [
            ({"machine": each["subject"]}, 1) for each in faulty
        ],
        ("hourly_cost_usd", "What a pool costs an hour."): [(labels, row["hourly_cost"]) for labels, row in pools],
        ("idle_hourly_cost_usd", "The part of that which is idle."): [
            (labels, row["idle_cost"]) for labels, row in pools
        ],
        ("cost_complete", "0 if a price or a provider is unknown."): [({}, int(spend["complete"]))],
        ("end_timestamp_seconds", "When a VM, node, reservation or block ends."): [
            ({"subject": each["subject"]}, _epoch(each["at"])) for each in report["ends"]
        ],
        ("load_test_timestamp_seconds", "When a machine last had the load test."): [
            ({"machine": test["machine"]}, _epoch(test["at"])) for test in tests
        ],
        ("gpu_tflops", "A GPU's TFLOP/s in that test."): [(labels, gpu["tflops"]) for labels, gpu in gpus],
        ("gpu_memory_bytes_per_second", "A GPU's memory bandwidth in that test."): [
            (labels, gpu["memory_gb_s"] and gpu["memory_gb_s"] * 1e9) for labels, gpu in gpus
        ],
    }
    lines = []
    for (name, meaning), samples in gauges.items():
        # A series may stand only once, and the slices of one GPU share their labels.
        series = {f"gpufleet_{name}{_labels(labels)}": value for labels, value in samples if value is not None}
        lines += [f"# HELP gpufleet_{name} {meaning}", f"# TYPE gpufleet_{name} gauge"]
        lines += [f"{each} {value}" for each, value in series.items()]
    return "".join(f"{line}\n" for line in lines)


def _labels(labels: Mapping[str, object]) -> str:
    pairs = ",".join(f'{name}="{str(value).translate(ESCAPES)}"' for name, value in labels.items())
    return f"{{{pairs}}}" if pairs else ""


def _epoch(moment: str) -> int:
    return int(parse_time(moment, "A time in the audit").timestamp())
