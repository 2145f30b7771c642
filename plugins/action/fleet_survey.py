# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Gathers what the whole inventory declares for the survey, and tells of what the survey found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ..module_utils._core.errors import FleetError
from ..module_utils._core.values import Json
from ..module_utils._journal.holdings import Member
from ..plugin_utils._output.text import printable
from ..plugin_utils._plan.session import Session
from ..plugin_utils._providers.declarations import member_of
from ..plugin_utils._providers.pools import SURVEY
from ..plugin_utils._settings.variables import host_settings, plain, task_settings
from .run import ActionModule as RunAction

NOTHING: Json = {"changed": False, "names": {}, "leftovers": [], "refusals": {}, "errors": {}}


class ActionModule(RunAction):
    def run(self, tmp: str | None = None, task_vars: Json | None = None) -> Json:
        self._variables = task_vars or {}
        try:
            if self._task.args["step"] == "guard":
                return self._guard()
            hosts = set(self._variables["ansible_play_hosts_all"])
            return self._survey(list(self._members(hosts))) | {"hosts": sorted(hosts)}
        except FleetError as error:
            return {"changed": False, "failed": True, "msg": str(error)}

    def _guard(self) -> Json:
        host, earlier = self._variables["inventory_hostname"], self._variables.get(SURVEY) or {}
        own = member_of(task_settings(self._templar, self._variables), in_play=True)
        if own is None:
            return NOTHING
        # Its result takes the place of the play's survey, so a role that runs again later looks again.
        if host in earlier.get("hosts", ()):
            found, refusal = earlier, earlier["refusals"].get(host) or earlier["errors"].get(host)
        else:
            # A play of the user's may give the modules credentials that a survey lacks, so an error only warns.
            members = list(self._members(set()))
            partial = not any(each.host == host and _declares_the_same(each, own) for each in members)
            found = self._survey([own, *(each for each in members if each.host != host and not partial)], partial)
            if found.get("failed"):
                return found
            refusal = found["refusals"].get(host)
        names = {host: dict(found["names"][host])} if host in found["names"] else {}
        # Nothing must stand in the way of ending a bill.
        if refusal and any(item.present for item in own.items or ()):
            return {"changed": False, "failed": True, "msg": str(refusal)}
        return NOTHING | {"names": names, "warnings": [] if found is earlier else found.get("warnings", [])}

    def _members(self, in_play: set[str]) -> Iterator[Member]:
        by_group = self._task.args["step"] != "guard"
        for host in self._variables["groups"]["all"]:
            try:
                member = member_of(host_settings(self._variables["hostvars"][host]), host in in_play, by_group)
            except (FleetError, AnsibleError):
                if host in in_play:
                    raise
                continue
            if member and (member.provider or member.in_play):
                yield member

    def _survey(self, members: list[Member], partial: bool = False) -> Json:
        if not any(member.in_play for member in members):
            return NOTHING
        # Hosts without a provider differ only in their journals, and there may be a thousand.
        alike = {each.host if each.provider else (each.fleets, each.journals): each for each in members}
        declared = self._task.args
        self._task.args = {**declared, "members": plain([asdict(each) for each in alike.values()]), "partial": partial}
        try:
            found = super().run(None, self._variables)
        finally:
            self._task.args = declared
        found.pop("invocation", None)
        for leftover in found.get("leftovers", ()):
            Display().warning(printable(f"Still billing, and no longer declared: {leftover}"))
        if Session.current().collects:
            Session.current().note({"leftover": each} for each in found.get("leftovers", ()))
        return found


def _declares_the_same(inventory: Member, task: Member) -> bool:
    """Whether a role has its host's declarations from the inventory, and not from a play."""

    def identity(member: Member) -> object:
        return member.provider, member.fleet, member.cluster, [(each.kind, each.name) for each in member.items or ()]

    return identity(inventory) == identity(task)
