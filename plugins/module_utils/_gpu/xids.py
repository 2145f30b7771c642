"""Reads the errors that the driver and the NVSwitches write to the kernel's log, and judges them. Pure.

The actions are the immediate ones of NVIDIA's Xid catalogue.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from .._core.options import as_choice, as_whole, read
from .._core.values import Json
from .findings import ACTIONS, NONE, REBOOT, RESET, Finding

ADDRESS = r"(?:[0-9A-Fa-f]{4,8}:)?[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}"
EVENT = re.compile(rf"(?P<kind>S?Xid) \((?:PCI:)?(?P<pci>{ADDRESS})[^)]*\): (?P<code>\d{{1,6}})(?P<rest>.*)")
# A GPU can leave the bus with no Xid. One form of that message runs over three lines.
OFF_THE_BUS = re.compile(rf"NVRM: (?:GPU|GPU at|The NVIDIA GPU) ({ADDRESS}).{{0,200}}fallen off the bus")
LONG_FORM = re.compile(r"(NVRM: The NVIDIA GPU .*)\n(.*)\n(.*fallen off the bus)")
DRIVER_LOADED = "NVRM: loading NVIDIA"
SECONDS = re.compile(r"\[ *(\d{1,12})\.\d+\]")
FELL_OFF, NAMES_ACTION, BLACKWELL_NVLINK = 79, 154, range(144, 151)
# For this long an error stands even if the driver says that the GPU needs nothing.
RECENT_SECONDS = 2 * 3600

FATAL = {
    46: (RESET, "it stopped processing"),
    48: (RESET, "a double-bit ECC error"),
    54: (REBOOT, "its auxiliary power is missing"),
    62: (RESET, "a halt of its microcontroller"),
    64: (RESET, "a failure to remap memory"),
    74: (RESET, "an NVLink error"),
    FELL_OFF: (REBOOT, "it fell off the bus"),
    95: (RESET, "an uncontained memory error"),
    110: (RESET, "a security fault"),
    119: (RESET, "a time-out of its firmware"),
    120: (RESET, "an error in its firmware"),
    136: (RESET, "a link failed to train"),
    140: (RESET, "an ECC error that it could not recover from"),
    143: (RESET, "it failed to initialise"),
    151: (REBOOT, "a failed key rotation"),
    155: (RESET, "a link went down"),
    156: (RESET, "a resource was retired"),
    158: (RESET, "a fatal time-out"),
}
# A program's own errors, which the next program does not meet.
APPLICATIONS = (13, 31, 43, 45)
# Bits 0, 23 and 30 of the first word of an Xid 74 report nothing that needs action.
HARMLESS_NVLINK_BITS = 1 | 1 << 23 | 1 << 30


@dataclass(frozen=True)
class Event:
    """The errors of one kind on one device, of which `line` is the last."""

    pci: str
    code: int
    line: str
    is_switch: bool = False
    count: int = 1
    # Since the boot. None if the log has no times.
    seconds: int | None = None
    # The driver has since been loaded again, or has said that the GPU is recovered.
    cleared: bool = False

    @property
    def name(self) -> str:
        return f"{'SXid' if self.is_switch else 'Xid'} {self.code}"

    def describe(self) -> Json:
        return {key: getattr(self, key) for key in ("pci", "code", "count", "is_switch", "cleared", "line")}


def bus_address(text: str) -> str:
    """Spell a PCI address one way, as 0000:9b:00. The log and the report spell it differently."""
    *domain, bus, device = text.lower().partition(".")[0].split(":")
    return f"{int(domain[0] if domain else '0', 16):04x}:{bus}:{device}"


def read_events(kernel_log: str) -> list[Event]:
    # A fatal error stays apart from a later harmless one of the same code.
    events: dict[tuple[str, str, bool], Event] = {}
    for line in LONG_FORM.sub(r"\1 \2 \3", kernel_log).splitlines():
        event = _event_in(line) if "Xid" in line or "NVRM" in line else None
        is_recovered = event is not None and event.code == NAMES_ACTION and _named_action(event.line) == NONE
        for key, old in events.items() if is_recovered or DRIVER_LOADED in line else ():
            events[key] = replace(old, cleared=old.cleared or event is None or event.pci == old.pci)
        if event and not is_recovered:
            key = (event.pci, event.name, _meaning(event)[0] == NONE)
            events[key] = replace(event, count=events[key].count + 1) if key in events else event
    return list(events.values())


def after_reset(events: Iterable[Event], seconds: float) -> list[Event]:
    """Clear the errors that a reset at this time since the boot has cured. Not every driver logs that itself."""
    return [
        replace(each, cleared=True)
        if each.seconds is not None and each.seconds <= seconds and _meaning(each)[0] != REBOOT
        else each
        for each in events
    ]


def parse_actions(given: Mapping[object, object] | None) -> dict[int, str]:
    """Read the user's own action for each of some codes."""
    return {
        read("xid_actions: a code", as_whole, code): read(f"xid_actions.{code}", _action, action)
        for code, action in (given or {}).items()
    }


def judge_event(event: Event, uptime: float | None, is_sound: bool, actions: Mapping[int, str]) -> Finding | None:
    """Judge one kind of error. `is_sound` says that the driver reports, now, that its GPU needs no recovery."""
    action, meaning = _meaning(event)
    if event.code in actions:
        action, meaning = actions[event.code], meaning or "xid_actions names it"
    check = f"{'sxid' if event.is_switch else 'xid'}_{event.code}"
    if event.cleared or (action == NONE and (event.code in actions or event.code in APPLICATIONS)):
        return None
    if action == NONE:
        return Finding(check, False, f"logged {event.name}", NONE, event.line, "If jobs fail, read it in 'dmesg'.")
    is_old = uptime is not None and event.seconds is not None and uptime - event.seconds > RECENT_SECONDS
    if is_old and is_sound:
        return Finding(
            check, False, f"logged {event.name} hours ago, and has recovered", NONE, event.line, "Watch for more."
        )
    return Finding(check, True, f"logged {event.name}: {meaning}", action, event.line)


def _action(value: object) -> str:
    return as_choice(value, ACTIONS)


def _event_in(line: str) -> Event | None:
    moment = SECONDS.match(line)
    seconds, shown = int(moment[1]) if moment else None, line.strip()[:300]
    if found := EVENT.search(line):
        return Event(bus_address(found["pci"]), int(found["code"]), shown, found["kind"] == "SXid", seconds=seconds)
    if found := OFF_THE_BUS.search(line):
        return Event(bus_address(found[1]), FELL_OFF, shown, seconds=seconds)
    return None


def _meaning(event: Event) -> tuple[str, str]:
    """Return the action that an error calls for, and what it means if that is not NONE."""
    is_fatal = bool(re.search(r"(?<![\w-])Fatal\b", event.line))
    if event.is_switch:
        return (REBOOT, "a fatal error") if is_fatal else (NONE, "")
    if event.code in BLACKWELL_NVLINK:
        return (RESET, "a fatal NVLink error") if is_fatal else (NONE, "")
    if event.code == NAMES_ACTION:
        return _named_action(event.line), "the driver asks for its recovery"
    word = re.search(r"\((0x[0-9A-Fa-f]{1,8})", event.line) if event.code == 74 else None
    if word and (bits := int(word[1], 16)) and not bits & ~HARMLESS_NVLINK_BITS:
        return NONE, ""
    return FATAL.get(event.code, (NONE, ""))


def _named_action(line: str) -> str:
    wanted = line.rpartition(" to ")[2]
    return NONE if "(None)" in wanted else REBOOT if "Reboot" in wanted else RESET
