"""Checks the labels that a user declares for a pool's nodes. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..._core.errors import FleetError
from ..._core.marks import NAME
from .taints import PREFIX


def require_valid_labels(labels: Mapping[str, str | None]) -> None:
    for key, value in labels.items():
        if not re.fullmatch(f"({PREFIX})?{NAME}", key) or not re.fullmatch(f"({NAME})?", value or ""):
            raise FleetError(
                f"'{key}: {value}' is not a valid label. Use up to 63 letters, digits, dashes, dots and underscores."
            )
