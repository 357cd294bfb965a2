"""Searches for the fewest elastic workers to give up."""

from dataclasses import replace

import planner
from defrag.disruption.candidate import Candidate
from defrag.disruption.methods.shrink import ShrinkCandidates
from defrag.planning.problem import Result, SlotProblem
from planner.deadline import Deadline


def search_shrinks(candidates: ShrinkCandidates, problem: SlotProblem, deadline: Deadline) -> Result:
    """Searches the queue that is furthest above its share, then that and the next, and so on."""
    tiers = sorted(set(candidates.overuse.values()), reverse=True)
    movable = {victim.pod.key: victim for victim in problem.victims}
    workers = {
        pod: replace(
            _also_limited(movable.get(pod), each), cost=each.cost + tiers.index(candidates.overuse[pod])
        )
        for pod, each in candidates.victims.items()
    }
    homeless = {each.terms.replacement.uid: () for pod, each in workers.items() if pod not in movable}
    problem = replace(problem, victims=list((movable | workers).values()), only_on=homeless)
    for tier in tiers:
        result = _search(candidates, problem, candidates.slack(tier), deadline)
        if result.plan.verdict is not planner.Verdict.IMPOSSIBLE:
            break
    return result


def _search(
    candidates: ShrinkCandidates, problem: SlotProblem, slack: planner.Slack, deadline: Deadline
) -> Result:
    found = planner.ShrinkingPlan(planner.Plan(planner.Verdict.UNDECIDED))

    def solve(built: planner.Problem, seconds: float) -> planner.Plan:
        nonlocal found
        found = planner.shrink(built, slack, seconds)
        return found.plan

    result = problem.solve(deadline.seconds_left, solve)
    dismissed = tuple(candidates.victims[pod] for pod in sorted(found.given_up))
    return replace(result, dismissed=dismissed, proven=found.proven)


def _also_limited(moving: Candidate | None, stopping: Candidate) -> Candidate:
    """A worker that is given up never comes back to its disruption budget."""
    if moving is None:
        return stopping
    return replace(moving, terms=replace(moving.terms, limits=(*moving.terms.limits, *stopping.terms.limits)))
