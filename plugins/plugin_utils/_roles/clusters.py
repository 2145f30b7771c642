"""The roles that act on a cluster: a provider's own, gpu_taint, gpu_stack and validate_cluster."""

from __future__ import annotations

import os
import re
from typing import Any

from ...module_utils._core.values import Json, dig
from ...module_utils._gpu.findings import LOAD, REPORT
from ...module_utils._kube.nodes.selection import DEFAULT_GPU_SELECTOR
from .._checks.inventory import check_host
from .._inventory.providers import CLUSTER_PROVIDERS, provider_of
from .._inventory.survey import guard_purchases
from .._plan.notes import latest, note
from .._providers.base import ClusterProvider
from .._settings.reading import Settings, fleet_options, named_options, role_options
from .._task.task import Failed, Task

# A manifest's entry with no line break or colon in it is a path, if it ends like one.
_PATH = re.compile(r"[^\n:]+[.](?P<ending>ya?ml|json|j2)")


def get_capacity(provider: ClusterProvider, task: Task) -> Json:
    check_host(task.variables, task.value, [provider.role], task.is_template)
    guard_purchases(task)
    earlier = len(task.steps)
    changed = provider.converge(task)
    # A mark changes no node, and a test could launch one.
    only_adopts = {step["action"] for step in task.steps[earlier:]} == {"adopt"}
    note(f"changed {task.play_id} {task.host}", {"pools": [] if only_adopts else changed})
    return {"changed_pools": changed}


def keep_taint(task: Task) -> Json:
    options = role_options(task.value, "gpu_taint", "connection") | fleet_options(task.value)
    return task.on_controller("gpu_taint", provider_of(task.value).connection_for("gpu_taint", task.value) | options)


def has_stack(value: Settings) -> bool:
    return value("gpu_stack_kind") is not None or value("gpu_stack_manifests") is not None


def converge_stack(task: Task) -> Json:
    """Install or remove the GPU stack and the user's manifests, and return the stack's result."""
    value, definitions = task.value, _manifests(task)
    common = provider_of(value).connection_for("gpu_stack", value) | fleet_options(value)

    def apply_manifests(after_a_planned_change: bool) -> None:
        options = named_options(value, "gpu_stack", "allow_adopt", "state", "when_busy", "wait_timeout")
        options |= {"definitions": definitions, "namespace": value("gpu_stack_manifests_namespace")}
        # Check mode has not made the chart's namespace and kinds, which the manifests may use.
        task.on_controller("k8s_manifests", common | options | {"wait_for_prerequisites": after_a_planned_change})

    # With no chart of ours, the manifests may be what makes the GPUs appear.
    manifests_first, result = value("gpu_stack_kind") == "none", {"changed": False}
    if definitions and manifests_first:
        apply_manifests(False)
    # With neither variable, the module says that it needs a kind.
    if value("gpu_stack_kind") is not None or value("gpu_stack_manifests") is None:
        options = role_options(value, "gpu_stack", "connection", "manifests", "manifests_namespace", "helm_binary")
        options = {name: each for name, each in options.items() if each != "" or name == "taint"}
        options |= {"binary_path": value("gpu_stack_helm_binary"), **_for_pools(value)}
        result = task.on_controller("gpu_stack", common | options)
    # After the stack on removal too, so that a refusal leaves everything in place.
    if definitions and not manifests_first:
        apply_manifests(task.check_mode and result["changed"])
    note(f"stack {task.play_id} {task.host}", {"changed": result["changed"]})
    return result


def _for_pools(value: Settings) -> Json:
    """Return the options by which the stack serves the pools' own sharing and taints."""
    needs, kind = provider_of(value).stack_needs(value).values(), value("gpu_stack_kind")
    return {
        "pool_time_slicing": sorted({each.sharing.time_slicing or 0 for each in needs if kind != "none"} - {0}),
        "pool_mig_profiles": sorted({each.sharing.mig_profile or "" for each in needs if kind == "operator"} - {""}),
        "pool_taints": sorted({str(taint) for each in needs for taint in each.taints}),
    }


def validate_cluster(task: Task) -> Json:
    """Test the chosen pools, and then the selected nodes."""
    value, options = task.value, gpu_test_options(task)
    options["workload"] = value("validate_cluster_workload") or None
    tests, gpus = tests_due(value, task.playbook, task.play_id, task.check_mode), list[Json]()
    failures = []
    for test in tests:
        try:
            gpus += note_gpus(task, task.on_controller("k8s_gpu_test", options | test))
        except Failed as failure:
            failures.append(failure)
    if failures:
        raise Failed(failures[0].result, " ".join(dict.fromkeys(map(str, failures))))
    return {"gpus": gpus}


def gpu_test_options(task: Task) -> Json:
    """Return the options that every GPU test of this cluster has. Our playbooks test only when they must prove GPUs."""
    value = task.value
    names = ("namespace", "image", "load_image", "dcgm_image", "image_pull_policy", "runtime_class", "ignore_health")
    options = named_options(value, "validate_cluster", *names, "duration", "hang_timeout", "dcgm_run", "wait_timeout")
    level = value("validate_cluster_level")
    options |= {"level": level or (LOAD if task.playbook else REPORT), "if_not_tested": "fail" if level else "warn"}
    return provider_of(value).connection_for("validate_cluster", value) | options


def note_gpus(task: Task, result: Json) -> list[Json]:
    """Have the summary list the GPUs of a test that has passed."""
    note("gpus", *(gpu | {"host": task.host} for gpu in result["gpus"]))
    note("speeds", *(gpu | {"host": task.host} for gpu in result["loaded_gpus"]))
    return list(result["gpus"])


def tests_due(value: Settings, playbook: str, play_id: str, check_mode: bool) -> list[Json]:
    """List the options of each test that is due. A test can launch a node, so site tests only what it changed."""
    own, host = provider_of(value), value("inventory_hostname")
    changed = latest(f"changed {play_id} {host}").get("pools")
    tests_all = playbook != "site" or latest(f"stack {play_id} {host}").get("changed")
    only, tests = value("validate_cluster_only_pools"), []
    for provider in CLUSTER_PROVIDERS:
        pools = value(provider.tested_pools_variable)
        for pool in (provider.gpu_pools(value) if provider is own else ()) if pools is None else pools:
            if (only is None or pool in only) and (tests_all or changed is None or pool in changed):
                tests.append(provider.test_options(value, pool, check_mode and pool in (changed or ())))
    selector = value("validate_cluster_label_selector")
    if not isinstance(own, ClusterProvider):
        if not tests_all and dig(value("gpu_taint_result"), "changed") is False:
            return []
        selector = gpu_selector(value)
    return tests + [{"label_selector": selector}] * bool(selector)


def gpu_selector(value: Settings) -> object:
    """Return the selector of the GPU nodes of a cluster that declares no pools."""
    choices = (value("validate_cluster_label_selector"), value("gpufleet_gpu_selector"), DEFAULT_GPU_SELECTOR)
    return next(each for each in choices if each is not None)


def _manifests(task: Task) -> list[Any]:
    """Read gpu_stack_manifests, whose entries are objects, YAML text, files or templates."""
    declared, found = task.value("gpu_stack_manifests") or [], []
    for entry in declared if isinstance(declared, list) else [declared]:
        if not (path := isinstance(entry, str) and _PATH.fullmatch(entry)):
            found.append(entry)
            continue
        # A lookup starts at the playbook, and ours are inside the collection.
        place = os.path.abspath(os.path.expanduser(entry)) if task.playbook else entry
        if path["ending"] == "j2":
            found.append(task.lookup("ansible.builtin.template", place))
        else:
            found.append(task.lookup("ansible.builtin.file", place, rstrip=False))
    return found
