"""Judges the VMs that the providers list. Pure."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from ...module_utils._fleet.providers import CLOUDS
from ...module_utils._vm.cloud import Hardware
from .._output.commands import playbook
from .model import CRITICAL, STOPPED, WARNING, Tally, Vm


def judge_vms(tally: Tally, members: Sequence[Vm]) -> None:
    declared = {(seller, each.fleet, each.name): each for each in members for seller in each.sellers or [each.provider]}
    for reader in (each for each in members if each.audited and each.read_by == each.host):
        where = some(each.title() for each in reader.sellers or [reader.provider])
        if not (found := tally.read(reader, reader.provider, f"the VMs on {where}", billed=True)):
            continue
        for provider, why in found.get("unanswered", {}).items():
            tally.unknown(reader, f"the VMs on {provider.title()}", why)
            tally.unread.add(provider)
        live: dict[str, list[str]] = {}
        for vm in (each for each in found["vms"] if each["id"] not in tally.seen):
            provider = vm.get("provider", reader.provider)
            member = declared.get((provider, reader.fleet, vm["name"]))
            # Only a listing of its own kind has read its record.
            if member is None or (member.audited and member.provider == reader.provider):
                tally.seen.add(vm["id"])
                _judge_vm(tally, provider, member, vm)
                if vm["status"] != "terminating":
                    live.setdefault(member.host if member else vm["name"], []).append(vm["id"])
            elif not member.audited:
                tally.seen.add(vm["id"])
        for subject, ids in live.items():
            if len(ids) > 1:
                message = f"The VMs {some(ids)} have one mark, and each bills. Terminate all but one at the provider."
                tally.find(CRITICAL, "twins", subject, message, playbook("site", "--check", "--limit", subject))
        names = {vm["name"] for vm in found["vms"]} | set(found.get("ended_names", ()))
        for member in members:
            if member.read_by == reader.host and member.present and member.name not in names:
                _report_missing(tally, member)


def _report_missing(tally: Tally, member: Vm) -> None:
    """Report a VM that is gone before its time. It is bought again only with consent."""
    first = "set gpu_vm_state: present and " if member.stopped else ""
    message = f"The VM is declared, and does not exist. If its work is done, declare it absent. If not, {first}buy it."
    command = playbook("site", "-e", "gpufleet_allow_replace=true")
    tally.find(WARNING, "missing_vm", member.host, message, command, member.host)


def _judge_vm(tally: Tally, provider: str, member: Vm | None, vm: Json) -> None:
    kind, subject = Hardware.of_request(vm).machine_type, member.host if member else vm["name"]
    price = tally.price(kind, vm.get("hourly_cost"), member.hourly_price if member else None)
    if vm["status"] == STOPPED and not CLOUDS[provider].bills_when_stopped:
        price = (0.0, STOPPED)
    # Group by type: hosts like train-01 and train-02 are one pool in effect, and a thousand bars would say nothing.
    tally.charge(provider, f"{kind} {vm['capacity_type']}", f"{vm['name']} ({vm['id']})", kind, 1, price, host=subject)
    if member is None and vm["name"].startswith("rebuild-") and vm["expires_at"]:
        message = f"It is a disposable VM of verify_rebuild. If that run has ended, reap it after {vm['expires_at']}."
        tally.find(CRITICAL if vm["expired"] else WARNING, "undeclared", subject, message, playbook("reap"))
    elif member is None:
        message = (
            f"The VM {vm['id']} has the fleet's mark, and no inventory declares it. "
            "Add it to gpu_vms, with gpu_vm_state: absent if it is to go."
        )
        tally.find(CRITICAL, "undeclared", subject, message, playbook("site", "--limit", subject))
    elif not member.present:
        message = f"The VM {vm['id']} is declared absent, and still exists."
        tally.find(CRITICAL, "undeclared", subject, message, playbook("site", "--limit", subject))
    elif vm["expired"]:
        message = f"The VM's lifetime ended at {vm['expires_at']}, and it still bills."
        tally.find(CRITICAL, "ending", subject, message, playbook("reap"), subject)
    elif member.stopped and vm["status"] == "ready":
        message = f"The VM {vm['id']} is declared stopped, and still runs."
        tally.find(CRITICAL, "undeclared", subject, message, playbook("site", "--limit", subject))
    elif when := tally.ends_soon(subject, vm["expires_at"]):
        message = f"The VM's lifetime ends {when}. To keep it, raise gpu_vm_expires_after."
        tally.find(WARNING, "ending", subject, message, playbook("site", "--tags", "capacity"), subject)
