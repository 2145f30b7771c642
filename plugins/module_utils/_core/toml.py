"""Parses TOML, which the standard library does only from Python 3.11 on."""

from __future__ import annotations

import importlib
import re
import sys

from ansible.module_utils.basic import missing_required_lib

from .errors import FleetError
from .values import Json


def parse_toml(text: str, name: str) -> Json:
    """Parse a document. `name` stands for it in errors."""
    try:
        toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    except ImportError:
        raise FleetError(missing_required_lib("tomli", reason=f"to read {name}")) from None
    try:
        return dict(toml.loads(text))
    except ValueError as error:
        # The parser's own words may quote a secret.
        place = re.search(r" \(at line \d+", str(error))
        raise FleetError(f"{name} is not valid TOML{place[0] + ')' if place else ''}. Correct it.") from None
