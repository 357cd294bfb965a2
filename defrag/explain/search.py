"""Finds sets of changes that unblock a gang, and cuts each down until no part can be left out."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from defrag.explain.room import adding, ending, widening
from defrag.explain.trial import Change, Trial, attempt_with
from defrag.explain.unpinning import unpinning
from defrag.planning.decision import Decision, Verdict
from planner.deadline import OutOfTime

_Source = Callable[[Trial], Iterable[Change]]
_MOST_ROUNDS = 8
_MOST_TRIED_ALONE = 32


@dataclass(frozen=True)
class Suggestion:
    changes: Sequence[Change]
    decision: Decision
    """Planning with the changes gave this decision."""
    minimal: bool
    """Without any one of them, planning ruled every plan out."""


@dataclass(frozen=True)
class Advice:
    suggestions: Sequence[Suggestion] = ()
    cut_short: bool = False


def advise(start: Trial, seconds: float) -> Advice:
    """Gives one suggestion of each sort that works, mildest first. Sorts mix only if none works alone."""
    deadline, found, cut_short = time.monotonic() + seconds, list[Suggestion](), False
    alone: Sequence[Sequence[_Source]] = ([unpinning], [widening], [ending], [adding])
    combined: Sequence[Sequence[_Source]] = ([unpinning, widening], [widening, adding], [widening, ending])
    for mixes in (alone, combined):
        for index, sources in enumerate(mixes):
            # A search gets half of the time that is left, so that a hard one does not starve the rest.
            search = _Search(start, (deadline - time.monotonic()) / min(len(mixes) - index, 2))
            with suppress(OutOfTime):
                search.run(sources)
            cut_short = cut_short or not search.conclusive
            if search.best and all(set(each.changes) != set(search.chosen) for each in found):
                found.append(Suggestion(search.chosen, search.best.decision, search.minimal))
        if found:
            break
    return Advice(found, cut_short)


class _Search:
    def __init__(self, start: Trial, seconds: float) -> None:
        self._start, self._deadline = start, time.monotonic() + seconds
        self._refuted: dict[tuple[Change, ...], bool] = {}
        """These sets did not work. The value is true if that was proven."""
        self.chosen: list[Change] = []
        self.best: Trial | None = None
        """This is the trial of `chosen`, once that has worked."""
        self.minimal = False
        self.conclusive = True

    def run(self, sources: Sequence[_Source]) -> None:
        proposed = self._grow(sources)
        if not self.best:
            return
        touched = {change.node for each in (*self.best.ahead, self.best.decision) for change in each.changes}
        self._keeps([each for each in proposed if not each.nodes or touched.intersection(each.nodes)])
        self._minimize()
        # The plan with the fewest evictions need not be the one that takes the fewest changes.
        if len(proposed) <= _MOST_TRIED_ALONE:
            for change in proposed:
                if self._keeps([change]):
                    break
        for index in range(len(self.chosen)):
            self._soften(index)
        self.minimal = self._minimize()

    def _grow(self, sources: Sequence[_Source]) -> list[Change]:
        """Makes every proposed change, and then those that come to light, until the gang has a plan."""
        trial, proposed = self._start, dict[Change, None]()
        for _ in range(_MOST_ROUNDS):
            self._seconds_left()
            new = dict.fromkeys(each for source in sources for each in source(trial) if each not in proposed)
            if not new or (trial := self._try(list(proposed := proposed | new))).opens:
                break
        return list(proposed)

    def _minimize(self) -> bool:
        """Leaves out ever smaller runs of changes. Returns True if each that remains is proven needed."""
        run = len(self.chosen) // 2
        while run > 1:
            for first in reversed(range(0, len(self.chosen), run)):
                self._keeps(self.chosen[:first] + self.chosen[first + run :])
            run = min(run, len(self.chosen)) // 2
        before = None
        while before != self.chosen:
            for change in reversed(before := self.chosen):
                self._keeps(self._without(change))
        return all(self._refuted[tuple(self._without(change))] for change in self.chosen)

    def _without(self, change: Change) -> list[Change]:
        return [each for each in self.chosen if each is not change]

    def _soften(self, index: int) -> None:
        """Each amount that works is smaller than the last that did, so the smallest is what is kept."""
        before, after = self.chosen[:index], self.chosen[index + 1 :]
        bisect_left(self.chosen[index].milder, True, key=lambda each: self._keeps([*before, each, *after]))

    def _keeps(self, changes: list[Change]) -> bool:
        return changes == self.chosen or (tuple(changes) not in self._refuted and self._try(changes).opens)

    def _try(self, changes: list[Change]) -> Trial:
        trial = attempt_with(self._start, changes, self._seconds_left()) if changes else self._start
        if trial.opens:
            self.chosen, self.best = changes, trial
        else:
            proven = self._refuted[tuple(changes)] = trial.decision.verdict is not Verdict.UNDECIDED
            self.conclusive = self.conclusive and proven
        return trial

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            self.conclusive = False
            raise OutOfTime
        return left
