"""Run `ansible-test sanity` on an installed copy, since it refuses the links that make a checkout a collection."""

from __future__ import annotations

import contextlib
import importlib.resources
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
PROGRAMS = Path(sys.executable).parent
STORE = Path.home() / ".ansible" / "test"

# Installs the pip that ansible-test asks for from the package index, using the pip that comes with Python.
BOOTSTRAP = """\
import ensurepip, pathlib, runpy, sys, sysconfig

places = [sysconfig.get_config_var("WHEEL_PKG_DIR"), pathlib.Path(ensurepip.__file__).parent / "_bundled"]
sys.path.insert(0, str(next(wheel for place in places if place for wheel in pathlib.Path(place).glob("pip-*.whl"))))
wanted = [word for word in sys.argv[1:] if word not in ("--no-setuptools", "--no-wheel")]
sys.argv[1:] = ["install", "--ignore-installed", *wanted]
runpy.run_module("pip", run_name="__main__")
"""


@contextlib.contextmanager
def pip_bootstrap() -> Iterator[None]:
    """Lend ansible-test a bootstrap script unless it has one, so that it needs no host but the package index."""
    source = (importlib.resources.files("ansible_test") / "_internal" / "python_requirements.py").read_text()
    version = re.findall(r"pip='([\d.]+)'", source)[0]
    script = STORE / "cache" / f"get_pip_{version.replace('.', '_')}.py"
    if script.exists():
        yield
        return
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text(BOOTSTRAP)
    try:
        yield
    finally:
        script.unlink(missing_ok=True)


@contextlib.contextmanager
def quick_start(directory: str) -> Iterator[None]:
    """Lend sanity_start.py to ansible-test's virtual environments, for the copy that is installed in `directory`."""
    source = Path(__file__).with_name("sanity_start.py")
    # Other collections share those environments, and a killed run leaves the line behind.
    is_ours = f"{directory!r} in os.environ.get('ANSIBLE_COLLECTIONS_PATH', '')"
    line = f"import os; {is_ours} and exec({source.read_text()!r}, {{}})\n"
    with contextlib.ExitStack() as stack:
        for packages in STORE.glob("venv/sanity*/*/*/lib/python*/site-packages"):
            (hook := packages / "gpufleet_sanity.pth").write_text(line)
            stack.callback(hook.unlink, missing_ok=True)
        yield


def install(directory: Path) -> Path:
    galaxy = [PROGRAMS / "ansible-galaxy", "collection"]
    subprocess.run([*galaxy, "build", "--output-path", directory, REPOSITORY], cwd=directory, check=True)
    [archive] = directory.glob("*.tar.gz")
    subprocess.run([*galaxy, "install", "--offline", "--force", "-p", directory, archive], cwd=directory, check=True)
    return directory / "ansible_collections" / "gpufleet" / "core"


def main() -> int:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    with tempfile.TemporaryDirectory(prefix="gpufleet-sanity-") as directory, pip_bootstrap():
        command = [PROGRAMS / "ansible-test", "sanity", "--local", "--python", python, *sys.argv[1:]]
        collection = install(Path(directory))
        subprocess.run([*command, "--prime-venvs"], cwd=collection, stdout=subprocess.DEVNULL, check=True)
        with quick_start(directory):
            return subprocess.run(command, cwd=collection, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
