"""What a run cost, how that compares with another's, and how both are printed."""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from lab.web import Json

WIDTH = 56
HEADING = f"{'':{WIDTH}} {'CPU s':>8} {'wall s':>8} {'peak MB':>8}"
RATIOS_HEADING = f"{'Ours over the other side; lower is better':{WIDTH + 16}} {'CPU':>8} {'wall':>8} {'target':>8}"


@dataclass(frozen=True)
class Cost:
    cpu: float
    wall: float
    megabytes: float

    @classmethod
    def of_several(cls, costs: Iterable[Cost]) -> Cost:
        """The median times, and the highest peak."""
        cpu, wall, megabytes = zip(*map(astuple, costs), strict=True)
        return cls(statistics.median(cpu), statistics.median(wall), max(megabytes))

    def line(self, label: str) -> str:
        return f"  {label:{WIDTH - 2}} {self.cpu:8.2f} {self.wall:8.2f} {self.megabytes:8.0f}"


@dataclass(frozen=True)
class Verdict:
    """A ratio, which meets its target by being no higher."""

    job: str
    what: str
    ratio: float
    target: float
    cpu_ratio: float | None = None

    @classmethod
    def of_times(cls, job: str, what: str, ours: Cost, other: Cost, target: float) -> Verdict:
        return cls(job, what, ours.wall / other.wall, target, ours.cpu / other.cpu)

    @property
    def met(self) -> bool:
        return self.ratio <= self.target

    def line(self) -> str:
        cpu = "" if self.cpu_ratio is None else f"{self.cpu_ratio:.2f}"
        figures = f"{cpu:>8} {self.ratio:8.2f} {self.target:8g}"
        return f"{self.job:7} {self.what:{WIDTH + 8}} {figures}  {'met' if self.met else 'MISSED'}"

    def as_json(self) -> Json:
        figures = {"ratio": round(self.ratio, 3), "target": self.target, "met": self.met}
        return {"job": self.job, **figures, "what": self.what, "cpu_ratio": self.cpu_ratio and round(self.cpu_ratio, 3)}
