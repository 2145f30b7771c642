"""Loads manifests as people write them: mappings, YAML text, files and directories, Lists and empty documents."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import missing_required_lib

from ..._core.errors import FleetError
from ..._core.limits import DEPTH, MANIFEST_BYTES, MANIFEST_VALUES, MIB
from ..._core.values import Json, dig

SUFFIXES = (".yaml", ".yml", ".json")


def load_manifests(definitions: Any, paths: Iterable[str] | None) -> list[Json]:
    manifests = list(_objects(definitions, "definitions"))
    for file in _files(paths or ()):
        manifests += _objects(_read(file), str(file))
    return manifests


def manifest_secrets(options: Json) -> Iterator[str]:
    """Yield what must never be printed: Secrets' values, and any text that holds them."""
    # Options that failed validation still have their aliases unresolved.
    definitions = options.get("definitions") or options.get("definition")
    for source in definitions if isinstance(definitions, list) else [definitions]:
        if isinstance(source, str) and "Secret" in source:
            yield source
        else:
            yield from _secret_values(source)
    try:
        yield from _secret_values(load_manifests(definitions, options.get("src")))
    except (FleetError, TypeError):
        return


def _secret_values(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from _secret_values(item)
    elif isinstance(value, dict) and value.get("kind") == "Secret":
        for field in ("data", "stringData"):
            held = value.get(field) or {}
            for secret in map(str, held.values() if isinstance(held, dict) else [held]):
                yield from (secret, base64.b64encode(secret.encode()).decode())
    elif isinstance(value, dict):
        yield from _secret_values(value.get("items"))


def _files(paths: Iterable[str]) -> Iterator[Path]:
    for path in map(Path, paths):
        files = sorted(each for each in path.iterdir() if each.suffix in SUFFIXES) if path.is_dir() else [path]
        if not files:
            raise FleetError(f"The directory {path} has no {', '.join(SUFFIXES)} file. Check src.")
        yield from files


def _read(file: Path) -> str:
    try:
        # Limit the read instead of checking the size on disk, which a pipe does not have.
        with file.open("rb") as stream:
            data = stream.read(MANIFEST_BYTES + 1)
        _require_size(len(data), str(file))
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise FleetError(f"Cannot read {file}: {error.strerror}. Check src.") from error
    except UnicodeDecodeError:
        raise FleetError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _objects(value: Any, source: str) -> Iterator[Json]:
    if isinstance(value, str):
        for document in _parse(value, source):
            if isinstance(document, str):
                raise FleetError(f"{source} holds plain text, not a manifest. To name a file, use src.")
            yield from _objects(document, source)
    elif isinstance(value, list):
        for item in value:
            yield from _objects(item, source)
    elif isinstance(value, dict) and str(value.get("kind")).endswith("List") and _is_list(value):
        yield from _objects(value["items"], source)
    elif value:
        fields = {"apiVersion": dig(value, "apiVersion"), "kind": dig(value, "kind")}
        fields["metadata.name"] = dig(value, "metadata", "name")
        if missing := [field for field, text in fields.items() if not (text and isinstance(text, str))]:
            raise FleetError(f"An object in {source} has no {' and no '.join(missing)}, or it is not text. Add it.")
        # Round-trip through JSON, so that keys which YAML read as numbers become the text that the server returns.
        text = json.dumps(value, default=str, ensure_ascii=False)
        _require_size(len(text), f"An object in {source}")
        yield json.loads(text)


def _is_list(value: Json) -> bool:
    """Tell a List from an object of a custom kind that ends in List, which has a name."""
    return "items" in value and not dig(value, "metadata", "name")


def _require_size(size: int, source: str) -> None:
    if size > MANIFEST_BYTES:
        raise FleetError(f"{source} is over {MANIFEST_BYTES // MIB} MiB. Check that it is a manifest, or split it.")


def _require_bounds(events: Iterable[Any], source: str) -> None:
    """Refuse YAML that is too big or deep before it is built: aliases repeat their anchors, and building recurses."""
    # The values, characters and levels of each anchor, and the same so far for each collection that is open.
    anchors: dict[str | None, tuple[int, int, int]] = {}
    opened: list[tuple[str | None, int, int, int]] = [(None, 0, 0, 0)]
    values = characters = 0
    for event in events:
        kind, levels = type(event).__name__, 0
        if kind == "ScalarEvent":
            values, characters = values + 1, characters + len(event.value)
            anchors[event.anchor] = (1, len(event.value), 0)
        elif kind == "AliasEvent":
            # An alias inside its own anchor is endlessly deep.
            endless = any(anchor == event.anchor for anchor, *_counts in opened)
            more_values, more_characters, levels = (1, 0, DEPTH) if endless else anchors.get(event.anchor, (1, 0, 0))
            values, characters = values + more_values, characters + more_characters
        elif kind in ("MappingStartEvent", "SequenceStartEvent"):
            opened.append((event.anchor, values, characters, 0))
            values += 1
        elif kind in ("MappingEndEvent", "SequenceEndEvent"):
            anchor, values_before, characters_before, inner = opened.pop()
            levels = inner + 1
            anchors[anchor] = (values - values_before, characters - characters_before, levels)
        if levels > opened[-1][3]:
            opened[-1] = (*opened[-1][:3], levels)
        if len(opened) - 1 + levels > DEPTH:
            raise FleetError(f"{source} is nested over {DEPTH} deep at line {event.start_mark.line + 1}. Flatten it.")
        if values > MANIFEST_VALUES or characters > MANIFEST_BYTES:
            raise FleetError(
                f"{source} passes {MANIFEST_VALUES:,} values or {MANIFEST_BYTES // MIB} MiB at line "
                f"{event.start_mark.line + 1}, with its aliases written out. Use fewer aliases, or split it."
            )


def _parse(text: str, source: str) -> list[Any]:
    try:
        import yaml
    except ImportError:
        raise FleetError(missing_required_lib("PyYAML")) from None

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]  # chosen at run time
        """A YAML loader that reads dates and a bare `=` as text, as Kubernetes does."""

    for tag in ("timestamp", "value"):
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", Loader.construct_scalar)
    _require_size(len(text), source)
    text = text.lstrip("\ufeff")
    try:
        _require_bounds(yaml.parse(text, Loader), source)
        return list(yaml.load_all(text, Loader))
    # A value that does not fit its tag, such as `!!int x`, raises a built-in exception.
    except (yaml.YAMLError, ValueError, LookupError) as error:
        # Leave out the parser's own message, which quotes the line.
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise FleetError(f"{source} is not valid YAML{place}. Correct it there.") from None
