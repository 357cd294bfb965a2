"""Who plans the migrations. Ours and the rival see the same situation and obey the same settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import planner
from defrag.policy.decide import decide
from defrag.policy.situation import Situation
from defrag.policy.victims import Judge, Victim
from defrag.policy.waiting import Waiting, find_waiting, refuse_brief
from defrag.simulation.objects import job_name
from defrag.simulation.rival import by_priority
from planner.replay import replay


@dataclass(frozen=True)
class Migration:
    """In the names of jobs and nodes."""

    gang: str
    slots: tuple[str, ...]
    moves: Sequence[planner.Move]


Strategy = Callable[[Situation], Migration | None]


def ours(situation: Situation) -> Migration | None:
    for decision in decide(situation, find_waiting(situation)):
        if decision.moves:
            moves = [
                planner.Move(job_name(move.victim.pod), move.victim.pod.node, move.destination, move.wave)
                for move in decision.moves
            ]
            slots = tuple(node for _, node in decision.placements)
            return Migration(job_name(decision.waiting.pods[0]), slots, moves)
    return None


def priority_order(situation: Situation) -> Migration | None:
    judge, left = Judge(situation), situation.brakes.evictions_left
    for waiting in find_waiting(situation):
        if refuse_brief(waiting, situation):
            continue
        problem = _problem(situation, judge, waiting)
        plan = by_priority(problem)
        if plan.moves and (left is None or len(plan.moves) <= left):
            replay(problem, plan)
            return Migration(job_name(waiting.pods[0]), tuple(p.node for p in plan.placements), plan.moves)
    return None


def _problem(situation: Situation, judge: Judge, waiting: Waiting) -> planner.Problem:
    """Simulated pods have no rules, so room is all that matters."""
    occupancy, resources = situation.settled, (waiting.device, "cpu", "memory")
    anywhere = frozenset(occupancy.nodes)

    def shape(requests: Mapping[str, int]) -> planner.Shape:
        return planner.Shape(tuple(requests.get(resource, 0) for resource in resources), anywhere)

    pods = []
    for pod in occupancy.pods():
        if isinstance(victim := judge.for_gang(pod, waiting.priority), Victim):
            needs, age = shape(pod.requests), int((situation.snapshot.now - pod.started).total_seconds())
            pods.append(
                planner.Pod(job_name(pod), pod.node, needs.requests, needs, harm=(victim.terms.priority, age))
            )
    return planner.Problem(
        tuple(planner.Node(n, tuple(occupancy.free(n, r) for r in resources)) for n in occupancy.nodes),
        tuple(pods),
        (planner.Role("gang", len(waiting.pods), shape(waiting.pods[0].requests)),),
        max_evictions=situation.settings.max_evictions,
    )


STRATEGIES: Mapping[str, Strategy | None] = {"none": None, "priority-order": priority_order, "defrag": ours}
