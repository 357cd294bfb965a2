"""Searches for one demand's best plan, or says why it has none."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from functools import cached_property

import planner
from defrag.disruption.loss import total_loss
from defrag.planning import diagnosis
from defrag.planning.allowance import allowance_of
from defrag.planning.decision import Decision, Verdict
from defrag.planning.fallbacks import Fallbacks
from defrag.planning.problem import Result, SlotProblem
from defrag.planning.projection import Projection
from defrag.planning.protection import overloaded
from defrag.planning.queue import most_evictions
from defrag.planning.timeshare import Timeshare
from defrag.planning.worth import appraise
from defrag.reasons import Reason, Refusal
from defrag.settings import spoken
from defrag.state.demand import Demand


class Search:
    """All of its attempts share `seconds`."""

    def __init__(self, demand: Demand, projection: Projection, clock: Timeshare, seconds: float) -> None:
        self._demand, self._projection, self._context = demand, projection, projection.context
        self._clock, self._seconds, self._seconds_left = clock, seconds, seconds
        self._fallbacks = Fallbacks(demand, projection.eligibility, projection.stopped)
        self._problem = SlotProblem(self._context, projection.occupancy, demand)
        self._allowance = allowance_of(demand, self._context)
        self._most, self._setting = most_evictions(demand, self._context.settings)
        self.hopeless = diagnosis.refuse_hopeless(demand, self._context, projection.occupancy)
        """These reasons rule out every plan of moves alone."""

    def run(self) -> Result | Decision:
        """Returns the best plan, or else the decision that there is none."""
        demand, freed, occupancy = self._demand, self._fallbacks.most_freed, self._projection.occupancy
        if fitting := self._without_evictions():
            return fitting
        if self.hopeless and (
            not freed or diagnosis.refuse_hopeless(demand, self._context, occupancy, freed)
        ):
            return self._impossible(*self.hopeless)
        if not self._seconds:
            spent = Refusal(Reason.TIME_LIMIT, "the gangs ahead of it used up --cycle-time-limit")
            return Decision(demand, Verdict.UNDECIDED, (spent,))
        if (result := self.best(self._most)).placements:
            return self._off_busy_nodes(result)
        ruled_out = result.plan.verdict is planner.Verdict.IMPOSSIBLE
        if ruled_out and self._max_loss is not None and (result := self._within(None)).placements:
            unaffordable = appraise(result, self._allowance, self._within)
            return Decision(demand, Verdict.SKIPPED, (unaffordable.refusal,), unaffordable=unaffordable)
        if result.plan.verdict is planner.Verdict.UNDECIDED:
            detail = f"no plan was found, and none ruled out, in {spoken(timedelta(seconds=self._seconds))}"
            why = result.doubt or Refusal(Reason.TIME_LIMIT, detail)
            return Decision(demand, Verdict.UNDECIDED, (why,), lower_bound=result.plan.lower_bound)
        return self._impossible(*(self.hopeless or self._obstacles()))

    def best(self, most: int, avoid: frozenset[str] = frozenset()) -> Result:
        """Looks for a plan that stops at most so many pods, and keeps off these nodes."""
        problem = replace(self._problem, avoid=avoid)
        result = self._charged(problem.solve(self._seconds_left))
        if result.placements or (not most and result.plan.verdict is planner.Verdict.IMPOSSIBLE):
            return result
        if not self._seconds_left:
            # That it does not fit as things are says nothing of plans.
            return replace(result, plan=planner.Plan(planner.Verdict.UNDECIDED))
        return self._solve(replace(problem, max_evictions=most, max_loss=self._max_loss))

    def _off_busy_nodes(self, first: Result) -> Result:
        """Searches again without the nodes that a plan would overload. Failing that, the first stands."""
        result, busy = first, frozenset[str]()
        while result.disruptions and (more := overloaded(result, self._context).keys() - busy):
            busy |= more
            result = self.best(self._most, busy)
        if not (busy and result.placements):
            return first
        # Only the first search covered every node, so the bound is its.
        plan = replace(result.plan, lower_bound=min(first.plan.lower_bound, len(result.moves)))
        return replace(
            result, plan=plan, proven=first.proven and len(first.dismissed) == len(result.dismissed)
        )

    def _without_evictions(self) -> Result | None:
        """If only we want it in one domain, its scheduler will start it across several, given the room."""
        gang = self._demand.gang
        if (own := tuple(each for each in gang.confinements if not each.only_ours)) == gang.confinements:
            return None
        loose = replace(self._problem, demand=replace(self._demand, gang=replace(gang, confinements=own)))
        results = (self._charged(each.solve(self._seconds_left)) for each in (self._problem, loose))
        return next((result for result in results if result.placements), None)

    def _within(self, max_loss: int | None, later: timedelta = timedelta()) -> Result:
        return self._solve(replace(self._problem, max_evictions=self._most, max_loss=max_loss, later=later))

    def _solve(self, problem: SlotProblem) -> Result:
        # Judging is part of reading the snapshot: it is done once, and no gang's time pays for it.
        candidates, _ = self._projection.candidates(self._demand.priority)
        if problem.avoid:
            candidates = [each for each in candidates if each.pod.node not in problem.avoid]
        return self._charged(self._fallbacks.solve(replace(problem, victims=candidates), self._seconds_left))

    def _charged(self, result: Result) -> Result:
        self._clock.charge(result)
        self._seconds_left = max(self._seconds_left - result.seconds, 0)
        return result

    @cached_property
    def _max_loss(self) -> int | None:
        """It is None if all the candidates together would lose no more than is allowed."""
        candidates = (*self._projection.candidates(self._demand.priority)[0], *self._fallbacks.candidates)
        allowed = self._allowance.gpu_minutes()
        return (
            allowed
            if allowed is not None and total_loss(each.work for each in candidates) > allowed
            else None
        )

    def _obstacles(self) -> Iterator[Refusal]:
        projection = self._projection
        yield Refusal(Reason.NO_PLAN, f"no plan within --{self._setting} {self._most} gives every pod a home")
        _, refusals = projection.candidates(self._demand.priority)
        yield from diagnosis.obstacles(self._demand, projection.occupancy, projection.eligibility, refusals)

    def _impossible(self, *causes: Refusal) -> Decision:
        reasons = [*causes, *self._fallbacks.refusals()]
        if served := self._projection.served:
            reasons.append(
                Refusal(Reason.EARLIER_GANGS, f"room was first set aside for {served} ahead of it")
            )
        reasons += (*diagnosis.closed_nodes(self._context), *diagnosis.blind_spots(self._context))
        return Decision(self._demand, Verdict.IMPOSSIBLE, tuple(reasons))
