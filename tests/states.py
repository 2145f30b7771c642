"""Terraform states written by hand, since the clouds' providers would need a download."""

import json

import yaml

SECRET = "hunter2-of-the-state"
DISCOVERED = [{"tags": {"karpenter.sh/discovery": "ml-east"}}]
GPU_TAINT = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
AKS_CLUSTER = "/subscriptions/s-1/resourceGroups/rg-1/providers/Microsoft.ContainerService/managedClusters/robotics"


def state(*resources):
    outputs = {"password": {"value": SECRET, "type": "string", "sensitive": True}}
    document = {"version": 4, "serial": 7, "lineage": "l-1", "outputs": outputs, "resources": resources}
    return json.dumps(document, indent=2).encode()


def resource(kind, name, attributes, module=None, mode="managed", **instance):
    block = {"mode": mode, "type": kind, "name": name, "instances": [{"attributes": attributes, **instance}]}
    return block | ({"module": module} if module else {})


def repeated(name, resources):
    """One block with the instances of several, by their keys."""
    instances = [each["instances"][0] | {"index_key": key} for key, each in resources.items()]
    return next(iter(resources.values())) | {"name": name, "instances": instances}


def node_pool(name, node_class, *rules, taints=(GPU_TAINT,), **spec):
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class}
    requirements = [{"key": key, "operator": "In", "values": values} for key, values in rules]
    node = {"nodeClassRef": reference, "requirements": requirements} | ({"taints": list(taints)} if taints else {})
    body = {"template": {"spec": node}, **spec}
    return {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": body}


def node_class(name, **spec):
    body = {"role": "nodes", "subnetSelectorTerms": DISCOVERED, "securityGroupSelectorTerms": DISCOVERED}
    body |= {"amiSelectorTerms": [{"alias": "bottlerocket@latest"}], "userData": f'token = "{SECRET}"\n', **spec}
    return {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": name}, "spec": body}


def kubectl_manifest(name, body, **more):
    attributes = {"kind": body["kind"], "name": body["metadata"]["name"], "yaml_body": yaml.safe_dump(body)}
    sensitive = [[{"type": "get_attr", "value": "yaml_body"}]]
    return resource("kubectl_manifest", name, attributes, sensitive_attributes=sensitive, **more)


def kubernetes_manifest(name, body, **more):
    return resource("kubernetes_manifest", name, {"manifest": {"value": body, "type": ["object", {}]}}, **more)


def eks_cluster(name="ml-east"):
    attributes = {"name": name, "arn": f"arn:aws:eks:us-east-2:111122223333:cluster/{name}"}
    return resource("aws_eks_cluster", name, attributes, mode="data")


def reservation(name, reservation_id, **attributes):
    own = {"id": reservation_id, "arn": f"arn:aws:ec2:us-east-2:111122223333:capacity-reservation/{reservation_id}"}
    own |= {"instance_type": "g6e.4xlarge", "availability_zone": "us-east-2a", "instance_count": 9, "end_date": ""}
    return resource("aws_ec2_capacity_reservation", name, own | attributes)


def aks_pool(name, cluster_id=AKS_CLUSTER, **attributes):
    own = {"id": f"{cluster_id}/agentPools/{name}", "name": name, "vm_size": "Standard_NV36ads_A10_v5", "mode": "User"}
    own |= {"priority": "Regular", "eviction_policy": "", "spot_max_price": -1, "zones": [], "node_count": 9}
    return resource("azurerm_kubernetes_cluster_node_pool", name, own | attributes)


def crusoe_pool(name, cluster_id="c-1", **attributes):
    own = {"name": name, "cluster_id": cluster_id, "project_id": "p-1", "type": "l40s-48gb.1x", "instance_count": 9}
    return resource("crusoe_kubernetes_node_pool", name, own | {"ssh_key": SECRET} | attributes)


def gke_pool(name, cluster_id="projects/p-1/locations/us-central1/clusters/vision", queued=False, **config):
    own = {"machine_type": "g2-standard-8", "metadata": {"token": SECRET}, "spot": False, "reservation_affinity": []}
    own |= {"guest_accelerator": [{"type": "nvidia-l4", "count": 1}], **config}
    attributes = {"id": f"{cluster_id}/nodePools/{name}", "node_count": 9, "node_config": [own]}
    return resource("google_container_node_pool", name, attributes | {"queued_provisioning": [{"enabled": queued}]})
