"""The rules of a roll: which hosts it takes, which wait for a batch, and what stops it. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass

from ...module_utils._core.errors import FleetError, some
from ...module_utils._core.steps import DISRUPTIVE
from ...module_utils._core.values import Json
from .._inventory.providers import CLUSTER_GROUPS

RECORD_PATH = "/var/lib/gpufleet/rolling.json"
RECORD_FORMAT = 1


@dataclass(frozen=True)
class RollRecord:
    """A host's record of a change, kept from before the drain until after the uncordon so that a rerun can finish."""

    node: str | None = None
    # False if somebody else had cordoned the node.
    uncordon: bool = False

    @classmethod
    def parse(cls, text: str) -> RollRecord:
        try:
            fields = json.loads(text)
            if fields["format"] == RECORD_FORMAT:
                return cls(fields["node"], fields["uncordon"])
        except (ValueError, KeyError, TypeError):
            pass
        raise FleetError(
            f"{RECORD_PATH} shows an unfinished change, but this version cannot read it. "
            "Check the host and its node's cordon, delete that file, then run again."
        )

    def text(self) -> str:
        return json.dumps({"format": RECORD_FORMAT, **asdict(self)})


def is_host_list(sources: Sequence[str]) -> bool:
    """Say whether the inventory is only hosts that were named on the command line."""
    return all("," in source for source in sources)


def hosts_to_pin(
    hosts: Sequence[str], groups: Mapping[str, Collection[str]], sources: Sequence[str], limited: bool
) -> list[str]:
    """Choose the hosts for pin_driver: those named on the command line, or else an inventory's gpu_hosts."""
    named = is_host_list(sources) or (limited and not groups.get("gpu_hosts"))
    wanted = set(groups.get("all" if named else "gpu_hosts", ()))
    wanted.difference_update(*(groups.get(name, ()) for name in CLUSTER_GROUPS))
    if chosen := [host for host in hosts if host in wanted]:
        return chosen
    raise FleetError(
        "There is no host to pin. Name the hosts, as in -i gpu01,gpu02, with the last comma, "
        "or put them in the inventory's group gpu_hosts. With no such group, choose them with --limit."
    )


def batch_sizes(declared: Sequence[object]) -> list[str]:
    """Check rolling_batches, and return each size as text."""
    sizes = [str(size).strip() for size in declared]
    if not sizes or not all(re.fullmatch(r"[1-9][0-9]*|([1-9][0-9]?|100)%", size) for size in sizes):
        raise FleetError(f"rolling_batches must list counts or percentages above zero, like 1,25%. It is {sizes}.")
    return sizes


def batches_of(unfinished: Sequence[str], waiting: Sequence[str], sizes: Sequence[str]) -> list[list[str]]:
    """Put the queued hosts in order: each unfinished one alone, then the others in batches. The last size repeats."""
    counts = [
        max(1, int(size[:-1]) * (len(unfinished) + len(waiting)) // 100) if size.endswith("%") else int(size)
        for size in sizes
    ]
    batches, rest = [[host] for host in unfinished], list(waiting)
    while rest:
        count = counts.pop(0) if len(counts) > 1 else counts[0]
        batches.append(rest[:count])
        rest = rest[count:]
    return batches


def needs_of(results: Sequence[Json]) -> set[str]:
    """Return the options that the modules' plans lack, or "approval"."""
    steps = [step for result in results for step in result.get("plan", ())]
    needs = {option for step in steps for option in step.get("needs", ())}
    if any(result.get("reboot_required") for result in results) and all(step["action"] != "reboot" for step in steps):
        needs.add("allow_reboot")
    return needs


def is_disruptive(results: Sequence[Json]) -> bool:
    """Say whether a change must wait for a batch. A new kernel must too, though only its reboot interrupts work."""
    reboots = any(result.get("reboot_required") and result.get("loaded_version") for result in results)
    return reboots or any(DISRUPTIVE in step["impact"] for result in results for step in result.get("plan", ()))


def node_to_drain(
    drain: str, declared: str | None, hostname: str, kubelet: bool, record: RollRecord | None
) -> str | None:
    if drain == "never":
        return None
    # The recorded name wins, since that is the node which is cordoned.
    return (record and record.node) or declared or (hostname.lower() if kubelet or drain == "always" else None)


def obstacles(results: Sequence[Json], node: str | None, has_connection: bool) -> list[str]:
    """List what would stop this host halfway through its batch, from the modules' results in check mode."""
    steps = [step for result in results for step in result.get("plan", ())]
    found = []
    if work := [each for step in steps if "when_busy" in step.get("needs", ()) for each in step.get("busy", ())]:
        found.append(
            f"Work may be running: {some(dict.fromkeys(work))}. "
            "Let it finish, or set gpufleet_when_busy to 'wait', or to 'evict' to interrupt it."
        )
    needs = needs_of(results) - {"when_busy"}
    if "allow_reboot" in needs:
        found.append("The change needs a reboot, and the GPUs may not work until then: -e gpufleet_allow_reboot=true.")
    if "approval" in needs:
        found.append("The change goes beyond the approved plan. Make a new one with --check.")
    if "allow_uninstall" in needs:
        found.append("A driver from NVIDIA's .run installer has to be removed: -e nvidia_driver_allow_uninstall=true.")
    others = needs - {"allow_reboot", "allow_uninstall", "approval"}
    found += [f"The change needs {option} to be true." for option in sorted(others)]
    if node and not has_connection:
        found.append(
            f"It is the Kubernetes node {node}, and must be drained. Name its cluster in rolling_connection, "
            "such as {context: prod}, or set rolling_drain to 'never'."
        )
    return found


def reason_to_stop(failed: Collection[str], unread: Collection[str], stuck: Collection[str]) -> str:
    """Say why a roll cannot go on, if it cannot. An earlier run's failure counts, or each rerun would cost a canary."""
    if failed:
        return f"The roll stopped, because {some(failed)} failed. Mend the cause, or declare the old version."
    causes = [f"{some(stuck)} cannot finish an earlier change"] * bool(stuck)
    causes += [f"{some(unread)} could not be read, and an earlier change may be why"] * bool(unread)
    others = ":".join(f"!{host}" for host in (*stuck, *unread))
    advice = f"Mend that, or go on with --limit 'all:{others}'."
    return f"The roll did not start: {', and '.join(causes)}. {advice}" if causes else ""
