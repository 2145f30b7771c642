"""Judges the journal, which also remembers what no host of the inventory leads to any more. Pure."""

from __future__ import annotations

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from ...module_utils._fleet.records.entries import SOUND
from ...module_utils._providers.aws.reservations.holding import BLOCK, RESERVATION
from .model import CRITICAL, UNKNOWN, WARNING, Cluster, Fleet, Member, Tally, ad_hoc, playbook

PROVIDERS = {RESERVATION: "eks", BLOCK: "eks", "lyceum-vm": "lyceum", "crusoe-vm": "crusoe"}


def judge_journals(tally: Tally, fleet: Fleet) -> None:
    """Call it last: it needs the ids that the providers listed."""
    vms = {(each.fleet, f"{each.provider}-vm", each.name) for each in fleet.vms}
    clusters = [each for each in fleet.clusters if each.provider == "eks"]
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
        _judge_entry(tally, access, entry, is_vm or any(_declares(cluster, entry) for cluster in clusters))


def _access(reader: Member, journal: str, cluster: Cluster | None) -> Json:
    """Give the options with which a command opens the journal. A reader has a name if its cluster keeps it."""
    if cluster and reader.name:
        return {f"{cluster.provider}_cluster": cluster.name, "region": cluster.region, "profile": cluster.profile}
    return {"journal": journal, "profile": cluster.profile if cluster and cluster.provider == "eks" else ""}


def _declares(cluster: Cluster, entry: Json) -> bool:
    names = {RESERVATION: cluster.pools, BLOCK: cluster.blocks}.get(entry["kind"], frozenset())
    if entry["name"] not in names or (entry["fleet"], *entry["scope"][1:]) != (cluster.fleet, cluster.name):
        return False
    if cluster.region:
        return bool(entry["scope"][0] == cluster.region)
    # Only a profile knows the Region. Once that has been listed, an id that it lacks is taken to be elsewhere.
    return "reservations" not in cluster.readings.get("reservations", {})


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
    elif unseen and entry["kind"] in PROVIDERS and not is_declared:
        place = f" in {entry['scope'][0]}" if entry["scope"] else ""
        message = (
            f"No inventory declares {some(unseen)}{place}, and its end is not on record, so it may bill. "
            "Declare it absent and run site, or look at the provider and settle the record."
        )
        tally.find(CRITICAL, "undeclared", subject, message, show)
        tally.unread.add(PROVIDERS[entry["kind"]])
