"""Reads options as people write them, by one rule for modules, inventory variables and the maps inside them. Pure.

What can mean only one thing becomes its clean form. Anything else is refused by its key, and never guessed. Each
reader raises ValueError with what the value must be.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.validation import check_type_dict
from ansible.module_utils.parsing.convert_bool import boolean

from .errors import FleetError, unknown_key
from .times import seconds_in
from .values import Json, dig, label_value

T = TypeVar("T")


def form(name: str) -> Json:
    """Make the part of an argument spec that says how an option may be written, where its type cannot."""
    return {"context": {"form": name}}


# A duration, in which a bare number counts this unit.
SECONDS, HOURS = form("seconds"), form("hours")
# Text that keeps its spaces and commas, and a list of such words that no shell splits.
VERBATIM, COMMAND = form("verbatim"), form("command")
LABELS = form("labels")
# For these two an empty value means "none", or is an error. It never means the default.
SELECTOR, EMPTY_IS_NONE = form("selector"), form("empty_is_none")


def validated(spec: Json, given: Mapping[str, Any], place: str) -> Json:
    """Return options as a module would see them: tidied, checked, and with their defaults."""
    result = ArgumentSpecValidator(spec).validate(tidied(spec, given, place))
    if result.error_messages:
        raise FleetError(f"In {place}: {result.error_messages[0]}.")
    return dict(result.validated_parameters)


def tidied(spec: Json, given: Mapping[str, Any], place: str = "") -> Json:
    """Return the clean form of the options given for an argument spec, without those that are null or empty."""
    names = {key: name for name, rules in spec.items() for key in (name, *rules.get("aliases", ()))}
    clean = {}
    for key, value in by_name(given, place).items():
        if key not in names:
            raise _misplaced(key, spec, place or "the options")
        rules, path = spec[names[key]], f"{place}.{key}" if place else key
        if not is_unset(rules, value):
            clean[key] = tidy(path, rules, value)
        elif rules.get("required"):
            raise FleetError(f"{path} is empty. Give it a value.")
    return clean


def tidy(path: str, rules: Json, value: object) -> Any:
    """Return one option's clean form. `path` names it in errors."""
    kind = rules.get("type", "str")
    if is_blank(value):
        return None if value is None else ""
    if kind == "list":
        return [_item(path, rules, item) for item in read(path, lambda given: _list(rules, given), value)]
    if kind == "dict" or (has_form(rules, SELECTOR) and isinstance(value, Mapping)):
        mapping = read(path, as_mapping, value, secret=True)
        if "options" in rules:
            return tidied(rules["options"], mapping, path)
        return as_labels(mapping, path) if has_form(rules, LABELS, SELECTOR) else mapping
    if rules.get("no_log") or (has_form(rules, VERBATIM) and isinstance(value, str)):
        return value
    return read(path, _reader(rules), value)


def read(path: str, reader: Callable[[Any], T], value: object, secret: bool = False) -> T:
    try:
        return reader(value)
    except ValueError as error:
        # A mapping or a list in the wrong place may hold a secret.
        quiet = secret or isinstance(value, (Mapping, list, tuple))
        shown = repr(str(value)[:80]) if isinstance(value, str) else str(value)
        raise FleetError(f"{path} must be {error}." if quiet else f"{path} is {shown}. It must be {error}.") from None


@contextlib.contextmanager
def about(place: str) -> Iterator[None]:
    """Prefix `place` to a FleetError raised in the block, for a parser that does not know where its value is from."""
    try:
        yield
    except FleetError as error:
        raise FleetError(f"{place}: {error}") from None


def has_form(rules: Json, *forms: Json) -> bool:
    return any(dig(rules, "context", "form") == each["context"]["form"] for each in forms)


def is_unset(rules: Json, value: object) -> bool:
    return is_blank(value) and not has_form(rules, SELECTOR, EMPTY_IS_NONE)


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def by_name(mapping: Mapping[Any, T], place: str) -> dict[str, T]:
    """Copy a mapping with its keys as trimmed text, and refuse a key that then occurs twice."""
    named: dict[str, T] = {}
    for key, value in mapping.items():
        name = read(f"{place or 'options'}: a key", as_text, key)
        if name in named:
            raise FleetError(f"{place or 'options'} has '{name}' twice. Keep one.")
        named[name] = value
    return named


def as_text(value: object) -> str:
    if isinstance(value, (bool, float)):
        raise ValueError("text. Put it in quotes: without them YAML reads 1.10 as 1.1, and yes as true")
    if isinstance(value, (Mapping, list, tuple)):
        raise ValueError("one piece of text")
    text = str(value)
    # The layout of several lines is part of their meaning.
    return text if "\n" in text.strip() else text.strip()


def as_choice(value: object, choices: Collection[str]) -> str:
    for choice in choices:
        if _letters(choice) == _letters(value):
            return choice
    raise ValueError(f"one of {', '.join(choices)}")


def as_boolean(value: object) -> bool:
    try:
        return bool(boolean(str(value)))
    except TypeError:
        raise ValueError("true or false") from None


def as_number(value: object) -> float:
    # 1,500 is refused, since it is one and a half in much of the world.
    if not re.fullmatch(r"[-+]?(\d{1,18}(\.\d*)?|\.\d+)(e[-+]?\d\d?)?", str(value).strip(), re.ASCII | re.IGNORECASE):
        raise ValueError("a number, like 8 or 2.5")
    return float(str(value))


def as_whole(value: object) -> int:
    if not re.fullmatch(r"[-+]?\d{1,18}(\.0*)?", str(value).strip(), re.ASCII):
        raise ValueError("a whole number")
    return int(str(value).partition(".")[0])


def as_duration(value: object, unit: int = 1) -> float:
    """Read a duration as a count of units of `unit` seconds. A bare number is such a count already."""
    seconds = seconds_in(value)
    try:
        return as_number(value) if seconds is None else seconds / unit
    except ValueError:
        raise ValueError(f"a number of {'hours' if unit > 1 else 'seconds'}, or a time like 90m, 8h or 2d") from None


def as_list(value: object) -> list[Any]:
    """Read a list, one value, or text with commas. `-e key=value` and INI files pass a bracketed list as text."""
    if isinstance(value, str):
        text = value.strip()
        value = text.split(",")
        if text.startswith("[") and text.endswith("]"):
            value = [item.strip().strip("'\"") for item in text[1:-1].split(",")]
            with contextlib.suppress(ValueError, RecursionError):
                value = json.loads(text)
    return [item for item in (value if isinstance(value, (list, tuple)) else [value]) if not is_blank(item)]


def as_mapping(value: object) -> dict[Any, Any]:
    """Read a mapping, or the JSON or key=value text that Ansible accepts as one."""
    try:
        return dict(value if isinstance(value, Mapping) else check_type_dict(str.strip(value)))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError("a mapping") from None


def as_labels(mapping: Mapping[Any, Any], place: str) -> dict[str, str | None]:
    """Read labels or tags. A null value is kept, since it may remove one."""
    return {
        key: None if value is None else read(f"{place}.{key}", as_label_value, value)
        for key, value in by_name(mapping, place).items()
    }


def as_label_value(value: object) -> str:
    return label_value(value) if isinstance(value, bool) else as_text(value)


def _letters(value: object) -> str:
    return re.sub(r"[\s_-]", "", str(value)).lower()


def _list(rules: Json, value: object) -> list[Any]:
    if not has_form(rules, VERBATIM, COMMAND):
        return as_list(value)
    if has_form(rules, COMMAND) and isinstance(value, str) and re.search(r"[\s,]", value.strip()):
        raise ValueError("a list of words, like [python, train.py], because no shell splits it")
    return list(value) if isinstance(value, (list, tuple)) else [as_text(value) if isinstance(value, str) else value]


def _item(path: str, rules: Json, item: object) -> Any:
    if has_form(rules, VERBATIM, COMMAND):
        return item
    return tidy(path, {**rules, "type": rules.get("elements", "raw")}, item)


def _reader(rules: Json) -> Callable[[Any], Any]:
    kind, choices = rules.get("type", "str"), rules.get("choices")
    if has_form(rules, SECONDS, HOURS):
        unit = 3600 if has_form(rules, HOURS) else 1
        return lambda value: _duration(value, unit, whole=kind == "int")
    if choices:
        return lambda value: as_choice(value, choices)
    readers: dict[str, Callable[[Any], Any]] = {"bool": as_boolean, "int": as_whole, "float": as_number, "raw": _raw}
    return readers.get(kind, as_text)


def _duration(value: object, unit: int, whole: bool) -> float:
    amount = as_duration(value, unit)
    if whole and not amount.is_integer():
        raise ValueError(f"a whole number of {'hours' if unit > 1 else 'seconds'}")
    return int(amount) if amount.is_integer() else amount


def _raw(value: object) -> object:
    """Return the value untyped, so that the option's own parser can spot a version that YAML read as a number."""
    return value.strip() if isinstance(value, str) and "\n" not in value.strip() else value


def _misplaced(key: str, spec: Json, place: str) -> FleetError:
    """Make the error for an unknown key, which may be a known one that is not indented far enough."""
    for parent, rules in spec.items():
        if key in rules.get("options", ()):
            return FleetError(f"Unknown key '{key}' in {place}. It belongs under '{parent}', so indent it there.")
    return unknown_key(key, spec, place)
