"""The parts of the summary that ends a run. Pure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from .commands import limited
from .text import HOURS_A_MONTH, past, table

GPU_COLUMNS = {
    "host": "HOST",
    "node": "NODE",
    "count": "GPUS",
    "name": "MODEL",
    "memory_total_mib": "MIB",
    "driver_version": "DRIVER",
    "instance_type": "TYPE",
    "zone": "ZONE",
    "capacity_type": "CAPACITY",
}
SPEED_COLUMNS = {"tflops": "TFLOP/S", "memory_gb_s": "GB/S"}
BILL_COLUMNS = {
    "host": "HOST",
    "what": "PAYING FOR",
    "id": "ID",
    "size": "SIZE",
    "cost": "USD/H",
    "address": "ADDRESS",
    "end_date": "ENDS",
}


def changes_text(steps: Iterable[Json]) -> list[str]:
    """Say what changed, with one line for all the hosts that had the same done to them."""
    by_host: dict[str, dict[str, list[str]]] = {}
    for step in steps:
        by_host.setdefault(step["host"], {}).setdefault(past(step["action"]), []).append(step["target"])
    alike: dict[str, list[str]] = {}
    for host, actions in sorted(by_host.items()):
        text = "; ".join(f"{verb} {some(dict.fromkeys(targets), limit=6)}" for verb, targets in actions.items())
        alike.setdefault(text, []).append(host)
    lines = [f"  [{some(hosts)}] {text}" for text, hosts in alike.items()]
    return ["Changed:", *lines] if lines else ["Nothing changed."]


def bill_text(
    bill: Sequence[Json], unread: Collection[str], change: Json | None = None, title: str = "Cost"
) -> list[str]:
    """List what the fleet pays for, and add it up. `change` is a plan's effect on the hourly cost."""
    rows = [
        line | {"what": f"{line['kind']} {line['title']}{', undeclared' * line['leftover']}", "cost": _price(line)}
        for line in bill
    ]
    known = sum(line["hourly_cost"] or 0 for line in bill)
    is_whole = not unread and all(line["hourly_cost"] is not None for line in bill)
    lines = [*_table(BILL_COLUMNS, rows), f"{title} now: {_total(known, is_whole)}."]
    if change and (change["change"] or change["unpriced"]):
        after = _total(max(0, known + change["change"]), is_whole and not change["unpriced"])
        lines.append(f"{title} after this plan: {after}.")
    return lines


def gpu_rows(gpus: Iterable[Json]) -> list[Json]:
    """Count the GPUs that are alike in every column."""
    alike = Counter(tuple(map(gpu.get, GPU_COLUMNS)) for gpu in sorted(gpus, key=lambda gpu: gpu["host"]))
    return [dict(zip(GPU_COLUMNS, cells), count=count) for cells, count in alike.items()]


def gpus_text(rows: Sequence[Json], loaded: Iterable[Json] = ()) -> list[str]:
    """List the validated GPUs. Where the load test has run, a row has the speeds of its machine's slowest."""
    measured: dict[tuple[str, str | None, str], list[float]] = {}
    for gpu in loaded:
        for key in filter(gpu.get, SPEED_COLUMNS):
            measured.setdefault((gpu["host"], gpu.get("node"), key), []).append(gpu[key])
    slowest = {place: f"{min(speeds):g}" for place, speeds in measured.items()}
    rows = [row | {key: slowest.get((row["host"], row["node"], key)) for key in SPEED_COLUMNS} for row in rows]
    return ["Validated GPUs:", *_table(GPU_COLUMNS | SPEED_COLUMNS, rows)] if rows else []


def item(host: str, text: str, command: str, limit: bool = True) -> Json:
    """Make an entry for `attention_text`. With `limit`, its command is printed with the host as its --limit."""
    return {"host": host, "text": text, "command": command, "limit": limit}


def attention_text(title: str, items: Iterable[Json]) -> list[str]:
    """List items, each with its command. Those that differ only in their host become one."""
    alike: dict[tuple[str, str, bool], set[str]] = {}
    for each in items:
        alike.setdefault((each["text"], each["command"], each["limit"]), set()).update(filter(None, [each["host"]]))
    lines = [title] if alike else []
    for (text, command, limit), hosts in alike.items():
        run = f"    {limited(command, sorted(hosts)) if limit else command}"
        # Neighbours with one command share its line.
        lines = lines[:-1] if lines[-1] == run else lines
        lines += [f"  [{some(sorted(hosts))}] {text}" if hosts else f"  {text}", run]
    return lines


def _table(columns: Mapping[str, str], rows: Sequence[Json]) -> list[str]:
    filled = [key for key in columns if any(row[key] not in (None, "") for row in rows)]
    cells = [[None if row[key] == "" else row[key] for key in filled] for row in rows]
    return table([columns[key] for key in filled], cells).split("\n") if rows else []


def _price(line: Json) -> str:
    if (line.get("most_hourly_cost") or 0) > (line["hourly_cost"] or 0):
        return f"{line['hourly_cost'] or 0:.2f}, up to {line['most_hourly_cost']:.2f}"
    return "prepaid" if line["prepaid"] else "unknown" if line["hourly_cost"] is None else f"{line['hourly_cost']:.2f}"


def _total(hourly: float, is_whole: bool) -> str:
    if not hourly:
        return "nothing by the hour" if is_whole else "unknown"
    rest = "" if is_whole else ", and more at an unknown price"
    return f"{hourly:,.2f} USD an hour, {hourly * HOURS_A_MONTH:,.0f} USD a month{rest}"
