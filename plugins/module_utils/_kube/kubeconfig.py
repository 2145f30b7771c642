"""Finds a kubeconfig and chooses its context as kubectl does. Kubernetes' own library then reads the credentials.

A kubeconfig may be a path, a list of paths, its text or its content.
"""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from .._core.environment import variable
from .._core.errors import FleetError
from .._core.values import Json, dig
from .access import Access
from .login import library_access

IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
NO_IMPERSONATION = "which gpufleet.core does not do. Give credentials of the identity that is to act."
# Also text that YAML has folded into one line, and base64. An error would quote either, secrets and all, as a path.
CONTENT = re.compile(r"[\r\n]|^\{|\bclusters: |^[A-Za-z0-9+/]{256,}=*$")

# By all that an exec plugin's answer depends on. One process serves all of a cluster's pools, and a plugin is slow.
_signed_in: dict[str, Access] = {}


def is_content(kubeconfig: object) -> bool:
    """Say whether a kubeconfig is given as text, such as from a file or a vault, and not as a path."""
    return isinstance(kubeconfig, str) and bool(CONTENT.search(kubeconfig.strip()))


def read_access(kubeconfig: Json | str | None, context: str | None) -> Access:
    if not (kubeconfig or context or variable("KUBECONFIG") or _files(None)) and variable("KUBERNETES_SERVICE_HOST"):
        return library_access(None, None, in_pod=True)
    try:
        sources = _sources(kubeconfig)
    except Exception as error:
        is_path = kubeconfig and isinstance(kubeconfig, str) and not is_content(kubeconfig)
        name = f"kubeconfig {kubeconfig}" if is_path else "kubeconfig"
        raise FleetError(f"Cannot load the {name}: {_cause(error)}. Give a valid kubeconfig.") from None
    # The library would take the last file's current context, and so another cluster than kubectl shows.
    context = context or next(filter(None, (document.get("current-context") for document in sources)), None)
    user = _entry(sources, "user", _entry(sources, "context", context).get("user"))
    if any(user.get(key) for key in IMPERSONATION):
        raise FleetError(f"The kubeconfig's context {context} impersonates another user, {NO_IMPERSONATION}")
    plugin = str(dig(user, "exec", "command", default=""))
    source: Json | str | None
    if isinstance(kubeconfig, dict) or is_content(kubeconfig):
        source = sources[0]
    else:
        source = os.pathsep.join(map(str, _files(kubeconfig))) or kubeconfig
    if not plugin:
        return library_access(source, context)
    if (login := repr((source, sources, context, os.environ))) not in _signed_in:
        _signed_in[login] = library_access(source, context, plugin)
    return _signed_in[login]


def read_contexts(kubeconfig: Json | str | None) -> list[Json]:
    """List a kubeconfig's contexts, or none if it cannot be read. `read_access` then says why."""
    contexts: dict[str, Json] = {}
    with contextlib.suppress(Exception):
        for document in _sources(kubeconfig):
            for context in document.get("contexts") or ():
                contexts.setdefault(context["name"], context)
    return [context for name, context in contexts.items() if name]


def _files(kubeconfig: str | None) -> list[Path]:
    """List the kubeconfig's files, without those that are missing or empty, which kubectl skips too."""
    listed = (kubeconfig or variable("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    paths = map(os.path.expanduser, listed)
    return [Path(path).absolute() for path in paths if os.path.exists(path) and os.path.getsize(path)]


def _sources(kubeconfig: Json | str | None) -> list[Json]:
    """Return the content of each file. Where two disagree, the first counts."""
    import yaml

    if isinstance(kubeconfig, dict):
        return [kubeconfig]
    if is_content(kubeconfig):
        return [dict(yaml.safe_load(str(kubeconfig)))]
    return [dict(yaml.safe_load(path.read_text(encoding="utf-8")) or {}) for path in _files(kubeconfig)]


def _cause(error: Exception) -> str:
    """Say what is wrong in our own words, since the parser's may quote a secret line."""
    if isinstance(error, OSError):
        return str(error.strerror)
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    if mark := getattr(error, "problem_mark", None):
        return f"it is not valid YAML at line {mark.line + 1}"
    return "it is not a YAML mapping"


def _entry(sources: list[Json], kind: str, name: str | None) -> Json:
    """Return the first user or context of this name. A malformed file gives none, and the library then says why."""
    with contextlib.suppress(Exception):
        return dict(next(each[kind] for file in sources for each in file.get(f"{kind}s") or () if each["name"] == name))
    return {}
