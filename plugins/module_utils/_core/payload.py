"""Imports from the zip file that Ansible sends to a host, in half the time."""

from __future__ import annotations

import os
import sys
from zipimport import zipimporter


class _Importer(zipimporter):
    """Python's own importer compiles a file to learn its name, and then again to run it. Ansible packs only sources."""

    def get_filename(self, fullname: str) -> str:
        path = os.path.join(self.archive, self.prefix, fullname.rpartition(".")[2])
        return os.path.join(path, "__init__.py") if self.is_package(fullname) else f"{path}.py"


def compile_each_file_once() -> None:
    sys.path_hooks.insert(0, _Importer)
    sys.path_importer_cache.clear()
