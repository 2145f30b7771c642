"""What every job works with: the lab, and a way to run a command under the meter."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab import system
from lab.fleet import CLUSTER, Lab
from lab.web import Json

from .cluster import BenchCluster
from .figures import Cost

METER = Path(__file__).with_name("meter.py")
FORKS = 5
# A job that takes seconds is run this often.
SHORT_RUNS = 3
LONGEST_SECONDS = 1800


@dataclass(frozen=True)
class Run:
    cost: Cost
    output: str

    def recap(self, column: str) -> list[int]:
        """A column of Ansible's recap, with a number for each host."""
        return [int(count) for count in re.findall(rf"\b{column}=(\d+)", self.output.rpartition("PLAY RECAP")[2])]

    def require(self, holds: object, claim: str) -> None:
        """A run that skipped its work would look fast."""
        if not holds:
            raise system.LabError(f"{self.output[-4000:]}\nAfter the run above, this is not true: {claim}.")


class Bench:
    def __init__(self, lab: Lab, stack: contextlib.ExitStack, scale: float) -> None:
        self.lab = lab
        self._stack, self._scale = stack, scale

    def sized(self, count: int) -> int:
        return max(1, round(count * self._scale))

    def empty_cluster(self) -> BenchCluster:
        """Each job has a control plane of its own, in place of the last job's."""
        self._stack.close()
        self.lab.aws.reset()
        directory = self._stack.enter_context(self._scratch()) / CLUSTER
        self.cluster = self._stack.enter_context(BenchCluster(CLUSTER, directory, self.lab.aws))
        # kubectl needs more than the manual's roles.
        self.cluster.grant_admin()
        return self.cluster

    def forget_calls(self) -> None:
        self.lab.aws.forget_calls()
        self.cluster.forget_calls()

    def measure(self, label: str, once: Callable[[], Run], runs: int = SHORT_RUNS) -> Cost:
        cost = Cost.of_several([once().cost for _ in range(runs)])
        print(cost.line(label), flush=True)
        return cost

    def in_turns(self, sides: Mapping[str, Callable[[], Run]]) -> list[Cost]:
        """Measure several sides by turns, so that what earlier runs leave behind weighs on all alike."""
        rounds = [[once().cost for once in sides.values()] for _ in range(SHORT_RUNS)]
        costs = [Cost.of_several(each) for each in zip(*rounds, strict=True)]
        print(*(cost.line(label) for label, cost in zip(sides, costs, strict=True)), sep="\n", flush=True)
        return costs

    def task(self, task: Json, *arguments: str) -> Run:
        """A play of one task on localhost."""
        play = {"hosts": "localhost", "gather_facts": False, "tasks": [task]}
        return self.playbook([play], {"all": {}}, *arguments)

    def playbook(self, plays: str | list[Json], inventory: Json, *arguments: str) -> Run:
        """Every side gets the same settings."""
        with self._scratch() as directory:
            playbook = plays if isinstance(plays, str) else _saved(directory / "play.json", plays)
            source = _saved(directory / "inventory.json", inventory)
            return self.command("ansible-playbook", playbook, f"--inventory={source}", f"--forks={FORKS}", *arguments)

    def command(self, *command: str | Path) -> Run:
        with self._scratch() as directory:
            report, log = directory / "cost.json", directory / "output"
            metered = [sys.executable, METER, report, *command]
            process = system.start(metered, log=log, env=self.lab.ansible.environment, cwd=system.REPOSITORY)
            try:
                status = process.wait(LONGEST_SECONDS)
            finally:
                system.kill_tree(process)
            output = log.read_text(errors="replace")
            if status:
                raise system.LabError(f"{output[-4000:]}\n{command[0]} ended with {status}.")
            return Run(Cost(**json.loads(report.read_text())), output)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.lab.directory) as directory:
            yield Path(directory)


def _saved(path: Path, content: Mapping[str, object] | list[Json]) -> Path:
    path.write_text(json.dumps(content, default=str))
    return path
