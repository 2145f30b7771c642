"""Finding a cluster and credentials for it: kubernetes.core's options, or an EKS, AKS or Crusoe cluster's name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ansible.module_utils.basic import env_fallback

from .._core.deadline import Deadline
from .._core.environment import variable
from .._core.errors import FleetError, ServiceError, some
from .._core.values import Json, dig
from .._providers.aws.client import AWS_OPTIONS, Aws
from .._providers.aws.eks import eks_access
from .._providers.azure.client import Azure
from .._providers.azure.cluster import AksCluster
from .._providers.azure.login import AZURE_OPTIONS
from .._providers.crusoe.client import Crusoe
from .._providers.crusoe.cluster import CmkCluster
from .._providers.crusoe.config import CRUSOE_OPTIONS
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
PROVIDER_CLUSTERS = ("eks_cluster", "aks_cluster", "cmk_cluster")
# For a module that works on any cluster.
CLUSTER_OPTIONS: Json = {
    **KUBE_OPTIONS,
    **AWS_OPTIONS,
    **AZURE_OPTIONS,
    **CRUSOE_OPTIONS,
    "aks_cluster": {"type": "str"},
    "resource_group": {"type": "str"},
    "eks_cluster": {"type": "str"},
    "cmk_cluster": {"type": "str"},
    "cluster_name": {"type": "str"},
    "cluster_uid": {"type": "str"},
}


def kubeconfig_secrets(options: Json) -> Iterator[str]:
    """The secrets in a kubeconfig that is given by its content, and a proxy's password."""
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


def connect(options: Json, deadline: Deadline) -> Kube:
    """Connect a module that takes CLUSTER_OPTIONS."""
    given = [option for option in PROVIDER_CLUSTERS if options[option]]
    if len(given) > 1:
        raise FleetError(f"{given[0]} and {given[1]} name two clusters. Give one of them.")
    if options["aks_cluster"]:
        cluster = AksCluster(Azure(options, deadline), options["resource_group"], options["aks_cluster"])
        return connect_aks(options, deadline, cluster)
    if options["cmk_cluster"]:
        return connect_cmk(options, deadline, CmkCluster(Crusoe(options, deadline), options["cmk_cluster"].strip()))
    if options["eks_cluster"]:
        return connect_eks(options, deadline, Aws(options, deadline), options["eks_cluster"])
    name, uid = ((options[key] or "").strip() for key in ("cluster_name", "cluster_uid"))
    context = _context_for(name, options) if name else None
    kube = Kube(_configured(options | {"context": context or options["context"]}), deadline)
    if uid or (name and not context):
        _require_uid(kube, name, uid)
    return kube


def _context_for(name: str, options: Json) -> str | None:
    """The context that the kubeconfig itself gives to this cluster. The current one counts for nothing."""
    if options["host"]:
        return None
    # Installers write admin@NAME. A cloud's names repeat across projects, so those need the context to be given.
    clouds = r"|arn:aws[\w-]*:eks:[\w-]+:\d+:cluster/|gke_[^_]+_[^_]+_" if options["context"] else ""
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


def connect_eks(options: Json, deadline: Deadline, aws: Aws, name: str) -> Kube:
    """Connect to the named EKS cluster, and to no other, whatever kubeconfig lies around."""
    access = eks_access(aws, name)
    authority = Path(access.ca_cert or "").read_bytes()
    given = _given_connection(options, deadline, f"EKS cluster {name}", access.host, authority, "Region")
    return given or Kube(_as_given(access, options), deadline)


def connect_cmk(options: Json, deadline: Deadline, cluster: CmkCluster) -> Kube:
    """Connect to this Crusoe cluster, and to no other, whatever kubeconfig lies around."""
    access, title = cluster.access(), f"Crusoe cluster {cluster.name}"
    if given := _given_connection(options, deadline, title, access.address, access.authority, "project"):
        return given

    return Kube(_issued(options, access.address, access.authority, (access.certificate, access.key)), deadline)


def connect_aks(options: Json, deadline: Deadline, cluster: AksCluster) -> Kube:
    """Connect to this AKS cluster, and to no other, and prove that it answers."""
    access, title = cluster.access(), f"AKS cluster {cluster.name}"
    kube = _given_connection(options, deadline, title, access.address, access.authority, "resource group")
    if not kube:
        identity = (access.certificate, access.key) if access.key else None
        issued = _issued(options, access.address, access.authority, identity)
        if access.application and not (issued.token or options["client_cert"]):
            issued = replace(issued, token=partial(cluster.azure.login.header, access.application))
        kube = Kube(issued, deadline)
    try:
        kube.kinds("policy/v1")
    except ServiceError as error:
        if error.status == 401:
            raise FleetError(f"The {title} does not accept this identity. Check that it is of its tenant.") from error
        if error.status or not cluster.private or kube.host not in str(error) or not error.transient:
            raise
        raise FleetError(
            f"The {title} is private, and its endpoint {kube.host} cannot be reached from this machine. "
            "Connect the VPN, run from a peered network, or set proxy. Nothing was changed."
        ) from error
    return kube


def _issued(options: Json, address: str, authority: bytes, identity: tuple[bytes, bytes] | None = None) -> Access:
    """The way in that a provider hands out, under the user's own settings. `identity` is a certificate and its key."""
    access = Access(address, ca_cert=temporary_file(authority))
    if identity and not (options["api_key"] or options["client_cert"]):
        access = replace(access, client_cert=temporary_file(identity[0]), client_key=temporary_file(identity[1]))
    return _as_given(access, options)


def _configured(options: Json) -> Access:
    complete = options["host"] and (options["api_key"] or options["client_cert"])
    access = Access() if complete else read_access(options["kubeconfig"], options["context"] or None)
    return _as_given(access, options)


def _as_given(access: Access, options: Json) -> Access:
    # To pass over these variables of kubernetes.core would be to act with more rights than were meant.
    if variable("K8S_AUTH_IMPERSONATE_USER", "K8S_AUTH_IMPERSONATE_GROUPS"):
        raise FleetError(f"A K8S_AUTH_IMPERSONATE_ variable asks to impersonate another user, {NO_IMPERSONATION}")
    return access.overridden(options)


def _given_connection(
    options: Json, deadline: Deadline, title: str, endpoint: str, authority: bytes, scope: str
) -> Kube | None:
    """The user's own way to a provider's cluster, if there is one, once it is shown to lead there."""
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
