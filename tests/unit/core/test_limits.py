"""Input past a limit is refused in words, and input that is merely large is read."""

import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from ansible_collections.gpufleet.core.plugins.module_utils._cluster.manifests.loading import load_manifests
from ansible_collections.gpufleet.core.plugins.module_utils._core import limits
from ansible_collections.gpufleet.core.plugins.module_utils._core.deadline import Deadline
from ansible_collections.gpufleet.core.plugins.module_utils._core.errors import FleetError, ServiceError
from ansible_collections.gpufleet.core.plugins.module_utils._gpu.report import parse_report
from ansible_collections.gpufleet.core.plugins.module_utils._kube.access import Access
from ansible_collections.gpufleet.core.plugins.module_utils._kube.api import NODE, Kube
from ansible_collections.gpufleet.core.plugins.module_utils._providers.azure.osmo.client import Osmo
from lab.web import json_reply, serving
from manual import ROOT

HEAD = "apiVersion: v1\nkind: Thing\nmetadata: {name: a}\n"


def doubling(first, repeat, times):
    return f"{HEAD}a0: &a0 {first}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {repeat.replace('@', f'*a{n}')}\n" for n in range(times)
    )


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: doubling("[x]", "[@, @]", 60), "aliases written out"),
        (lambda: doubling("{x: y}", "{<<: [@, @]}", 60), "aliases written out"),
        (lambda: doubling("x" * limits.MIB, "[@, @]", 6), "aliases written out"),
        (lambda: doubling("[x]", "[@]", 200), "nested over 100 deep"),
        (lambda: HEAD + "spec: &a [*a]", "nested over 100 deep at line 4"),
        (lambda: HEAD + "spec: " + "[" * 500 + "]" * 500, "nested over 100 deep at line 4"),
        (lambda: HEAD + "#" * limits.MANIFEST_BYTES, "over 32 MiB"),
    ],
    ids=["aliases", "merges", "long aliases", "deep aliases", "a circle", "brackets", "size"],
)
def test_a_manifest_past_a_limit_is_refused_as_text_and_as_a_file(tmp_path, write, message):
    text, file = write(), tmp_path / "manifest.yml"
    file.write_text(text)

    with pytest.raises(FleetError, match=f"^definitions .*{message}"):
        load_manifests(text, None)
    with pytest.raises(FleetError, match=f"manifest.yml .*{message}"):
        load_manifests(None, [str(file)])
    file.unlink()


def test_aliases_and_nesting_within_the_limits_are_read():
    [thing] = load_manifests(doubling("{x: y}", "{<<: [@, @]}", 5) + "deep: " + "[" * 99 + "]" * 99, None)

    assert thing["a5"] == {"x": "y"}


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: "x" * (limits.REPORT_BYTES + 1), "over 16 MiB"),
        (lambda: "\n" * (limits.REPORT_LINES + 1), "500,000 lines"),
        (lambda: f"<nvidia_smi_log><gpu>{'<a>' * 5000}{'</a>' * 5000}</gpu></nvidia_smi_log>", "nested over 100"),
        # Each took time by the square of its length.
        (lambda: "name\n" * 20_000, "no nvidia-smi report"),
        (lambda: f"| NVIDIA-SMI 580.10 |\n| 0 a{' ' * 200_000}|\n| Processes: |\n+-", "lists no GPU"),
    ],
    ids=["size", "lines", "depth", "headers", "padding"],
)
def test_text_that_no_report_could_be_is_refused(write, message):
    with pytest.raises(FleetError, match=message):
        parse_report(write())


@contextmanager
def answering(*replies):
    """Gives each request on loopback the next reply, piece by piece. Yields a client, and the requests."""
    requests = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(list(iter(self.rfile.readline, b"\r\n")))
            with suppress(ConnectionError):
                self.wfile.write(b"HTTP/1.0 200 OK\r\n")
                self.wfile.writelines(replies[len(requests) - 1])

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_address[1]}"
            yield Osmo({"url": url, "token": None, "dev_user": "me"}, Deadline(60)), requests
        finally:
            server.shutdown()


@pytest.fixture
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.mark.usefixtures("_no_proxy")
@pytest.mark.parametrize(
    "reply",
    [[b"Content-Length: %d\r\n\r\n" % (limits.REPLY_BYTES + 1)], [b"\r\n", *[b" " * limits.MIB] * 4096]],
    ids=["announced", "unannounced"],
)
def test_a_reply_past_the_limit_is_refused_once_and_proves_nothing(reply):
    with answering(reply) as (osmo, requests), pytest.raises(ServiceError, match="over 128 MiB") as refusal:
        osmo.call("GET", "version")

    assert (len(requests), refusal.value.status) == (1, None)


def test_a_clusters_reply_is_held_to_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "REPLY_BYTES", 100)

    with serving(lambda _request: json_reply({"padding": " " * 100})) as port:
        kube = Kube(Access(f"http://127.0.0.1:{port}"), Deadline(10))
        with pytest.raises(ServiceError, match=r"The reply from the cluster at .* is over"):
            kube.get(NODE, "gpu-1")


@pytest.mark.usefixtures("_no_proxy")
def test_a_reply_that_breaks_off_is_asked_for_again():
    short, whole = b'Content-Length: 99\r\n\r\n{"major": 1, "minor": 0}', b'\r\n{"major": 6, "minor": 2}'

    with answering([short], [whole]) as (osmo, _requests):
        assert osmo.call("GET", "version") == {"major": 6, "minor": 2}


def test_the_manual_states_each_limit():
    page = (ROOT / "docs/inventory.md").read_text()
    sizes = [f"{each // limits.MIB} MiB" for each in (limits.REPLY_BYTES, limits.REPORT_BYTES, limits.MANIFEST_BYTES)]
    counts = [f"{limits.REPORT_LINES:,} lines", f"{limits.MANIFEST_VALUES:,} values", f"{limits.DEPTH} levels"]

    assert [each for each in sizes + counts if each not in page] == []
