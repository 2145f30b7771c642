"""The lab's cluster, Karpenter and Ansible runner, with none of the product."""

import base64
import ssl
import subprocess
from xml.etree import ElementTree

import boto3
import psutil
import pytest
import urllib3
from lab.cluster.api import condition
from lab.system import wait_until

GPU = "nvidia.com/gpu"


def add_pool(cluster, reservation=None, **spec):
    discovery = [{"tags": {"karpenter.sh/discovery": cluster.name}}]
    node_class = {
        "role": "nodes",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": discovery,
        "securityGroupSelectorTerms": discovery,
        **({"capacityReservationSelectorTerms": [{"id": reservation.id}]} if reservation else {}),
    }
    template = {
        "metadata": {"labels": {"amiFamily": "al2023"}},
        "spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "gpu"},
            "requirements": [{"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["g"]}],
            "taints": [{"key": GPU, "effect": "NoSchedule"}],
        },
    }
    named = {"metadata": {"name": "gpu"}}
    cluster.apply({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", **named, "spec": node_class})
    cluster.apply(
        {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", **named, "spec": {"template": template, **spec}}
    )
    cluster.wait_for("NodePool", "gpu")


def capacity_type(cluster, pod):
    return cluster.get("Node", pod["spec"]["nodeName"])["metadata"]["labels"]["karpenter.sh/capacity-type"]


def wait_for_event(cluster, reason):
    return wait_until(lambda: cluster.list("Event", fields=f"reason={reason},source=karpenter"), reason)[0]


def test_a_reservation_fills_before_spot_and_deleting_the_pool_ends_both(aws, cluster):
    reservation = aws.ec2.add_reservation()
    add_pool(cluster, reservation)
    jobs = [cluster.run_job(name, pool="gpu") for name in ("first", "second")]
    assert [capacity_type(cluster, job) for job in jobs] == ["reserved", "spot"]
    assert aws.ec2.free(reservation) == 0

    cluster.delete("NodePool", "gpu")
    cluster.delete("EC2NodeClass", "gpu")
    wait_until(lambda: not cluster.list("EC2NodeClass"), "the class to go")
    assert aws.ec2.live_instances() == cluster.list("Node") == cluster.list("Pod") == []


def test_a_limit_of_zero_launches_nothing(aws, cluster):
    add_pool(cluster, limits={"cpu": "0"})
    cluster.run_job(pool="gpu", wait=False)
    assert "exceed limits" in wait_for_event(cluster, "FailedScheduling")["message"]
    assert not aws.ec2.instances


def test_no_capacity_leaves_an_event_and_no_claim(cluster):
    cluster.karpenter.settings.no_capacity = True
    add_pool(cluster)
    cluster.run_job(pool="gpu", wait=False)
    wait_for_event(cluster, "FailedScheduling")
    assert wait_for_event(cluster, "InsufficientCapacityError")["involvedObject"]["kind"] == "NodeClaim"
    assert cluster.list("NodeClaim") == []


def test_without_a_device_plugin_one_node_bills_unused(aws, cluster):
    cluster.karpenter.settings.device_plugin = False
    add_pool(cluster)
    cluster.run_job(pool="gpu", wait=False)

    def reasons():
        return [condition(claim, "Initialized").get("reason") for claim in cluster.list("NodeClaim")]

    wait_until(lambda: reasons() == ["ResourceNotRegistered"], "the claim to miss its GPU")
    assert len(aws.ec2.live_instances()) == 1


def test_a_new_image_evicts_the_job_and_its_empty_replacement_goes_too(aws, cluster):
    add_pool(cluster)
    cluster.run_job(pool="gpu")
    cluster.karpenter.settings.consolidate_after = 0.5
    cluster.karpenter.settings.latest_ami = "v20260202"
    wait_until(lambda: not cluster.list("NodeClaim"), "both nodes to go")
    assert [instance.state for instance in aws.ec2.instances.values()] == ["terminated"] * 2
    assert cluster.list("Pod") == []


def test_a_pod_logs_the_gpus_that_it_was_given(cluster):
    cluster.add_node("plain", gpus=8, model="H100")
    container = {"name": "c", "image": "i", "command": ["nvidia-smi", "-q", "-x"], "resources": {"limits": {GPU: 2}}}
    spec = {"restartPolicy": "Never", "containers": [container]}
    pod = cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "smi"}, "spec": spec})
    wait_until(lambda: cluster.get("Pod", "smi")["status"]["phase"] == "Succeeded", "the pod to end")
    report = ElementTree.fromstring(cluster.request("GET", f"{cluster.path_of(pod)}/log"))
    assert [name.text for name in report.iter("product_name")] == ["NVIDIA H100 80GB HBM3"] * 2


@pytest.mark.cluster_admin
def test_only_real_writes_of_the_product_are_listed_and_a_reset_undoes_them(ansible, cluster):
    for arguments in ("create namespace dry --dry-run=server", "create namespace real", "get nodes"):
        kubectl = ["kubectl", f"--kubeconfig={cluster.kubeconfig}", *arguments.split()]
        subprocess.run(kubectl, env=ansible.environment, check=True)
    cluster.add_node("plain")
    assert [(call.verb, call.resource, call.name) for call in cluster.writes()] == [("create", "namespaces", "real")]

    cluster.delete("CustomResourceDefinition", "nodepools.karpenter.sh")
    wait_until(lambda: not cluster.get("CustomResourceDefinition", "nodepools.karpenter.sh"), "the CRD to go")
    cluster.reset()
    assert cluster.get("Namespace", "real") is None
    assert cluster.writes() == cluster.list("NodePool") == cluster.list("Node") == []


@pytest.mark.parametrize(
    ("signed_for", "sts", "lifetime", "status"),
    [
        ("ml-east", "https://sts.us-east-2.amazonaws.com", 900, 200),
        ("ml-west", "https://sts.us-east-2.amazonaws.com", 900, 401),
        ("ml-east", "https://sts.amazonaws.com", -1, 401),
        ("ml-east", "https://127.0.0.1", 900, 401),
    ],
)
def test_a_token_must_be_fresh_and_signed_for_this_cluster(aws, cluster, signed_for, sts, lifetime, status):
    cluster.authenticator.token_lifetime = lifetime
    # Presigning sends nothing.
    session = boto3.Session(aws.account.access_key, aws.account.secret_key, region_name=aws.region)
    signer = session.client("sts", endpoint_url=sts)
    signer.meta.events.register(
        "before-sign", lambda request, **_: request.headers.add_header("x-k8s-aws-id", signed_for)
    )
    url = signer.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
    token = "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    described = aws.client("eks").describe_cluster(name="ml-east")["cluster"]
    tls = ssl.create_default_context(cadata=base64.b64decode(described["certificateAuthority"]["data"]).decode())
    with urllib3.PoolManager(ssl_context=tls, headers={"Authorization": f"Bearer {token}"}) as pool:
        assert pool.request("GET", f"{described['endpoint']}/api/v1/nodes").status == status


def test_a_module_gets_its_arguments_untemplated_and_its_failure_is_returned(ansible):
    assert ansible.module("ansible.builtin.ping", data="{{ text }}")["ping"] == "{{ text }}"
    assert ansible.module("ansible.builtin.ping", data="crash")["failed"]


def test_killing_a_run_kills_its_module_too(ansible, tmp_path):
    marker = tmp_path / "pid"
    job = ansible.start_module("ansible.builtin.shell", cmd=f"echo $$ > {marker}; exec sleep 600")
    sleeper = psutil.Process(int(wait_until(lambda: marker.exists() and marker.read_text(), "the module to start")))
    job.kill()
    assert job.wait().rc == -9
    wait_until(lambda: not sleeper.is_running() or sleeper.status() == psutil.STATUS_ZOMBIE, "the module's end", 5)


def test_two_clusters_keep_their_nodes_apart(aws, cluster, other_cluster):
    for each in (cluster, other_cluster):
        add_pool(each)
    other_cluster.run_job(pool="gpu")
    [instance] = aws.ec2.live_instances()
    assert instance.tags["kubernetes.io/cluster/ml-west"] == "owned"
    assert cluster.list("Node") == []


def test_a_stuck_class_stays_and_makes_its_pool_unready(cluster):
    cluster.karpenter.settings.class_stuck = True
    add_pool(cluster)
    cluster.delete("EC2NodeClass", "gpu")
    wait_until(lambda: condition(cluster.get("NodePool", "gpu"), "Ready")["status"] == "False", "an unready pool")
    assert condition(cluster.get("NodePool", "gpu"), "NodeClassReady")["reason"] == "NodeClassTerminating"
    assert cluster.get("EC2NodeClass", "gpu")


def test_the_product_has_only_the_manuals_rights(warm, cluster):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs"}}

    def apply():
        return warm.module("k8s_manifests", kubeconfig=cluster.kubeconfig, definitions=[secret], namespace="default")

    assert "403" in apply()["msg"]
    cluster.grant_admin()
    assert apply()["changed"]
