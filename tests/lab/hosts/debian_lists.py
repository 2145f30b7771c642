"""Debian's real, signed package lists with no packages behind them: enough for a plan."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path

from ..commands import cached, run
from ..system import LabError

COMPONENTS = "main contrib non-free non-free-firmware"


def build(image: Path) -> Path:
    """An archive laid out as dists/SUITE."""
    return cached("debian-lists", image.name + COMPONENTS, lambda directory: _fetch(image / "root", directory))


def host_files(directory: Path, url: str) -> dict[str, str]:
    """What makes the archive in `directory`, served at `url`, a host's only source."""
    suites = sorted(path.name for path in (directory / "dists").iterdir())
    return {
        "etc/apt/sources.list": "".join(f"deb {url} {suite} {COMPONENTS}\n" for suite in suites),
        # The cache outlives the week for which the security suite is valid.
        "etc/apt/apt.conf.d/lab": 'Acquire::Check-Valid-Until "false";\nAcquire::By-Hash "no";\n',
    }


def versions(directory: Path, package: str) -> list[str]:
    """Oldest first."""
    shape = re.compile(rf"^Package: {re.escape(package)}\n(?:.+\n)*?Version: (\S+)", re.MULTILINE)
    found = {each for path in directory.glob("dists/*/non-free/*/Packages") for each in shape.findall(path.read_text())}
    return sorted(found, key=lambda version: [int(number) for number in re.findall(r"\d+", version)])


def _fetch(root: Path, directory: Path) -> None:
    targets = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)")
    # The image's own sources serve a machine that is not Debian 12.
    shape = r"(http\S+/debian(?:-security)?/?) (bookworm(?:-updates|-security)?)\b(?!-)"
    archives = set(re.findall(shape, targets) or re.findall(shape, (root / "etc/apt/sources.list").read_text()))
    keyring = root / "usr/share/keyrings/debian-archive-keyring.gpg"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "lists").mkdir()
        lines = (f"deb [signed-by={keyring}] {url} {suite} {COMPONENTS}\n" for url, suite in archives)
        (scratch / "sources.list").write_text("".join(lines))
        settings = (
            *(f"Dir::Etc::SourceList={scratch}/sources.list", "Dir::Etc::SourceParts=/dev/null"),
            *(f"Dir::State::Lists={scratch}/lists", f"Dir::Cache={scratch}", "APT::Sandbox::User=root"),
            *("Acquire::GzipIndexes=false", "Acquire::Languages=none"),
        )
        run("apt-get", *(f"--option={setting}" for setting in settings), "update", "--error-on=any")
        for path in (scratch / "lists").glob("*_dists_*"):
            target = directory.joinpath("dists", *path.name.partition("_dists_")[2].split("_"))
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes())
    if len(versions(directory, "nvidia-kernel-dkms")) < 2:
        raise LabError("Debian's archive has only one driver version, so none is 'not the newest'")
