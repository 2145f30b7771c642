"""Molecule's create and destroy: `python -m lab.hosts.scenario DIRECTORY` adds two dnf hosts to a running lab.

They are listed in DIRECTORY/enterprise.json, and last until that file is removed or the lab ends.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

from .. import system
from . import HostLab
from .machine import BRIDGE


def lab_is_running() -> bool:
    return BRIDGE in dict(socket.if_nameindex()).values()


def main(directory: Path) -> None:
    if not os.environ.get(system.INSIDE_LAB) or not lab_is_running():
        raise system.LabError("this scenario runs inside the lab: make molecule SCENARIO=hosts")
    inventory = directory / "enterprise.json"
    with contextlib.ExitStack() as stack:
        # Ansible passes over hidden files in an inventory.
        marker, draft = directory / ".enterprise-running", directory / ".enterprise-draft"
        marker.touch()
        stack.callback(marker.unlink, missing_ok=True)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gpufleet-lab-"))
        compiled = os.environ.get("LAB_COMPILED_CODE")
        lab = stack.enter_context(HostLab(Path(scratch), joining=True, compiled_code=compiled and Path(compiled)))
        hosts = {}
        for release in (9, 10):
            host = lab.add_enterprise(f"el{release}", release)
            hosts[host.name] = {**host.variables, **lab.rpm_repository.variables(f"rhel{release}")}
        draft.write_text(json.dumps({"gpu_hosts": {"hosts": hosts}}))
        draft.rename(inventory)
        while inventory.exists() and lab_is_running():
            time.sleep(0.2)


if __name__ == "__main__":
    system.unwind_on_termination()
    main(Path(sys.argv[1]))
