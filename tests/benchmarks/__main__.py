"""Run each job beside its peer in the lab, and compare the ratios with their targets."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

from lab import system
from lab.fleet import Lab, why_no_hosts

from . import capacity, hosts, nodes, site
from .bench import Bench
from .figures import HEADING, RATIOS_HEADING, Verdict

# Those without a cluster come first, so that no control plane runs beside them.
JOBS = {
    "hosts": hosts.hosts,
    "vms": capacity.vms,
    "offers": capacity.offers,
    "site": site.site,
    "plan": site.plan,
    "pools": capacity.pools,
    "drain": nodes.drain,
    "taint": nodes.taint,
    "scale": nodes.scale,
}
ON_HOSTS = {"hosts", "vms", "site", "plan"}
ON_CLUSTER = JOBS.keys() - {"hosts", "vms", "offers"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOBS", help=f"some of: {', '.join(JOBS)}. By default all")
    parser.add_argument("--json", type=Path, metavar="BENCH_JSON", help="where to save the ratios")
    parser.add_argument("--scale", type=float, default=1, help="a share of the nodes, hosts and VMs, for a quick look")
    options = parser.parse_args()
    named = {name for word in options.jobs for name in word.split(",") if name}
    if unknown := named - JOBS.keys():
        parser.error(f"there is no job {', '.join(sorted(unknown))}. Choose from: {', '.join(JOBS)}.")
    if not 0 < options.scale <= 1:
        parser.error("SCALE must be above 0 and at most 1.")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}. Set BENCH_JSON to a file in a directory that you may write.")
    options.jobs = [name for name in JOBS if name in named or not named]
    return options


def run_jobs(names: list[str], scale: float) -> list[Verdict]:
    lab = Lab(clusters=any(name in ON_CLUSTER for name in names), hosts=any(name in ON_HOSTS for name in names))
    verdicts: list[Verdict] = []
    with lab, contextlib.ExitStack() as stack:
        started, bench = time.monotonic(), Bench(lab, stack, scale)
        print(f"{os.cpu_count()} cores, Python {platform.python_version()}, ansible-core {version('ansible-core')}")
        print(HEADING)
        for name in names:
            print(name, flush=True)
            verdicts += JOBS[name](bench)
    print(f"With their set-up the jobs took {time.monotonic() - started:.0f} s.\n")
    return verdicts


def main(options: argparse.Namespace) -> None:
    no_hosts = why_no_hosts()
    left_out = [name for name in options.jobs if no_hosts and name in ON_HOSTS]
    possible = [name for name in options.jobs if name not in left_out]
    verdicts = run_jobs(possible, options.scale) if possible else []
    print(RATIOS_HEADING, *(verdict.line() for verdict in verdicts), sep="\n")
    for name in left_out:
        print(f"{name}: not run. {no_hosts}")
    if options.scale != 1:
        print("The targets are for the full sizes, and this run had smaller ones.")
    if options.json:
        options.json.write_text(json.dumps([verdict.as_json() for verdict in verdicts], indent=2) + "\n")


if __name__ == "__main__":
    system.unwind_on_termination()
    try:
        main(parse_arguments())
    except system.LabError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        system.say("interrupted; everything is stopped")
        sys.exit(130)
