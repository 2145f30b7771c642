"""What a run learns from environment variables."""

from __future__ import annotations

import os
from collections.abc import Mapping

from .values import Json

# Ansible runs a local module in the playbook's directory. The action plugin passes the user's own in this variable.
USER_DIRECTORY = "GPUFLEET_USER_DIRECTORY"


def variable(*names: str) -> str:
    """Return the value of the first of these environment variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def with_fallbacks(options: Json, spec: Json) -> Json:
    """Fill in fallbacks and defaults as Ansible would, for a caller that is not a module or lacks these options."""
    return options | {
        name: variable(*rule.get("fallback", (None, ()))[1]) or rule.get("default")
        for name, rule in spec.items()
        if options.get(name) in (None, "")
    }


def under_awx(environment: Mapping[str, str]) -> bool:
    """Say whether this is an AWX job, whose files are lost with its container."""
    given = {name for name, value in environment.items() if value.strip()}
    # Batch schedulers set JOB_ID too, so that one alone proves nothing.
    return {"JOB_ID", "AWX_HOST"} <= given or "AWX_PRIVATE_DATA_DIR" in given
