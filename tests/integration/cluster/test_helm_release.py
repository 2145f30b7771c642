"""helm_release with real Helm 3 and 4 on the real API server."""

import base64
import json
import subprocess

import pytest
from lab import system
from lab.cluster import programs
from lab.web import Reply, serving

pytestmark = pytest.mark.cluster_admin

TEMPLATE = """
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {word: {{ .Values.word | default "none" | quote }} }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: {app: trainer}}
    spec:
      containers: [{name: job, image: {{ .Values.image | quote }}, resources: {limits: {nvidia.com/gpu: 1}}}]
{{- if .Values.hang }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: hang, annotations: {helm.sh/hook: pre-install}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: hang, image: lab.test/hang}]}}}
{{- end }}
"""


@pytest.fixture
def chart(tmp_path):
    (tmp_path / "trainer/templates").mkdir(parents=True)
    (tmp_path / "trainer/Chart.yaml").write_text("{apiVersion: v2, name: trainer, version: 1.0.0}")
    (tmp_path / "trainer/templates/all.yaml").write_text(TEMPLATE)
    return tmp_path / "trainer"


@pytest.fixture
def repository(chart, tmp_path, cluster):
    for arguments in (["package", chart], ["repo", "index", "."]):
        subprocess.run([programs.helm(4), *arguments], cwd=tmp_path, env={"HOME": str(tmp_path)}, check=True)
    with serving(lambda request: Reply(200, (tmp_path / request.path.lstrip("/")).read_bytes())) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def release(ansible, cluster):
    cluster.add_node("gpu01", gpus=2)
    defaults = {"kubeconfig": cluster.kubeconfig, "name": "trainer", "namespace": "ml", "wait_timeout": 30}
    return lambda **options: ansible.start_module("helm_release", **defaults | options).wait()


def actions(run):
    assert not run.result["failed"], run.result["msg"]
    return [step["action"] for step in run.result["plan"]]


@pytest.mark.parametrize("major", [3, 4])
def test_a_release_from_a_repository_lives_and_goes_without_ending_a_job(release, cluster, repository, major):
    source = {"chart": "trainer", "chart_version": "1.0.0", "repository": repository}
    source["binary_path"] = programs.helm(major)
    first, second = ({"image": f"lab.test/trainer:{tag}", "word": f"sesame-{tag}"} for tag in (1, 2))

    assert actions(release(**source, values=first, env={"HELM_KUBECONTEXT": "another"})) == ["install"]
    cluster.forget_calls()
    assert actions(release(**source, values=first)) == []
    refused = release(**source, values=second, diff=True)
    assert "holds a GPU" in refused.result["msg"]
    assert cluster.writes() == []

    upgraded = release(**source, values=second, when_busy="evict", diff=True)
    assert actions(upgraded) == ["upgrade"]
    assert upgraded.result["release"]["revision"] == 2
    assert "trainer:2" in upgraded.stdout
    assert "sesame" not in upgraded.output + json.dumps(upgraded.result)
    assert base64.b64decode(cluster.get("Secret", "login", "ml")["data"]["word"]) == b"sesame-2"

    assert actions(release(**source, state="absent", when_busy="evict")) == ["uninstall"]
    assert cluster.get("Deployment", "trainer", "ml") is None


def test_a_stranger_s_killed_install_is_awaited_and_taken_over_only_with_consent(release, cluster, chart, tmp_path):
    command = [programs.helm(4), "install", "trainer", chart, "-n", "ml", "--create-namespace", "--set=hang=1,image=a"]
    helm = system.start(command, env={"KUBECONFIG": str(cluster.kubeconfig), "HOME": str(tmp_path)})
    try:
        system.wait_until(lambda: cluster.get("Job", "hang", "ml"), "the hook")
    finally:
        system.kill_tree(helm)
    options = {"chart": chart, "values": {"image": "lab.test/trainer"}}

    assert "Set allow_adopt to true" in release(**options).result["msg"]
    assert "pending-install" in release(**options, allow_adopt=True, wait_timeout=1).result["msg"]
    repaired = release(**options, allow_adopt=True, pending_timeout=0)

    assert actions(repaired) == ["unlock", "install"]
    assert cluster.get("Deployment", "trainer", "ml")["status"]["availableReplicas"] == 1
