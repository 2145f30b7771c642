"""The playbooks as a user runs them."""

import pytest
from lab.system import free_ports

POOL = {"strategy": "reserved-spot-ondemand", "reservation": {"instance_types": ["g6e.4xlarge"], "instance_count": 1}}


def fleet(group="eks_clusters", **variables):
    host = {"eks_region": "us-east-2", "eks_node_pools": {"gpu-inf": POOL}, **variables}
    return {"all": {"vars": {"gpufleet_name": "research"}, "children": {group: {"hosts": {"ml-east": host}}}}}


def failures(run):
    return [task["result"]["msg"] for task in run.tasks if task["result"]["failed"]]


def test_site_plans_converges_and_tears_down(aws, ansible, cluster):
    cluster.karpenter.install()
    # What an inventory sets for its SSH hosts must not reach a cluster's tasks.
    inventory = fleet(ansible_connection="ssh", ansible_become=True, ansible_become_exe="/bin/false")
    env = {"ANSIBLE_BECOME_ALLOW_SAME_USER": "1"}

    plan = ansible.playbook("site.yml", inventory, "--check", "--diff", env=env)
    assert plan.rc == 0, plan.output
    for step in ("create reservation", "create EC2NodeClass", "create NodePool", "run test pod"):
        assert f"[ml-east] {step}" in plan.stdout
    assert aws.writes() + cluster.writes() == []

    first = ansible.playbook("site.yml", inventory, env=env)
    assert first.rc == 0, first.output
    assert [(row["count"], row["name"], row["capacity_type"]) for row in first.result["rows"]] == [
        (1, "NVIDIA L40S", "reserved")
    ]

    aws.forget_calls()
    cluster.forget_calls()
    second = ansible.playbook("site.yml", inventory)
    assert (second.rc, second.changed, aws.writes() + cluster.writes()) == (0, 0, [])
    assert len(ansible.playbook("gpufleet.core.validate", inventory).result["rows"]) == 1

    for unconfirmed in ((), ("-e", "gpufleet_confirm=yes")):
        [message] = failures(ansible.playbook("gpufleet.core.teardown", inventory, *unconfirmed))
        assert "gpufleet_confirm=research" in message
    assert len(aws.ec2.live_reservations()) == 1

    assert ansible.playbook("gpufleet.core.teardown", inventory, "-e", "gpufleet_confirm=research").rc == 0
    assert aws.ec2.live_reservations() + cluster.list("NodePool") + cluster.list("EC2NodeClass") == []


def test_pools_share_one_execution_and_a_failure_stops_those_after_it(aws, ansible, cluster):
    cluster.karpenter.install()
    spot = {"strategy": "spot-ondemand"}

    def run(**pools):
        done = ansible.playbook("site.yml", fleet(eks_node_pools=pools), "--tags=capacity", "-vvv")
        return done, done.output.count("Using module file"), sorted(each["metadata"]["name"] for each in live())

    def live():
        return cluster.list("NodePool")

    aws.ec2.set_capacity("none", "g6e.4xlarge")
    stopped, _executions, made = run(a=spot, b={"reservation": {"instance_types": ["g6e.4xlarge"]}}, c=spot)
    assert (len(failures(stopped)), made) == (1, ["a"])
    assert "[ml-east] created NodePool a" in stopped.stdout

    assert run(a=spot, b=spot, c=spot)[2] == ["a", "b", "c"]
    converged, executions, _made = run(a=spot, b=spot, c=spot)
    # The survey, and the pools.
    assert (converged.rc, converged.changed, executions) == (0, 0, 2)


@pytest.mark.parametrize(
    ("inventory", "env", "message"),
    [
        (fleet(), {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}, "No AWS credentials were found"),
        (fleet(), "closed port", "No answer from http://127.0.0.1"),
        (
            fleet(eks_node_pools={"good": POOL, "bad": {"reservation": {"instance_cuont": 2}}}),
            {},
            "Unknown key 'instance_cuont' in eks_node_pools.bad.reservation. Did you mean 'instance_count'?",
        ),
        (fleet(eks_node_pools={"good": POOL, "Bad_Name": None}), {}, "'Bad_Name' cannot name a pool"),
        (fleet(eks_regoin="us-west-2"), {}, "Did you mean 'eks_region'?"),
        (fleet(gpufleet_journal_bucket="acme"), {}, "Did you mean 'gpufleet_journal'?"),
        (fleet(gpufleet_name=None), {}, "gpufleet_name is not set"),
        (fleet(group="eks_cluster"), {}, "Did you mean 'eks_clusters'?"),
        (fleet(group="gpu_hosts", nvidia_driver_version=580.10), {}, "nvidia_driver_version was read as the number"),
        (fleet(group="web"), {}, "no host for this run in any of the groups"),
        ([], {}, "Pass an inventory with -i"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_is_created(aws, ansible, cluster, inventory, env, message):
    if env == "closed port":
        env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}"}

    run = ansible.playbook("site.yml", inventory, env=env)

    [failure] = failures(run)
    assert message in failure
    assert run.rc != 0
    assert "Traceback" not in run.output
    assert aws.writes() + cluster.writes() == []


@pytest.mark.cluster_admin
def test_a_plain_cluster_is_served_and_the_wrong_one_is_never_written_to(ansible, cluster, other_cluster):
    for each in (cluster, other_cluster):
        each.add_node("gpu-1", labels={"nvidia.com/gpu.present": "true"})
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    uid = cluster.get("Namespace", "kube-system")["metadata"]["uid"]

    def run(playbook, *arguments, **connection):
        host = {"gpufleet_connection": connection, "gpu_stack_manifests": [settings]}
        inventory = {"gpu_clusters": {"hosts": {"ml-east": host}, "vars": {"gpufleet_name": "research"}}}
        return ansible.playbook(playbook, inventory, *arguments)

    look_alike = other_cluster.kubeconfig.read_text().replace("ml-west", "not_ml-east")
    assert "Nothing shows that" in failures(run("site.yml", kubeconfig=look_alike))[0]
    assert "is the wrong cluster" in failures(run("site.yml", kubeconfig=other_cluster.kubeconfig, cluster_uid=uid))[0]
    assert cluster.writes() + other_cluster.writes() == []

    first = run("site.yml", kubeconfig=cluster.kubeconfig)
    assert first.rc == 0, first.output
    assert [row["node"] for row in first.result["rows"]] == ["gpu-1"]
    assert [taint["key"] for taint in cluster.get("Node", "gpu-1")["spec"]["taints"]] == ["nvidia.com/gpu"]

    cluster.forget_calls()
    second = run("site.yml", host=cluster.url, api_key=cluster.token, ca_cert=cluster.ca_file, cluster_uid=uid)
    assert (second.rc, second.changed, cluster.writes()) == (0, 0, [])

    assert run("gpufleet.core.teardown", "-e", "gpufleet_confirm=research", kubeconfig=cluster.kubeconfig).rc == 0
    assert (cluster.get("ConfigMap", "settings"), cluster.list("DaemonSet")) == (None, [])
