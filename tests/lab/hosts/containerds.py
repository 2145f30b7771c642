"""The real containerd 1.6, 1.7 and 2, from Debian's suites. They are only asked to read a configuration."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from pathlib import Path

from ..commands import cached, run

SUITES = {"1.6": "bookworm", "1.7": "trixie", "2": "sid"}
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def unavailable() -> str | None:
    return None if KEYRING.exists() and os.geteuid() == 0 else "Debian's containerd needs root and Debian's keyring"


def directory(release: str) -> Path:
    """A directory that holds only that release's program."""
    return cached(f"containerd-{release.replace('.', '')}", SUITES[release], functools.partial(_fetch, SUITES[release]))


def _fetch(suite: str, target: Path) -> None:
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
        for command in (("update", "--error-on=any"), ("download", "containerd")):
            run("apt-get", *(f"--option={setting}" for setting in settings), *command, cwd=scratch)
        run("dpkg", "--extract", *scratch.glob("containerd_*.deb"), scratch / "root")
        run("cp", scratch / "root/usr/bin/containerd", target)
