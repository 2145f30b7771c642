"""The rules of gpu_taint that need no cluster."""

import subprocess
import sys
from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_taint import agent, manifests, plan, world
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_taint.selector import Selector
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_taint.spec import TAINT_OPTIONS, GpuTaintSpec
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._core.steps import Wait, steps_in
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.pods import Pod
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.state import Node

TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
ACTING = world.AdmissionPolicy(acts=True)


def spec(**options):
    defaults = {name: option.get("default") for name, option in TAINT_OPTIONS.items()}
    return GpuTaintSpec.from_options({**defaults, "state": "present", **options})


def node(taints=(TAINT,), ready="True"):
    metadata = {"name": "gpu-1", "resourceVersion": "1", "labels": {"kubernetes.io/os": "linux"}}
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    return Node.parse({"metadata": metadata, "spec": {"taints": list(taints)}, "status": status})


def pod(name, owner=None, tolerations=()):
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": name, "controller": True}] if owner else []
    metadata = {"namespace": "default", "name": name, "uid": name, "ownerReferences": owners}
    return Pod.parse(
        {"metadata": metadata, "spec": {"nodeName": "gpu-1", "containers": [], "tolerations": tolerations}}
    )


def installed(*agents, **facts):
    daemonset = world.DaemonSet(wanted=True, installed=True, agents=agents, **facts)
    return world.GpuTaintWorld((node(),), policy=ACTING, daemonset=daemonset)


@pytest.mark.parametrize(
    ("written", "expressions", "labels"),
    [
        ("a.io/b==c", [("a.io/b", "In", ["c"])], {"a.io/b": "c"}),
        ("pool in (b, a), !spare", [("pool", "In", ["a", "b"]), ("spare", "DoesNotExist", None)], {"pool": "a"}),
        ("pool in (a,b),pool!=a", [("pool", "In", ["a", "b"]), ("pool", "NotIn", ["a"])], {"pool": "b"}),
        (["x", "x notin (value-0)"], [("x", "Exists", None), ("x", "NotIn", ["value-0"])], {"x": "value-1"}),
        ({"gpu": True, "role": ""}, [("gpu", "In", ["true"]), ("role", "In", [""])], {"gpu": "true", "role": ""}),
    ],
)
def test_a_selector_becomes_expressions_and_a_node_that_matches(written, expressions, labels):
    selector = Selector.parse(written)

    assert [(each["key"], each["operator"], each.get("values")) for each in selector.expressions()] == expressions
    assert selector.sample_labels() == labels


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_selector": " "}, "would match every node"),
        ({"label_selector": "count>1"}, "not valid here"),
        ({"label_selector": "pool in (a"}, "not valid here"),
        ({"label_selector": "pool=a b"}, "not valid here"),
        ({"label_selector": "pool=a,pool=b"}, "exclude each other"),
        ({"taint": "gpu=it's:NoSchedule"}, "not a valid taint"),
        ({"taint": "gpu=present"}, "needs an effect"),
        ({"name": "My Pool"}, "lower-case"),
        ({"image": ""}, "image is empty"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(FleetError, match=message):
        spec(**options)


def test_new_values_keep_the_installation_and_new_keys_get_their_own():
    assert spec(label_selector="pool=a").name == spec(label_selector="pool in (a,b)").name
    assert len({spec().name, spec(label_selector="pool=a").name, spec(taint="team:NoSchedule").name}) == 3


@pytest.mark.parametrize(
    ("options", "acts", "wanted"),
    [
        ({}, True, True),
        ({"cover_late_labels": False}, True, False),
        ({"cover_late_labels": False}, False, True),
        ({"cover_late_labels": False}, None, None),
        ({"cover_late_labels": False, "mechanism": "daemonset"}, False, True),
        ({"state": "absent"}, True, False),
    ],
)
def test_where_the_daemonset_runs(options, acts, wanted):
    assert plan.wants_daemonset(spec(**options), world.AdmissionPolicy(acts=acts)) is wanted


def test_insisting_on_a_policy_that_does_not_act_is_refused_before_any_step():
    seen = world.GpuTaintWorld((node(taints=()),), policy=world.AdmissionPolicy(why_not="it is not served"))

    with pytest.raises(FleetError, match="it is not served"):
        plan.plan_gpu_taint(spec(mechanism="admission_policy"), seen)


def test_the_daemonset_counts_only_with_a_ready_pod_on_each_ready_node():
    starting = installed(world.Agent("gpu-1", ready=False, why_not="pulling"))

    assert plan.plan_gpu_taint(spec(), starting) == [Wait("the DaemonSet's pod to be ready on gpu-1 (pulling)")]
    assert "over quota" in plan.plan_gpu_taint(spec(), installed(why_no_pods="over quota"))[0].awaited
    assert plan.in_force(starting) == ["admission_policy"]
    assert plan.plan_gpu_taint(spec(), replace(starting, nodes=(node(ready="Unknown"),))) == []
    assert plan.in_force(installed(world.Agent("gpu-1", ready=True))) == ["admission_policy", "daemonset"]


def test_missing_rights_fail_with_no_node_too_but_not_before_they_had_time():
    seen = replace(installed(denied_verbs=("patch",)), nodes=())

    assert plan.plan_gpu_taint(spec(), replace(seen, settled=False)) == [
        Wait("the DaemonSet's permissions to take effect")
    ]
    with pytest.raises(FleetError, match="may not patch"):
        plan.plan_gpu_taint(spec(), seen)


def test_the_taint_goes_on_before_strays_leave_and_other_daemonsets_stay():
    tolerant = pod("job", tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}])
    pods = (pod("web", "ReplicaSet"), pod("bare"), pod("network", "DaemonSet"), tolerant)
    seen = world.GpuTaintWorld((node(taints=()),), pods, ACTING)

    steps = steps_in(plan.plan_gpu_taint(spec(evict_strays=True), seen))

    assert [(step.target, step.fence, bool(step.busy)) for step in steps] == [
        ("node gpu-1", True, False),
        ("pod default/web", False, False),
        ("pod default/bare", False, True),
    ]
    assert [each.name for each in plan.strays(spec(), seen)] == ["web", "bare", "network"]
    assert [step.action for step in steps_in(plan.plan_gpu_taint(spec(), seen))] == ["taint"]


def test_a_taint_that_evicts_waits_for_work():
    seen = world.GpuTaintWorld((node(),), (pod("bare"),), ACTING)

    (step,) = steps_in(plan.plan_gpu_taint(spec(taint="team=a:NoExecute"), seen))

    assert (step.fence, step.busy) == (False, ("pod default/bare on gpu-1 (has no controller) [id bare]",))


@pytest.mark.parametrize(("remove", "actions"), [(False, []), (True, ["untaint"])])
def test_absent_takes_the_taints_only_if_asked(remove, actions):
    stages = plan.plan_gpu_taint(spec(state="absent", remove_taints=remove), world.GpuTaintWorld((node(),)))

    assert [step.action for step in steps_in(stages)] == actions


def test_the_agent_adds_only_its_own_taint_and_never_fights_a_new_value():
    other = {"key": "nvidia.com/gpu", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}

    newer = [TAINT | {"value": "new"}, other]
    assert agent.with_taint({"spec": {"taints": [other]}}, TAINT) == [other, TAINT]
    assert agent.with_taint({"spec": {"taints": newer}}, TAINT) == newer
    assert agent.is_tainted({"spec": {"taints": [TAINT, other]}}, TAINT)
    assert not agent.is_tainted({"spec": {}}, TAINT)


def test_the_agents_text_stands_alone_and_kubernetes_expands_none_of_it():
    (container,) = manifests.daemonset_objects(spec(), confined=True)[-1]["spec"]["template"]["spec"]["containers"]
    source = container["command"][-1]

    ended = subprocess.run([sys.executable, "-I", "-S", "-c", source], env={}, capture_output=True, text=True)

    assert ended.stderr.endswith("KeyError: 'NODE_NAME'\n")
    assert "$" not in source
