"""Reads a kubeconfig as kubectl does: a path, a list of paths, its text or its content.

Kubernetes' own library takes longer to load than most tasks take to run. So a token or a certificate is read here, and
only the rest goes to the library: plugins, a pod's account, and any mistake.
"""

from __future__ import annotations

import base64
import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from .._core.environment import variable
from .._core.errors import FleetError
from .._core.values import Json, dig
from .access import Access, bearer, temporary_file
from .login import library_access

PLAIN_USER = {"token", "tokenFile", "client-certificate", "client-certificate-data", "client-key", "client-key-data"}
IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
NO_IMPERSONATION = "which gpufleet.core does not do. Give credentials of the identity that is to act."

# Each file's content, with the directory that its paths start from. Where two disagree, the first counts.
Sources = list[tuple[Json, Path]]


def is_content(kubeconfig: object) -> bool:
    """Text from a file or a vault, as opposed to a path."""
    return isinstance(kubeconfig, str) and ("\n" in kubeconfig.strip() or kubeconfig.lstrip().startswith("{"))


def read_access(kubeconfig: Json | str | None, context: str | None) -> Access:
    if not (kubeconfig or context or variable("KUBECONFIG") or _files(None)) and variable("KUBERNETES_SERVICE_HOST"):
        return library_access(None, None, in_pod=True)
    try:
        sources = _sources(kubeconfig)
    except Exception as error:
        # Only its type, since an error about YAML may quote a secret line.
        is_path = kubeconfig and isinstance(kubeconfig, str) and not is_content(kubeconfig)
        name = f"kubeconfig {kubeconfig}" if is_path else "kubeconfig"
        raise FleetError(f"Cannot load the {name}: {type(error).__name__}. Give a valid kubeconfig.") from None
    # The library would take the last file's, and so another cluster than kubectl shows.
    context = context or next(filter(None, (document.get("current-context") for document, _directory in sources)), None)
    user = _user(sources, context)
    if any(user.get(key) for key in IMPERSONATION):
        raise FleetError(f"The kubeconfig's context {context} impersonates another user, {NO_IMPERSONATION}")
    plugin = str(dig(user, "exec", "command", default=""))
    if plain := _plain_access(sources, context):
        return plain
    if isinstance(kubeconfig, dict) or is_content(kubeconfig):
        return library_access(sources[0][0], context, plugin)
    return library_access(os.pathsep.join(map(str, _files(kubeconfig))) or kubeconfig, context, plugin)


def read_contexts(kubeconfig: Json | str | None) -> list[Json]:
    """Empty if it cannot be read. `read_access` then says why."""
    contexts: dict[str, Json] = {}
    with contextlib.suppress(Exception):
        for document, _directory in _sources(kubeconfig):
            for context in document.get("contexts") or ():
                contexts.setdefault(context["name"], context)
    return [context for name, context in contexts.items() if name]


def _user(sources: Sources, context: str | None) -> Json:
    with contextlib.suppress(Exception):
        return _entry(sources, "user", _entry(sources, "context", context)[0]["user"])[0]
    return {}


def _plain_access(sources: Sources, context: str | None) -> Access | None:
    with contextlib.suppress(Exception):
        chosen = _entry(sources, "context", context)[0]
        cluster, beside_cluster = _entry(sources, "cluster", chosen["cluster"])
        user, beside_user = _entry(sources, "user", chosen["user"])
        if user.keys() <= PLAIN_USER and isinstance(user.get("token", ""), str):
            token_file = _file(user, "tokenFile", beside_user)
            return Access(
                host=cluster["server"].rstrip("/"),
                validate_certs=not cluster.get("insecure-skip-tls-verify"),
                ca_cert=_file(cluster, "certificate-authority", beside_cluster),
                client_cert=_file(user, "client-certificate", beside_user),
                client_key=_file(user, "client-key", beside_user),
                tls_server_name=cluster.get("tls-server-name"),
                proxy=cluster.get("proxy-url"),
                token=_token_in(token_file) if token_file else bearer(user.get("token")),
            )
    return None


def _files(kubeconfig: str | None) -> list[Path]:
    """Without those that are missing or empty, which kubectl passes over."""
    listed = (kubeconfig or variable("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = map(os.path.expanduser, listed)
    return [Path(path).absolute() for path in paths if os.path.exists(path) and os.path.getsize(path)]


def _sources(kubeconfig: Json | str | None) -> Sources:
    import yaml

    if isinstance(kubeconfig, dict):
        return [(kubeconfig, Path())]
    if is_content(kubeconfig):
        return [(dict(yaml.safe_load(str(kubeconfig))), Path())]
    return [(dict(yaml.safe_load(path.read_bytes()) or {}), path.parent) for path in _files(kubeconfig)]


def _entry(sources: Sources, kind: str, name: str | None) -> tuple[Json, Path]:
    for document, directory in sources:
        if found := [each[kind] for each in document.get(f"{kind}s") or () if each["name"] == name]:
            [entry] = found
            return dict(entry), directory
    raise KeyError(name)


def _file(entry: Json, key: str, directory: Path) -> str | None:
    if f"{key}-data" in entry:
        return temporary_file(base64.b64decode(entry[f"{key}-data"])) if entry[f"{key}-data"] else None
    if not entry.get(key):
        return None
    # Links stay as they are: Kubernetes renews a mounted file by pointing its link elsewhere.
    path = (directory / entry[key]).absolute()
    path.stat()
    return str(path)


def _token_in(path: str) -> Callable[[bool], str]:
    """Read for each request, since the point of such a file is that something else renews it."""

    def token(_new: bool) -> str:
        try:
            return f"Bearer {Path(path).read_text(errors='replace').strip()}"
        except OSError as error:
            raise FleetError(f"Cannot read {path}: {error.strerror}. Check the kubeconfig's tokenFile.") from None

    return token
