"""The way to a cluster: kubeconfigs, proxies, and bad answers."""

import base64
import contextlib
import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError
from ansible_collections.gpufleet.core.plugins.module_utils._kube.access import FILES, Access, bearer
from ansible_collections.gpufleet.core.plugins.module_utils._kube.api import NODE, Kube
from ansible_collections.gpufleet.core.plugins.module_utils._kube.kubeconfig import read_access, read_contexts
from ansible_collections.gpufleet.core.plugins.module_utils._kube.login import library_access
from ansible_collections.gpufleet.core.plugins.module_utils._providers.clusters import CLUSTER_OPTIONS, connect
from lab.web import Reply, json_reply, serving

SERVER = "https://cluster.test:6443"
ENCODED = base64.b64encode(b"inline").decode()
# What a kubeconfig says, and what it means.
CLUSTERS = [
    (
        {"certificate-authority": "beside.pem", "tls-server-name": "kubernetes"},
        {"ca_cert": "beside", "tls_server_name": "kubernetes"},
    ),
    ({"certificate-authority": "beside.pem", "certificate-authority-data": ENCODED}, {"ca_cert": "inline"}),
    (
        {"insecure-skip-tls-verify": True, "proxy-url": "http://proxy.test:3128"},
        {"validate_certs": False, "proxy": "http://proxy.test:3128"},
    ),
]
TOKEN_USER = {"token": "sesame", "tokenFile": ""}
USERS = [
    (TOKEN_USER, {"token": "Bearer sesame"}),
    (
        {"client-certificate": "beside.pem", "client-key-data": ENCODED},
        {"client_cert": "beside", "client_key": "inline"},
    ),
    (
        {"client-certificate-data": ENCODED, "client-key": "beside.pem", "token": "sesame"},
        {"client_cert": "inline", "client_key": "beside", "token": "Bearer sesame"},
    ),
]


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith(("KUBE", "K8S"))]:
        monkeypatch.delenv(name)


def kubeconfig(directory, cluster, user, name="ours", current="other"):
    directory.mkdir(exist_ok=True)
    (directory / "beside.pem").write_text("beside")
    document = {
        "current-context": current,
        "contexts": [{"name": each, "context": {"cluster": each, "user": each}} for each in ("other", name)],
        "clusters": [
            {"name": "other", "cluster": {"server": "https://other.test"}},
            {"name": name, "cluster": {"server": f"{SERVER}/", **cluster}},
        ],
        "users": [{"name": "other", "user": {"token": "other"}}, {"name": name, "user": user}],
    }
    (directory / "config").write_text(json.dumps(document))
    return str(directory / "config")


def meaning(access):
    contents = {name: Path(path).read_text() for name in FILES if (path := getattr(access, name))}
    return replace(access, **contents, token=access.token(False) if access.token else "")


@pytest.mark.parametrize(("cluster", "reached"), CLUSTERS)
@pytest.mark.parametrize(("user", "signed_in"), USERS)
def test_a_kubeconfigs_cluster_and_user_reach_the_connection(tmp_path, cluster, reached, user, signed_in):
    access = meaning(read_access(kubeconfig(tmp_path, cluster, user), "ours"))

    assert access == Access(**{"host": SERVER, "token": ""} | reached | signed_in)


def plugin(directory, script="pass"):
    """It issues the tokens 1, 2 and so on, each with two minutes left."""
    version = "client.authentication.k8s.io/v1"
    program = f"""
import json, time
{script}
with open({str(directory / "runs")!r}, "a") as runs:
    runs.write(".")
    end = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 120))
    status = dict(token=str(runs.tell()), expirationTimestamp=end)
print(json.dumps(dict(apiVersion={version!r}, kind="ExecCredential", status=status)))
"""
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", program]}}


@pytest.mark.parametrize("with_plugin", [False, True])
def test_of_several_files_the_first_names_the_current_context(tmp_path, with_plugin):
    first = kubeconfig(tmp_path / "a", {}, plugin(tmp_path) if with_plugin else {"token": "1"}, current="ours")
    second = kubeconfig(tmp_path / "b", CLUSTERS[0][0], TOKEN_USER, "second", current="second")
    (tmp_path / "empty").touch()
    files = os.pathsep.join([str(tmp_path / "gone"), str(tmp_path / "empty"), first, second])

    assert read_access(files, None).token(False) == "Bearer 1"
    assert read_access(files, "second").ca_cert == str(tmp_path / "b/beside.pem")
    assert [each["name"] for each in read_contexts(files)] == ["other", "ours", "second"]


def test_in_a_pod_a_kubeconfig_comes_before_the_pods_account(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "hosting.test")
    with pytest.raises(FleetError, match="Service host/port is not set"):
        read_access(None, None)

    kubeconfig(tmp_path / ".kube", {}, TOKEN_USER)
    assert read_access(None, None).host == "https://other.test"

    monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "a", {}, TOKEN_USER, current="ours"))
    assert read_access(None, None).host == SERVER


def test_a_plugin_runs_again_only_when_its_token_is_refused(tmp_path):
    seen = []

    def answer(request):
        seen.append(request.headers["Authorization"])
        return Reply(401, b"") if len(seen) == 3 else json_reply({})

    with serving(answer) as port:
        path = kubeconfig(tmp_path, {"server": f"http://127.0.0.1:{port}"}, plugin(tmp_path))
        kube = Kube(read_access(path, "ours"), Deadline(10))
        for _request in range(4):
            kube.get(NODE, "gpu-1")

    assert seen == ["Bearer 1"] * 3 + ["Bearer 2"] * 2


def test_the_modules_of_one_process_share_a_plugins_token_only_for_the_same_login(monkeypatch, tmp_path):
    path = kubeconfig(tmp_path, {}, plugin(tmp_path))
    assert [read_access(path, "ours").token(False) for _pool in range(3)] == ["Bearer 1"] * 3

    monkeypatch.setenv("AWS_PROFILE", "another")
    assert read_access(path, "ours").token(False) == "Bearer 2"

    kubeconfig(tmp_path, {"server": "https://moved.test"}, plugin(tmp_path))
    moved = read_access(path, "ours")
    assert (moved.host, moved.token(False)) == ("https://moved.test", "Bearer 3")


@pytest.mark.parametrize(("script", "message"), [("exit(1)", "gave no credentials"), ("time.sleep(2)", "not answered")])
def test_a_plugin_that_fails_or_hangs_is_named(monkeypatch, tmp_path, script, message):
    if "sleep" in script:
        monkeypatch.setattr(sys.modules[library_access.__module__], "PLUGIN_SECONDS", 0.5)

    with pytest.raises(FleetError, match=f"plugin {sys.executable} .*{message}"):
        read_access(kubeconfig(tmp_path, {}, plugin(tmp_path, script)), "ours")


def test_a_token_file_is_trimmed_and_read_again_when_its_token_is_refused(tmp_path):
    (tmp_path / "token").write_text("first\n")
    access = read_access(kubeconfig(tmp_path, {}, {"tokenFile": "token"}), "ours")
    assert access.token(False) == "Bearer first"

    (tmp_path / "token").write_text("second\n")
    assert access.token(True) == "Bearer second"


def test_impersonation_is_refused_and_not_passed_over(monkeypatch, tmp_path):
    with pytest.raises(FleetError, match="context ours impersonates"):
        read_access(kubeconfig(tmp_path, {}, {"token": "sesame", "as": "viewer"}), "ours")

    monkeypatch.setenv("K8S_AUTH_IMPERSONATE_USER", "viewer")
    with pytest.raises(FleetError, match="K8S_AUTH_IMPERSONATE_"):
        connect(dict.fromkeys(CLUSTER_OPTIONS) | {"host": SERVER, "api_key": "sesame"}, Deadline(10))


def test_an_address_without_a_scheme_is_https():
    assert Access().overridden({"host": "cluster.test:6443/"}).host == SERVER


@pytest.mark.parametrize(("cluster", "context"), [({}, "misspelt"), ({"certificate-authority": "gone.pem"}, "ours")])
def test_a_mistake_in_a_kubeconfig_is_named(tmp_path, cluster, context):
    with pytest.raises(FleetError, match=r"Cannot load the kubeconfig .*(misspelt|gone\.pem)"):
        read_access(kubeconfig(tmp_path, cluster, TOKEN_USER), context)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"users:\n\t- user: {token: sesame}\n", "it is not valid YAML at line 2"),
        ("users: [{user: {token: sesame}}]".encode("utf-16"), "it is not UTF-8 text"),
        (b"sesame", "it is not a YAML mapping"),
    ],
)
def test_a_file_that_is_no_kubeconfig_is_described_and_not_quoted(tmp_path, content, cause):
    (path := tmp_path / "config").write_bytes(content)
    with pytest.raises(FleetError) as refusal:
        read_access(str(path), None)
    assert str(refusal.value) == f"Cannot load the kubeconfig {path}: {cause}. Give a valid kubeconfig."


@pytest.mark.parametrize(
    "text",
    ["apiVersion: v1 clusters: - name: ours users: - user: token: sesame", base64.b64encode(b"sesame" * 50).decode()],
    ids=["folded", "base64"],
)
def test_a_kubeconfig_on_one_line_is_not_quoted_as_a_path(text):
    with pytest.raises(FleetError, match=r"^Cannot load the kubeconfig: it is not [\w ]+\. Give a valid kubeconfig\.$"):
        read_access(text, None)


@contextlib.contextmanager
def server(reply):
    targets = []

    def answer(request):
        targets.append(request.target)
        return reply

    with serving(answer) as port:
        yield f"http://127.0.0.1:{port}", targets


@pytest.mark.parametrize(
    ("access", "proxy"),
    [
        (Access("https://172.16.0.1"), "http://office.test:3128"),
        (Access("https://172.16.0.1", no_proxy="172.16.0.0/12"), None),
        (Access("https://10.0.0.1"), None),
        (Access("https://127.0.0.1:6443"), None),
        (Access("https://10.0.0.1", proxy="socks5://bastion.test"), "socks5://bastion.test"),
        (Access("https://10.0.0.1", proxy="socks5://bastion.test", no_proxy="10.0.0.1"), None),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_does_and_helm_is_told(monkeypatch, access, proxy):
    monkeypatch.setenv("HTTPS_PROXY", "office.test:3128")
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8")

    assert access.proxy_in_use() == access.as_kubeconfig()["clusters"][0]["cluster"].get("proxy-url") == proxy
    assert access.as_environment() == ({} if proxy else {"NO_PROXY": f"10.0.0.0/8,{urlsplit(access.host).hostname}"})


def test_a_proxy_gets_the_request_and_the_login_from_its_url():
    seen = []

    def answer(request):
        seen.append((request.target, base64.b64decode(request.headers["Proxy-Authorization"].split()[1])))
        return json_reply({})

    with serving(answer) as port:
        Kube(Access("http://cluster.test", proxy=f"me:p%40ss@127.0.0.1:{port}"), Deadline(10)).get(NODE, "a b")

    assert seen == [("http://cluster.test/api/v1/nodes/a%20b", b"me:p@ss")]


def test_a_redirect_does_not_carry_the_token_elsewhere():
    with server(json_reply({})) as (elsewhere, targets), server(Reply(302, b"", {"Location": elsewhere})) as (host, _):
        kube = Kube(Access(host, token=bearer("sesame")), Deadline(10))

        with pytest.raises(FleetError, match="answered 302: Found"):
            kube.get(NODE, "gpu-1")
    assert targets == []


@pytest.mark.parametrize("setting", [{"token": bearer("open\nsesame")}, {"proxy": "me:sesame@127.0.0.1:port"}])
def test_a_malformed_secret_is_not_quoted(setting):
    with server(json_reply({})) as (host, _), pytest.raises(FleetError, match="Check ") as failure:
        Kube(Access(host, **setting), Deadline(10)).get(NODE, "gpu-1")

    assert "sesame" not in str(failure.value)


def test_an_address_that_is_no_url_is_not_retried():
    with pytest.raises(FleetError, match="is not a URL"):
        Kube(Access("https://127.0.0.1:port"), Deadline(10)).get(NODE, "gpu-1")


def test_a_delete_and_a_patch_carry_their_body_and_query():
    seen = []

    def answer(request):
        seen.append((request.method, request.query, request.headers["Content-Type"], json.loads(request.body)))
        return json_reply({})

    with serving(answer) as port:
        kube = Kube(Access(f"http://127.0.0.1:{port}"), Deadline(10))
        kube.delete(NODE, "gpu-1")
        kube.patch(NODE, "gpu-1", {"spec": None})

    assert seen == [
        ("DELETE", {}, "application/json", {"propagationPolicy": "Background"}),
        ("PATCH", {"fieldManager": "gpufleet-patch"}, "application/merge-patch+json", {"spec": None}),
    ]
