"""The roles that act on one host: nvidia_driver, nvidia_toolkit and validate_host."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json, dig
from ...module_utils._gpu.findings import DCGM, LOAD, REPORT, messages, outcome
from .._plan.notes import latest, note
from .._plan.session import Session
from .._settings.reading import Settings, named_options, role_options
from .._task.task import Call, Failed, Task
from .._validation.verdict import judge_readings, load_baseline, load_speeds, save_baseline
from .host_state import inspect_host

# Gives a result of nvidia_gpu_info that has already been taken.
Reading = Callable[[], Json]

HEALTH_RULES = ("ignore_health", "xid_actions")
# These prove the GPUs whether or not anything has changed.
LOADING_PLAYBOOKS = ("validate", "validate_hosts", "verify_rebuild", "repair")


def pin_driver(task: Task) -> Json:
    return task.on_host("nvidia_driver", _driver_options(task))


def _driver_options(task: Task) -> Json:
    options = role_options(task.value, "nvidia_driver")
    if is_unused_vm(task):
        # Its image's driver may go, unless the user has said no.
        written = task.variables_of(task.host)
        options |= {
            each: True for each in ("allow_reboot", "allow_uninstall") if f"nvidia_driver_{each}" not in written
        }
    return options


def pin_toolkit(task: Task, driver: Json | None = None) -> Json:
    """Run nvidia_toolkit. In check mode the driver's result tells it which driver the host is about to get."""
    driver = task.value("nvidia_driver_result") if driver is None else driver
    options = role_options(task.value, "nvidia_toolkit") | {"next_driver_version": dig(driver, "next_version") or None}
    return task.on_host("nvidia_toolkit", options)


def pin_host(task: Task) -> Json:
    """Pin whichever of the driver and the toolkit the host declares, and return each one's result."""
    results = {"driver": pin_driver(task)} if pins_driver(task.value) else {}
    if pins_toolkit(task.value):
        results["toolkit"] = pin_toolkit(task, results.get("driver", {}))
    return results


def plan_host(task: Task, with_reading: bool) -> tuple[Json, Reading | None]:
    """Return what `pin_host` would in check mode, and the GPUs' reading if no change is to come before it."""
    value, probe = task.value, not task.check_mode
    calls = [Call("nvidia_driver", _driver_options(task), probe)] * pins_driver(value)
    calls += [Call("nvidia_toolkit", role_options(value, "nvidia_toolkit"), probe)] * pins_toolkit(value)
    calls += [Call("nvidia_gpu_info", _validation_options(value))] if with_reading else []
    answers = task.together_on_host("_nvidia_host", calls) if calls else {}
    reading = answers.pop("nvidia_gpu_info", None)
    return {module.removeprefix("nvidia_"): answer() for module, answer in answers.items()}, reading


def is_unused_vm(task: Task) -> bool:
    """Say whether the host is a VM that this run has rented, and that nobody has used."""
    return bool(latest(f"vm {task.host}").get("is_unused"))


def pins_driver(value: Settings) -> bool:
    return value("nvidia_driver_version") is not None or value("nvidia_driver_state") == "absent"


def pins_toolkit(value: Settings) -> bool:
    return value("nvidia_toolkit_version") is not None or value("nvidia_toolkit_state") == "absent"


def validate_host(
    task: Task,
    earlier: Iterable[Json | None] | None = None,
    screen: Callable[[list[Json]], list[Json]] | None = None,
    reading: Reading | None = None,
) -> Json:
    """Read and judge the host's GPUs. In check mode it defers if the `earlier` results have only planned a change.

    `screen` is given the GPUs, and returns further findings about them.
    """
    value = task.value
    earlier = map(value, ("nvidia_driver_result", "nvidia_toolkit_result")) if earlier is None else earlier
    has_changed = any(dig(each, "changed") for each in earlier)
    host = reading() if reading else task.on_host("nvidia_gpu_info", _validation_options(value))
    if task.check_mode and (not host["driver_installed"] or has_changed):
        if not Session.current().collects:
            task.say("would validate the GPUs once the driver and the toolkit are in place [deferred]")
        return host
    screened = screen(host["gpus"]) if screen and host["gpus"] else []
    host |= {"health": host["health"] + screened, "problems": host["problems"] + messages(screened, "fail")}
    wanted = load_baseline(value("validate_host_baseline"))
    verdict = judge_readings(host, value("validate_host_rules"), wanted, value("validate_host_baseline_ignore"))
    for caution in verdict["cautions"]:
        task.warn(caution)
    is_fresh = has_changed or task.changes or latest(f"vm {task.host}").get("is_new")
    level = value("validate_host_level") or (LOAD if is_fresh or task.playbook in LOADING_PLAYBOOKS else REPORT)
    loaded = load_test(task, host, level) if level != REPORT and not verdict["problems"] else {}
    host |= {"load_test": loaded or None, "health": host["health"] + loaded.get("health", [])}
    if problems := verdict["problems"] + loaded.get("problems", []):
        raise Failed(host | verdict | {"problems": problems}, " ".join(problems))
    if path := value("validate_host_save_baseline"):
        place = Path(os.path.expandvars(path)).expanduser()
        diff = save_baseline(place, host["fingerprint"], loaded.get("speeds", {}), task.check_mode)
        task.count({"changed": bool(diff), **({"diff": diff} if diff and task.wants_diff else {})})
    gpus = [gpu | {"driver_version": host["driver_version"]} for gpu in host["gpus"]]
    note("gpus", *(gpu | {"host": task.host} for gpu in gpus))
    note("speeds", *(gpu | {"host": task.host} for gpu in loaded.get("gpus", ())))
    return host | verdict | {"validated_gpus": gpus}


def load_test(task: Task, host: Json, level: str, fleet_speeds: Json | None = None) -> Json:
    """Load the GPUs of a host that nvidia_gpu_info has described, and return the result even if they fail."""
    value = task.value
    if level == DCGM and value("validate_host_dcgm_version") and host["cuda_version"]:
        try:
            pin = {"version": value("validate_host_dcgm_version"), "cuda_version": host["cuda_version"]}
            task.on_host("_nvidia_dcgm", pin)
        except Failed as failure:
            # The test itself then says that the host is busy.
            if failure.result.get("refused") != "busy":
                raise
    if task.check_mode:
        return {}
    options = named_options(value, "validate_host", "duration", "hang_timeout", "dcgm_run", *HEALTH_RULES)
    options |= {"level": level, "speeds": (fleet_speeds or {}) | load_speeds(value("validate_host_baseline"))}
    options["if_not_tested"] = "fail" if value("validate_host_level") in (LOAD, DCGM) else "warn"
    options["slurm_node"] = value("gpu_repair_slurm_node")
    node, connection = inspect_host(task)[0], value("rolling_connection")
    if node and not connection:
        cause = f"a pod could land on the Kubernetes node {node} meanwhile. Name its cluster in rolling_connection"
        return _not_tested(task, f"{cause}, or set rolling_drain to 'never'", options["if_not_tested"] == "fail")
    try:
        if node and (users := task.on_controller("_load_fence", connection | {"node": node})["users"]):
            return _not_tested(task, f"{some(users, limit=3)} may use a GPU", is_problem=False)
        result = task.on_host("nvidia_load_test", options)
    except Failed as failure:
        if "status" not in (result := failure.result):
            raise
    finally:
        if node:
            task.on_controller("_load_fence", connection | {"node": node, "state": "absent"})
    return {key: result[key] for key in ("status", "reason", "health", "gpus", "pairs", "speeds", "problems")}


def _not_tested(task: Task, cause: str, is_problem: bool) -> Json:
    message = f"The load test did not run: {cause}."
    if not is_problem:
        task.warn(message)
    return outcome([], cause) | {"gpus": [], "pairs": [], "speeds": {}, "problems": [message] * is_problem}


def _validation_options(value: Settings) -> Json:
    given = partial(named_options, value, "validate_host")
    expected = given("gpu_count", "gpu_model", "gpu_memory_mib", "driver_version", "toolkit_version", "engines")
    container = given("image", "pull", "workload_image", "workload_command")
    container["timeout"] = value("validate_host_container_timeout")
    return {
        "expect": expected,
        **given(*HEALTH_RULES),
        "container_test": container if value("validate_host_container_test") else None,
    }
