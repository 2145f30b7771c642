"""The DaemonSet's program: it keeps one taint on its own node.

This file's text is what the pod runs, so it imports only the standard library.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
READY_PORT = 8080
WATCH_SECONDS = 300
RETRY_SECONDS = 2
# The module looks for this at the start of the log's last line.
REFUSED = "refused: "


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{REFUSED if status in (403, 422) else ''}Kubernetes answered {status}: {message}")
        self.status = status


class OwnNode:
    def __init__(self, name: str) -> None:
        self._name = name

    def read(self) -> Json:
        with self._call("GET", f"/{self._name}") as reply:
            return dict(json.load(reply))

    def write_taints(self, version: str, taints: list[Json], dry_run: bool) -> None:
        """Kubernetes replaces the whole list, so the write holds only at the version that was read."""
        patch = {"metadata": {"resourceVersion": version}, "spec": {"taints": taints}}
        query = "fieldManager=gpufleet-tainter" + ("&dryRun=All" if dry_run else "")
        with self._call("PATCH", f"/{self._name}?{query}", json.dumps(patch)) as reply:
            reply.read()

    def states(self) -> Iterator[Json]:
        """The node as it is, and after each change, until the server ends the watch."""
        query = f"?watch=1&fieldSelector=metadata.name%3D{self._name}&timeoutSeconds={WATCH_SECONDS}&resourceVersion=0"
        with self._call("GET", query, timeout=WATCH_SECONDS + 30) as reply:
            for event in map(json.loads, reply):
                if event["type"] not in ("ADDED", "MODIFIED"):
                    return
                yield event["object"]

    @contextlib.contextmanager
    def _call(self, method: str, path: str, body: str | None = None, timeout: int = 15) -> Iterator[HTTPResponse]:
        # Not the default context, which from Python 3.13 rejects the authorities of many older clusters.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(ACCOUNT / "ca.crt")
        # Read each time, because the kubelet renews it.
        token = (ACCOUNT / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
        with contextlib.closing(HTTPSConnection(host, port, timeout=timeout, context=tls)) as connection:
            connection.request(method, f"/api/v1/nodes{path}", body, headers)
            reply = connection.getresponse()
            if reply.status >= 400:
                raise ApiError(reply.status, _message_in(reply.read()))
            yield reply


class Readiness:
    """Answers the kubelet's probe."""

    def __init__(self, address: str) -> None:
        self._ready = False
        self._said = ""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, READY_PORT), family=family)
        threading.Thread(target=self._serve, daemon=True).start()

    def report(self, ready: bool, why: str) -> None:
        self._ready = ready
        if why != self._said:
            self._said = why
            logging.log(logging.INFO if ready else logging.WARNING, "%s", why)

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(OSError), self._listener.accept()[0] as probe:
                probe.settimeout(2)
                probe.recv(4096)
                probe.sendall(b"HTTP/1.0 200 OK\r\n\r\n" if self._ready else b"HTTP/1.0 503 Untainted\r\n\r\n")


def with_taint(node: Json, taint: Json) -> list[Json]:
    """The node's list as it should be. Any value will do, or an old agent would fight a change of value."""
    taints: list[Json] = node["spec"].get("taints", [])
    has_it = any((each["key"], each["effect"]) == (taint["key"], taint["effect"]) for each in taints)
    return taints if has_it else [*taints, taint]


def is_tainted(node: Json, taint: Json) -> bool:
    return bool(with_taint(node, taint) == node["spec"].get("taints"))


def keep_until_lost(node: OwnNode, taint: Json, readiness: Readiness) -> None:
    current = node.read()
    # Where the taint is there already, a dry run proves that this pod could put it back.
    node.write_taints(current["metadata"]["resourceVersion"], with_taint(current, taint), is_tainted(current, taint))
    readiness.report(True, "the node has the taint")
    for state in node.states():
        # A watch may begin with a state from before the write.
        if not is_tainted(state, taint) and not is_tainted(node.read(), taint):
            readiness.report(False, "the taint has gone")
            return


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    # A container's first process ignores every signal for which it has no handler.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    node, taint = OwnNode(os.environ["NODE_NAME"]), json.loads(os.environ["TAINT"])
    readiness = Readiness(os.environ["POD_IP"])
    while True:
        # Short, but enough that a fight with another controller does not flood the API server.
        pause = 0.25
        try:
            keep_until_lost(node, taint, readiness)
        except ApiError as error:
            if error.status != 409:
                readiness.report(False, str(error))
                pause = RETRY_SECONDS
        except (OSError, HTTPException, ValueError) as error:
            readiness.report(False, f"no answer from the Kubernetes API: {error!r}")
            pause = RETRY_SECONDS
        time.sleep(pause)


def _message_in(body: bytes) -> str:
    try:
        return " ".join(json.loads(body)["message"].split())
    except (ValueError, KeyError, TypeError):
        return "no reason given"


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
