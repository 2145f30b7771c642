"""The benchmarks' meter misses no part of a process tree."""

import json
import subprocess
import sys
from pathlib import Path

import psutil

METER = Path(__file__).parents[2] / "benchmarks" / "meter.py"
# As SSH's shared connections do, the child takes a session of its own and outlives its parent.
DETACHING = """
import os, signal, time
done, finish = os.pipe()
if child := os.fork():
    os.read(done, 1)
    print(child)
    raise SystemExit(7)
os.setsid()
ballast = b"x" * 100_000_000
while time.process_time() < 0.4:
    pass
os.write(finish, b".")
signal.pause()
"""


def test_a_detached_process_is_counted_and_ended(tmp_path):
    report = tmp_path / "cost.json"

    done = subprocess.run([sys.executable, METER, report, sys.executable, "-c", DETACHING], capture_output=True)

    cost = json.loads(report.read_text())
    assert done.returncode == 7
    assert cost["cpu"] >= 0.39
    assert cost["megabytes"] >= 100
    assert not psutil.pid_exists(int(done.stdout))
