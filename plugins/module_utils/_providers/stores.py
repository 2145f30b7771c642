"""Turns the `journal` option into a store. A remote store is imported, and so compiled, only when it is opened."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from .._core.deadline import Deadline
from .._core.environment import USER_DIRECTORY, under_awx, variable
from .._core.errors import FleetError
from .._journal.store import Store
from .._journal.stores.directory import DirectoryStore

if TYPE_CHECKING:
    from .aws.client import Aws

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PREFIX = r"(?:/+(.*))?"
# For each scheme: its form in words, the pattern of what follows ://, and the one setting that it takes.
_FORMS = {
    "s3": ("s3://BUCKET/PREFIX", rf"([\w.-]+){_PREFIX}", None),
    "azblob": ("azblob://ACCOUNT/CONTAINER/PREFIX", rf"([a-z0-9]{{3,24}})/({_LABEL}){_PREFIX}", None),
    "gs": ("gs://BUCKET/PREFIX", rf"([a-z0-9][a-z0-9_.-]*[a-z0-9]){_PREFIX}", None),
    "hcp": ("hcp://ORGANIZATION/WORKSPACE", r"([A-Za-z0-9_-]+)/([A-Za-z0-9_-]+)", None),
    "k8s": ("k8s://NAMESPACE/NAME[?context=CONTEXT]", rf"({_LABEL})(?:/({_LABEL}))?", "context"),
    "file": ("file:///PATH[?durable=true]", r"(/.+)", "durable"),
}
REMOTE_FORMS = ", ".join(form for scheme, (form, _pattern, _setting) in _FORMS.items() if scheme != "file")
# A mistyped URL or a connection string would make a fine directory name, and a journal that nobody else sees.
_NOT_A_PATH = re.compile(r"://|^[a-z0-9]+:|(?:AccountKey|SharedAccessSignature)=", re.IGNORECASE)


def default_directory() -> Path:
    """Return the local directory for records, used when no journal is named and no cluster can keep them."""
    return Path(os.path.expanduser(variable("XDG_STATE_HOME") or "~/.local/state"), "gpufleet", "journal").absolute()


def former_directories(location: str) -> list[Path]:
    """List the directories from which records are carried over into the journal at `location`."""
    # A relative path was once read from the module's own working directory, which is the playbook's.
    is_path = bool(location) and not _NOT_A_PATH.search(location)
    found = [default_directory(), *([Path(os.path.expanduser(location)).absolute()] if is_path else [])]
    return [each for each in found if os.path.isdir(each)]


def open_store(location: str, aws: Callable[[], Aws], deadline: Deadline) -> Store:
    """Open the store that the `journal` option names."""
    if not _NOT_A_PATH.search(location):
        return _directory(Path(variable(USER_DIRECTORY), os.path.expanduser(location)).absolute(), durable=False)

    scheme, parts, setting = _parse(location)
    if scheme == "s3":
        from .aws.s3_store import S3Store

        return S3Store(aws(), parts[0], parts[1])
    if scheme == "azblob":
        from .azure.blob_store import AzureBlobStore

        return AzureBlobStore(parts[0], parts[1], parts[2], deadline)
    if scheme == "gs":
        from .google.gcs_store import GcsStore

        return GcsStore(parts[0], parts[1], deadline)
    if scheme == "hcp":
        from .hcp.store import HcpStore

        return HcpStore(parts[0], parts[1], deadline)
    if scheme == "k8s":
        from .._journal.stores.kubernetes import KubernetesStore, access_from_environment

        return KubernetesStore(parts[0], parts[1] or "gpufleet", access_from_environment(setting), deadline)
    return _directory(Path(unquote(parts[0])), durable=setting == "true")


def _parse(url: str) -> tuple[str, tuple[str, ...], str]:
    """Split a journal URL into scheme, parts and setting. Errors never quote it: it may hold a key or a signature."""
    scheme, _separator, rest = url.partition("://")
    if scheme not in _FORMS:
        raise FleetError(f"The journal cannot live at this location. Give a directory, or one of {REMOTE_FORMS}.")
    form, pattern, setting = _FORMS[scheme]
    path, _mark, query = rest.partition("?")
    match = re.fullmatch(pattern, path.rstrip("/"))
    settings = dict(parse_qsl(query, keep_blank_values=True))
    if not match or set(settings) - {setting}:
        raise FleetError(
            f"The journal cannot live at this {scheme}:// URL. Write it as {form}. "
            "Credentials belong in the environment, not in the URL."
        )
    return scheme, match.groups(""), settings.get(setting or "", "")


def _directory(root: Path, durable: bool) -> Store:
    if under_awx(os.environ) and not durable:
        raise FleetError(
            f"Under AWX the journal directory {root} would vanish with the job, and with it the record of what is "
            f"billing. Set journal to one of {REMOTE_FORMS}. If the directory is a mount that outlives the job, "
            f"say so: {root.as_uri()}?durable=true"
        )
    if durable and not os.path.isdir(root):
        raise FleetError(
            f"The journal directory {root} is declared durable, but is not there. One made now could vanish with "
            "the job. Check the mount, or make the directory in it."
        )
    return DirectoryStore(root)
