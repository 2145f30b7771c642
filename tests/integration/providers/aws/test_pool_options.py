"""An EKS pool's labels, taints, image, EFA and file system."""

import tomllib

import pytest
from fleets import GATES, add_lustre, eks_fleet, failure, succeeded
from lab.gpu_operator import PLUGIN_CHART
from lab.system import wait_until

NAME = "gpu-inf"
BOTTLEROCKET = "bottlerocket@v1.63.0"
LUSTRE = {"file_system_id": "fs-0123456789abcdef0"}


@pytest.fixture
def pool(warm, cluster):
    cluster.karpenter.install(GATES)
    declared = {"fleet": "research", "cluster": "ml-east", "name": NAME, "wait_timeout": 40}
    return lambda **options: warm.module("karpenter_node_pool", **declared | options)


def done(result):
    assert not result["failed"], result["msg"]
    return result


def test_labels_and_taints_reach_the_nodes_and_a_taint_that_no_plugin_tolerates_buys_nothing(aws, cluster, pool):
    refused = pool(taints=["team=vision:NoSchedule"], reservation={})
    assert ("does not tolerate team=vision:NoSchedule" in refused["msg"], aws.writes()) == (True, [])

    declared = {"labels": {"team": "vision", "tier": 1}, "taints": ["team=vision:PreferNoSchedule"]}
    done(pool(**declared))
    node = cluster.get("Node", cluster.run_job(pool=NAME)["spec"]["nodeName"])

    assert {"team": "vision", "tier": "1", "amiFamily": "al2023"}.items() <= node["metadata"]["labels"].items()
    assert {"nvidia.com/gpu", "team"} <= {taint["key"] for taint in node["spec"]["taints"]}
    assert not pool(**declared)["changed"]
    assert "default/training" in pool(**declared, time_slicing=2, allow_replace=True)["msg"]


def test_bottlerocket_gets_settings_and_needs_no_plugin_of_the_clusters(cluster, pool):
    for daemon in cluster.list("DaemonSet"):
        cluster.delete("DaemonSet", daemon["metadata"]["name"], daemon["metadata"]["namespace"])
    declared = {
        "gpu_limit": 224,
        "time_slicing": 4,
        "mig_profile": "all-1g.10gb",
        "extra_user_data": "settings.motd = 'hello'",
        "reservation": {"instance_types": ["p4d.24xlarge"]},
    }

    made = done(pool(ami_alias=BOTTLEROCKET, **declared))

    assert (
        made["plan"][0]["reason"] == "MIG splits each GPU as all-1g.10gb, and 4 pods share each slice by time-slicing"
    )
    settings = tomllib.loads(cluster.get("EC2NodeClass", NAME)["spec"]["userData"])["settings"]
    plugin = settings["kubelet-device-plugins"]["nvidia"]
    assert (settings["motd"], plugin["time-slicing"]) == ("hello", {"replicas": 4, "rename-by-default": False})
    assert plugin["mig"]["profile"]["h100.80gb"] == "1g.10gb"
    assert cluster.get("NodePool", NAME)["spec"]["template"]["metadata"]["labels"] == {"amiFamily": "bottlerocket"}
    assert not done(pool(**declared))["changed"], "an image that is no longer declared must stay"
    assert "runs no script" in pool(extra_user_data="#!/bin/bash\ndnf install -y lustre-client")["msg"]


def test_a_reservation_that_could_not_be_shared_as_declared_is_not_bought(aws, pool):
    assert "The GPUs of g6e.4xlarge have no MIG" in pool(mig_profile="all-1g.10gb", reservation={})["msg"]
    three = {"instance_types": ["p4d.24xlarge"], "instance_count": 3}
    assert "is 96 shares, but gpu_limit is 64" in pool(time_slicing=4, reservation=three)["msg"]
    assert aws.writes() == []


def test_an_adopted_bottlerocket_class_keeps_its_own_settings(cluster, pool):
    found = [{"tags": {"karpenter.sh/discovery": "ml-east"}}]
    spec = {"role": "nodes", "subnetSelectorTerms": found, "securityGroupSelectorTerms": found}
    spec |= {"amiSelectorTerms": [{"alias": BOTTLEROCKET}], "userData": "[settings.kubernetes]\nmax-pods = 60\n"}
    cluster.create(
        {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": NAME}, "spec": spec}
    )

    done(pool(allow_adopt=True))

    assert spec.items() <= cluster.get("EC2NodeClass", NAME)["spec"].items()


def test_old_nodes_stay_until_the_new_image_is_found(cluster, pool):
    done(pool(strategy="static", reservation={}))
    before = [claim["metadata"]["name"] for claim in cluster.list("NodeClaim")]
    cluster.karpenter.settings.unpublished_images = ("al2023@v20990101",)

    stalled = pool(ami_alias="al2023@v20990101", allow_replace=True, wait_timeout=5)

    assert "did not match any AMIs" in stalled["msg"]
    assert [claim["metadata"]["name"] for claim in cluster.list("NodeClaim")] == before


@pytest.mark.parametrize("path", ["karpenter", "auto-mode"])
def test_efa_follows_the_type_that_was_reserved(aws, cluster, pool, path):
    if path == "auto-mode":
        cluster.karpenter.use_auto_mode()
    assert (
        "g6e.4xlarge has no EFA"
        in pool(efa=True, reservation={"instance_types": ["g6e.8xlarge", "g6e.4xlarge"]})["msg"]
    )
    assert "Give the pool a reservation" in pool(efa=True)["msg"]
    assert aws.writes() == []
    aws.ec2.set_capacity("none", "g6e.8xlarge")

    done(pool(efa=True, compute=path, reservation={"instance_types": ["g6e.8xlarge", "g6e.48xlarge"]}))

    spec = cluster.get("NodeClass" if path == "auto-mode" else "EC2NodeClass", NAME)["spec"]
    interfaces = spec.get("advancedNetworking", spec)["networkInterfaces"]
    assert [each["networkCardIndex"] for each in interfaces if each["interfaceType"] == "efa-only"] == [0, 1, 2, 3]


def test_a_file_system_sets_the_zone_before_any_purchase_and_pods_can_claim_it(aws, cluster, pool):
    assert "has no file system fs-0123456789abcdef0" in pool(fsx=LUSTRE, reservation={})["msg"]
    aws.add_file_system("us-east-2c")
    assert "Install the add-on aws-fsx-csi-driver" in pool(fsx=LUSTRE, reservation={})["msg"]
    add_lustre(aws, cluster, "us-east-2c")
    assert "is in us-east-2c" in pool(fsx=LUSTRE, reservation={"availability_zones": ["us-east-2a"]})["msg"]
    assert '"nowhere" not found' in pool(fsx=LUSTRE | {"namespace": "nowhere"}, reservation={})["msg"]
    assert aws.writes() + cluster.writes() == []

    assert done(pool(fsx=LUSTRE, reservation={}))["reservation"]["availability_zone"] == "us-east-2c"

    def bound():
        claim = cluster.get("PersistentVolumeClaim", "fsx")
        return claim["status"]["phase"] == "Bound" and cluster.get("PersistentVolume", claim["spec"]["volumeName"])

    volume = wait_until(bound, "the claim to be bound")["spec"]
    assert (volume["csi"]["volumeHandle"], volume["persistentVolumeReclaimPolicy"]) == (
        LUSTRE["file_system_id"],
        "Retain",
    )
    assert not pool(fsx=LUSTRE)["changed"]

    cluster.delete("PersistentVolumeClaim", "fsx")
    wait_until(lambda: not cluster.get("PersistentVolumeClaim", "fsx"), "the claim to go")
    done(pool(fsx=LUSTRE))
    wait_until(bound, "the new claim to be bound")
    other = aws.add_file_system("us-east-2c", "fs-0fedcba9876543210")
    assert "Give fsx another claim" in pool(fsx={"file_system_id": other})["msg"]


@pytest.mark.parametrize(
    ("settings", "variables", "complaint"),
    [
        ({"time_slicing": 4}, {}, "gpu-inf.time_slicing needs a GPU stack"),
        ({"mig_profile": "all-1g.10gb"}, {"gpu_stack_kind": "device_plugin"}, "needs the GPU Operator"),
        ({"mig_profile": "1g.10gb"}, {"gpu_stack_kind": "operator"}, "Write all-1g.10gb"),
        ({"mig_profile": "all-balanced"}, {"gpu_stack_kind": "operator"}, "Set mig_strategy to 'mixed'"),
    ],
)
def test_sharing_that_nothing_would_serve_is_refused_before_any_call(aws, ansible, settings, variables, complaint):
    assert complaint in failure(ansible.playbook("site.yml", eks_fleet({NAME: settings}, **variables)))
    assert aws.calls() == []


@pytest.mark.cluster_admin
def test_the_stack_serves_each_pools_sharing_and_taints(ansible, cluster):
    cluster.karpenter.install()
    for daemon in cluster.list("DaemonSet"):
        cluster.delete("DaemonSet", daemon["metadata"]["name"], daemon["metadata"]["namespace"])
    pools = {"train": {}, "notebooks": {"time_slicing": "4", "taints": ["team=vision:NoSchedule"]}}
    fleet = eks_fleet(pools, gpu_stack_kind="device_plugin", gpu_stack_chart=PLUGIN_CHART)

    planned = succeeded(ansible.playbook("site.yml", fleet, "--check"))
    succeeded(ansible.playbook("site.yml", fleet, "--skip-tags=validate"))

    assert "create NodePool notebooks: 4 pods share each GPU by time-slicing" in planned.stdout
    labels = [cluster.get("NodePool", name)["spec"]["template"]["metadata"]["labels"] for name in pools]
    assert [each.get("nvidia.com/device-plugin.config") for each in labels] == [None, "time-slicing-4"]
    plugin = cluster.get("DaemonSet", "nvidia-device-plugin", "nvidia-device-plugin")["spec"]["template"]
    assert "time-slicing-4" in plugin["metadata"]["annotations"]["lab.test/config"]
    assert "team" in [each["key"] for each in plugin["spec"]["tolerations"]]
