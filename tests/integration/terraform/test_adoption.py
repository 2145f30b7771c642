"""The first plan from an imported state only adopts, although the state's counts are stale."""

import json
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import states
from fleets import GATES, is_alive, steps, succeeded
from lab.azure import catalog
from lab.crusoe.catalog import PROJECT_ID
from lab.system import wait_until
from states import SECRET, kubectl_manifest, kubernetes_manifest, node_class, node_pool

L40S = ("node.kubernetes.io/instance-type", ["g6e.4xlarge"])
PASSING_TAINTS = ("/not-ready", "/unregistered")
RESERVED, ON_DEMAND = (("karpenter.sh/capacity-type", [each]) for each in ("reserved", "on-demand"))


@dataclass
class Estate:
    """What Terraform made at one provider."""

    resources: list[dict]
    # The target of each step that adopts something.
    targets: set[str]
    # Reads what an adoption must not change.
    settings: Callable[[], object]


def plant(cluster, *bodies):
    for body in bodies:
        cluster.create(body)


def specs(cluster):
    return {
        (kind, each["metadata"]["name"]): each["spec"]
        for kind in ("NodePool", "EC2NodeClass", "NodeClaim")
        for each in cluster.list(kind)
    }


@pytest.fixture
def eks(aws, cluster):
    """Two pools share a Bottlerocket class on @latest. A static one has a custom image and a reservation elsewhere."""
    cluster.karpenter.install(GATES, plugin_selector={L40S[0]: L40S[1][0]})
    held, elsewhere = aws.ec2.add_reservation(tags={"team": "vision"}), aws.ec2.add_reservation()
    shared = node_class("shared", capacityReservationSelectorTerms=[{"tags": {"team": "vision"}}])
    custom = node_class("custom", amiFamily="Custom", amiSelectorTerms=[{"id": "ami-0123456789abcdef0"}])
    custom["spec"]["capacityReservationSelectorTerms"] = [{"id": elsewhere.id}]
    pools = [node_pool("train", "shared", L40S, RESERVED), node_pool("cpu", "shared", ON_DEMAND, taints=())]
    pools.append(node_pool("steady", "custom", L40S, RESERVED, replicas=1))
    plant(cluster, shared, custom, *pools)
    cluster.run_job(pool="train")
    wait_until(lambda: len(cluster.list("Node")) == 2, "the static pool's node")
    resources = [states.eks_cluster(), states.reservation("held", held.id, tags_all=dict(held.tags))]
    resources += [kubernetes_manifest("shared", shared), kubectl_manifest("custom", custom, module="module.gpu")]
    resources.append(
        states.repeated("pools", {each["metadata"]["name"]: kubectl_manifest("x", each) for each in pools})
    )
    targets = {f"{each['kind']} {each['metadata']['name']}" for each in (shared, custom, *pools)}
    return Estate(
        resources,
        targets | {f"reservation train ({held.id})"},
        lambda: (specs(cluster), [(each.id, each.count) for each in aws.ec2.live_reservations()]),
    )


@pytest.fixture
def aks(azure, aks_cluster):
    azure.settings.retry_after = None
    subnet = azure.add_subnet("snet-gpu", "10.0.7.0/24")
    own = {"vnetSubnetID": subnet, "scaleSetPriority": "Spot", "nodeLabels": {"team": "vision"}, "count": 1}
    azure.add_pool("gpu", "Standard_NV36ads_A10_v5", **own)
    attributes = {"priority": "Spot", "eviction_policy": "Delete", "vnet_subnet_id": subnet, "gpu_driver": "Install"}
    return Estate(
        [states.aks_pool("gpu", catalog.CLUSTER_ID, **attributes)],
        {"node pool gpu"},
        lambda: json.dumps([azure.pools["gpu"].properties[key] for key in own]),
    )


@pytest.fixture
def gke(google, gke_cluster):
    pool = google.add_pool("gpu", "g2-standard-8", config={"spot": True, "labels": {"team": "vision"}})
    cluster_id = f"projects/{google.project}/locations/{google.region}/clusters/{google.cluster_name}"
    return Estate(
        [states.gke_pool("gpu", cluster_id, spot=True)],
        {"node pool gpu"},
        lambda: json.dumps([pool.targets, pool.config["taints"], pool.config["labels"]["team"]]),
    )


@pytest.fixture
def cmk(lab, cluster, ansible):
    lab.crusoe.add_cluster(cluster)
    pool = lab.crusoe.add_pool(cluster, "gpu", "l40s-48gb.1x", node_labels={"team": "vision"})
    yield Estate(
        [states.crusoe_pool("gpu", pool.fields["cluster_id"], project_id=PROJECT_ID)],
        {"node pool gpu"},
        lambda: json.dumps([pool.fields["count"], pool.fields["node_taints"], pool.fields["node_labels"]["team"]]),
    )
    ansible.reset()
    lab.crusoe.reset()


@pytest.fixture
def imported(ansible, tmp_path):
    def run(estate):
        (tmp_path / "terraform.tfstate").write_bytes(states.state(*estate.resources))
        paths = f"import_terraform_state={tmp_path}/terraform.tfstate import_terraform_dest={tmp_path}/fleet"
        done = succeeded(
            ansible.playbook("gpufleet.core.import_terraform", [], "-e", f"{paths} gpufleet_name=research")
        )
        assert done.result["left_out"] == []
        return tmp_path / "fleet/hosts.yml"

    return run


def nodes(cluster):
    """Each node's own taints, without those that Kubernetes gives a new one for a moment."""
    return {
        each["metadata"]["uid"]: [
            taint for taint in each["spec"].get("taints", ()) if not taint["key"].endswith(PASSING_TAINTS)
        ]
        for each in cluster.list("Node")
    }


@pytest.mark.parametrize("provider", ["eks", "aks", "gke", "cmk"])
def test_the_first_plan_only_adopts(request, ansible, aws, cluster, imported, provider):
    estate = request.getfixturevalue(provider)
    before = (estate.settings(), nodes(cluster))
    inventory = imported(estate)

    def site(*arguments):
        run = succeeded(ansible.playbook("site.yml", inventory, "-e", "gpufleet_wait_timeout=30", *arguments))
        assert SECRET not in run.output + json.dumps(run.tasks)
        return sorted((step["action"], step["target"], step["impact"]) for step in steps(run))

    adoptions = sorted(("adopt", target, []) for target in estate.targets)
    assert site("--check", "--diff") == adoptions
    assert site() == adoptions
    inventory.write_text("".join(line for line in inventory.read_text().splitlines(True) if "allow_adopt" not in line))
    assert site() == []
    assert (estate.settings(), nodes(cluster)) == before


def test_a_kept_pool_changes_only_by_overrides_and_takes_only_its_own_along(ansible, warm, aws, cluster, eks):
    [held, elsewhere], job = aws.ec2.live_reservations(), cluster.get("Pod", "training")

    def pool(name, **options):
        declared = {"fleet": "research", "cluster": "ml-east", "name": name, "keep_spec": True, "wait_timeout": 30}
        return warm.module("karpenter_node_pool", **declared | {"allow_adopt": True} | options)

    def names(kind):
        return [each["metadata"]["name"] for each in cluster.list(kind)]

    assert "no spec to keep" in pool("gone")["msg"]
    assert "uses the class shared, not custom" in pool("train", node_class="custom")["msg"]
    assert "would not select a new" in pool("train", node_class="shared", reservation={"instance_count": 1})["msg"]
    train = {"node_class": "shared", "reservation": {"id": held.id}}
    assert not pool("train", **train, pool_overrides={"limits": {"cpu": "64"}})["failed"]
    assert cluster.get("NodePool", "train")["spec"]["limits"] == {"cpu": "64"}
    assert "allow_replace" in pool("train", **train, class_overrides={"userData": "a = 1"})["msg"]
    growth = {"node_class": "shared", "reservation": {"id": held.id, "instance_count": 5}}
    assert "its spec limits cpu to 64" in pool("train", **growth)["msg"]
    assert is_alive(cluster, job)
    cluster.delete("Pod", "training", gracePeriodSeconds=0)

    assert not pool("cpu", node_class="shared")["failed"]
    assert not pool("steady")["failed"]
    assert not pool("steady", state="absent")["failed"]
    assert "The class shared stays" in str(pool("train", **train, state="absent")["warnings"])
    # As a purge does it, knowing only the pool's name.
    purged = pool("cpu", keep_spec=False, allow_adopt=False, state="absent")
    assert SECRET not in json.dumps(purged)
    assert (names("NodePool"), names("EC2NodeClass"), aws.ec2.live_reservations()) == ([], ["custom"], [elsewhere])
