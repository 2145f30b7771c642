"""Small fleets, other people's jobs, and ways to read a run."""

from lab.cluster.api import is_deleting
from lab.system import wait_until

TEARDOWN = "gpufleet.core.teardown"
CONFIRMED = ("-e", "gpufleet_confirm=research")
GATES = "ReservedCapacity=true,StaticCapacity=true"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f"
EVERY_GPU = {"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]}
ONE_GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


def eks_fleet(pools, **variables):
    host = {"gpufleet_name": "research", "gpufleet_wait_timeout": 40, "eks_node_pools": pools, **variables}
    return {"eks_clusters": {"hosts": {"ml-east": host}}}


def add_lustre(aws, cluster, zone):
    """Make a file system, and give the cluster its CSI driver."""
    cluster.apply({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": "fsx.csi.aws.com"}})
    return aws.add_file_system(zone)


def laptop(home, journal=None):
    """The environment of a controller with a home of its own, and by default no journal."""
    home.mkdir(exist_ok=True)
    return {"GPUFLEET_JOURNAL": journal, "XDG_STATE_HOME": home}


def succeeded(run):
    assert run.rc == 0, run.output
    return run


def failure(run):
    """The last error, before the one with which a plan points to its summary."""
    assert run.rc != 0, run.output
    errors = (task["result"]["msg"] for task in run.tasks if task["result"]["failed"])
    return [error for error in errors if not error.endswith("The summary says why.")][-1]


def steps(run):
    """Every task's plan, added up."""
    return [step for task in run.tasks for step in task["result"].get("plan", ())]


def told(run):
    """The output on one line, since Ansible wraps its warnings."""
    return " ".join(run.output.split())


def run_workload(cluster, kind, name, container=None, namespace="default", wait=True, **spec):
    """Create a Job, a Deployment or a DaemonSet with one pod, and return that pod."""
    wait_until(lambda: cluster.get("ServiceAccount", "default", namespace), f"the namespace {namespace}")
    pod = {"containers": [{"name": "job", "image": "lab.test/training", **(container or {})}]}
    pod |= {"tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]} | spec
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    if kind == "Job":
        pod["restartPolicy"] = "Never"
        workload = {"apiVersion": "batch/v1", "spec": {"backoffLimit": 0, "template": template}}
    else:
        workload = {"apiVersion": "apps/v1", "spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}
    cluster.create(workload | {"kind": kind, "metadata": {"name": name, "namespace": namespace}})
    fields = "status.phase=Running" if wait else ""
    return wait_until(lambda: cluster.list("Pod", namespace, f"app={name}", fields), f"the pod of {name}")[0]


def is_alive(cluster, pod):
    now = cluster.get("Pod", pod["metadata"]["name"], pod["metadata"]["namespace"])
    return bool(now and now["metadata"]["uid"] == pod["metadata"]["uid"] and not is_deleting(now))
