"""Reads TOML and edits it line by line, so that comments and layout survive. Pure.

Python 3.9 has no TOML reader, and no release has a writer. Values stay as they are spelled.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from ..._core.errors import FleetError

Key = tuple[str, ...]

STRING = r'"(?:[^"\\\n]|\\.)*"' + r"|'[^'\n]*'"
LONG_STRING = r'"""(?:[^\\]|\\[\s\S])*?"{3,5}' + r"|'''[\s\S]*?'{3,5}"
PART = rf"[\w-]+|{STRING}"
DOTTED = rf"(?:{PART})(?:[ \t]*\.[ \t]*(?:{PART}))*"
BLANK = re.compile(r"[ \t\r]*(?:#.*)?(?:\n|\Z)")
HEADER = re.compile(rf"[ \t]*\[\[?[ \t]*({DOTTED})[ \t]*\]\]?{BLANK.pattern}")
ASSIGNMENT = re.compile(rf"[ \t]*({DOTTED})[ \t]*=[ \t]*")
TOKEN = re.compile(rf"{LONG_STRING}|{STRING}|#.*|[^\"']")


@dataclass(frozen=True)
class Statement:
    """A table's header, whose `value` is None, or one setting. `start` and `end` take in whole lines."""

    table: Key
    key: Key
    value: str | None
    start: int
    end: int


def settings(text: str) -> dict[Key, str]:
    return {each.key: each.value for each in _statements(text) if each.value is not None}


def keys(text: str) -> list[Key]:
    """List all keys, including those of empty tables."""
    return [each.key for each in _statements(text)]


def strings(value: str | None) -> list[str]:
    """Return the text of a string, or of each string in an array."""
    return [token[1:-1] for token in TOKEN.findall(value or "") if token[0] in "\"'"]


def string(value: str | None) -> str:
    return next(iter(strings(value)), "")


def assign(text: str, key: Key, value: str) -> str:
    if text and not text.endswith("\n"):
        text += "\n"
    statements = list(_statements(text))
    for each in statements:
        if each.value is not None and each.key == key:
            line = text[each.start : each.end]
            name = line[: line.index(each.value, line.index("="))]
            return text[: each.start] + name + value + text[each.start + len(name) + len(each.value) :]
        if each.value is not None and each.key == key[: len(each.key)]:
            raise FleetError(f"{_dotted(each.key)} is an inline table. Write it as a [table], then run again.")
    table = key[:-1]
    # A table that dotted keys have made may not get a header as well.
    siblings = [each for each in statements if each.key[: len(table)] == table and len(each.table) <= len(table)]
    if siblings:
        last = siblings[-1]
        indent = re.split(r"\S", text[last.start : last.end], maxsplit=1)[0]
        return f"{text[: last.end]}{indent}{_dotted(key[len(last.table) :])} = {value}\n{text[last.end :]}"
    line = f"{_dotted(key[-1:])} = {value}\n"
    return f"{text}\n[{_dotted(table)}]\n  {line}" if table else line + text


def remove(text: str, key: Key) -> str:
    """Remove a setting, or a table and all below it."""
    for each in reversed(list(_statements(text))):
        if each.key[: len(key)] == key:
            spacer = each.value is None and text[: each.start].endswith("\n\n")
            text = text[: each.start - spacer] + text[each.end :]
    return text


def _dotted(key: Key) -> str:
    return ".".join(part if re.fullmatch(r"[\w-]+", part, re.ASCII) else json.dumps(part) for part in key)


def _key(dotted: str) -> Key:
    return tuple(map(_unquoted, re.findall(PART, dotted)))


def _unquoted(part: str) -> str:
    if part[0] == '"':
        # TOML's escapes are JSON's, with a few exceptions. We set no key that has one of those.
        with contextlib.suppress(ValueError):
            return str(json.loads(part, strict=False))
    return part[1:-1] if part[0] in "\"'" else part


def _statements(text: str) -> Iterator[Statement]:
    table: Key = ()
    position = 0
    while position < len(text):
        start = position
        if match := BLANK.match(text, start):
            position = match.end()
        elif match := HEADER.match(text, start):
            table, position = _key(match[1]), match.end()
            yield Statement(table, table, None, start, position)
        elif match := ASSIGNMENT.match(text, start):
            value_end, position = _skip_value(text, match.end())
            yield Statement(table, table + _key(match[1]), text[match.end() : value_end], start, position)
        else:
            raise _unreadable(text, start)


def _skip_value(text: str, start: int) -> tuple[int, int]:
    """Find where the value ends, and where its last line does."""
    depth, position, value_end = 0, start, start
    while match := TOKEN.match(text, position):
        token, position = match[0], match.end()
        if token == "\n" and not depth:
            return value_end, position
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if not token.isspace() and not token.startswith("#"):
            value_end = position
    if depth or position < len(text):
        raise _unreadable(text, start)
    return value_end, position


def _unreadable(text: str, position: int) -> FleetError:
    line = text.count("\n", 0, position) + 1
    return FleetError(f"line {line} is not valid TOML. Correct it, then run again.")
