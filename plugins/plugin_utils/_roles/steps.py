"""The table of every role's steps. A role's YAML names them in order, one to a task."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...module_utils._core.values import Json
from .._inventory.providers import CLUSTER_PROVIDERS, provider_of
from .._task.task import Task
from .audit import prepare_audit, read_for_audit, report_audit
from .clusters import converge_stack, get_capacity, keep_taint, validate_cluster
from .gpu_vm import await_vm, find_vm, lacks_vm, reap_vms, request_vm, verify_rebuild
from .hosts import pin_driver, pin_toolkit
from .new_vms import validate_or_rent_again
from .repair_clusters import examine_cluster, repair_cluster
from .repair_hosts import examine_host, repair_host
from .rolling import change_in_turn, pin_or_queue


def _other_role(run: Callable[[Task, Json], Json], task: Task) -> Json:
    return run(task, provider_of(task.value).connection(task.value))


STEPS: dict[str, Callable[[Task], Json]] = {
    **{provider.role: partial(get_capacity, provider) for provider in CLUSTER_PROVIDERS},
    **{
        name: partial(_other_role, run)
        for provider in CLUSTER_PROVIDERS
        for name, run in provider.other_roles().items()
    },
    "audit.prepare": prepare_audit,
    "audit.read": read_for_audit,
    "audit.report": report_audit,
    "gpu_repair.examine_cluster": examine_cluster,
    "gpu_repair.cluster": repair_cluster,
    "gpu_repair.examine_host": examine_host,
    "gpu_repair.host": repair_host,
    "gpu_stack": converge_stack,
    "gpu_taint": keep_taint,
    "gpu_vm.request": request_vm,
    "gpu_vm.await": await_vm,
    "gpu_vm.find": find_vm,
    "gpu_vm.reap": reap_vms,
    "gpu_vm.rebuild": verify_rebuild,
    "nvidia_driver": pin_driver,
    "nvidia_toolkit": pin_toolkit,
    "rolling.pin": pin_or_queue,
    "rolling.change": change_in_turn,
    "validate_cluster": validate_cluster,
    "validate_host": lambda task: (
        {"skipped": True} if task.playbook and lacks_vm(task.host) else validate_or_rent_again(task)
    ),
}
