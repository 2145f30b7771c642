"""SSH hosts for the jobs, and the job that has only those."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from lab.hosts import Host
from lab.web import Json

from .bench import Bench, Run
from .figures import Cost, Verdict

PING_PLAY = [{"hosts": "all", "gather_facts": False, "tasks": [{"ansible.builtin.ping": {}}]}]
DRIVER, TOOLKIT = "580.178.04", "1.19.1"
HELD = ("nvidia-persistenced", "nvidia-container-toolkit")
BOOTS_AT_ONCE = 4


def hosts(bench: Bench) -> Iterator[Verdict]:
    count = bench.sized(50)
    with converged_hosts(bench, count) as fleet:

        def pin() -> Run:
            run = fleet.play("gpufleet.core.pin_driver", fleet.inventory)
            run.require(run.recap("changed") == [0] * count, "no host changed")
            fleet.require_validated(run)
            return run

        ours, ping = fleet.beside_ping(fleet.inventory, "pin_driver", pin)
        fleet.require_pins_are_read("gpufleet.core.pin_driver", fleet.inventory)
    yield Verdict.of_times("hosts", f"Converged pin_driver on {count} hosts, beside a ping play", ours, ping, 2.5)


@dataclass(frozen=True)
class Fleet:
    bench: Bench
    hosts: list[Host]

    @property
    def inventory(self) -> Json:
        ssh = shlex.join([*shared_connections(self.bench), f"-oUserKnownHostsFile={self.hosts[0].known_hosts}"])
        members = {host.name: host.variables | {"ansible_ssh_args": ssh} for host in self.hosts}
        pins = {"nvidia_driver_version": DRIVER, "nvidia_toolkit_version": TOOLKIT}
        return {"gpu_hosts": {"hosts": members, "vars": self.bench.lab.hosts.variables | pins}}

    def play(self, playbook: str | list[Json], inventory: Json, *arguments: str) -> Run:
        """The modules run on the hosts, and so outside the process tree that the meter sees."""
        before = sum(host.cpu_seconds() for host in self.hosts)
        run = self.bench.playbook(playbook, inventory, *arguments)
        on_hosts = sum(host.cpu_seconds() for host in self.hosts) - before
        return replace(run, cost=replace(run.cost, cpu=run.cost.cpu + on_hosts))

    def beside_ping(self, inventory: Json, label: str, once: Callable[[], Run]) -> list[Cost]:
        def ping() -> Run:
            run = self.play(PING_PLAY, inventory)
            run.require(set(run.recap("ok")) == {1}, "every host answered")
            return run

        ping()  # or the first run would pay for the end of the hosts' boots, and for their cold caches
        return self.bench.in_turns({label: once, "a ping play": ping})

    def require_pins_are_read(self, playbook: str, inventory: Json) -> None:
        """A run that skipped the driver or the toolkit would look the same. With a hold lifted, it would not."""
        self.hosts[-1].run(f"apt-mark unhold {' '.join(HELD)}")
        run = self.play(playbook, inventory, f"--limit={self.hosts[-1].name}", "--check")
        self.hosts[-1].run(f"apt-mark hold {' '.join(HELD)}")
        run.require(len(re.findall(r"^ *~ \[gpu\d+\] hold ", run.output, re.M)) == len(HELD), "it reads both pins")

    def require_validated(self, run: Run) -> None:
        validated = re.findall(rf"^ *gpu\d+ +8 +NVIDIA H100.* {DRIVER}", run.output, re.MULTILINE)
        run.require(len(validated) == len(self.hosts), "every host's GPUs were validated")


def shared_connections(bench: Bench) -> list[str]:
    """Ansible's default SSH options, with sockets that the lab's own logins do not share."""
    sharing = ("ControlMaster=auto", "ControlPersist=60s", f"ControlPath={bench.lab.directory}/%h")
    return ["-C", "-F", "/dev/null", *(f"-o{option}" for option in (*sharing, "IdentitiesOnly=yes"))]


@contextlib.contextmanager
def new_hosts(bench: Bench, count: int) -> Iterator[Fleet]:
    try:
        yield Fleet(bench, _boot(bench, range(1, count + 1)))
    finally:
        with ThreadPoolExecutor(BOOTS_AT_ONCE) as pool:
            list(pool.map(bench.lab.hosts.remove, list(bench.lab.hosts.hosts)))


@contextlib.contextmanager
def converged_hosts(bench: Bench, count: int) -> Iterator[Fleet]:
    """The product sets one host up, and the others boot from copies of its disk."""
    with new_hosts(bench, 1) as first:
        bench.playbook("gpufleet.core.pin_driver", first.inventory, "-e", "validate_host_level=report")
        yield Fleet(bench, first.hosts + _boot(bench, range(2, count + 1), first.hosts[0]))


def _boot(bench: Bench, numbers: range, original: Host | None = None) -> list[Host]:
    def add(number: int) -> Host:
        return bench.lab.hosts.add(f"gpu{number:02}", gpus=8, model="NVIDIA H100 80GB HBM3", original=original)

    with ThreadPoolExecutor(BOOTS_AT_ONCE) as pool:
        return list(pool.map(add, numbers))
