"""Searches for the fewest half-started gangs whose suspension starts another."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import planner
from defrag.disruption.candidate import Candidate
from defrag.disruption.methods.framework import refuse_over_budget
from defrag.planning.problem import Result, SlotProblem
from planner.deadline import Deadline


class DeadlockSearch:
    def __init__(self, gangs: Sequence[list[Candidate]]) -> None:
        """The least deserving gang comes first."""
        self.gangs = gangs
        self.exhausted = True
        """It turns False if a search has to leave out some combination of them."""

    def search(self, problem: SlotProblem, deadline: Deadline) -> Result | None:
        """Suspends as few from the bottom as will do, and then spares those that are not needed."""
        kept: list[list[Candidate]] = []
        for candidate in (gang for gang in self.gangs if _may_stop(gang, problem)):
            if not _may_stop([*chain(*kept), *candidate], problem):
                self.exhausted = False
                continue
            kept = [*kept, candidate]
            if best := self._without(kept, problem, deadline):
                for spared in reversed(kept[:-1]):
                    fewer = [gang for gang in kept if gang is not spared]
                    if result := self._without(fewer, problem, deadline):
                        kept, best = fewer, result
                return best
        return None

    def _without(
        self, gangs: Sequence[Sequence[Candidate]], problem: SlotProblem, deadline: Deadline
    ) -> Result | None:
        dismissed = tuple(chain(*gangs))
        result = problem.without(dismissed).solve(deadline.seconds_left)
        self.exhausted &= result.plan.verdict is not planner.Verdict.UNDECIDED
        return replace(result, dismissed=dismissed, proven=False) if result.placements else None


def _may_stop(victims: Sequence[Candidate], problem: SlotProblem) -> bool:
    return problem.affords(victims) and not refuse_over_budget(victims)
