"""Puts a cluster back as it was, straight in etcd: through the API, one namespace alone takes seconds to go."""

from __future__ import annotations

import base64
import time

import urllib3

from lab.system import LabError
from lab.web import Json

# The API server keeps these up to date for itself.
_LEFT_ALONE = ("/registry/masterleases/", "/registry/leases/kube-system/apiserver-", "/registry/ranges/")


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Snapshot:
    def __init__(self, etcd_url: str) -> None:
        self._url = etcd_url
        self._pool = urllib3.PoolManager(timeout=30)
        self._values: dict[str, str] = {}
        self._read_up_to = 0
        self._saved = self._contents()

    def restore(self) -> None:
        # A controller can write once more before it hears that its object has gone.
        for _attempt in range(10):
            current = self._contents()
            if current == self._saved:
                return
            for key in current.keys() - self._saved.keys():
                self._call("deleterange", key=key)
            for key, value in self._saved.items():
                if current.get(key) != value:
                    self._call("put", key=key, value=value)
            time.sleep(0.1)

    def revision(self) -> str:
        """It changes with every write to the cluster."""
        return str(self._call("range", key=_encode("/"))["header"]["revision"])

    def replace(self, key: str, old: bytes, new: bytes) -> None:
        """Edit a stored object in a way that the API server refuses."""
        while True:
            [entry] = self._call("range", key=_encode(key))["kvs"]
            value = base64.b64decode(entry["value"])
            if value.count(old) != 1:
                raise LabError(f"{key} holds {old!r} {value.count(old)} times")
            unchanged = {"key": entry["key"], "target": "MOD", "mod_revision": entry["mod_revision"]}
            put = {"key": entry["key"], "value": base64.b64encode(value.replace(old, new)).decode()}
            if self._call("txn", compare=[unchanged], success=[{"request_put": put}]).get("succeeded"):
                return

    def _contents(self) -> dict[str, str]:
        """Only the values that have changed since the last time are fetched."""
        everything = {"key": _encode("/registry/"), "range_end": _encode("/registry0")}
        listing = self._call("range", **everything, keys_only=True)
        revision = int(listing["header"]["revision"])
        changes = self._call("range", **everything, revision=revision, min_mod_revision=self._read_up_to + 1)
        self._values |= {entry["key"]: entry["value"] for entry in changes.get("kvs", ())}
        self._read_up_to = revision
        keys = (entry["key"] for entry in listing["kvs"])
        return {key: self._values[key] for key in keys if not base64.b64decode(key).decode().startswith(_LEFT_ALONE)}

    def _call(self, operation: str, **fields: object) -> Json:
        reply = self._pool.request("POST", f"{self._url}/v3/kv/{operation}", json=fields)
        if reply.status != 200:
            raise LabError(f"etcd refused {operation}: {reply.data.decode()}")
        return dict(reply.json())
