"""What counts as work: every pod but those that are known to be harmless to interrupt."""

from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.jobs import job_ids, unnamed
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.devices import is_admin_claim
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.pods import Pod
from ansible_collections.gpufleet.core.plugins.module_utils._kube.nodes.retire_plan import to_evict

EVERY_GPU = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
CLAIM = [{"name": "gpu", "resourceClaimName": "watch"}]


def pod(owner="apps/v1 ReplicaSet", limits=None, env=None, status=None, admin_claims=(), spec=None, **metadata):
    version, _space, kind = (owner or "").partition(" ")
    owners = [{"apiVersion": version, "kind": kind, "name": "train", "controller": True}] if owner else []
    container = {"resources": {"limits": limits}, "env": env}
    item = {
        "metadata": {"namespace": "ml", "name": "p", "uid": "u", "ownerReferences": owners} | metadata,
        "spec": {"nodeName": "gpu-1", "containers": [container]} | (spec or {}),
        "status": status,
    }
    return Pod.parse(item, frozenset(admin_claims))


def deleted(seconds_ago):
    return f"{datetime.now(UTC) - timedelta(seconds=seconds_ago):%Y-%m-%dT%H:%M:%SZ}"


@pytest.mark.parametrize(
    ("subject", "why"),
    [
        (pod(limits={"nvidia.com/gpu": "1"}), "holds a GPU, and belongs to ReplicaSet train"),
        (pod(limits={"nvidia.com/mig-1g.10gb": "1"}), "holds a GPU"),
        (pod(limits={"nvidia.com/gpu.shared": "1"}), "holds a GPU"),
        (pod(limits={"amd.com/gpu": "1"}), "holds a GPU"),
        (pod(limits={"volcano.sh/vgpu-number": "1"}), "holds a GPU"),
        (pod(limits={"aliyun.com/gpu-mem": "4"}), "holds a GPU"),
        (pod(limits={"aws.amazon.com/neuron": "1"}), "holds aws.amazon.com/neuron"),
        (pod(limits={"deviceclass.resource.kubernetes.io/accel": "1"}), "holds deviceclass"),
        (pod(spec={"initContainers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}), "holds a GPU"),
        (pod(spec={"resourceClaims": [{"name": "gpu"}]}), "holds a GPU"),
        (pod(status={"extendedResourceClaimStatus": {"resourceClaimName": "c"}}), "holds a GPU"),
        (pod(annotations={"gpu-fraction": "0.5"}), "annotation gpu-fraction"),
        (pod(env=EVERY_GPU), "NVIDIA_VISIBLE_DEVICES"),
        (pod(spec={"runtimeClassName": "nvidia"}), "runtime class nvidia"),
        (pod(spec={"volumes": [{"hostPath": {"path": "/dev/kfd"}}]}), "mounts /dev/kfd"),
        (pod(annotations={"karpenter.sh/do-not-disrupt": "true"}), "do-not-disrupt"),
        (pod(annotations={"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}), "do-not-disrupt"),
        (pod(None), "has no controller"),
        (pod("batch/v1 Job"), "belongs to Job train"),
        (pod("ray.io/v1 RayCluster"), "belongs to RayCluster train"),
        (pod("apps.kruise.io/v1beta1 StatefulSet"), "belongs to StatefulSet train"),
        (pod("apps/v1 DaemonSet", limits={"nvidia.com/gpu": "1"}), "holds a GPU"),
        (pod("apps/v1 DaemonSet", spec={"resourceClaims": CLAIM}), "holds a GPU"),
        (pod("batch/v1 Job", deletionTimestamp=deleted(-600)), "belongs to Job train"),
    ],
)
def test_work_is_named_with_its_reason_and_owner(subject, why):
    assert why in subject.work


@pytest.mark.parametrize(
    "subject",
    [
        pod(limits={"nvidia.com/gpu": "0", "cpu": "4", "hugepages-2Mi": "1Gi", "vpc.amazonaws.com/pod-eni": "1"}),
        pod("apps/v1 StatefulSet", annotations={"checksum/gpu-config": "abc"}, spec={"runtimeClassName": "gvisor"}),
        pod(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]),
        pod("apps/v1 DaemonSet", env=EVERY_GPU, spec={"runtimeClassName": "nvidia"}),
        pod("apps/v1 DaemonSet", spec={"resourceClaims": CLAIM}, admin_claims=["watch"]),
        pod(None, annotations={"kubernetes.io/config.mirror": "x"}),
        pod("batch/v1 Job", limits={"nvidia.com/gpu": "8"}, deletionTimestamp=deleted(600)),
    ],
)
def test_what_is_harmless_to_interrupt_is_no_work(subject):
    assert subject.work is None


def test_a_claim_only_monitors_if_all_its_devices_have_admin_access():
    def claim(*access):
        return {"status": {"allocation": {"devices": {"results": [{"adminAccess": each} for each in access]}}}}

    assert [is_admin_claim(each) for each in (claim(True), claim(True, False), claim())] == [True, False, False]


def test_a_removal_evicts_neither_what_is_stuck_nor_what_would_come_straight_back():
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    pods = [
        pod(name="web"),
        pod(name="tolerant", spec=tolerant),
        pod(None, name="bare", spec=tolerant),
        pod(name="stuck", deletionTimestamp=deleted(600)),
    ]

    assert [each.name for each in to_evict(pods)] == ["web", "bare"]


def test_an_approval_covers_a_pod_and_not_the_next_one_of_its_name():
    first, second = (pod("batch/v1 Job", uid=uid).work for uid in ("1", "2"))

    assert unnamed([first, second], job_ids([first, second]), job_ids([first])) == [second]
