"""Sends single requests to a Kubernetes API. It follows no redirect, and repeats only one whose token was refused."""

from __future__ import annotations

import json
from typing import Any
from urllib.parse import unquote, urlencode

from ansible.module_utils.basic import missing_required_lib

from .._core.errors import FleetError, ServiceError, Unreachable
from .._core.limits import read_reply
from .._core.runner import THREADS
from .._core.values import Json
from .access import Access

JSON = "application/json"
CONNECT_SECONDS = 5
# The message quotes neither URL, since a proxy's may hold a password.
NOT_A_URL = "The cluster's address or proxy is not a URL. Check host, proxy and HTTPS_PROXY."


class Transport:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._pool = _pool_for(access)

    def send(
        self,
        method: str,
        path: str,
        timeout: float,
        query: Json | None = None,
        body: Json | None = None,
        content_type: str = "",
    ) -> tuple[int, bytes]:
        """Send a request, and return the status and body of the answer. A query's empty values are left out."""
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        url = self._access.host + (f"{path}?{parameters}" if parameters else path)
        content = None if body is None else json.dumps(body, default=lambda moment: moment.isoformat()).encode()
        headers = {"Accept": JSON, "Content-Type": content_type or JSON, "User-Agent": "gpufleet"}

        for new_token in (False, True):
            if token := self._access.token(new_token) if self._access.token else "":
                headers["Authorization"] = token
            status, answer = self._exchange(method, url, content, headers, timeout)
            if status != 401 or not token:
                break
        return status, answer

    def _exchange(self, method: str, url: str, body: bytes | None, headers: Json, seconds: float) -> tuple[int, bytes]:
        from urllib3 import Timeout, exceptions

        host, timeout, reply = self._access.host, Timeout(connect=CONNECT_SECONDS, read=seconds), None
        try:
            reply = self._pool.request(
                method, url, body=body, headers=headers, timeout=timeout, redirect=False, preload_content=False
            )
            with reply:
                return reply.status, read_reply(reply.read, f"the cluster at {host}")
        except exceptions.LocationValueError:
            raise FleetError(NOT_A_URL) from None
        except (exceptions.HTTPError, OSError) as error:
            if isinstance(error, exceptions.SSLError) and reply is None:
                files = "ca_cert, client_cert and client_key" if self._access.client_cert else "ca_cert"
                raise ServiceError(f"TLS failed with {host}: {error}. Check {files}.") from error
            advice = "Check the address, and that this machine can reach it: a private endpoint needs a route."
            if isinstance(error, exceptions.ProxyError):
                advice = "The proxy did not let the request through. Check proxy or HTTPS_PROXY, and its password."
            message = f"No answer from the Kubernetes API at {host} ({type(error).__name__}). {advice}"
            raise Unreachable(message) from error
        except ValueError:
            # http.client quotes the header that it refuses.
            raise FleetError("The cluster's token is not one line of ASCII. Check api_key or the kubeconfig.") from None


def document_in(answer: bytes) -> Json:
    """Parse an answer as a JSON object. Return an empty one for anything else, such as a proxy's page."""
    try:
        return dict(json.loads(answer))
    except (ValueError, TypeError):
        return {}


def _pool_for(access: Access) -> Any:
    settings: Json = {
        "cert_reqs": "CERT_REQUIRED" if access.validate_certs else "CERT_NONE",
        "ca_certs": access.ca_cert,
        "cert_file": access.client_cert,
        "key_file": access.client_key,
        "server_hostname": access.tls_server_name,
        "maxsize": THREADS,
        "retries": False,
    }
    try:
        import urllib3

        proxy = access.proxy_in_use()
        if not proxy:
            return urllib3.PoolManager(**settings)
        if proxy.lower().startswith("socks"):
            from urllib3.contrib.socks import SOCKSProxyManager

            return SOCKSProxyManager(proxy, **settings)
        # urllib3 ignores a login in the proxy's URL.
        login = urllib3.make_headers(proxy_basic_auth=unquote(urllib3.util.parse_url(proxy).auth or "") or None)
        return urllib3.ProxyManager(proxy, proxy_headers=login, **settings)
    except ImportError as error:
        raise FleetError(missing_required_lib("PySocks" if error.name == "socks" else "urllib3")) from None
    except ValueError:
        raise FleetError(NOT_A_URL) from None
