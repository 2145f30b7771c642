"""Explains a module's failure when the cause is the host's Python, which the module cannot do itself."""

from __future__ import annotations

import re
from collections.abc import Callable

OLDEST = (3, 9)
CANDIDATES = " ".join(f"python3.{minor}" for minor in range(14, OLDEST[1] - 1, -1))


def python_advice(interpreter: str, shell: Callable[[str], str]) -> str | None:
    """Say what is wrong with the host's Python, or return None. `shell` runs a script and returns its output."""
    # Unquoted, as Ansible runs it: it may be a command such as "/usr/bin/env python3".
    output = shell(
        f'version=$({interpreter} -V 2>&1); echo "status=$? $version"; '
        f'for name in {CANDIDATES}; do path=$(command -v $name) && $path -V >/dev/null 2>&1 && echo "other=$path"; done'
    )
    if version := re.search(r"status=0 Python (\d+)\.(\d+)", output):
        if (int(version[1]), int(version[2])) >= OLDEST:
            return None
        problem = f"{interpreter} is Python {version[1]}.{version[2]}"
    elif "status=127" in output:
        problem = f"{interpreter} does not exist"
    else:
        return None
    if other := re.search(r"other=(\S+)", output):
        step = f"Set ansible_python_interpreter to {other[1]}, which the host has."
    else:
        step = (
            "On RHEL, Rocky or Alma 8, run 'dnf install python3.12' and set ansible_python_interpreter to "
            "/usr/bin/python3.12. Elsewhere, install the package python3."
        )
    return f"This host needs Python {OLDEST[0]}.{OLDEST[1]} or later, but {problem}. {step}"
