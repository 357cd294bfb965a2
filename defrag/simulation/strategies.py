"""A strategy plans the migrations. Ours and the rival see the same cluster and obey the same settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import planner
from defrag.disruption.candidate import Candidate
from defrag.disruption.eligibility import Eligibility
from defrag.planning.decide import decide
from defrag.planning.queue import refuse_brief
from defrag.simulation.objects import job_name
from defrag.simulation.rival import by_priority
from defrag.state.context import Context
from defrag.state.demand import Demand, find_demands


@dataclass(frozen=True)
class Migration:
    """A migration refers to jobs and nodes by name."""

    gang: str
    slots: tuple[str, ...]
    moves: Sequence[planner.Move]


Strategy = Callable[[Context], Migration | None]


def ours(context: Context) -> Migration | None:
    for decision in decide(context, find_demands(context.state)):
        if decision.moves:
            moves = [
                planner.Move(job_name(move.victim.pod), move.victim.pod.node, move.destination, move.wave)
                for move in decision.moves
            ]
            slots = tuple(node for _, node in decision.placements)
            return Migration(job_name(decision.demand.pods[0]), slots, moves)
    return None


def priority_order(context: Context) -> Migration | None:
    eligibility, left = Eligibility(context), context.rate_limits.evictions_left
    for demand in find_demands(context.state):
        if refuse_brief(demand, context):
            continue
        problem = _problem(context, eligibility, demand)
        plan = by_priority(problem)
        if plan.moves and (left is None or len(plan.moves) <= left):
            planner.check_plan(problem, plan)
            return Migration(job_name(demand.pods[0]), tuple(p.node for p in plan.placements), plan.moves)
    return None


def _problem(context: Context, eligibility: Eligibility, demand: Demand) -> planner.Problem:
    """Simulated pods have no rules, so room is all that matters."""
    occupancy, resources = context.settled, (demand.device, "cpu", "memory")
    anywhere = frozenset(occupancy.nodes)

    def shape(requests: Mapping[str, int]) -> planner.Shape:
        return planner.Shape(tuple(requests.get(resource, 0) for resource in resources), anywhere)

    pods = []
    for pod in occupancy.pods():
        if isinstance(victim := eligibility.for_gang(pod, demand.priority), Candidate):
            needs, age = shape(pod.requests), int((context.snapshot.now - pod.started).total_seconds())
            pods.append(
                planner.Pod(job_name(pod), pod.node, needs.requests, needs, harm=(victim.terms.priority, age))
            )
    return planner.Problem(
        tuple(planner.Node(n, tuple(occupancy.free(n, r) for r in resources)) for n in occupancy.nodes),
        tuple(pods),
        (planner.Role("gang", len(demand.pods), shape(demand.pods[0].requests)),),
        max_evictions=context.settings.max_evictions,
    )


STRATEGIES: Mapping[str, Strategy | None] = {"none": None, "priority-order": priority_order, "defrag": ours}
