"""Judges the journal, which also remembers what no host of the inventory leads to any more. Pure."""

from __future__ import annotations

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from ...module_utils._fleet.providers import RECORD_KINDS
from ...module_utils._fleet.records.entries import SOUND
from .._output.commands import playbook
from .model import CRITICAL, UNKNOWN, WARNING, Cluster, Fleet, Member, Tally, ad_hoc


def judge_journals(tally: Tally, fleet: Fleet) -> None:
    """Judge every journal's records. Call this last, because it needs the ids that the providers listed."""
    vms = {(each.fleet, f"{each.provider}-vm", each.name) for each in fleet.vms}
    by_host = {cluster.host: cluster for cluster in fleet.clusters}
    # Two spellings can name one journal.
    entries = {
        entry["location"]: (_access(member, found["journal"], by_host.get(member.host)), entry)
        for member in fleet.journals
        if (found := tally.read(member, "journal", "the journal"))
        for entry in found["entries"]
    }
    for access, entry in entries.values():
        is_vm = (entry["fleet"], entry["kind"], entry["name"]) in vms
        _judge_entry(tally, access, entry, is_vm or any(cluster.declares(entry) for cluster in fleet.clusters))


def _access(reader: Member, journal: str, cluster: Cluster | None) -> Json:
    """Give the options with which a command opens the journal. A reader has a name if its cluster keeps it."""
    in_cluster = bool(cluster and reader.name)
    return {"journal": "" if in_cluster else journal, **(cluster.account_options(in_cluster) if cluster else {})}


def _judge_entry(tally: Tally, access: Json, entry: Json, is_declared: bool) -> None:
    subject = entry["entry"]
    show = ad_hoc("journal_entry_info", **access, fleet=entry["fleet"], name=entry["name"])
    unseen = [str(each["id"]) for each in entry["requests"] if each["may_bill"] and each["id"] not in tally.seen]
    if entry["condition"] != SOUND:
        message = f"The record is {entry['condition']}, so what it bought is not known. See the journal's manual."
        tally.find(UNKNOWN, "uncertain_entry", subject, message, show)
    elif entry["uncertain"] and entry["lease"] and not entry["lease"]["lapsed"]:
        message = f"A run on {entry['lease']['host']} still awaits the answer to a request."
        tally.find(WARNING, "uncertain_entry", subject, message, playbook("audit"))
    elif entry["uncertain"]:
        sent = some(each["sent_at"] for each in entry["requests"] if each["uncertain"])
        message = f"The request of {sent} got no answer, so it may bill. A run looks for it, if it is still declared."
        tally.find(CRITICAL, "uncertain_entry", subject, message, playbook("site", "--tags", "capacity"))
    elif unseen and entry["kind"] in RECORD_KINDS and not is_declared:
        place = f" in {entry['scope'][0]}" if entry["scope"] else ""
        message = (
            f"No inventory declares {some(unseen)}{place}, and its end is not on record, so it may bill. "
            "Declare it absent and run site, or look at the provider and settle the record."
        )
        tally.find(CRITICAL, "undeclared", subject, message, show)
        tally.unread.add(RECORD_KINDS[entry["kind"]][0])
