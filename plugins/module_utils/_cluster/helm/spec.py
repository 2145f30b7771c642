"""A Helm release's options, parsed and validated."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core.errors import FleetError
from ..._core.module import ADOPT_OPTION, TENANT_OPTIONS
from ..._core.options import SECONDS
from ..._core.values import Json, named
from .client import Address

HELM_OPTIONS: Json = {
    "chart_version": {"type": "raw"},
    "repository": {"type": "str", "aliases": ["chart_repo_url"]},
    "values": {"type": "dict", "default": {}, "aliases": ["release_values"]},
    "binary_path": {"type": "path"},
    **TENANT_OPTIONS,
    **ADOPT_OPTION,
    "pending_timeout": {"type": "int", "default": 600, **SECONDS},
}
EXACT_VERSION = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]+)?", re.ASCII)
SECRET_KEY = re.compile(r"(password|passwd|token|secret|credentials?|(api|access|private|secret|license)_?key)$", re.I)
# Hiding anything shorter would garble the output, and protect nothing.
SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Chart:
    """A path, or a reference that Helm can pull at an exact version."""

    reference: str
    version: str | None
    repository: str | None
    # Tells whether a release came from this chart, without a download.
    fingerprint: str
    local: bool

    @classmethod
    def parse(cls, written: str | None, version: object, repository: str | None) -> Chart:
        reference, exact = named(written, "chart"), exact_version(version, "chart_version")
        if any(_logins_in(each) for each in (reference, repository)):
            raise FleetError("A chart's address must hold no login. Use 'helm repo add' or 'helm registry login'.")
        if is_path(reference):
            path = Path(reference).expanduser().absolute()
            return cls(str(path), exact, None, _digest_of(path), local=True)
        if not exact:
            raise FleetError(
                f"The chart {reference} needs chart_version, so that a rebuild gives the same. "
                "If it is a path, begin it with / or ./."
            )
        if repository and repository.startswith("oci://"):
            reference, repository = f"{repository.rstrip('/')}/{reference}", None
        # The same version from a mirror is the same chart.
        return cls(reference, exact, repository or None, f"{reference.rpartition('/')[2]} {exact.lstrip('v')}", False)


@dataclass(frozen=True)
class Wanted:
    chart: Chart
    values: Json
    disable_openapi_validation: bool = False
    # Undo others' edits of the chart's fields, at which Helm 4 would stop. The caller must judge what that interrupts.
    undoes_edits: bool = False


def is_path(reference: str) -> bool:
    return reference.startswith(("/", ".", "~")) or ("://" not in reference and reference.endswith(".tgz"))


def release_address(namespace: str, name: str) -> Address:
    for option, value, longest in (("namespace", namespace, 63), ("name", name, 53)):
        if len(value) > longest or not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", value):
            raise FleetError(f"{option} is '{value}'. Use up to {longest} lower-case letters, digits and dashes.")
    return Address(namespace, name)


def exact_version(value: object, option: str) -> str | None:
    if value is None or value == "":
        return None
    if not isinstance(value, str) or not EXACT_VERSION.fullmatch(value.strip()):
        raise FleetError(f'{option} is {value!r}. Give one exact version in quotes, like "1.2.3", and no range.')
    return value.strip()


def as_stored(values: Json | None) -> Json:
    """Normalise values to what Helm gives back, with keys and dates as text."""
    return dict(json.loads(json.dumps(values or {}, default=str)))


def changed_paths(old: Json, new: Json, prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*new, *old]):
        before, after = old.get(key, {}), new.get(key, {})
        if isinstance(before, dict) and isinstance(after, dict) and (before or after):
            yield from changed_paths(before, after, f"{prefix}{key}.")
        elif (key in old, before) != (key in new, after):
            yield f"{prefix}{key}"


def helm_secrets(options: Json) -> Iterator[str]:
    # Options that failed validation still have their aliases unresolved.
    yield from secret_values(options.get("values") or options.get("release_values"))
    for option in ("chart", "chart_ref", "repository", "chart_repo_url"):
        yield from _logins_in(options.get(option))


def secret_values(value: Any, secret: bool = False) -> Iterator[str]:
    """Yield the values whose key, or whose name in a list of variables, says that they are secret."""
    if isinstance(value, dict):
        for key, item in value.items():
            label = value.get("name") if key == "value" else key
            yield from secret_values(item, secret or bool(SECRET_KEY.search(str(label))))
    elif isinstance(value, list):
        for item in value:
            yield from secret_values(item, secret)
    elif secret and isinstance(value, (str, int)) and not isinstance(value, bool):
        yield from [str(value)] if len(str(value)) >= SHORTEST_SECRET else []


def _logins_in(address: object) -> list[str]:
    return re.findall(r"(?<=://)[^/]+(?=@)", str(address or ""))


def _digest_of(path: Path) -> str:
    """Hash a local chart's content to identify it, because such a chart is often edited without a new version."""
    if not (path.is_file() or (path / "Chart.yaml").is_file()):
        raise FleetError(f"There is no chart at {path}. Give a directory with a Chart.yaml, or a packaged chart.")
    digest = hashlib.sha256()
    try:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            inside = file.relative_to(path)
            if file.is_file() and ".git" not in inside.parts:
                digest.update(bytes(inside) + hashlib.sha256(file.read_bytes()).digest())
    except OSError as error:
        raise FleetError(f"Cannot read {error.filename}: {error.strerror}. Check chart.") from None
    return f"sha256:{digest.hexdigest()[:32]}"
