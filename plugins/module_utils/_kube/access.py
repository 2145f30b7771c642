"""The address of a Kubernetes API, the credentials for it, and the proxy that leads there."""

from __future__ import annotations

import atexit
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from urllib.parse import urlsplit
from urllib.request import getproxies

from ansible.module_utils.basic import missing_required_lib

from .._core.errors import FleetError
from .._core.values import Json

FILES = ("ca_cert", "client_cert", "client_key")
LOOPBACK = re.compile(r"localhost|::1|127(\.\d+){3}")


@dataclass(frozen=True)
class Access:
    """The settings of a connection to a cluster. The fields are named as the modules' options are."""

    host: str = ""
    validate_certs: bool = True
    ca_cert: str | None = None
    client_cert: str | None = None
    client_key: str | None = None
    tls_server_name: str | None = None
    proxy: str | None = None
    no_proxy: str | None = None
    # Gives the Authorization header, and a new one when passed True.
    token: Callable[[bool], str] | None = None

    def overridden(self, options: Json) -> Access:
        """Return this access with the user's options applied over it."""
        for option in FILES:
            if options.get(option) and not os.access(options[option], os.R_OK):
                raise FleetError(f"Cannot read {options[option]}. Check {option}.")
        names = ("host", "validate_certs", "proxy", "no_proxy", *FILES)
        given = {name: options[name] for name in names if options.get(name) not in (None, "")}
        # Left to itself, urllib3 would send the token in the clear.
        given["host"] = _with_scheme(given.get("host", self.host), "https").rstrip("/")
        return replace(self, **given, token=bearer(options.get("api_key")) or self.token)

    def proxy_in_use(self) -> str | None:
        """Return the proxy, if any. As in kubectl, NO_PROXY and loopback bypass only the environment's proxy."""
        proxy, exempt, address = self.proxy, self.no_proxy, urlsplit(self.host)
        if not proxy and not LOOPBACK.fullmatch(address.hostname or ""):
            inherited = getproxies()
            proxy, exempt = inherited.get(address.scheme) or inherited.get("all"), exempt or inherited.get("no")
        if not proxy or (exempt and _is_exempt(self.host, exempt)):
            return None
        return _with_scheme(proxy, "http")

    def as_kubeconfig(self) -> Json:
        """Return this connection as a kubeconfig with a fresh token, for a program such as Helm. It is a secret."""
        header = self.token(True) if self.token else ""
        cluster = {
            "server": self.host,
            "certificate-authority": self.validate_certs and self.ca_cert,
            "insecure-skip-tls-verify": not self.validate_certs,
            "tls-server-name": self.tls_server_name,
            "proxy-url": self.proxy_in_use(),
        }
        user = {
            "token": header.partition(" ")[2] if header.lower().startswith("bearer ") else None,
            "client-certificate": self.client_cert,
            "client-key": self.client_key,
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "this", "cluster": {key: value for key, value in cluster.items() if value}}],
            "users": [{"name": "this", "user": {key: value for key, value in user.items() if value}}],
            "contexts": [{"name": "this", "context": {"cluster": "this", "user": "this"}}],
            "current-context": "this",
        }

    def as_environment(self) -> dict[str, str]:
        """Return the variables that keep such a program off the environment's proxy, which a kubeconfig cannot do."""
        if self.proxy_in_use():
            return {}
        return {"NO_PROXY": ",".join(filter(None, (getproxies().get("no"), urlsplit(self.host).hostname)))}


def bearer(token: str | None) -> Callable[[bool], str] | None:
    return (lambda _new: f"Bearer {token.strip()}") if token else None


def temporary_file(content: bytes) -> str:
    descriptor, path = tempfile.mkstemp(prefix="gpufleet-tls-")
    atexit.register(os.unlink, path)
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
    return path


def _with_scheme(address: str, scheme: str) -> str:
    return address if "://" in address else f"{scheme}://{address}"


def _is_exempt(url: str, no_proxy: str) -> bool:
    try:
        # Unlike the standard library, requests knows address ranges, in which a cluster's address often lies.
        from requests.utils import should_bypass_proxies
    except ImportError:
        raise FleetError(missing_required_lib("requests")) from None
    return bool(should_bypass_proxies(url, no_proxy))
