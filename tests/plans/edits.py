"""Leads a busy fleet through drawn edits of its inventory, with default settings, and judges it by the books."""

import collections
from dataclasses import dataclass, replace

from fleets import TEARDOWN, laptop, told

from plans.checker import SEED, drawing

EDITS = ("rename", "move", "rename fleet", "move fleet", "delete a line", "change provider", "switch controller")


@dataclass(frozen=True)
class Line:
    """An entry of the inventory. `origin` is its first key, by which the judge knows what it stands for."""

    key: str
    origin: str | None
    moved_from: str | None = None
    other_provider: bool = False


@dataclass(frozen=True)
class Draft:
    lines: tuple[Line, ...]
    fleet: str = "research"
    moved_from: str | None = None
    controller: int = 0

    def settled(self):
        """After a run that succeeded, the user deletes each `moved_from`."""
        return replace(self, lines=tuple(replace(line, moved_from=None) for line in self.lines), moved_from=None)


def edited(draft, edit, draw, turn):
    line, key = draw.choice(draft.lines), f"new{turn}"

    def with_line(*new):
        return replace(draft, lines=tuple(each for old in draft.lines for each in (new if old is line else [old])))

    return {
        "rename": with_line(Line(key, None)),
        "move": with_line(Line(key, line.origin, moved_from=line.key)),
        "rename fleet": replace(draft, fleet=f"fleet{turn}"),
        "move fleet": replace(draft, fleet=f"fleet{turn}", moved_from=draft.fleet),
        "delete a line": with_line(),
        "change provider": with_line(Line(line.key, None, other_provider=True)),
        "switch controller": replace(draft, controller=turn),
    }[edit]


class Editor:
    def __init__(self, estate, directory):
        self.estate, self._directory = estate, directory
        self.outcomes = collections.Counter()

    def __str__(self):
        return ", ".join(f"{edit} {outcome} {count}" for (edit, outcome), count in sorted(self.outcomes.items()))

    def prove(self, histories):
        """Each history makes every edit once, in a drawn order."""
        for number in range(histories):
            draw = drawing("edits", type(self.estate).__name__, number)
            edits = [edit for edit in EDITS if edit != "change provider" or self.estate.has_other_provider]
            self._story = [f"With GPUFLEET_TEST_SEED={SEED}, history {number}:"]
            self._home = self._directory / str(number)
            self._home.mkdir()
            self._live_through(draw, draw.sample(edits, len(edits)))

    def _live_through(self, draw, edits):
        estate, draft = self.estate, Draft((Line("first", "first"), Line("second", "second")))
        estate.set_up()
        self._require(self._run("site.yml", draft, "--tags=capacity").rc == 0, "the fleet did not come up")
        self._bought = estate.billing()
        self._require(sorted(self._bought.values()) == ["first", "second"], f"the books show {self._bought}")
        estate.start_jobs()

        for turn, edit in enumerate(edits):
            attempt = edited(draft, edit, draw, turn)
            run = self._run("site.yml", attempt, "--tags=capacity")
            has_leftovers = len(draft.lines) < len(self._bought)
            is_sound = edit in ("move", "delete a line", "switch controller") or (
                edit == "move fleet" and not has_leftovers
            )
            self._require((run.rc == 0) == is_sound, f"'{edit}' ended with {run!r}")
            # Under a name that it never had, a fleet can only refuse, and say what stands in its way.
            self._judge(run, attempt, names_all=edit != "rename fleet")
            self.outcomes[edit, "refused" if run.rc else "passed"] += 1
            draft = draft if run.rc else attempt.settled()

        teardown = (TEARDOWN, draft, "-e", f"gpufleet_confirm={draft.fleet}")
        self._judge(self._run(*teardown), draft)
        estate.end_jobs()
        last = self._run(*teardown)
        self._require(last.rc == 0, f"the teardown of an idle fleet ended with {last!r}")
        self._judge(last, replace(draft, lines=()))

    def _run(self, playbook, draft, *arguments):
        self._story.append(f"{playbook}: {draft}")
        environment = laptop(self._home / str(draft.controller), self.estate.journal)
        return self.estate.ansible.playbook(playbook, self.estate.inventory(draft), *arguments, env=environment)

    def _judge(self, run, draft, names_all=True):
        billing, declared = self.estate.billing(), {line.origin for line in draft.lines}
        self._require(not (lost := self.estate.lost_work()), f"work was lost: {lost}")
        self._require(self.estate.foreign_is_intact(), "something of someone else's was removed")
        self._require(set(billing) <= set(self._bought), f"something was bought again: {billing}")
        unnamed = [each for each in billing if self._bought[each] not in declared and each not in told(run)]
        self._require(not (unnamed and names_all), f"this bills, and the run did not name it: {unnamed}")

    def _require(self, condition, fault):
        assert condition, "\n  ".join([*self._story, fault])
