"""k8s_manifests on the real API server."""

import base64
import functools

import pytest
import yaml
from lab.cluster.gateway import Gateway
from lab.system import wait_until

pytestmark = pytest.mark.cluster_admin

NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}
WIDGET = {"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "one", "namespace": "ml"}}
DEFINITION = yaml.safe_load("""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
""")


def config_map(name="settings", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def trainer(image):
    container = {"name": "job", "image": image, "resources": {"limits": {"nvidia.com/gpu": 1}}}
    template = {"metadata": {"labels": {"app": "trainer"}}, "spec": {"containers": [container]}}
    spec = {"selector": {"matchLabels": {"app": "trainer"}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "trainer"}, "spec": spec}


@pytest.fixture
def manifests(ansible, cluster):
    defaults = {"kubeconfig": cluster.kubeconfig, "wait_timeout": 60}
    return lambda **options: ansible.module("k8s_manifests", **defaults | options)


@pytest.fixture
def gateway(cluster, tmp_path):
    with Gateway(cluster, tmp_path / "kubeconfig") as running:
        yield running


@pytest.fixture
def remove(warm, gateway):
    """Applies a Widget, its kind and its namespace. What it returns removes one of them, through the gateway."""
    run = functools.partial(warm.module, "k8s_manifests", kubeconfig=gateway.kubeconfig, wait_timeout=60)
    assert not run(definitions=[NAMESPACE, DEFINITION, WIDGET])["failed"]
    return lambda definition, **options: run(definitions=definition, state="absent", **options)


def targets(result):
    return [step["target"] for step in result["plan"]]


def test_a_first_run_is_planned_and_applied_in_dependency_order(cluster, manifests):
    declared = {"definitions": [WIDGET, config_map(), DEFINITION, NAMESPACE], "namespace": "ml"}
    order = ["CustomResourceDefinition widgets.example.test", "Namespace ml", "ConfigMap ml/settings", "Widget ml/one"]

    planned = manifests(check=True, diff=True, **declared)
    assert targets(planned) == list(planned["diff"]["after"]) == order
    assert [step.get("deferred", False) for step in planned["plan"]] == [False, False, True, True]
    assert cluster.writes() == []

    assert targets(manifests(**declared)) == order
    assert cluster.get("Widget", "one", "ml")
    assert not manifests(**declared)["changed"]

    assert targets(manifests(state="absent", **declared))[:2] == order[:1:-1]
    assert cluster.get("Namespace", "ml") is None
    assert not manifests(state="absent", **declared)["changed"]


def withdraw_widgets(cluster):
    cluster.delete("CustomResourceDefinition", "widgets.example.test")
    wait_until(lambda: not cluster.get("CustomResourceDefinition", "widgets.example.test"), "the kind to go")


def serve_widgets_as_v2_only(cluster):
    [old] = DEFINITION["spec"]["versions"]
    cluster.patch(DEFINITION, {"spec": {"versions": [old | {"served": False}, old | {"name": "v2", "storage": False}]}})

    def versions():
        groups = cluster.request("GET", "/apis")["groups"]
        return [each["version"] for group in groups if group["name"] == "example.test" for each in group["versions"]]

    wait_until(lambda: versions() == ["v2"], "the new version")


@pytest.mark.parametrize("call", ["get widgets", "delete widgets"])
def test_a_kind_that_goes_during_a_removal_takes_its_objects_with_it(cluster, gateway, remove, call):
    hook = gateway.before(call, lambda _call: withdraw_widgets(cluster))

    result = remove(WIDGET)

    assert (hook.fired, result["failed"]) == (1, False), result
    assert not any(each["exists"] for each in result["objects"])


@pytest.mark.parametrize(("change", "planned"), [(withdraw_widgets, ["Namespace ml"]), (serve_widgets_as_v2_only, [])])
def test_a_namespace_is_empty_once_a_kind_has_gone_but_not_once_it_has_moved(cluster, gateway, remove, change, planned):
    hook = gateway.before("list widgets", lambda _call: change(cluster))

    assert (targets(remove(NAMESPACE, check=True)), hook.fired) == (planned, 1)


def test_a_removal_under_a_version_that_is_not_served_is_refused(cluster, remove):
    serve_widgets_as_v2_only(cluster)

    assert "Set the manifest's apiVersion to example.test/v2" in remove(WIDGET)["msg"]


def test_a_proxys_404_does_not_pass_for_a_removal_or_an_empty_namespace(cluster, gateway, remove):
    def under(path):
        return lambda call: call.params["path"].startswith(path)

    def without(route, definition):
        gateway.clear_faults()
        gateway.fail(route, code="", status=404, times=None)
        return remove(definition, wait_timeout=1)

    for route in (under("/"), under("/apis/example.test/v1"), "get widgets", "delete widgets"):
        assert "answered 404" in without(route, WIDGET)["msg"]
    for route in (under("/apis/example.test/v1"), "list widgets"):
        assert "what it holds cannot be listed" in str(without(route, NAMESPACE)["warnings"])
    assert cluster.get("Widget", "one", "ml")


def test_files_load_as_people_save_them(cluster, manifests, tmp_path):
    listed = {"apiVersion": "v1", "kind": "List", "items": [config_map("b", text="{{ literal }} é")]}
    text = "---\n# nothing\n---\n" + yaml.safe_dump(config_map("a")).replace("data: {}", "data: {since: 2026-01-02}")
    (tmp_path / "a.yaml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (tmp_path / "b.yml").write_text(yaml.safe_dump(listed))

    manifests(src=tmp_path)

    assert [cluster.get("ConfigMap", name)["data"] for name in "ab"] == [
        {"since": "2026-01-02"},
        {"text": "{{ literal }} é"},
    ]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({**config_map("b"), "dtaa": {}}, "dtaa"),
        (WIDGET, "no kind Widget"),
        (config_map(), "more than once"),
        ({**config_map(), "metadata": {"name": "b", "namespace": "nowhere"}}, '"nowhere" not found'),
        ("a: [", "not valid YAML at line"),
    ],
)
def test_one_bad_manifest_stops_them_all(cluster, manifests, bad, message):
    assert message in manifests(definitions=[config_map(), bad])["msg"]
    assert cluster.writes() == []


def test_another_managers_field_is_taken_only_on_request(cluster, manifests):
    cluster.apply(config_map(size="1", theirs="kept"))

    assert "force_conflicts" in manifests(definitions=config_map(size="2"))["msg"]
    assert manifests(definitions=config_map(size="2"), force_conflicts=True)["changed"]
    assert cluster.get("ConfigMap", "settings")["data"] == {"size": "2", "theirs": "kept"}


@pytest.mark.parametrize("written", [lambda manifest: manifest, yaml.safe_dump], ids=["mapping", "text"])
def test_a_secret_shows_in_no_output(ansible, cluster, written):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}}
    cluster.apply({**secret, "stringData": {"password": "former-hunter2"}})
    manifest = written({**secret, "stringData": {"password": "latter-hunter2"}})

    run = ansible.start_module(
        "k8s_manifests",
        definitions=manifest,
        force_conflicts=True,
        host=cluster.url,
        api_key=cluster.token,
        ca_cert=cluster.ca_file,
        diff=True,
        verbose=True,
    ).wait()

    assert run.result["changed"]
    assert "(hidden, new)" in run.output
    for hidden in ("former-hunter2", "latter-hunter2", cluster.token):
        assert hidden not in run.output
        assert base64.b64encode(hidden.encode()).decode() not in run.output


@pytest.mark.parametrize("context", [{}, {"context": "misspelt"}])
def test_a_kubeconfig_may_be_text_and_stays_secret(ansible, cluster, context):
    text = yaml.safe_dump(yaml.safe_load(cluster.kubeconfig.read_text()))

    run = ansible.start_module(
        "k8s_manifests", definitions=config_map(), kubeconfig=text, verbose=True, **context
    ).wait()

    assert run.result["failed"] == bool(context)
    assert cluster.token not in run.output


def test_restarting_or_deleting_a_gpu_workload_is_refused(cluster, manifests):
    cluster.add_node("gpu-1")
    manifests(definitions=trainer("lab.test/train:1"))
    [pod] = wait_until(lambda: cluster.list("Pod", fields="status.phase=Running"), "the trainer")
    cluster.forget_calls()

    assert pod["metadata"]["name"] in manifests(definitions=trainer("lab.test/train:2"))["msg"]
    assert pod["metadata"]["name"] in manifests(definitions=trainer("lab.test/train:1"), state="absent")["msg"]
    assert cluster.writes() == []
    assert manifests(definitions=trainer("lab.test/train:1"), state="absent", when_busy="evict")["changed"]
