# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""The playbook import_terraform: turns a state into an inventory, and the blocks that make Terraform let go."""

from __future__ import annotations

import os
import shlex
from collections import Counter
from pathlib import Path

from ansible.utils.display import Display

from ...module_utils._core.errors import FleetError, unknown_key
from ...module_utils._core.options import is_blank, tidy
from ...module_utils._core.values import Json, counted
from .._inventory.providers import CLUSTER_PROVIDERS
from .._output.text import printable
from .._settings.reading import plain
from .._task.task import Task
from .._terraform.documents import inventory, removed_blocks
from .._terraform.findings import State
from .._terraform.selection import Selection, select
from .._terraform.state import parse_state

PREFIX = "import_terraform_"
VARIABLES = [PREFIX + name for name in ("state", "dest", "cluster", "region")]
DEFAULT_FLEET = "imported"


def import_terraform(task: Task) -> Json:
    for name in (name for name in task.variables if name.startswith(PREFIX) and name not in VARIABLES):
        raise unknown_key(name, VARIABLES, "the variables")
    source, dest = _path(task, "state", "terraform.tfstate"), _path(task, "dest", "DIRECTORY")
    state = State(parse_state(_read(source), str(source)), _text(task, "cluster"), _text(task, "region"))
    selection = select(state, [provider.from_terraform for provider in CLUSTER_PROVIDERS])
    Display().display("\n".join(map(printable, _report(selection))))
    if not selection.pools:
        raise FleetError(f"{source} has no pool that can be imported, so nothing was written.")
    documents = {
        dest / "hosts.yml": inventory(selection.pools, plain(task.value("gpufleet_name") or DEFAULT_FLEET)),
        dest / "removed.tf": removed_blocks(selection),
    }
    missing = {path: text for path, text in documents.items() if not _exists_as(path, text)}
    if not task.check_mode:
        _create(missing)
    task.count({"changed": bool(missing)})
    for path, text in missing.items():
        Display().display(printable(f"{'Would write' if task.check_mode else 'Wrote'} {path}"))
        task.count({"diff": {"before": "", "after": text, "after_header": str(path)}} if task.wants_diff else {})
    if not task.check_mode:
        plan = f"ansible-playbook gpufleet.core.site -i {shlex.quote(str(dest / 'hosts.yml'))} --check"
        Display().display(printable(f"Next, read the plan: {plan}"))
    return {
        "imported": [str(each.address) for each in selection.taken],
        "left_out": [{"address": str(each.resource.address), "reason": each.reason} for each in selection.left_out],
    }


def _text(task: Task, name: str) -> str:
    given = task.value(PREFIX + name)
    return "" if is_blank(given) else str(plain(tidy(PREFIX + name, {"type": "str"}, given)))


def _path(task: Task, name: str, example: str) -> Path:
    if not (given := _text(task, name)):
        raise FleetError(f"{PREFIX}{name} is not set. Pass -e {PREFIX}{name}={example}")
    return Path(os.path.abspath(os.path.expanduser(given)))


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FleetError(f"Cannot read {path}: {error.strerror}.") from None


def _exists_as(path: Path, text: str) -> bool:
    """Say whether an earlier import wrote this very file, and refuse anything else that is in its way."""
    if not os.path.lexists(path):
        if not os.path.isdir(nearest := next(filter(os.path.lexists, path.parents))):
            raise FleetError(f"{nearest} is not a directory. Choose another {PREFIX}dest.")
        return False
    if not (path.is_file() and _read(path) == text.encode()):
        raise FleetError(f"{path} exists, and an import overwrites nothing. Move it, or choose another {PREFIX}dest.")
    return True


def _create(documents: dict[Path, str]) -> None:
    """Write all the files or none, and none over a file that has appeared meanwhile."""
    made = []
    try:
        for path, text in documents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                made.append(path)
                file.write(text.encode())
    except OSError as error:
        for each in made:
            each.unlink()
        raise FleetError(f"Cannot write {path}: {error.strerror}.") from None


def _report(selection: Selection) -> list[str]:
    lines = [
        f"Pool {pool.name} of {pool.cluster.name}: {', '.join(str(each.address) for each in pool.resources)}"
        for pool in selection.pools
    ]
    lines += dict.fromkeys(f"Left out {each.resource.address}: {each.reason}." for each in selection.left_out)
    if types := Counter(each.type for each in selection.unrelated):
        counts = ", ".join(f"{count} {name}" for name, count in sorted(types.items()))
        lines.append(f"Left out {counted(len(selection.unrelated), 'resource')} of unrelated types: {counts}.")
    return lines or ["The state has no resources."]
