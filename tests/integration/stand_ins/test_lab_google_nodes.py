"""The Google stand-in's nodes, on a real API server."""

import pytest
import requests
from lab.cluster import gke_plugin
from lab.cluster.pods import GPU, has_ended
from lab.google.catalog import PROJECT, ZONES
from lab.google.nodes import NO_PLUGIN_LABEL
from lab.system import wait_until

L4, ONE_ZONE = "g2-standard-8", [ZONES[0]]
SHARED = {"acceleratorType": "nvidia-tesla-a100", "acceleratorCount": "1", "gpuPartitionSize": "3g.20gb"}
SHARED["gpuSharingConfig"] = {"gpuSharingStrategy": "TIME_SHARING", "maxSharedClientsPerGpu": "3"}


def test_the_api_server_takes_googles_token_with_the_manuals_roles(google, gke_cluster):
    def status(token, resource):
        headers = {"Authorization": f"Bearer {token}"}
        with requests.Session() as session:
            session.trust_env = False
            url = f"{gke_cluster.url}/api/v1/{resource}"
            return session.get(url, headers=headers, verify=gke_cluster.ca_file, timeout=10).status_code

    token = google.access_token()
    assert [status(token, "nodes"), status(token, "secrets"), status(google.access_token(0), "nodes")] == [
        200,
        403,
        401,
    ]


@pytest.mark.parametrize(
    ("config", "gpus"),
    [
        ({}, "1"),
        ({"accelerators": [SHARED]}, "6"),
        ({"oauthScopes": []}, None),
        ({"labels": {NO_PLUGIN_LABEL: "true"}}, None),
    ],
)
def test_what_a_node_offers(google, gke_cluster, config, gpus):
    [instance] = google.add_pool("gpu", "a2-highgpu-1g", config=config, locations=ONE_ZONE).instances
    node = gke_cluster.get("Node", instance.name)
    assert node["spec"]["providerID"] == f"gce://{PROJECT}/{ZONES[0]}/{instance.name}"
    assert node["status"]["allocatable"].get(GPU) == gpus


def test_the_autoscaler_serves_a_job_which_only_a_recreating_change_kills(google, gke_cluster):
    google.add_pool("gpu", L4, 0, autoscaling={"enabled": True, "totalMaxNodeCount": 1})
    node = gke_cluster.run_job()["spec"]["nodeName"]
    google.change_pool("gpu", labels={"labels": {"team": "a"}})
    assert (gke_cluster.get("Node", node)["metadata"]["labels"]["team"], google.killed) == ("a", [])
    google.change_pool("gpu", resourceLabels={"labels": {"team": "a"}})
    assert (gke_cluster.get("Node", node), google.killed) == (None, ["training"])


@pytest.mark.parametrize(("directory", "phase"), [("", "Failed"), (f"{gke_plugin.PROGRAMS}/", "Succeeded")])
def test_nvidia_smi_is_not_on_a_pods_path(google, gke_cluster, directory, phase):
    [instance] = google.add_pool("gpu", L4, locations=ONE_ZONE).instances
    container = {"name": "smi", "image": "lab.test/plain", "command": [f"{directory}nvidia-smi", "-q", "-x"]}
    container |= {
        "env": [{"name": "LD_LIBRARY_PATH", "value": gke_plugin.LIBRARIES}],
        "resources": {"limits": {GPU: 1}},
    }
    spec = {"nodeName": instance.name, "restartPolicy": "Never", "containers": [container]}
    gke_cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "smi"}, "spec": spec})
    wait_until(lambda: has_ended(gke_cluster.get("Pod", "smi")), "the pod to end")
    assert gke_cluster.get("Pod", "smi")["status"]["phase"] == phase
