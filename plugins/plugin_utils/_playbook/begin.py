"""A playbook's first task: checks the inventory, admits the run, and reads what the fleet holds."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection
from functools import cache

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ...module_utils._core.errors import FleetError, some
from ...module_utils._core.values import Json
from .._checks.inventory import check_groups, check_host
from .._inventory.providers import CLUSTER_GROUPS, CLUSTER_PROVIDERS, HOSTS, VMS, provider_of
from .._inventory.survey import survey_fleet
from .._plan.notes import forget_notes, note
from .._providers.base import ClusterProvider
from .._roles.audit import audit_settings
from .._roles.hosts import pins_driver, pins_toolkit
from .._roles.rolling_rules import hosts_to_pin
from .._settings.reading import Settings
from .._task.task import Task
from .admission import start_session
from .stages import PLAYBOOKS, TAGS


def begin(task: Task) -> Json:
    forget_notes()
    playbook, settings_of = PLAYBOOKS[task.playbook], cache(task.settings_of)
    chosen = _choose_hosts(task)
    _check_hosts(task, chosen, settings_of)
    if task.playbook == "audit":
        audit_settings(task)
    if playbook.has_plan:
        start_session(task, settings_of)
    # Our own tasks always run, and so must ask what --tags, or a `never` on the playbook, says of the work.
    runs_untagged = task.runs_tag("untagged")
    if task.playbook == "teardown" and runs_untagged and not task.check_mode:
        _confirm_teardown(task, settings_of)

    tags = [tag for tag in TAGS if task.runs_tag(tag)]
    may_pin = "hosts" in tags and task.playbook in ("site", "pin_driver")
    pinned = [
        host for host in chosen if may_pin and (pins_driver(settings_of(host)) or pins_toolkit(settings_of(host)))
    ]
    surveyed = task.play_hosts if playbook.survey and tags != ["hosts"] else []
    if playbook.survey == "names":
        surveyed = [host for host in surveyed if isinstance(provider_of(settings_of(host)), ClusterProvider)]
    found = survey_fleet(task, playbook.survey, set(surveyed))
    if playbook.survey != "names" and found["is_read"]:
        note("bill", found)
    pins_vms = not set(pinned).isdisjoint(task.hosts_in(VMS))
    run = {"playbook": task.playbook, "play": task.play_id, "tags": tags, "runs_untagged": runs_untagged}
    note("run", run | {"pinned": pinned, "pins_vms": pins_vms, "surveyed": surveyed})
    return {}


def _choose_hosts(task: Task) -> list[str]:
    """Refuse a run that has no host to act on, and return those of its hosts that are GPU hosts."""
    variables, hosts = task.variables, task.play_hosts
    groups, is_limited = variables["groups"], bool(variables.get("ansible_limit"))
    if task.playbook == "pin_driver":
        check_groups((), groups, hosts)
        return hosts_to_pin(hosts, groups, variables.get("ansible_inventory_sources") or (), is_limited)
    # AWX deals out the whole inventory, so a slice may hold no GPU host.
    if not (task.playbook == "validate_hosts" and groups["all"] and not groups.get(HOSTS)):
        for doubt in check_groups((*CLUSTER_GROUPS, VMS, HOSTS), groups, hosts if is_limited else groups["all"]):
            Display().warning(doubt)
    if task.playbook == "verify_rebuild" and len(task.hosts_in(VMS)) != 1:
        raise FleetError(
            "Nothing was created. Name one host of the group gpu_vms with --limit. "
            "The disposable VM gets its variables."
        )
    return task.hosts_in(HOSTS)


def _check_hosts(task: Task, chosen: Collection[str], settings_of: Callable[[str], Settings]) -> None:
    """Check every host's variables, and name each error once, with the hosts that have it."""
    roles_by_group = {each.group: each.role for each in CLUSTER_PROVIDERS} | {VMS: "gpu_vm", HOSTS: "validate_host"}
    errors: dict[str, list[str]] = {}
    for host in chosen if task.playbook == "pin_driver" else task.play_hosts:
        variables = task.variables_of(host)
        roles = [roles_by_group[group] for group in variables["group_names"] if group in roles_by_group]
        try:
            if task.playbook == "pin_driver":
                roles = ["nvidia_driver", "validate_host"]
            provider_of(settings_of(host))
            for doubt in check_host(variables, settings_of(host), roles, task.is_template):
                Display().warning(doubt)
        except (FleetError, AnsibleError) as error:
            errors.setdefault(str(error), []).append(host)
    if errors:
        lines = [f"In the variables of {some(hosts, limit=3)}: {message}" for message, hosts in errors.items()]
        raise FleetError("\n".join(lines[:10]))


def _confirm_teardown(task: Task, settings_of: Callable[[str], Settings]) -> None:
    hosts, answer = task.hosts_in(*CLUSTER_GROUPS, VMS), None
    for host in hosts:
        value = settings_of(host)
        if (given := value("gpufleet_confirm")) is None and answer is None:
            answer = task.ask(f"This removes all that the inventory declares for {some(hosts)}. Type the fleet's name")
        fleet = provider_of(value).fleet(value) or host
        if str(answer if given is None else given).strip() != fleet:
            raise FleetError(
                f"Nothing was removed. To confirm, type the fleet's name or "
                f"pass -e gpufleet_confirm={shlex.quote(fleet)}."
            )
