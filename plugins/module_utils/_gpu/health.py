"""The one judge of GPUs' health, for hosts, test pods and the audit. Pure."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from .._core.errors import some, unknown_key
from .._core.values import Json, counted
from . import nvlink, xids
from .details import at, read_details, slowdowns
from .findings import NONE, REBOOT, REPLACE, RESET, Finding, grouped, messages, verdict_on

CHECKS = (
    *("lost", "count", "ecc", "ecc_history", "row_remapping", "retired_pages", "recovery", "fabric", "nvlink"),
    *("licence", "throttling", "pcie", "xid", "sxid"),
)
LOAD_CHECKS = ("cuda", "hang", "memory", "products", "slow", "peer", "dcgm")
IGNORE_OPTION: Json = {"ignore_health": {"type": "list", "elements": "str", "default": []}}
XID_OPTION: Json = {"xid_actions": {"type": "dict", "default": {}}}
# For each check of the report, the fields of which it needs one.
FIELDS = {
    "ecc": (("ecc_errors", "volatile"),),
    "row_remapping": (("remapped_rows",),),
    "retired_pages": (("retired_pages",),),
    "recovery": (("gpu_recovery_action",), ("reset_status",)),
    "fabric": (("fabric", "state"),),
    "throttling": (("clocks_event_reasons",), ("clocks_throttle_reasons",)),
    "pcie": (("pci", "pci_gpu_link_info", "link_widths"),),
}
UNREACHABLE = re.compile(rf"Unable to determine the device handle for GPU ?\d*:? *({xids.ADDRESS}).*")


@dataclass(frozen=True)
class Rules:
    """What the user has changed about the checks."""

    ignored: Collection[str] = ()
    xid_actions: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def from_options(cls, options: Json) -> Rules:
        for name in options["ignore_health"]:
            if name not in (*CHECKS, *LOAD_CHECKS) and not re.fullmatch(r"s?xid_\d+", name):
                raise unknown_key(name, (*CHECKS, *LOAD_CHECKS, "xid_94"), "the health checks to ignore")
        return cls(options["ignore_health"], xids.parse_actions(options.get("xid_actions")))

    def ignores(self, check: str) -> bool:
        return check in self.ignored or re.sub(r"_\d+$", "", check) in self.ignored


@dataclass(frozen=True)
class Readings:
    """All that was read of one machine. None means that it could not be read."""

    # What `nvidia-smi -q -x` printed.
    report: str = ""
    events: Sequence[xids.Event] | None = None
    uptime: float | None = None
    # What `nvidia-smi nvlink --status` printed.
    nvlink: str | None = None
    # How many GPUs the report should have, by who says so.
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    # One entry for each finding, which names all the GPUs that share it.
    findings: list[Json]
    # For each GPU of the report: its `verdict`, `action` and `readings`.
    gpus: list[Json]
    # The checks that had nothing to read.
    unread: list[str]

    def messages(self, severity: str) -> list[str]:
        return messages(self.findings, severity)


def judge(readings: Readings, rules: Rules) -> Verdict:
    details = read_details(readings.report)
    links = nvlink.read_active_links(readings.nvlink or "")
    found = [(f"GPU {index}", each) for index, gpu in enumerate(details) for each in _of_gpu(gpu)]
    models = [gpu.get("product_name") for gpu in details]
    found += [(f"GPU {index}", each) for index, each in nvlink.judge_links(models, links)]
    found += [*_missing(readings, details), *_logged(readings, details, rules)]
    found = [(subject, each) for subject, each in found if not rules.ignores(each.check)]

    unread = [
        check for check, paths in FIELDS.items() if not any(_states(at(gpu, *p)) for gpu in details for p in paths)
    ]
    unread += ["nvlink"] * (not links) + ["xid", "sxid"] * (readings.events is None) + ["count"] * (not readings.counts)
    gpus = [
        _summary(gpu, links.get(index), [each for subject, each in found if subject == f"GPU {index}"])
        for index, gpu in enumerate(details)
    ]
    return Verdict(grouped(found), gpus, [check for check in unread if not rules.ignores(check)])


def is_fabric_starting(details: Sequence[Json]) -> bool:
    return any(at(gpu, "fabric", "state") == "In Progress" for gpu in details)


def _summary(gpu: Json, links: int | None, findings: Collection[Finding]) -> Json:
    return {
        **verdict_on(findings),
        "readings": {
            "pci": gpu.get("id"),
            "temperature_c": at(gpu, "temperature", "gpu_temp"),
            "uncorrectable_errors": _uncorrectable(at(gpu, "ecc_errors", "volatile")),
            "remapped_rows": at(gpu, "remapped_rows", "remapped_row_unc"),
            "link_width": at(gpu, "pci", "pci_gpu_link_info", "link_widths", "current_link_width"),
            "nvlinks": links,
        },
    }


def _missing(readings: Readings, details: Sequence[Json]) -> Iterator[tuple[str, Finding]]:
    unreachable = list(UNREACHABLE.finditer(readings.report))
    for line in unreachable:
        yield (
            f"GPU {xids.bus_address(line[1])}",
            Finding("lost", True, "cannot be reached by the driver", REBOOT, line[0]),
        )
    shown = len(details) + len(unreachable)
    for source, count in readings.counts.items() if details else ():
        if shown < count:
            text = f"shows {counted(shown, 'GPU')}, and {source} has {count}"
            yield "The driver", Finding("count", True, text, REBOOT, f"{shown} in the report")


def _logged(readings: Readings, details: Sequence[Json], rules: Rules) -> Iterator[tuple[str, Finding]]:
    indexes = {xids.bus_address(gpu["id"]): index for index, gpu in enumerate(details) if _has_address(gpu)}
    for event in readings.events or ():
        index = indexes.get(event.pci)
        is_sound = index is not None and details[index].get("gpu_recovery_action") == "None"
        if finding := xids.judge_event(event, readings.uptime, is_sound, rules.xid_actions):
            yield f"{'NVSwitch' if event.is_switch else 'GPU'} {event.pci if index is None else index}", finding


def _has_address(gpu: Json) -> bool:
    return bool(re.match(xids.ADDRESS, gpu.get("id") or ""))


def _of_gpu(gpu: Json) -> Iterator[Finding]:
    yield from (*_memory(gpu), *_fabric(gpu), *_recovery(gpu), *_condition(gpu))


def _memory(gpu: Json) -> Iterator[Finding]:
    if count := _uncorrectable(at(gpu, "ecc_errors", "volatile")):
        text = f"had uncorrectable ECC errors since the driver loaded ({count})"
        yield Finding("ecc", True, text, RESET, f"ecc_errors/volatile has {count} uncorrectable")
    elif count := _uncorrectable(at(gpu, "ecc_errors", "aggregate")):
        text, evidence = f"had uncorrectable ECC errors in the past ({count})", f"ecc_errors/aggregate has {count}"
        yield Finding("ecc_history", False, text, NONE, evidence, "Watch for more.")
    for path, check, action, text in (
        ("ecc_errors/aggregate/sram_threshold_exceeded", "ecc", REPLACE, "is over its limit of SRAM errors"),
        ("ecc_errors/unrepairable_memory", "ecc", REPLACE, "has memory that it cannot repair"),
        ("remapped_rows/remapped_row_failure", "row_remapping", REPLACE, "failed to remap a row of memory"),
        ("remapped_rows/remapped_row_pending", "row_remapping", RESET, "has a row of memory that awaits remapping"),
        ("retired_pages/pending_retirement", "retired_pages", REBOOT, "has a page of memory that awaits retirement"),
        ("retired_pages/pending_blacklist", "retired_pages", REBOOT, "has a page of memory that awaits retirement"),
        ("ecc_errors/channel_repair_pending", "recovery", REBOOT, "has a repair pending"),
        ("ecc_errors/tpc_repair_pending", "recovery", REBOOT, "has a repair pending"),
    ):
        if at(gpu, *path.split("/")) == "Yes":
            yield Finding(check, True, text, action, f"{path} is Yes")


def _fabric(gpu: Json) -> Iterator[Finding]:
    state, status, health = (at(gpu, "fabric", key) for key in ("state", "status", "health"))
    evidence = f"fabric/state is {state}, and fabric/status is {status}"
    advice = "Read 'journalctl -u nvidia-fabricmanager'; its version must be the driver's."
    if state in ("Not Started", "In Progress"):
        yield Finding("fabric", True, f"has not joined the NVLink fabric ({state})", REBOOT, evidence, advice)
    elif state == "Completed" and status not in ("Success", None):
        yield Finding("fabric", True, f"failed to join the NVLink fabric ({status})", REBOOT, evidence, advice)
    elif at(health, "summary") == "Unhealthy":
        yield Finding("fabric", True, "calls its NVLink fabric unhealthy", REBOOT, f"fabric/health is {health}", advice)
    elif at(health, "bandwidth") == "Degraded":
        advice = "See 'nvidia-smi nvlink -s'."
        yield Finding("fabric", False, "has reduced NVLink bandwidth", NONE, f"fabric/health is {health}", advice)


def _recovery(gpu: Json) -> Iterator[Finding]:
    if _mentions(gpu, "GPU is lost"):
        yield Finding("lost", True, "is lost to the driver", REBOOT, "its fields say 'GPU is lost'")
    asked = str(gpu.get("gpu_recovery_action"))
    if re.search("Reset|Reboot|Drain", asked):
        action = REBOOT if "Reboot" in asked else RESET
        yield Finding("recovery", True, f"asks for recovery ({asked})", action, f"gpu_recovery_action is {asked}")
    elif at(gpu, "reset_status", "reset_required") == "Yes" or _mentions(gpu, "GPU requires reset"):
        yield Finding("recovery", True, "asks for recovery (Reset)", RESET, "its report says that it requires a reset")


def _condition(gpu: Json) -> Iterator[Finding]:
    licence = str(at(gpu, "vgpu_software_licensed_product", "license_status"))
    if at(gpu, "gpu_virtualization_mode", "virtualization_mode") == "VGPU" and licence.startswith("Unlicensed"):
        text, advice = "is a vGPU with no licence, which NVIDIA slows down", "Read 'journalctl -u nvidia-gridd'."
        yield Finding("licence", True, text, NONE, f"license_status is {licence}", advice)
    if active := slowdowns(gpu):
        advice = "If that lasts, check cooling and power."
        yield Finding("throttling", False, f"is slowed by {some(active)}", NONE, f"{some(active)} is Active", advice)
    widths = at(gpu, "pci", "pci_gpu_link_info", "link_widths")
    now, most = at(widths, "current_link_width"), at(widths, "max_link_width")
    if isinstance(now, int) and isinstance(most, int) and now < most:
        text, advice = (
            f"has a PCIe link of x{now} out of x{most}",
            "That is usual in clouds; elsewhere, check the slot.",
        )
        yield Finding("pcie", False, text, NONE, f"current_link_width is {now}x", advice)


def _uncorrectable(counts: object) -> int | None:
    """Add up the uncorrectable errors, or return None if the report gives no number for any."""
    groups = counts.items() if isinstance(counts, dict) else ()
    found = [value for name, value in groups if "_uncorrectable" in name] + [at(counts, "double_bit", "total")]
    numbers = [value for value in found if isinstance(value, int)]
    return sum(numbers) if numbers else None


def _states(node: object) -> bool:
    return any(map(_states, node.values())) if isinstance(node, dict) else node is not None


def _mentions(node: object, text: str) -> bool:
    return any(_mentions(each, text) for each in node.values()) if isinstance(node, dict) else node == text
