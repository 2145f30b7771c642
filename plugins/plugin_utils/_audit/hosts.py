"""Judges a GPU host's pins and health. Pure."""

from __future__ import annotations

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from ...module_utils._gpu.findings import faults_in, messages
from ...module_utils._host.repair.plan import RECORD_PATH
from .._output.commands import playbook
from .model import CRITICAL, UNKNOWN, WARNING, Member, Tally

# A host's states, the worst first.
UNHEALTHY, OFF_PIN, REBOOT, UNREAD, FINE = STATES = ("unhealthy", "off pin", "awaits reboot", "unknown", "ok")
SUBJECTS = {"driver": "driver", "toolkit": "container toolkit"}


def judge_host(tally: Tally, host: Member) -> Json:
    """Judge a host, and return its row of the report's grid."""
    earlier = len(tally.findings)
    pins = tally.read(host, "pins", "the host's pins")
    # The role leaves the GPUs out on a host that is down, which is a finding already, or that is to have no driver.
    left_out = host.readings.get("gpus", {"skipped": not pins}).get("skipped")
    gpus = None if left_out else tally.read(host, "gpus", "the host's GPUs")
    if pins:
        for key, noun in SUBJECTS.items():
            if pins[key]:
                _judge_pin(tally, host, noun, pins[key])
        if pins["reboot_reason"]:
            command = playbook("site", "--tags", "hosts", "-e", "gpufleet_allow_reboot=true")
            message = f"The host awaits a reboot: {pins['reboot_reason']}."
            tally.find(WARNING, "reboot_required", host.host, message, command, host.host)
        elif pins["reboot_requested"]:
            message = (
                "A package has left /run/reboot-required, and site does not reboot for that. "
                "When the host is idle, reboot it yourself, and then validate it."
            )
            tally.find(WARNING, "reboot_required", host.host, message, playbook("validate"), host.host)
    if gpus:
        _judge_gpus(tally, host, gpus, excused=bool(pins and pins["reboot_reason"]))

    found = {(each.check, each.severity) for each in tally.findings[earlier:]}
    signs = {
        UNHEALTHY: ("unhealthy_gpu", CRITICAL) in found or (gpus and gpus["in_repair"]),
        OFF_PIN: ("off_pin", WARNING) in found,
        REBOOT: ("reboot_required", WARNING) in found,
        UNREAD: ("unread", UNKNOWN) in found,
    }
    return {
        "host": host.host,
        "state": next((state for state, shows in signs.items() if shows), FINE),
        "driver": gpus and (gpus["driver_version"] or "none"),
        "toolkit": gpus and (gpus["toolkit_version"] or "none"),
        "kernel": gpus and gpus["fingerprint"]["kernel"],
        "pinned_driver": pins and pins["driver"] and pins["driver"]["declared_version"],
        "pinned_toolkit": pins and pins["toolkit"] and pins["toolkit"]["declared_version"],
        "gpus": len(gpus["gpus"]) if gpus and gpus["gpus"] is not None else None,
    }


def with_slow_hosts(rows: list[Json], tally: Tally) -> list[Json]:
    """Mark the slow hosts unhealthy. Only the whole fleet's load tests tell which those are."""
    slow = {each.subject for each in tally.findings if each.check == "slow_gpu"}
    return [row | {"state": UNHEALTHY} if row["host"] in slow else row for row in rows]


def _judge_pin(tally: Tally, host: Member, noun: str, pin: Json) -> None:
    wanted, converge = pin["declared_version"], playbook("site", "--tags", "hosts")
    if pin["versions"] != [wanted]:
        drift = f"The {noun} is {some(pin['versions']) or 'not installed'}, and its pin is {wanted}."
        # A driver that is loaded gives way to another only through a reboot.
        if noun == SUBJECTS["driver"] and pin["versions"]:
            converge = playbook("site", "--tags", "hosts", "-e", "gpufleet_allow_reboot=true")
        tally.find(WARNING, "off_pin", host.host, drift, converge, host.host)
    elif not pin["held"]:
        drift = f"The {noun} is at {wanted} but not held there, so an upgrade can move it."
        tally.find(WARNING, "off_pin", host.host, drift, converge, host.host)
    if pin["downloadable"] is None:
        tally.unknown(host, f"the {noun}'s repository", pin["why_not"])
    elif not pin["downloadable"]:
        message = f"A rebuild cannot succeed. {pin['why_not']} Change the pin, or point it at a mirror."
        tally.find(
            CRITICAL, "pin_unavailable", host.host, message, playbook("site", "--tags", "hosts", "--check"), host.host
        )


def _judge_gpus(tally: Tally, host: Member, found: Json, excused: bool) -> None:
    """Judge the GPUs' health. With no driver, or before its reboot, it is unknown: nvidia-smi fails on sound GPUs."""
    validate = playbook("validate")
    for message in messages(found["lost_gpus"], "fail"):
        tally.find(CRITICAL, "unhealthy_gpu", host.host, message, playbook("repair"), host.host)
    has_no_driver = found["gpus"] is None and (excused or not found["driver_installed"])
    if found["in_repair"] is None:
        tally.unknown(host, "the repair's record", f"{RECORD_PATH} is damaged, or from a later version.")
    elif found["in_repair"] and not found["lost_gpus"] and (has_no_driver or not found["problems"]):
        message = "The host is out of service for a repair. A passed load test brings it back."
        tally.find(WARNING, "unhealthy_gpu", host.host, message, playbook("repair"), host.host)
    if has_no_driver:
        tally.unknown(host, "the GPUs' health", "no working driver is loaded.")
        return
    repairable = messages(faults_in(found["health"]), "fail")
    for problem in found["problems"]:
        command = playbook("repair") if problem in repairable else validate
        tally.find(CRITICAL, "unhealthy_gpu", host.host, problem, command, host.host)
    if last := found["last_load_test"]:
        tally.load_tests[host.host] = last
        for message in (each for each in messages(last["health"], "fail") if each not in found["problems"]):
            text = f"In the load test of {last['at']}: {message}"
            tally.find(CRITICAL, "unhealthy_gpu", host.host, text, playbook("repair"), host.host)
    for message in (each["message"] for each in found["health"] if each["severity"] == "warn"):
        tally.find(WARNING, "unhealthy_gpu", host.host, message, validate, host.host)
