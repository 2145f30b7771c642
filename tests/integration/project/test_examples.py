"""inventories/example and the manual's YAML, as they are written. The lab adds only its own addresses and names.

test_install.py runs eks.yml and crusoe.yml, and test_eks.py runs b200-fsx.yml.
"""

import manual
import pytest
import yaml
from fleets import KEY, add_lustre
from lab.gpu_operator import OPERATOR_CHART, controller
from lab.hosts import engines
from lab.vms import VmHosts

H100 = "NVIDIA H100 80GB HBM3"
SETTINGS = "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default}}"
# What the manual takes the reader to have.
FILES = {
    ".ssh/id_ed25519.pub": KEY,
    "terraform.tfvars": 'node_pools = { gpu = { vm_size = "Standard_NC40ads_H100_v5" } }\n',
    "team-keys.pub": KEY,
    "quota.yml": SETTINGS % "quota",
    "queues.yml.j2": SETTINGS % "queues",
}
EXAMPLE_OF = {
    "eks_clusters": "eks",
    "aks_clusters": "aks",
    "cmk_clusters": "crusoe",
    "gke_clusters": "gke",
    "gpu_clusters": "cluster",
    "gpu_vms": "vms",
    "gpu_hosts": "hosts",
}


@pytest.fixture
def home(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.fixture
def play(ansible, home):
    def run(playbook, inventory, *arguments):
        done = ansible.playbook(playbook, inventory, *arguments, env={"HOME": home}, cwd=home)
        assert done.rc == 0, done.output
        return done

    return run


@pytest.fixture
def site(play):
    """Runs an example, and gives the count and model of each node's GPUs."""

    def run(example, host, **lab):
        sources = [manual.EXAMPLES / f"{example}.yml", {"all": {"hosts": {host: lab}}}]
        rows = play("gpufleet.core.site", sources).result["rows"]
        return [(row["count"], row["name"]) for row in rows]

    return run


@pytest.fixture
def plan_the_manual(play, home, cluster):
    """Plans all that the manual declares for some groups. A plan writes nothing, so each can be a host of its own."""

    def run(lab, *services):
        uid = cluster.get("Namespace", "kube-system")["metadata"]["uid"]
        inventory = {group: {"hosts": {}} for group in lab}
        for name, group, variables in (each for each in manual.declarations() if each[1] in lab):
            declared = inventory[group]["hosts"][name] = example_variables(group, variables) | variables | lab[group]
            if group == "gpu_clusters":
                declared["gpufleet_connection"] = variables.get("gpufleet_connection", {}) | {"cluster_uid": uid}
        (home / "manual.yml").write_text(yaml.safe_dump(inventory))
        for service in (cluster, *services):
            service.forget_calls()

        plan = play("gpufleet.core.site", home / "manual.yml", "--check")

        with_steps = {task["host"] for task in plan.tasks if task["result"].get("plan")}
        validated = {row["host"] for task in plan.tasks for row in task["result"].get("rows", ())}
        assert {name for group in inventory.values() for name in group["hosts"]} <= with_steps | validated, plan.output
        assert [call for service in (cluster, *services) for call in service.writes()] == []

    return run


@pytest.fixture
def crusoe(lab, ansible, cluster):
    lab.crusoe.add_cluster(cluster)
    yield lab.crusoe
    ansible.reset()
    lab.crusoe.reset()


@pytest.fixture
def lyceum(lab):
    yield lab.lyceum
    lab.lyceum.reset()


@pytest.fixture
def host(host_lab):
    added = host_lab.add("gpu01", gpus=8, model=H100, image=engines.IMAGE)
    engines.equip(added)
    yield added
    host_lab.remove(added)


def example_variables(group, fragment):
    """What a fragment of the manual leaves out."""
    if "gpu_vm_providers" in fragment:
        return {"gpufleet_name": "research", "gpufleet_journal": "s3://acme-ops/gpufleet"}
    [(_group, variables)] = manual.hosts_of(yaml.safe_load((manual.EXAMPLES / f"{EXAMPLE_OF[group]}.yml").read_text()))
    for_its_own_hardware = ("osmo_default_pool", "gpu_vm_max_hourly_cost")
    return {name: value for name, value in variables.items() if name not in for_its_own_hardware}


def add_kubeconfig(home, cluster, file, name):
    (home / ".kube").mkdir(exist_ok=True)
    (home / ".kube" / file).write_text(cluster.kubeconfig.read_text().replace(cluster.name, name))


def test_aks(site, plan_the_manual, azure, aks_cluster, osmo):
    plan_the_manual({"aks_clusters": {"aks_cluster_name": azure.cluster_name, "osmo_url": osmo.url}}, azure, osmo)

    [(count, model)] = site("aks", "robotics", osmo_url=osmo.url)

    assert (count, "H100" in model) == (1, True)
    assert (azure.pools["gpu"].state, "gpu" in osmo.pools) == ("Succeeded", True)


def test_gke(site, plan_the_manual, google, gke_cluster):
    plan_the_manual({"gke_clusters": {"gke_cluster_name": google.cluster_name}}, google)

    assert [(count, "L4" in model) for count, model in site("gke", "vision")] == [(1, True)] * 2


@pytest.mark.cluster_admin
def test_any_cluster(site, cluster, home):
    cluster.add_node("gpu01", gpus=0, labels={controller.HARDWARE_LABEL: "2", "pool": "gpu"})
    add_kubeconfig(home, cluster, "config", "on-prem")

    with controller.running(cluster):
        assert len(site("cluster", "on-prem", gpu_stack_chart=OPERATOR_CHART)) == 1

    driver = cluster.get("DaemonSet", "nvidia-driver-daemonset", "gpu-operator")
    assert ":580.173.02-" in driver["spec"]["template"]["spec"]["containers"][0]["image"]
    assert [taint["key"] for taint in cluster.get("Node", "gpu01")["spec"]["taints"]] == ["nvidia.com/gpu"]


def test_vms(site, aws, lyceum, host_lab, home):
    aws.add_bucket("acme-ops")
    with VmHosts(lyceum, host_lab) as hosts:
        own = hosts.variables
        (home / ".ssh/id_ed25519.pub").write_text(own.pop("gpu_vm_ssh_public_key"))

        assert site("vms", "train-01", **own, **host_lab.variables) == [(2, H100)]
        assert len(lyceum.live_vms()) == 1


def test_hosts_and_the_rest_of_the_manual(site, plan_the_manual, home, aws, cluster, crusoe, lyceum, host_lab, host):
    machine = host.variables | host_lab.variables | {"validate_host_image": engines.TEST_IMAGE}
    assert site("hosts", "gpu01.example.com", **machine) == [(8, H100)]

    cluster.karpenter.install("ReservedCapacity=true,StaticCapacity=true")
    aws.add_bucket("acme-ops")
    add_lustre(aws, cluster, "us-east-2a")
    add_kubeconfig(home, cluster, "tunnel.yaml", "ml-east")
    add_kubeconfig(home, cluster, "config", "on-prem")
    lab = {
        "eks_clusters": {"eks_cluster_name": cluster.name, "gpu_stack_chart": str(OPERATOR_CHART)},
        "cmk_clusters": {"cmk_cluster_name": cluster.name},
        "gpu_clusters": {"gpu_stack_chart": str(OPERATOR_CHART)},
        "gpu_vms": {},
        "gpu_hosts": machine,
    }
    plan_the_manual(lab, aws, crusoe, lyceum)


def test_the_manuals_tasks_plays_and_inventory_plugin(play, home, aws, cluster, lyceum, crusoe):
    by_kind = {kind: [b for b in manual.blocks("yaml") if b.kind == kind] for kind in ("tasks", "plays", "plugin")}
    cluster.add_node("gpu01", labels={"pool": "train"})
    add_kubeconfig(home, cluster, "config", "on-prem")
    aws.add_bucket("acme-ops")
    journal = "s3://acme-ops/gpufleet"
    tasks = [task for block in by_kind["tasks"] for task in block.data]
    plays = [
        {"hosts": "localhost", "gather_facts": False, "environment": {"GPUFLEET_JOURNAL": journal}, "tasks": tasks}
    ]

    play([*plays, *(each for block in by_kind["plays"] for each in block.data)], manual.EXAMPLES / "cluster.yml")

    assert [taint["key"] for taint in cluster.get("Node", "gpu01")["spec"]["taints"]] == ["nvidia.com/gpu"]
    [vm] = lyceum.live_vms()
    [plugin] = by_kind["plugin"]
    (home / "gpu_vms.yml").write_text(plugin.text)
    show = {"debug": {"msg": "{{ gpu_vm_info.id }} {{ validate_host_gpu_count }}"}}
    found = play(
        [{"hosts": f"profile_{vm.hardware_profile}", "gather_facts": False, "tasks": [show]}], home / "gpu_vms.yml"
    )
    assert found.result["msg"] == f"{vm.id} 8"
