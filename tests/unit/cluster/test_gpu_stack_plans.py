"""The pure rules for the GPU stack."""

from dataclasses import replace

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_stack import plan
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_stack.decision import decide
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_stack.spec import StackSpec, selector_terms
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.gpu_stack.survey import Daemon, GpuNode, Survey
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm import plan as helm
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm.client import Address
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.helm.objects import is_edited
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError

BARE = GpuNode("gpu01", {"nvidia.com/gpu.present": "true"}, "Ubuntu 24.04", gpus=8)
AL2023 = replace(BARE, name="gpu02", os_image="Amazon Linux 2023.9")
BOTTLEROCKET = replace(BARE, os_image="Bottlerocket OS 1.50 (aws-k8s-1.34-nvidia)")
AUTO_MODE = replace(BOTTLEROCKET, labels={"eks.amazonaws.com/compute-type": "auto"})
AKS = replace(BARE, labels={"kubernetes.azure.com/agentpool": "h100"})
OURS = {"meta.helm.sh/release-name": "gpu-operator", "meta.helm.sh/release-namespace": "gpu-operator"}


def stack(**options):
    defaults = {"kind": "operator", "state": "present", "platform": "auto", "taint": "nvidia.com/gpu:NoSchedule"}
    return StackSpec.from_options(defaults | options)


def decision(*nodes, release=None, survey=None, **options):
    return decide(stack(**options), Survey(nodes, **survey or {}), release, [])


def installed(*nodes, **options):
    wanted = decision(*nodes, **options).wanted
    return helm.Release(1, "deployed", "", wanted.chart.version, helm.description_of(wanted), wanted.values, {}, True)


def policy(driver, annotations=None):
    metadata = {"name": "cluster-policy", "annotations": annotations}
    return {"policy": {"metadata": metadata, "spec": {"driver": {"enabled": True, "version": driver}}}}


def daemon(name, image, operand=False):
    return Daemon("kube-system", name, (image,), Address("", ""), operand, rolled_out=True)


@pytest.mark.parametrize(
    ("nodes", "options", "parts"),
    [
        ([BARE], {}, ["driver", "toolkit", "device_plugin"]),
        ([BARE], {"hosts_with_driver": ["gpu01.example.test"]}, ["toolkit", "device_plugin"]),
        ([BARE], {"hosts_with_driver": ["gpu01"], "hosts_with_toolkit": ["gpu01"]}, ["device_plugin"]),
        ([AL2023], {}, ["device_plugin"]),
        ([AKS], {}, ["device_plugin"]),
        ([AKS], {"platform": "bare"}, ["driver", "toolkit", "device_plugin"]),
        ([BOTTLEROCKET], {}, []),
        ([], {"survey": {"pools": {"gpu-inf": "al2023"}}}, ["device_plugin"]),
        ([], {"survey": {"usual_platform": "al2023"}}, ["device_plugin"]),
        ([BARE], {"survey": {"daemons": (daemon("theirs", "a.test/k8s-device-plugin:v1"),)}}, ["driver", "toolkit"]),
    ],
)
def test_the_operator_runs_only_what_the_nodes_lack(nodes, options, parts):
    found = decision(*nodes, **options)
    enabled = [found.wanted.values[section]["enabled"] for section in ("driver", "toolkit", "devicePlugin")]

    assert list(found.versions) == parts
    assert enabled == [part in parts for part in ("driver", "toolkit", "device_plugin")]


@pytest.mark.parametrize(("node", "kind"), [(AUTO_MODE, "operator"), (BOTTLEROCKET, "device_plugin"), (BARE, "none")])
def test_no_chart_is_installed_where_none_is_needed(node, kind):
    assert not decision(node, kind=kind).manages


@pytest.mark.parametrize("node", [BARE, AL2023, BOTTLEROCKET, AKS])
def test_scaling_to_zero_changes_no_value(node):
    release = installed(node)

    assert (
        decision(release=release, survey={"usual_platform": "aks" if node is AKS else None}).wanted.values
        == release.values
    )


def test_a_version_that_is_not_declared_stays_through_a_chart_upgrade():
    release = installed(BARE, chart_version="v26.3.3", driver_version="580.126.20", toolkit_version="1.19.1")

    assert decision(BARE, release=release).wanted.chart.version == "v26.3.3"
    versions = decision(BARE, release=release, chart_version="v26.7.0").versions
    assert (versions["driver"], versions["toolkit"]) == ("580.126.20", "v1.19.1")


def test_adoption_keeps_the_driver_that_runs():
    theirs = replace(installed(BARE), values={}, ours=False)
    found = {"release": theirs, "survey": policy("535.309.01", OURS)}

    assert not decision(BARE, **found).manages
    assert not decision(BARE, **found, state="absent").manages
    assert decision(BARE, **found, allow_adopt=True).versions["driver"] == "535.309.01"


def test_every_toleration_list_has_the_taint():
    operator = decision(BARE, taint="dedicated=gpu:NoExecute").wanted.values
    plugin = decision(BARE, taint="dedicated=gpu:NoExecute", kind="device_plugin").wanted.values
    holders = [operator["daemonsets"], operator["operator"], *operator["node-feature-discovery"].values()]

    for holder in [*holders, plugin, *plugin["nfd"].values()]:
        assert {"key": "dedicated", "operator": "Exists", "effect": "NoExecute"} in holder["tolerations"]


def test_a_selector_becomes_an_affinity():
    assert selector_terms("a=1, b notin (x, y),!c,d.test/e") == [
        {"key": "a", "operator": "In", "values": ["1"]},
        {"key": "b", "operator": "NotIn", "values": ["x", "y"]},
        {"key": "c", "operator": "DoesNotExist"},
        {"key": "d.test/e", "operator": "Exists"},
    ]


@pytest.mark.parametrize(
    ("nodes", "options", "message"),
    [
        ([BARE, AL2023], {}, "need different stacks"),
        ([BARE], {"release": installed(AL2023)}, "installed without its driver"),
        ([BARE], {"driver_version": 580.10}, "in quotes"),
        ([BARE], {"values": {"driver": {"version": "1"}}}, "Use driver_version"),
        ([BARE], {"kind": "device_plugin", "driver_version": "580.173.02"}, "no effect"),
        ([BARE], {"label_selector": "a b"}, "not valid"),
        ([BARE], {"time_slicing": 0}, "2 or more"),
        ([BARE], {"mig_profile": "all-balanced"}, "mixed"),
        ([BOTTLEROCKET], {"time_slicing": 2}, "not ours"),
        ([replace(BARE, labels={})], {"kind": "device_plugin"}, "Set label_selector"),
        ([BARE], {"survey": policy("535.309.01"), "driver_version": "580.173.02"}, "driver_version cannot be applied"),
        ([BARE], {"survey": {"namespace": {"pod-security.kubernetes.io/enforce": "baseline"}}}, "privileged"),
    ],
)
def test_what_cannot_work_is_refused(nodes, options, message):
    with pytest.raises(FleetError, match=message):
        decision(*nodes, **options)


def test_a_second_stack_of_ours_is_refused():
    with pytest.raises(FleetError, match="remove it first"):
        decide(stack(kind="device_plugin"), Survey((BARE,)), None, [Address("gpu-operator", "gpu-operator")])


@pytest.mark.parametrize(
    ("kind", "change", "disturbs"),
    [
        ("operator", {"driver_version": "610.57.04"}, True),
        ("operator", {"chart_version": "v26.7.1"}, True),
        ("operator", {"taint": "other:NoSchedule"}, True),
        ("operator", {"time_slicing": 2}, True),
        ("operator", {"device_plugin_version": "0.20.2"}, False),
        ("operator", {"values": {"dcgmExporter": {"enabled": False}}}, False),
        ("device_plugin", {"device_plugin_version": "0.20.2"}, False),
        ("device_plugin", {"time_slicing": 2}, True),
        ("device_plugin", {"state": "absent"}, True),
    ],
)
def test_which_changes_disturb_jobs(kind, change, disturbs):
    release, spec = installed(BARE, kind=kind), stack(kind=kind, **change)
    found = decision(BARE, release=release, kind=kind, **change)

    assert plan.disturbs_jobs(spec, found, helm.ReleaseWorld(spec.address, found.wanted, release)) is disturbs


def converged_plan(node, survey, **options):
    spec, release = stack(**options), installed(node, **options)
    world = Survey((node,), namespace={}, **survey)
    found = decide(spec, world, release, [spec.address])
    return plan.plan_stack(spec, plan.StackWorld(world, found, helm.ReleaseWorld(spec.address, found.wanted, release)))


def test_old_pods_and_missing_gpus_are_not_ready():
    old, new = (
        {"daemons": (daemon("nvidia-device-plugin-daemonset", f"p:{v}", True),)} for v in ("v0.19.3", "v0.20.0")
    )
    short = replace(AL2023, labels={"nvidia.com/gpu.count": "8"}, gpus=7)

    assert converged_plan(AL2023, new) == []
    assert "has not rolled out v0.20.0" in converged_plan(AL2023, old)[0].awaited
    assert "7 allocatable GPUs of 8" in converged_plan(short, new)[0].awaited


def test_a_pin_that_was_edited_in_the_cluster_is_reported():
    with pytest.raises(FleetError, match="edited outside Helm"):
        converged_plan(BARE, policy("535.309.01", OURS), driver_version="580.173.02")


@pytest.mark.parametrize(
    ("node", "runtime", "is_off"),
    [
        (AKS, "containerd://1.7.27", True),
        (AKS, "containerd://2.0.4", False),
        (AKS, "cri-o://1.33.0", False),
        (BARE, "containerd://1.7.27", False),
        (BARE, "containerd://1.6.20", True),
    ],
)
def test_the_charts_cdi_is_off_where_no_pod_would_get_its_gpu(node, runtime, is_off):
    release = installed(replace(node, runtime=runtime))

    assert release.values.get("cdi") == ({"enabled": False} if is_off else None)
    assert decision(replace(node, runtime="containerd://2.1.0"), release=release).wanted.values == release.values


def test_a_node_that_the_operator_gave_up_is_named_at_once():
    node = replace(BARE, labels=BARE.labels | {"nvidia.com/gpu-driver-upgrade-state": "upgrade-failed"})
    old = daemon("nvidia-driver-daemonset", "a.test/driver:535.309.01", operand=True)

    with pytest.raises(FleetError, match="gave up the driver's upgrade on gpu01"):
        converged_plan(node, {"daemons": (old,)}, driver_version="580.173.02")


def test_a_pools_mig_profile_on_gpus_without_mig_is_named():
    labels = {"nvidia.com/mig.config": "all-1g.10gb", "nvidia.com/mig.capable": "false"}

    with pytest.raises(FleetError, match="gpu01 have no MIG"):
        converged_plan(replace(BARE, labels=BARE.labels | labels), {}, pool_mig_profiles=["all-1g.10gb"])


@pytest.mark.parametrize("live", [[{"name": "A", "value": "2"}], [{"name": "A", "value": "1"}, {"name": "B"}]])
def test_an_edit_inside_a_list_counts(live):
    assert is_edited({"env": [{"name": "A", "value": "1"}]}, {"env": live})
    assert not is_edited({"env": [{"name": "A"}]}, {"env": live[:1]})
