"""The role gpu_repair on clusters: test the nodes, take the faulty ones out, replace them, and test the new ones."""

from __future__ import annotations

from ...module_utils._core.errors import some
from ...module_utils._core.values import Json
from ...module_utils._gpu.findings import DCGM, FAILED, LOAD, PASSED, faults_in
from .._inventory.providers import provider_of
from .._output.commands import playbook
from .._plan.notes import latest, note
from .._providers.base import ClusterProvider
from .._repair.report import save_report
from .._settings.reading import fleet_options, named_options
from .._task.task import Failed, Task
from .clusters import gpu_selector, gpu_test_options, note_gpus


def examine_cluster(task: Task) -> Json:
    """Test every node, which leaves its results on it. Unlike validation, this launches none."""
    troubles = [trouble for pool in _pools(task) for trouble in _test(task, {"label_selector": pool["label_selector"]})]
    note(f"troubles {task.play_id} {task.host}", {"found": troubles})
    return {}


def repair_cluster(task: Task) -> Json:
    """Repair each pool. One that is refused does not hold up the others."""
    failures = [Failed({}, each) for each in latest(f"troubles {task.play_id} {task.host}").get("found", ())]
    for pool in _pools(task):
        try:
            _repair_pool(task, pool)
        except Failed as failure:
            failures.append(failure)
    if failures:
        needs = list(dict.fromkeys(need for each in failures for need in each.result.get("needs", ())))
        raise Failed({"needs": needs}, " ".join(dict.fromkeys(map(str, failures))))
    return {}


def _pools(task: Task) -> list[Json]:
    """Return the options that name each declared pool, or else all the cluster's GPU nodes."""
    value, provider = task.value, provider_of(task.value)
    if not isinstance(provider, ClusterProvider):
        selector = gpu_selector(value)
        return [{"label_selector": selector}] * bool(selector)
    only = value("validate_cluster_only_pools")
    return [
        {"provider": provider.name, "pool": pool, "label_selector": provider.pool_selector(pool)}
        | {"size": provider.declared_size(value, pool), "fleet": provider.fleet(value)}
        | {"journal": provider.pools(value)[pool].get("journal") or provider.journals(value)[0] or None}
        for pool in provider.gpu_pools(value)
        if only is None or pool in only
    ]


def _test(task: Task, selection: Json) -> list[str]:
    """Test some nodes, and return what is wrong with them that is no fault of their hardware."""
    level = DCGM if task.value("validate_cluster_level") == DCGM else LOAD
    options = gpu_test_options(task) | selection | {"level": level, "if_no_nodes": "warn"}
    try:
        result = task.on_controller("k8s_gpu_test", options)
    except Failed as failure:
        result = failure.result
        if not any(node["status"] == FAILED for node in result.get("nodes", ())):
            return [str(failure)]
    failed = {node["name"]: node["detail"] for node in result["nodes"] if node["status"] == FAILED}
    note_gpus(task, {key: [gpu for gpu in result[key] if gpu["node"] not in failed] for key in ("gpus", "loaded_gpus")})
    if "names" in selection:
        for node in (each for each in result["nodes"] if each["status"] not in (PASSED, FAILED)):
            task.attention(f"The new node {node['name']} has not had a load test. Once it is idle:", playbook("repair"))
    faulty = {each["node"] for each in faults_in(result["health"])}
    return [] if task.check_mode else [detail for name, detail in failed.items() if name not in faulty]


def _repair_pool(task: Task, pool: Json) -> None:
    value = task.value
    options = provider_of(value).connection(value) | fleet_options(value) | pool
    options |= named_options(value, "gpu_repair", "allow_replace", "max_out", "when_busy", "wait_timeout")
    # In a stage of its own, so that no job lands on a bad GPU while the rest waits for a consent.
    before = task.on_controller("_pool_repair", options | {"stage": "cordon"})
    for each in before["faulty"]:
        save_report(task, each["machine"]["node"], each["machine"], each["faults"], each["gpus"])
    after = task.on_controller("_pool_repair", options | {"stage": "finish"})
    if after["changed"] and (new := sorted(set(after["nodes"]) - set(before["nodes"]))):
        if troubles := _test(task, {"names": new}):
            raise Failed({}, " ".join(troubles))
        after = task.on_controller("_pool_repair", options | {"stage": "cordon"})
        if after["faulty"]:
            names = some(each["machine"]["node"] for each in after["faulty"])
            raise Failed({}, f"The new node {names} is faulty too, and is cordoned. Run again to replace it.")
    for name, mark in after["claimed"].items():
        task.attention(f"{name} is faulty, and is left alone since it has {mark}. After that:", playbook("repair"))
    if after["out"] and not (task.check_mode and "pool" in pool):
        text = f"{some(after['out'])} stays cordoned until it passes the load test. Mend or replace it, and then:"
        task.attention(text, playbook("repair"))
