"""The three places where OSMO's configuration is written: its API, its ConfigMap, or a Helm values file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from ansible.module_utils.basic import missing_required_lib

from ...._core.errors import FleetError, Replan, ServiceError, some
from ...._core.files import write_atomically
from ...._core.values import Json, dig, merged
from ...._kube.api import Kind, Kube
from .client import Osmo
from .config import (
    BACKEND_FIELDS,
    SECTIONS,
    TEMPLATE_PREFIX,
    Config,
    Gaps,
    Write,
    known_fields,
    platforms,
    template_name,
)
from .edits import OUR_VALIDATIONS, dropped, is_closed, is_ours, marked, users_of
from .spec import OsmoSpec

CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", namespaced=True)
CONFIG_KEY = "config.yaml"
ROUTES = {section: kind.lower() for section, kind in SECTIONS.items()}
VALUES_KEYS = {
    "pools": "pools",
    "pod_templates": "podTemplates",
    "resource_validations": "resourceValidations",
    "backends": "backends",
}
# Text that Helm and OSMO, whose YAML parsers differ, both read as text without quotes.
PLAIN = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][\w./-]*", re.ASCII | re.IGNORECASE)


class ConfigStore(Protocol):
    def read(self, served: Config) -> tuple[Config, Gaps]:
        """Return the config that OSMO serves once it has loaded this store, and what the store lacks."""

    def write(self, writes: Sequence[Write]) -> None:
        """Apply the writes to what was last read."""


def read_served(osmo: Osmo) -> Config:
    # Use the list routes: the route for one pool fills in blank timeouts, and writing those back would freeze them.
    pools = osmo.read("configs", "pool", key="pools")["pools"]
    return Config(
        pools={name: known_fields(pool) for name, pool in pools.items()},
        pod_templates=osmo.call("GET", "configs", "pod_template"),
        resource_validations=osmo.call("GET", "configs", "resource_validation"),
        backends={
            backend["name"]: {key: backend[key] for key in (*BACKEND_FIELDS, "k8s_namespace") if key in backend}
            for backend in osmo.read("configs", "backend", key="backends")["backends"]
        },
    )


def from_elsewhere(spec: OsmoSpec, names: Sequence[str]) -> FleetError:
    return FleetError(
        f"OSMO gets the pool {some(names)} from other Helm values than {spec.values_file}, which outlast a "
        f"change there. Move the pool, its platform in the shared pool and {some(map(template_name, names))} "
        "into that file, or set values_file to the file that holds them."
    )


class ApiStore:
    def __init__(self, osmo: Osmo) -> None:
        self._osmo = osmo

    def read(self, served: Config) -> tuple[Config, Gaps]:
        return served, Gaps()

    def write(self, writes: Sequence[Write]) -> None:
        for write in writes:
            method, body = "PUT", {"configs": write.after}
            if write.after is None:
                method, body = "DELETE", {}
            elif write.section == "backends":
                changed = {key: value for key, value in write.after.items() if value != write.before.get(key)}
                method, body = "POST", {"configs": changed}
            if method != "DELETE" and write.section in ("pools", "backends"):
                # OSMO 6.2 answers with nulls that its own API description forbids in a request.
                body = merged({}, body)
            body["description"] = f"gpufleet: {write.verb} {write.title}"
            self._osmo.call(method, "configs", ROUTES[write.section], write.name, body=body)


class ConfigMapStore:
    def __init__(self, connect: Callable[[], Kube], namespace: str, name: str) -> None:
        self._connect, self._namespace, self._name = connect, namespace, name
        self._document: Json = {}
        self._version = ""

    def read(self, served: Config) -> tuple[Config, Gaps]:
        found, title = self._connect().get(CONFIG_MAP, self._name, self._namespace), f"{self._namespace}/{self._name}"
        if not (text := dig(found, "data", CONFIG_KEY)):
            raise FleetError(f"There is no ConfigMap {title} with a {CONFIG_KEY}. Check namespace and config_map.")
        self._document, self._version = _load(text, f"The ConfigMap {title}"), dig(found, "metadata", "resourceVersion")
        sections = {section: _mapping(self._document, section, title) for section in SECTIONS}
        return Config(**{section: _without_nulls(documents) for section, documents in sections.items()}), Gaps()

    def write(self, writes: Sequence[Write]) -> None:
        for write in writes:
            _put(self._document[write.section], write.name, write.after)
        patch = {"metadata": {"resourceVersion": self._version}, "data": {CONFIG_KEY: _dump(self._document)}}
        try:
            if writes:
                self._connect().patch(CONFIG_MAP, self._name, patch, self._namespace)
        except ServiceError as error:
            if error.status != 409:
                raise
            raise Replan from error


class ValuesStore:
    """A Helm values file. Helm lays it over the chart's other values, which we know only from what OSMO serves."""

    def __init__(self, spec: OsmoSpec) -> None:
        self._spec = spec
        self._path = Path(spec.values_file).resolve()
        self._document: Json = {}
        self._sections: dict[str, Json] = {}
        self._dropped: set[str] = set()

    def read(self, served: Config) -> tuple[Config, Gaps]:
        if not self._path.parent.is_dir():
            raise FleetError(f"The directory of values_file, {self._path.parent}, does not exist. Create it.")
        try:
            text = self._path.read_text(encoding="utf-8") if self._path.exists() else ""
        except (OSError, UnicodeError) as error:
            raise FleetError(f"Cannot read {self._path} ({type(error).__name__}). Check values_file.") from None
        root = self._document = _load(text, str(self._path))
        for key in filter(None, self._spec.values_root.split(".")):
            root = _mapping(root, key, str(self._path))
        self._sections = {section: _mapping(root, key, str(self._path)) for section, key in VALUES_KEYS.items()}

        names = (key.removeprefix(TEMPLATE_PREFIX) for key in served.pod_templates if key.startswith(TEMPLATE_PREFIX))
        lacking = [name for name in names if is_ours(served, self._spec, name) and not self._holds(served, name)]
        # Only a closed pool was taken out of the file on purpose. For any other, the file is missing or stale.
        leaving = [name for name in lacking if is_closed(served, self._spec, name)]
        if back := sorted(self._dropped.intersection(lacking).difference(leaving)):
            raise from_elsewhere(self._spec, back)
        base = dropped(served, self._spec, leaving)
        lost = [name for name in marked(base, self._spec) if name in lacking and name not in leaving]
        gaps = Gaps(self._record(base, lost), frozenset(lacking).difference(leaving, lost))

        sections = {}
        for section, written in self._sections.items():
            others = {name: each for name, each in base.section(section).items() if name not in OUR_VALIDATIONS}
            sections[section] = _without_nulls(others | written)
        # A file may hold a part of a pool, such as one more platform for the chart's default pool.
        for name, pool in sections["pools"].items():
            sections["pools"][name] = merged({} if "backend" in pool else base.pools.get(name), pool)
        return Config(**sections), gaps

    def _holds(self, served: Config, name: str) -> bool:
        has_pool = name in self._sections["pools"] or name not in served.pools
        return has_pool and template_name(name) in self._sections["pod_templates"]

    def _record(self, served: Config, names: Sequence[str]) -> tuple[Write, ...]:
        """Add what OSMO serves for these node pools to the document."""
        found: dict[tuple[str, str], Any] = {}
        for name in names:
            template = template_name(name)
            found["pod_templates", template] = served.pod_templates[template]
            for user in sorted({name, self._spec.shared_pool}.intersection(users_of(served, template))):
                # Drop the nulls, which Helm takes for deletions.
                pool, held = merged({}, served.pools[user]), dig(self._sections["pools"], user, "platforms", default={})
                found["pools", user] = pool | {"platforms": held | pool["platforms"]}
        for ours in (each for each in OUR_VALIDATIONS if names and each in served.resource_validations):
            found["resource_validations", ours] = served.resource_validations[ours]
        if names and self._spec.backend_settings and self._spec.backend in served.backends:
            backend = served.backends[self._spec.backend]
            found["backends", self._spec.backend] = merged({}, {k: backend.get(k) for k in self._spec.backend_settings})

        writes = []
        for (section, name), document in found.items():
            if section == "pools" or name not in self._sections[section]:
                writes.append(Write(section, name, self._sections[section].get(name), document))
                self._sections[section][name] = document
        return tuple(writes)

    def write(self, writes: Sequence[Write]) -> None:
        for write in writes:
            after = write.after
            if write.section == "backends":
                after = merged(self._sections["backends"].get(write.name), self._spec.backend_settings)
            elif write.section == "pools" and after:
                # These nulls keep one of the chart's platforms deleted.
                held = dig(self._sections["pools"], write.name, "platforms", default={})
                after = after | {"platforms": {key: None for key in held if held[key] is None} | platforms(after)}
            elif write.section == "pod_templates":
                note = self._dropped.discard if after else self._dropped.add
                note(write.name.removeprefix(TEMPLATE_PREFIX))
            _put(self._sections[write.section], write.name, after)
        try:
            write_atomically(self._path, _dump(self._document).encode(), None if self._path.exists() else 0o600)
        except OSError as error:
            raise FleetError(f"Cannot write {self._path}: {error.strerror}. Check values_file.") from None


def _without_nulls(documents: Json) -> Json:
    return {name: each for name, each in documents.items() if each is not None}


def _put(documents: Json, name: str, document: object) -> None:
    if document is None:
        documents.pop(name, None)
    else:
        documents[name] = document


def _mapping(parent: Json, key: str, title: str) -> Json:
    if parent.get(key) is None:
        parent[key] = {}
    child = parent[key]
    if not isinstance(child, dict):
        raise FleetError(f"In {title}, {key} is not a mapping. Correct it.")
    return child


def _load(text: str, title: str) -> Json:
    try:
        import yaml
    except ImportError:
        raise FleetError(missing_required_lib("PyYAML")) from None

    class Loader(yaml.SafeLoader):
        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            """Keep dates and values like 12:30 as text. PyYAML would rewrite a date, and read 12:30 as 750."""
            tag = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
            is_text = tag.endswith(":timestamp") or (tag.endswith((":int", ":float")) and ":" in value)
            return self.DEFAULT_SCALAR_TAG if is_text else tag

    try:
        # Round-trip through JSON, so that an edit of one anchored document cannot reach its aliases.
        return dict(json.loads(json.dumps(Loader(text).get_single_data() or {}, default=str)))
    except (yaml.YAMLError, TypeError, ValueError):
        # The parser's own message quotes the text, which may hold secrets.
        raise FleetError(f"{title} does not hold a YAML mapping. Correct it.") from None


def _dump(document: Json) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.Node:
            return self.represent_scalar(self.DEFAULT_SCALAR_TAG, text, None if PLAIN.fullmatch(text) else '"')

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(json.loads(json.dumps(document)), Dumper=Dumper, sort_keys=False, width=1000)
