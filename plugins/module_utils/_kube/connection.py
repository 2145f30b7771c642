"""Connects to a cluster with kubernetes.core's options, and checks that it is the cluster that was meant."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ansible.module_utils.basic import env_fallback

from .._core.deadline import Deadline
from .._core.environment import variable
from .._core.errors import FleetError, some
from .._core.values import Json, dig
from .access import Access, temporary_file
from .api import NAMESPACE, Kube
from .kubeconfig import NO_IMPERSONATION, is_content, read_access, read_contexts


def _option(name: str, kind: str = "str", alias: str | None = None, **extra: Any) -> Json:
    aliases = [alias] if alias else []
    variables = [f"K8S_AUTH_{each.upper()}" for each in (name, *aliases)]
    return {name: {"type": kind, "aliases": aliases, "fallback": (env_fallback, variables), **extra}}


# The names and variables of kubernetes.core, so that AWX's Kubernetes credential works unchanged.
KUBE_OPTIONS: Json = {
    **_option("kubeconfig", "raw"),
    **_option("context"),
    **_option("host"),
    **_option("api_key", no_log=True),
    **_option("validate_certs", "bool", "verify_ssl"),
    **_option("ca_cert", "path", "ssl_ca_cert"),
    **_option("client_cert", "path", "cert_file"),
    **_option("client_key", "path", "key_file", no_log=False),
    **_option("proxy"),
    **_option("no_proxy"),
}


def kubeconfig_secrets(options: Json) -> Iterator[str]:
    """Yield the secrets in a kubeconfig that is given by its content, and a proxy's password."""
    clusters = dig(options, "kubeconfig", "clusters", default=[])
    for proxy in (options.get("proxy"), *(dig(each, "cluster", "proxy-url") for each in clusters)):
        if login := re.match(r"(?:\w+://)?[^:/]*:([^/].*)@", str(proxy)):
            yield from (login[1], unquote(login[1]))
    if is_content(options.get("kubeconfig")):
        yield options["kubeconfig"]
    for user in dig(options, "kubeconfig", "users", default=[]):
        for key in ("token", "password", "client-key-data"):
            yield str(dig(user, "user", key, default=""))
        for setting in dig(user, "user", "exec", "env", default=[]):
            if any(word in str(dig(setting, "name")).upper() for word in ("SECRET", "TOKEN", "PASSWORD")):
                yield str(dig(setting, "value", default=""))


def connect_as_configured(options: Json, deadline: Deadline) -> Kube:
    """Connect with a kubeconfig or an address, and prove that it leads to `cluster_name` if that is given."""
    name, uid = ((options[key] or "").strip() for key in ("cluster_name", "cluster_uid"))
    context = _context_for(name, options) if name else None
    kube = Kube(_configured(options | {"context": context or options["context"]}), deadline)
    if uid or (name and not context):
        _require_uid(kube, name, uid)
    return kube


def _context_for(name: str, options: Json) -> str | None:
    """Find the kubeconfig's context for the named cluster. The current context gets no preference."""
    if options["host"]:
        return None
    # Installers write admin@NAME. A cloud's names repeat across projects, so those need the context to be given.
    clouds = r"|arn:[\w:-]+:cluster/|gke_[^_]+_[^_]+_" if options["context"] else ""
    pattern = re.compile(rf"([^@]+@{clouds})?{re.escape(name)}")
    matching = [
        context["name"]
        for context in read_contexts(options["kubeconfig"])
        if options["context"] in (None, "", context["name"])
        and any(pattern.fullmatch(str(each)) for each in (context["name"], dig(context, "context", "cluster")))
    ]
    if name in matching:
        return name
    if len(matching) > 1:
        raise FleetError(f"Several contexts of the kubeconfig could be {name}: {some(matching)}. Set context to one.")
    return str(matching[0]) if matching else None


def _require_uid(kube: Kube, name: str, expected: str) -> None:
    # Kubernetes has no id for a cluster. This namespace lives exactly as long as one.
    actual = dig(kube.get(NAMESPACE, "kube-system"), "metadata", "uid")
    if not expected:
        raise FleetError(
            f"Nothing shows that {kube.host} is the cluster {name}: no context or cluster in use has that name. "
            f"Give the right kubeconfig or, if this is the right cluster, set cluster_uid to {actual}."
        )
    if actual != expected:
        raise FleetError(
            f"{kube.host} is the wrong cluster: its kube-system namespace has the uid {actual}, and cluster_uid is "
            f"{expected}. Check the kubeconfig and its context."
        )


def issued_access(options: Json, address: str, authority: bytes, identity: tuple[bytes, bytes] | None = None) -> Access:
    """Build the access that a provider issues, with the user's settings on top. `identity` is a certificate and key."""
    access = Access(address, ca_cert=temporary_file(authority))
    if identity and not (options["api_key"] or options["client_cert"]):
        access = replace(access, client_cert=temporary_file(identity[0]), client_key=temporary_file(identity[1]))
    return with_own_settings(access, options)


def _configured(options: Json) -> Access:
    complete = options["host"] and (options["api_key"] or options["client_cert"])
    access = Access() if complete else read_access(options["kubeconfig"], options["context"] or None)
    return with_own_settings(access, options)


def with_own_settings(access: Access, options: Json) -> Access:
    # Ignoring these variables of kubernetes.core would mean acting with more rights than were meant.
    if variable("K8S_AUTH_IMPERSONATE_USER", "K8S_AUTH_IMPERSONATE_GROUPS"):
        raise FleetError(f"A K8S_AUTH_IMPERSONATE_ variable asks to impersonate another user, {NO_IMPERSONATION}")
    return access.overridden(options)


def given_connection(
    options: Json, deadline: Deadline, title: str, endpoint: str, authority: bytes, scope: str
) -> Kube | None:
    """Connect with the user's own settings, if there are any, after checking that they lead to this cluster."""
    if not (options["kubeconfig"] or options["context"] or options["host"]):
        return None
    access = _configured(options)
    if not _is_same_cluster(access, endpoint, authority):
        raise FleetError(
            f"The Kubernetes connection leads to {access.host}, but the {title} is at "
            f"{endpoint} and has another certificate authority. Choose the right context, "
            f"or give no kubeconfig, context or host: the name and {scope} are enough."
        )
    return Kube(access, deadline)


def _is_same_cluster(access: Access, endpoint: str, authority: bytes) -> bool:
    if access.host.rstrip("/").lower() == endpoint.lower():
        return True
    # Through a tunnel the address differs, and TLS against the cluster's own authority is the proof.
    if not (access.validate_certs and access.ca_cert and access.host.startswith("https://")):
        return False
    return Path(access.ca_cert).read_bytes().split() == authority.split()
