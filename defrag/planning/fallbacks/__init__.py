"""Tries restarts, suspensions and shrinks for a gang, in that order, beyond moves of single pods."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

import planner
from defrag.disruption.candidate import Candidate
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.methods.restart import RestartCandidates
from defrag.disruption.methods.shrink import ShrinkCandidates
from defrag.disruption.methods.suspend import SuspensionCandidates
from defrag.planning.diagnosis import summary
from defrag.planning.fallbacks.deadlocks import DeadlockSearch
from defrag.planning.fallbacks.restarts import search_restarts
from defrag.planning.fallbacks.shrinks import search_shrinks
from defrag.planning.problem import Result, SlotProblem
from defrag.reasons import Reason, Refusal
from defrag.state.demand import Demand
from planner.deadline import Deadline

_UNTRIED = Refusal(
    Reason.TIME_LIMIT, "no plan was found, but not every mix of restarts, shrinks and suspensions is tried"
)


class Fallbacks:
    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str]) -> None:
        self._restarts, self._suspensions = (
            RestartCandidates(demand, eligibility, gone),
            SuspensionCandidates(demand, eligibility, gone),
        )
        self._shrinks = ShrinkCandidates(demand, eligibility, gone)
        held = (each.pod.requests.get(demand.device, 0) for gang in self._suspensions.gangs for each in gang)
        self.most_freed = self._shrinks.most_freed + sum(held)
        """No fallback frees more of the gang's devices. A restart frees none."""
        self.untried: Refusal | None = None
        """This says why `improve` proved nothing, although it had the time."""

    @property
    def candidates(self) -> Iterator[Candidate]:
        """These are the pods that a restart, a suspension or a shrink might stop."""
        yield from (member for restart in self._restarts.possible for member in restart.members)
        yield from (member for gang in self._suspensions.gangs for member in gang)
        yield from self._shrinks.victims.values()

    def improve(self, result: Result, problem: SlotProblem, seconds: float) -> Result:
        """A restart competes with moves. The others need proof that nothing less would do."""
        started, deadline = time.monotonic(), Deadline(seconds)
        result = search_restarts(self._restarts.possible, result, problem, deadline)
        if result.plan.verdict is planner.Verdict.IMPOSSIBLE:
            deadlocks = DeadlockSearch(self._suspensions.gangs)
            found = deadlocks.search(problem, deadline)
            result = found or (
                search_shrinks(self._shrinks, problem, deadline) if self._shrinks.victims else result
            )
            ways = sum(map(bool, (self._restarts.possible, self._suspensions.gangs, self._shrinks.victims)))
            if result.plan.verdict is planner.Verdict.IMPOSSIBLE and (ways > 1 or not deadlocks.exhausted):
                self.untried = _UNTRIED if deadline.seconds_left else None
                result = replace(result, plan=planner.Plan(planner.Verdict.UNDECIDED))
        return replace(result, seconds=time.monotonic() - started)

    def refusals(self) -> Iterator[Refusal]:
        yield from summary(self._shrinks.refusals.items(), "elastic worker")
        yield from summary((self._restarts.refusals | self._suspensions.refusals).items(), "suspension of")
