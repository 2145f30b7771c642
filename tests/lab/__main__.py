"""Start the lab, do one thing in it, and stop it."""

from __future__ import annotations

import argparse
import os
import sys

from lab import demo, shell, system
from lab.fleet import Lab, why_no_hosts


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    parser.add_argument("--no-hosts", action="store_true", help="leave the SSH hosts out")
    actions = parser.add_subparsers(dest="action", required=True)
    actions.add_parser("demo", help="plan, build, rerun and tear down the lab's fleet")
    actions.add_parser("shell", help="open a shell, or run the command after --").add_argument("command", nargs="*")
    actions.add_parser("molecule", help="run Molecule scenarios, by default all").add_argument("scenarios", nargs="*")
    return parser.parse_args()


def main(options: argparse.Namespace) -> int:
    no_hosts = "--no-hosts was given" if options.no_hosts else why_no_hosts()
    if no_hosts and os.environ.get("CI") and not options.no_hosts:
        raise system.LabError(no_hosts)
    system.say(f"starting without SSH hosts: {no_hosts}" if no_hosts else "starting")
    aided = options.action == "molecule"
    with Lab(clusters=True, hosts=not no_hosts, aided=aided) as lab, lab.inventory(hosts=not no_hosts) as inventory:
        # A rehearsal and some of Molecule's scenarios install the GPU stack.
        if options.action != "demo":
            lab.cluster().grant_admin()
        if options.action == "shell":
            return shell.run(lab, inventory, options.command)
        if options.action == "molecule":
            return shell.run_scenarios(lab, inventory, options.scenarios, no_hosts)
        demo.run(lab, inventory)
    system.say(f"the demo passed without SSH hosts: {no_hosts}" if no_hosts else "the demo passed")
    return 0


if __name__ == "__main__":
    system.unwind_on_termination()
    try:
        sys.exit(main(parse_arguments()))
    except system.LabError as error:
        sys.exit(f"lab: {error}")
    except KeyboardInterrupt:
        system.say("interrupted; everything is stopped")
        sys.exit(130)
