"""The role rolling: pins hosts at once where that interrupts nothing, and otherwise in batches.

Every host is first planned. Those that must wait then take their turns, in the order that `turn_of` gives.
"""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence
from itertools import takewhile

from ...module_utils._core.errors import FleetError, NotAllowed, some
from ...module_utils._core.values import Json, dig
from .._output.commands import consent_flags, limited, this_run_again
from .._output.summary import item
from .._plan.notes import note, notes
from .._plan.session import RECHECKING, Session
from .._settings.reading import named_options
from .._task.task import Failed, Task
from .gpu_vm import lacks_vm
from .host_state import inspect_host, run_script
from .hosts import Reading, is_unused_vm, pin_host, plan_host
from .new_vms import validate_or_rent_again
from .rolling_rules import (
    RECORD_PATH,
    RollRecord,
    batch_sizes,
    batches_of,
    is_disruptive,
    needs_of,
    obstacles,
    reason_to_stop,
)

# Where a host stands in the roll.
UNREAD, STUCK, READ, QUEUED, CHANGING, DONE = "unread", "stuck", "read", "queued", "changing", "done"


def pin_or_queue(task: Task) -> Json:
    """Plan the host's change. Make it now if it interrupts nothing, and otherwise queue the host for a batch."""
    value, roll = task.value, {"roll": task.play_id}
    if lacks_vm(task.host):
        return roll | {"skipped": True}
    _stand(task, UNREAD)
    sizes = batch_sizes(value("rolling_batches"))
    node, record = inspect_host(task)
    _stand(task, STUCK if record else READ)

    # A VM that this run has rented is read later, together with the journal's list of bad GPUs.
    is_read_now = _has_driver(task) and not (record or is_unused_vm(task))
    results, reading = plan_host(task, with_reading=is_read_now)
    if record or is_disruptive(list(results.values())):
        _require_clear_way(task, list(results.values()), node)
        _stand(task, QUEUED, unfinished=bool(record), uncordon=bool(record and record.uncordon), node=node, sizes=sizes)
        return roll | results
    if not task.check_mode and any(result["changed"] for result in results.values()):
        results = pin_host(task)
    elif not task.check_mode:
        for result in results.values():
            task.count(result)
    return roll | results | _validate(task, results, reading)


def change_in_turn(task: Task) -> Json:
    """Drain a queued host, change it, validate it, and put it back in service."""
    if reason := _reason_to_stop(task):
        return _leave_untouched(task, reason)
    own = _queued(task.play_id, task.play_hosts)[task.host]
    _stand(task, CHANGING)
    node, was_begun = own["node"], own["unfinished"]
    # A node that somebody else had cordoned stays so.
    is_ours = own["uncordon"] or bool(
        node and not _set_node(task, node, "cordoned", probe=True)["nodes"][0]["cordoned"]
    )
    # Before the drain, so that a run that is killed leaves no cordon without an owner.
    _record(task, RollRecord(node, is_ours))
    try:
        if node:
            _set_node(task, node, "drained")
    except Failed as failure:
        # A drain that fails lifts its own cordon, unless the cluster has stopped answering.
        if not (was_begun or failure.result.get("cleanup_failed")):
            _record(task, None)
        raise Failed(failure.result, f"{failure} This run has not changed the host.") from None
    if task.check_mode:
        if node and is_ours and not own["uncordon"]:
            task.say(f"would uncordon node {node} once the host is valid [deferred]")
        results = {key: task.variables["__rolling"].get(key, {}) for key in ("driver", "toolkit")}
    else:
        results = _pin_drained(task, node if is_ours else None, was_begun)
    results = {key: result for key, result in results.items() if result}
    results |= _validate(task, results)
    if node and is_ours:
        _set_node(task, node, "uncordoned")
    _record(task, None)
    _stand(task, DONE)
    return {"roll": task.play_id} | results


def rounds_of(roll: str, host: str, hosts: Sequence[str]) -> list[str]:
    """List the rounds that a host must go through. Unfinished hosts have one of their own, before the rest."""
    queued = _queued(roll, hosts)
    return list(dict.fromkeys(_round(each) for each in sorted(queued.values(), key=_round))) if host in queued else []


def turn_of(roll: str, host: str, hosts: Sequence[str], in_round: str) -> list[str]:
    """Name the host's batch, if it falls in this round."""
    batches = _batches(roll, hosts)
    [number] = (number for number, batch in enumerate(batches, 1) if host in batch)
    label = f"{number} of {len(batches)}: {some(batches[number - 1], limit=5)}"
    return [label] if _round(_queued(roll, hosts)[host]) == in_round else []


def _pin_drained(task: Task, our_node: str | None, was_begun: bool) -> Json:
    changed_before = task.changes
    try:
        return pin_host(task)
    except Failed as failure:
        # A job began after the plan. Left on record, this untouched host would hold up every later roll.
        if failure.result.get("refused") == "busy" and task.changes == changed_before and not was_begun:
            if our_node:
                _set_node(task, our_node, "uncordoned")
            _record(task, None)
        raise


def _has_driver(task: Task) -> bool:
    return bool(task.value("nvidia_driver_state") != "absent")


def _validate(task: Task, results: Json, reading: Reading | None = None) -> Json:
    return {"validation": validate_or_rent_again(task, results.values(), reading)} if _has_driver(task) else {}


def _require_clear_way(task: Task, results: Sequence[Json], node: str | None) -> None:
    """Refuse a change that would stop halfway. A plan still lists it, since an approval can give what it lacks."""
    if task.strategy in ("free", "host_pinned"):
        raise FleetError(
            f"With the strategy {task.strategy} no host waits for the canary. Give the play strategy: linear."
        )
    has_connection = bool(task.value("rolling_connection"))
    # No approval supplies a connection.
    if Session.current().mode == RECHECKING and (lack := obstacles([], node, has_connection)):
        raise FleetError(" ".join(lack))
    if found := " ".join(obstacles(results, node, has_connection)):
        if not task.check_mode:
            raise NotAllowed(f"Leaving {task.host} untouched. {found}", sorted(needs_of(results)))
        command = this_run_again(task.playbook, *consent_flags(needs_of(results)))
        task.attention(f"As things stand, a real run would leave the host untouched. {found}", command)


def _reason_to_stop(task: Task) -> str:
    """Say why the host's batch must not begin. The text is empty if every earlier batch has succeeded."""
    states = {entry["host"]: entry["state"] for entry in notes(f"roll {task.play_id}")}
    batches = _batches(task.play_id, task.play_hosts)
    earlier = [host for batch in takewhile(lambda batch: task.host not in batch, batches) for host in batch]
    unread, stuck = ([host for host, state in states.items() if state == each] for each in (UNREAD, STUCK))
    failed = [host for host in earlier if states[host] == CHANGING]
    return reason_to_stop(
        failed or ([] if unread or stuck else [h for h in earlier if states[h] != DONE]), unread, stuck
    )


def _leave_untouched(task: Task, reason: str) -> Json:
    """Have the summary name the host. In a play of the user's it fails, so that no later task counts on the change."""
    if not task.playbook:
        raise FleetError(f"{reason} This host is untouched.")
    # The command is not limited to these hosts, since it must meet the failed one first.
    command = limited(this_run_again(task.playbook), [task.variables.get("ansible_limit") or ""])
    note("attention", item(task.host, f"Left untouched. {reason}", command, limit=False))
    return {"roll": task.play_id}


def _stand(task: Task, state: str, **details: object) -> None:
    note(f"roll {task.play_id}", {"host": task.host, "state": state, **details})


def _queued(roll: str, hosts: Sequence[str]) -> dict[str, Json]:
    """Return what was noted of each queued host, in the play's order."""
    # A host is unread again when the role runs a second time in one play.
    entries = {each["host"]: each for each in notes(f"roll {roll}") if each["state"] in (UNREAD, QUEUED)}
    return {host: entries[host] for host in hosts if dig(entries, host, "state") == QUEUED}


def _batches(roll: str, hosts: Sequence[str]) -> list[list[str]]:
    queued = _queued(roll, hosts)
    unfinished, waiting = ([host for host in queued if queued[host]["unfinished"] is each] for each in (True, False))
    return batches_of(unfinished, waiting, queued[waiting[0]]["sizes"] if waiting else ())


def _round(entry: Json) -> str:
    return "unfinished" if entry["unfinished"] else "waiting"


def _set_node(task: Task, node: str, state: str, probe: bool = False) -> Json:
    options = {"names": [node], "state": state, **named_options(task.value, "rolling", "when_busy", "wait_timeout")}
    return task.on_controller("k8s_node_drain", task.value("rolling_connection") | options, probe)


def _record(task: Task, record: RollRecord | None) -> None:
    """Keep the record of an unfinished change on the host, or remove it."""
    if task.check_mode:
        return
    if record is None:
        run_script(task, f"rm -f {RECORD_PATH}", f"remove {RECORD_PATH}")
        return
    # Through the shell, which costs no module, and synced, since it must outlast a reboot that goes wrong.
    draft, directory = f"{RECORD_PATH}.new", posixpath.dirname(RECORD_PATH)
    write = f"mkdir -p {directory} && printf '%s\\n' {shlex.quote(record.text())} > {draft}"
    run_script(task, f"{write} && sync {draft} && mv {draft} {RECORD_PATH} && sync {directory}", f"write {RECORD_PATH}")
