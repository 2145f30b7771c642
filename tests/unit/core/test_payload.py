"""Imports from a packed module's zip file."""

import subprocess
import sys
import zipfile
from pathlib import Path

from ansible_collections.gpufleet.core.plugins.module_utils._core import payload

PROGRAM = """
import runpy, sys
runpy.run_path(sys.argv[1])["compile_each_file_once"]()
sys.path.insert(0, sys.argv[2])
sys.addaudithook(lambda event, details: event == "compile" and print("compiled", details[1]))
import packed.part
print(packed.__file__, packed.part.__file__, packed.part.ANSWER, sep="\\n")
"""


def test_each_file_is_compiled_once_and_keeps_its_name(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "payload.zip", "w") as packed:
        packed.writestr("packed/__init__.py", "")
        packed.writestr("packed/part.py", "ANSWER = 42")
    files = [f"{archive}/packed/{name}.py" for name in ("__init__", "part")]

    command = [sys.executable, "-c", PROGRAM, Path(payload.__file__), archive]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert printed.splitlines() == [*(f"compiled {each}" for each in files), *files, "42"]
