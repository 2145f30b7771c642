"""The real OpenTofu, from conda-forge. It runs offline, so with only its built-in provider."""

import os
import subprocess

from lab.cluster.programs import provide
from lab.system import cache_dir

PACKAGES = ["opentofu==1.11.5"]


def prefix():
    return cache_dir() / "conda" / "opentofu"


def prepare():
    provide(prefix(), PACKAGES, "OpenTofu (once)")


class OpenTofu:
    def __init__(self, directory):
        self.directory = directory

    def write(self, name, text):
        (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")

    def __call__(self, *arguments):
        """Return what the command prints. None of the user's settings reach it."""
        environment = {"HOME": str(self.directory), "PATH": os.defpath, "CHECKPOINT_DISABLE": "1"}
        command = [prefix() / "bin" / "tofu", *arguments]
        done = subprocess.run(command, cwd=self.directory, env=environment, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout
