"""Holds what was read on a host against the user's rules and a baseline, and saves a baseline."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...module_utils._core.errors import FleetError
from ...module_utils._core.files import write_text
from ...module_utils._core.options import is_blank
from ...module_utils._core.values import Json
from ...module_utils._host.system.host import read_bytes, read_text
from .._settings.reading import plain
from . import baseline
from .rules import compile_rules


def judge_readings(host: Json, rules: Sequence[object], wanted: Json | None, ignored: Sequence[str]) -> Json:
    """Return the problems, cautions and differences of a result of nvidia_gpu_info."""
    compiled = compile_rules(rules)
    problems, cautions, differences = list(host["problems"]), list(host["cautions"]), []
    # With no report, every rule and most fields would only repeat that nvidia-smi failed.
    if host["gpus"] is not None:
        # JMESPath tells types by their names, and Ansible's are subclasses.
        document = plain(host)
        for rule in compiled:
            if breach := rule.breach(document):
                (problems if rule.severity == "fail" else cautions).append(breach)
        if wanted and (differences := baseline.differences(wanted, document["fingerprint"], ignored)):
            problems.append(baseline.describe(differences))
    return {"problems": problems, "cautions": cautions, "differences": differences}


def load_baseline(source: object) -> Json | None:
    """Read a baseline's fingerprint from its path or its content."""
    return None if is_blank(source) else baseline.fingerprint_in(*_document(source))


def load_speeds(source: object) -> Json:
    return baseline.speeds_in(*_document(source)) if load_baseline(source) else {}


def save_baseline(path: Path, fingerprint: Json, speeds: Json, check_mode: bool) -> Json | None:
    """Write a baseline, and return the diff if that changes the file."""
    before = read_text(path)
    # This also refuses any other file, which a slip in the path must not cost the user.
    saved = load_speeds(str(path)) if before else {}
    if (after := baseline.render(fingerprint, baseline.steady_speeds(saved, speeds))) == before:
        return None
    try:
        if not check_mode:
            write_text(path, after)
    except OSError as error:
        raise FleetError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return {"before": before or "", "after": after, "after_header": str(path)}


def _document(source: object) -> tuple[Any, str]:
    """Return a baseline's content, and how to name it in an error."""
    if not isinstance(source, str):
        return source, "The value of baseline"
    path = Path(source).expanduser()
    if (content := read_bytes(path)) is None:
        raise FleetError(f"The controller has no baseline at {path.absolute()}. Check the path, or save one first.")
    try:
        return json.loads(content), str(path)
    except ValueError as error:
        where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise FleetError(f"{path} is not a baseline, since it is not JSON{where}. Check the path.") from None
