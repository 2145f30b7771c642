"""The EKS guide on both of its paths, static pools, protection, purge and the IAM policy."""

import re
from datetime import timedelta

import pytest
import yaml
from fleets import GATES, add_lustre, eks_fleet, succeeded
from lab import permissions
from lab.karpenter import crds
from lab.system import REPOSITORY, wait_until
from vm_driver import PUBLIC_KEY

EXAMPLE = REPOSITORY / "inventories/example/b200-fsx.yml"
INTERFACE = ("networkCardIndex", "deviceIndex", "interfaceType")
DECLARED = {"fleet": "research", "cluster": "ml-east", "name": "gpu-inf", "wait_timeout": 40}


@pytest.fixture
def pool(ansible, cluster):
    return lambda **options: ansible.module("karpenter_node_pool", **DECLARED | options)


@pytest.mark.parametrize("path", ["karpenter", "auto-mode"])
def test_every_step_of_the_guide(aws, ansible, cluster, path):
    cluster.karpenter.use_auto_mode() if path == "auto-mode" else cluster.karpenter.install()
    spot = eks_fleet({"general-purpose": {}, "spot-ondemand": {}})
    reservation = {"instance_type": "g6e.2xlarge", "instance_count": 1, "az": ""}
    reserved = eks_fleet({"reserved-spot-ondemand": {"reservation": reservation}}, validate_cluster_overflow=True)

    def landed(run):
        return sorted(row["capacity_type"] for row in succeeded(run).result["rows"])

    assert landed(ansible.playbook("site.yml", spot)) == ["spot"]
    node = cluster.get("NodePool", "gpu-inf")["spec"]["template"]["spec"]
    assert node["nodeClassRef"]["name"] == {"karpenter": "gpu-inf", "auto-mode": "default"}[path]
    assert any(rule["values"] == ["g7"] for rule in node["requirements"]) == (path == "auto-mode")

    # On Auto Mode the pool moves to a class of its own, which replaces the idle Spot node.
    succeeded(
        ansible.playbook("site.yml", reserved, "--tags=capacity", "-e", f"eks_allow_replace={path == 'auto-mode'}")
    )
    [held] = aws.ec2.live_reservations()
    assert (held.instance_type, held.zone) == ("g6e.2xlarge", "us-east-2a")
    overflow = ansible.playbook("gpufleet.core.validate", reserved)
    assert landed(overflow) == ["reserved", "spot"]
    assert "launched nodes that still run" in overflow.stderr

    succeeded(ansible.playbook("site.yml", spot, "--tags=capacity"))
    assert aws.ec2.live_reservations() == []
    succeeded(ansible.playbook("gpufleet.core.teardown", spot, "-e", "gpufleet_confirm=research"))
    assert aws.ec2.live_instances() == []
    built_in = ["general-purpose"] * (path == "auto-mode")
    assert [each["metadata"]["name"] for each in cluster.list("NodePool")] == built_in
    assert not [call for call in cluster.writes() if call.name in ("default", *built_in)]


def test_the_overflow_test_fails_when_the_reservation_is_passed_over(ansible, cluster, pool):
    cluster.karpenter.install()
    pool(reservation={})
    ours = cluster.get("NodePool", "gpu-inf")
    spot_only = [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["spot"]}]
    cluster.patch(ours, {"spec": {"template": {"spec": {"requirements": spot_only}}}})

    result = ansible.module("k8s_gpu_test", eks_cluster="ml-east", node_pool="gpu-inf", overflow=True, wait_timeout=40)

    assert "1 free slot, but 0 of 2 pods got reserved nodes" in result["msg"]
    assert cluster.list("Pod", "default") == []


def test_a_static_pool_follows_its_block_and_the_example_passes_the_api_server(aws, ansible, cluster):
    cluster.karpenter.install()
    add_lustre(aws, cluster, "us-east-2b")
    assert "StaticCapacity is off" in ansible.playbook("site.yml", EXAMPLE).output
    assert aws.writes() == []
    cluster.karpenter.install(GATES)

    meant = yaml.safe_load(EXAMPLE.read_text().replace("max_upfront_fee: 1 ", "max_upfront_fee: 15000 "))

    def converge(*arguments):
        succeeded(ansible.playbook("site.yml", meant, "--tags=capacity", *arguments))
        return cluster.get("NodePool", "gpu-static-fsx")

    assert (converge("--check"), aws.writes()) == (None, [])
    succeeded(ansible.playbook("site.yml", meant))
    assert cluster.get("NodePool", "gpu-static-fsx")["spec"]["replicas"] == 0
    node_class = cluster.get("EC2NodeClass", "gpu-static-fsx")["spec"]
    assert [tuple(each[key] for key in INTERFACE) for each in node_class["networkInterfaces"]] == [
        *((0, 0, "interface"), (0, 1, "efa-only")),
        *((card, 0, "efa-only") for card in range(1, 8)),
    ]

    [block] = aws.ec2.live_reservations()
    assert block.zone == "us-east-2b"
    assert node_class["capacityReservationSelectorTerms"] == [{"id": block.id}]
    block.start_date -= timedelta(days=3)
    assert converge()["spec"]["replicas"] == aws.ec2.used(block) == 1

    aws.ec2.terminate(aws.ec2.live_instances()[0].id)
    aws.ec2.expire(block.id)
    del aws.ec2.reservations[block.id]  # EC2 stops listing it some time after its end
    [record] = ansible.journal.rglob("ec2-capacity-block/**/*.json")
    record.write_text(re.sub(r'"sent_at": [\d.]+', '"sent_at": 0', record.read_text()))
    wait_until(lambda: not cluster.list("NodeClaim"), "the block's node to go")
    assert converge()["spec"]["replicas"] == 0
    assert len(aws.calls("PurchaseCapacityBlock")) == 1


def test_a_static_pool_shrinks_only_when_every_node_is_idle_and_its_reservation_follows(aws, cluster, pool):
    cluster.karpenter.install(GATES)
    assert len(pool(strategy="static", reservation={"instance_count": 2})["node_claims"]) == 2
    cluster.run_job(pool="gpu-inf")
    assert "default/training" in pool(reservation={"instance_count": 1})["msg"]
    drifting = {"ami_alias": "al2023@v20261201", "long_jobs": False, "check": True}
    edit = pool(**drifting)["plan"][-1]
    assert "is full" in edit["warning"]
    assert "limits.nodes" not in edit["warning"]
    edits = pool(**drifting, pool_overrides={"limits": {"nodes": "2"}})["plan"]
    assert "limits.nodes is 2" in " ".join(edit.get("warning", "") for edit in edits)

    cluster.delete("Pod", "training", gracePeriodSeconds=0)
    aws.ec2.settings.release_lag = 5
    result = pool(reservation={"instance_count": 1})

    assert (result["reservation"]["instance_count"], len(result["node_claims"])) == (1, 1), result
    assert not any(node["spec"].get("unschedulable") for node in cluster.list("Node"))


def test_a_broken_chain_is_named_before_any_spend(aws, cluster, pool):
    assert "(the cluster has none)" in pool(reservation={})["msg"]
    cluster.karpenter.install(plugin_selector={"accelerator": "nvidia"})
    assert "needs the label accelerator" in pool(reservation={})["msg"]
    assert "gate StaticCapacity is off" in pool(strategy="static")["msg"]
    assert aws.writes() + cluster.writes() == []


def test_karpenter_1_6_takes_the_manifests_or_names_the_feature_it_lacks(aws, cluster, pool, test_data):
    for definition in crds.definitions("v1.6.0"):
        current = cluster.get(definition["kind"], definition["metadata"]["name"])
        cluster.request("PUT", cluster.path_of(current), {**current, "spec": definition["spec"]})
    cluster.karpenter.settings.paused = True
    cluster.karpenter.install(GATES)
    efa = {"networkInterfaces": [{"networkCardIndex": 0, "deviceIndex": 0, "interfaceType": "interface"}]}

    assert "no static pools" in pool(strategy="static")["msg"]
    assert "networkInterfaces" in pool(reservation={}, class_overrides=efa)["msg"]
    assert aws.writes() + cluster.writes() == []
    held = {"id": aws.ec2.add_reservation().id}
    for declared in ({"strategy": "general-purpose"}, {"reservation": held, "long_jobs": True}):
        assert not pool(name=f"pool-{len(declared)}", wait=False, **declared)["failed"]


def test_protection_spares_a_running_job_and_outlives_its_line(cluster, pool):
    cluster.karpenter.install()
    pool(long_jobs=False)
    cluster.run_job(pool="gpu-inf")

    [claim] = pool(protected=True)["node_claims"]

    assert 719 < claim["remaining_hours"] <= 720
    assert cluster.get("NodePool", "gpu-inf")["spec"]["template"]["spec"]["expireAfter"] == "Never"
    cluster.wait_for("NodeClaim", claim["name"], "Drifted")
    assert "is protected" in pool(state="absent", when_busy="evict")["msg"]
    assert "default/training" in pool(protected=False, long_jobs=False, allow_replace=True)["msg"]
    assert [each["metadata"]["name"] for each in cluster.list("NodeClaim")] == [claim["name"]]


def test_a_pool_moves_to_a_new_reservation_before_the_old_one_goes(aws, cluster, pool):
    cluster.karpenter.install()
    pool(reservation={"instance_types": ["g6e.4xlarge"]})
    cluster.run_job(pool="gpu-inf")
    assert "could never use" in pool(instance_categories=["p"])["msg"]
    upcoming = aws.ec2.add_reservation(start_date=aws.ec2.live_reservations()[0].created + timedelta(days=9))
    assert not pool(reservation={"id": upcoming.id}, allow_replace=True, when_busy="evict")["changed"]
    del aws.ec2.reservations[upcoming.id]
    smaller = {"reservation": {"instance_types": ["g6e.2xlarge"]}, "allow_replace": True}
    assert "default/training" in pool(**smaller)["msg"]
    assert len(aws.ec2.reservations) == 1

    result = pool(**smaller, when_busy="evict")

    [held] = aws.ec2.live_reservations()
    assert (held.instance_type, result["pool"]["reservation_ids"]) == ("g6e.2xlarge", [held.id])


def test_purge_removes_only_this_fleets_undeclared_pools(aws, ansible, cluster, pool):
    cluster.karpenter.install()
    pool(name="dropped", reservation={})
    theirs = pool(name="theirs", fleet="other", reservation={})["reservation"]["id"]
    orphan = {"gpufleet:fleet": "research", "gpufleet:cluster": "ml-east", "gpufleet:name": "half-made"}
    aws.ec2.add_reservation(tags=orphan)

    succeeded(ansible.playbook("site.yml", eks_fleet({"kept": None}, eks_purge=True), "--tags=capacity"))

    assert [each["metadata"]["name"] for each in cluster.list("NodePool")] == ["kept", "theirs"]
    assert [each.id for each in aws.ec2.live_reservations()] == [theirs]


def test_the_documented_policy_is_exactly_what_the_modules_call(aws, ansible, cluster):
    cluster.karpenter.install()
    lustre = add_lustre(aws, cluster, "us-east-2a")
    block = {"name": "b", "instance_type": "p5.48xlarge", "duration_hours": 24, "max_upfront_fee": 9000}
    extended = (aws.ec2.add_reservation().created + timedelta(days=4)).isoformat()
    tasks = [
        ("karpenter_node_pool", DECLARED | {"reservation": {"tags": {"old": "x"}}, "fsx": {"file_system_id": lustre}}),
        ("karpenter_node_pool", DECLARED | {"reservation": {"tags": {"new": "x"}, "instance_count": 2}}),
        ("karpenter_node_pool", DECLARED | {"state": "absent"}),
        ("ec2_capacity_probe", {"fleet": "research", "instance_types": ["g6e.4xlarge"]}),
        ("ec2_capacity_block", block | {"fleet": "research", "extend_to": extended}),
    ]
    vm = {
        "fleet": "research",
        "name": "vm",
        "gpus": "L40S:1",
        "ssh_public_key": PUBLIC_KEY,
        "ssh_port": aws.admit_ssh(),
    }
    spot = vm | {"name": "spot", "capacity_types": ["spot"]}
    journal = {"GPUFLEET_JOURNAL": aws.add_bucket()}

    def run(*tasks):
        play = {"hosts": "localhost", "gather_facts": False, "tasks": [{f"gpufleet.core.{n}": a} for n, a in tasks]}
        succeeded(ansible.playbook([play], [], env=journal))

    run(*tasks, ("ec2_vm", vm))
    [machine] = aws.launches.live_vms()
    machine.phase = "stopped"
    run(("ec2_vm", vm), ("ec2_vm", spot), ("ec2_vm", vm | {"state": "absent", "when_busy": "evict"}))

    allowed = {action for statement in permissions.aws_statements() for action in statement["Action"]}
    assert {call.name for call in aws.calls()} - {"sts:GetCallerIdentity"} == allowed - {"s3:ListBucket"}


def test_naming_a_p_type_is_enough_and_the_overflow_test_works_beside_an_old_node(ansible, cluster, pool):
    cluster.karpenter.install()
    assert not pool(reservation={"instance_types": ["p4d.24xlarge"], "instance_count": 2})["failed"]
    old = cluster.run_job(pool="gpu-inf")["spec"]["nodeName"]

    result = ansible.module("k8s_gpu_test", eks_cluster="ml-east", node_pool="gpu-inf", overflow=True, wait_timeout=25)

    assert not result["failed"], result["msg"]
    assert sorted(gpu["capacity_type"] for gpu in result["gpus"] if gpu["node"] != old) == ["reserved", "spot"]
    assert cluster.list("Node", labels="gpufleet.core/before-test") == []
