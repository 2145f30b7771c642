"""Single programs out of Debian's packages, with none of their services."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from pathlib import Path

from lab.commands import cached, run

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unavailable() -> str | None:
    return None if KEYRING.exists() and os.geteuid() == 0 else "Debian's packages need root and Debian's keyring"


def program(suite: str, package: str, name: str) -> Path:
    """The program, in a directory that holds nothing else."""
    return cached(f"{name}-{suite}", package, functools.partial(_fetch, suite, package, name)) / name


def _fetch(suite: str, package: str, program: str, target: Path) -> None:
    known = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    archive = re.findall(r"(?m)^(http\S+/debian)/?$", known)[0]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "lists").mkdir()
        (scratch / "sources.list").write_text(f"deb [signed-by={KEYRING}] {archive} {suite} main\n")
        settings = (
            *(f"Dir::Etc::SourceList={scratch}/sources.list", "Dir::Etc::SourceParts=/dev/null"),
            *(f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "APT::Sandbox::User=root"),
            "Acquire::Languages=none",
        )
        for command in (("update", "--error-on=any"), ("download", package)):
            run("apt-get", *(f"--option={setting}" for setting in settings), *command, cwd=scratch)
        run("dpkg", "--extract", *scratch.glob(f"{package}_*.deb"), scratch / "root")
        run("cp", scratch / "root/usr/bin" / program, target)
