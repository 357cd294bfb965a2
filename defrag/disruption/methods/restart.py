"""Running gangs that may be moved whole, and the search among them.

To the planner, such a gang's room is free and its members wait along with the blocked gang. All of them stop
in one wave, after the moves that open their homes and before those that need their room.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import planner
from defrag import keys
from defrag.disruption.eligibility import Candidate, Eligibility, released
from defrag.disruption.methods.framework import judge_suspension, refuse_over_budget
from defrag.kube.pods import Pod
from defrag.planning.problem import Move, Question, Result
from defrag.planning.protection import refuse_stray
from defrag.planning.waves import in_waves
from defrag.reasons import Reason, Refusal
from defrag.state.demand import Demand
from defrag.workloads import kueue
from defrag.workloads.adapter import Confinement, Gang
from defrag.workloads.kueue.objects import Workload
from planner.deadline import Deadline

_MOST_COMBINATIONS = 64


@dataclass(frozen=True, eq=False)
class Restart:
    members: Sequence[Candidate]
    confinements: Sequence[Confinement]
    """They cover the members' present pods."""


def judge_restart(gang: Gang, priority: int, eligibility: Eligibility) -> Restart | Refusal:
    if gang not in eligibility.context.restartable:
        return Refusal(Reason.GANG_MEMBER, f"it is not marked {keys.MOVE}=restart")
    present = [pod for pod in gang.members if pod.status.phase != "Failed"]
    if gang.hold or gang.still_needed > 0 or not all(pod.live and pod.node for pod in present):
        return Refusal(Reason.GANG_MEMBER, "not all of its pods are running")
    if isinstance(members := judge_suspension(gang, priority, eligibility), Refusal):
        return members
    confinements, requeue = gang.confinements, None
    if isinstance(workload := members[0].through, Workload):
        if isinstance(again := kueue.readmission(workload, eligibility.context.snapshot), Refusal):
            return again
        requeue, confinements = again[0], (*confinements, *again[1])
    for position, member in enumerate(members):
        new = released(member.terms.replacement, member.pod, requeue) if requeue else member.terms.replacement
        if isinstance(terms := eligibility.homing(member.pod, new, requeue), Refusal):
            return terms.about(f"pod {member.pod.key}")
        members[position] = replace(member, terms=replace(terms, limits=member.terms.limits))
    return Restart(members, confinements)


class RestartCandidates:
    """Those that could be made for one waiting gang."""

    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str] = ()) -> None:
        self.possible: list[Restart] = []
        self.refusals: dict[str, Refusal] = {}
        for gang in () if demand.gang.moves_only else eligibility.context.restartable:
            if gang.key != demand.gang.key:
                if isinstance(verdict := judge_restart(gang, demand.priority, eligibility), Refusal):
                    self.refusals[str(gang.ref)] = verdict
                elif not any(pod.uid in gone for pod in gang.members):
                    self.possible.append(verdict)
        self.possible.sort(key=lambda each: (len(each.members), sum(member.cost for member in each.members)))

    def improve(self, best: Result, question: Question, deadline: Deadline) -> Result:
        """`best` has no restart. Only a plan with fewer evictions replaces it."""
        most = len(best.moves) - 1 if best.placements else question.max_evictions
        if not self.possible or len(self.possible[0].members) > most:
            return best
        bound, guess = best.plan.lower_bound, self._guess(replace(question, max_evictions=most), deadline)
        choices = list(islice(self._smallest_first(), _MOST_COMBINATIONS + 1))
        if len(choices) > _MOST_COMBINATIONS:
            bound = min(bound, _size(choices.pop()))
        for choice in dict.fromkeys(filter(None, (guess, *choices))):
            if _size(choice) > most:
                continue
            if not deadline.seconds_left:
                bound = min(bound, _size(choice))
                continue
            least, result = _with(choice, replace(question, max_evictions=most), deadline)
            bound = min(bound, least)
            if result:
                best, most = result, len(result.moves) - 1
        verdict = planner.Verdict.IMPOSSIBLE if bound > question.max_evictions else planner.Verdict.UNDECIDED
        plan = planner.Plan(planner.Verdict.PLANNED if best.placements else verdict, lower_bound=bound)
        return replace(best, plan=plan)

    def _guess(self, question: Question, deadline: Deadline) -> tuple[Restart, ...]:
        """The gangs that a plan would touch if their members could move one by one."""
        movable = {victim.pod.uid: victim for victim in question.victims}
        members = {member.pod.uid: member for each in self.possible for member in each.members}
        result = replace(question, victims=list((members | movable).values())).solve(
            deadline.seconds_left / 3
        )
        moved = {move.victim for move in result.moves}
        return tuple(each for each in self.possible if moved.intersection(each.members))

    def _smallest_first(self) -> Iterator[tuple[Restart, ...]]:
        """Every combination. Each leads to two: with the next gang as well, and in place of its last."""
        heap: list[tuple[int, tuple[int, ...]]] = [(len(self.possible[0].members), (0,))]
        while heap:
            _, chosen = heapq.heappop(heap)
            yield tuple(self.possible[index] for index in chosen)
            if (following := chosen[-1] + 1) < len(self.possible):
                for indexes in ((*chosen, following), (*chosen[:-1], following)):
                    heapq.heappush(heap, (_size([self.possible[index] for index in indexes]), indexes))


def _size(restarts: Sequence[Restart]) -> int:
    return sum(len(each.members) for each in restarts)


def _with(restarts: Sequence[Restart], question: Question, deadline: Deadline) -> tuple[int, Result | None]:
    """The fewest evictions that a plan with these restarts could have, and such a plan."""
    members = [member for each in restarts for member in each.members]
    if refuse_over_budget(members) or not question.affords(members):
        return question.max_evictions + 1, None
    reborn, demand = {member: member.replacement for member in members}, question.demand
    suitable = {reborn[each].uid: each.terms.homes for each in members if each.terms.homes is not None}
    question = replace(question.without(members), only_on=suitable)
    result = _together(question, restarts, reborn).solve(deadline.seconds_left / 2)
    least, homes = len(members) + result.plan.lower_bound, {pod.uid: node for pod, node in result.placements}
    queued = [reborn[member].uid for member in members if member.terms.queue_chooses_node]
    slot = {homes[pod.uid] for pod in demand.pods} if homes else set()
    if slot.intersection(map(homes.get, queued)):
        # A queue cannot be told where on an untainted node the slot ends.
        elsewhere = suitable | {uid: suitable[uid] - slot for uid in queued}
        question = replace(question, only_on={**elsewhere, **{pod.uid: slot for pod in demand.pods}})
        result = _together(question, restarts, reborn).solve(deadline.seconds_left / 2)
        homes = {pod.uid: node for pod, node in result.placements}
    if not homes or any(_stays_put(each, [homes[reborn[m].uid] for m in each.members]) for each in restarts):
        return least, None
    returning = [Move(member, homes[reborn[member].uid], 0) for member in members]
    moves = in_waves(result.moves, returning, question)
    result = replace(result, moves=moves, placements=tuple((pod, homes[pod.uid]) for pod in demand.pods))
    scheduled = [(reborn[m], homes[reborn[m].uid]) for m in members if not m.terms.queue_chooses_node]
    return least, result if moves and not refuse_stray(scheduled, result, question.context) else None


def _together(question: Question, restarts: Sequence[Restart], reborn: Mapping[Candidate, Pod]) -> Question:
    """Each gang's topology rule covers only its own pods."""
    demand = question.demand
    own = {pod.uid: pod for pod in (*demand.gang.members, *demand.pods)}
    confinements = [_only(each, own) for each in demand.gang.confinements]
    for restart in restarts:
        present = {reborn[member].uid: member.pod for member in restart.members}
        confinements += (_only(each, present) for each in restart.confinements)
    gang = replace(demand.gang, confinements=tuple(confinements))
    return replace(question, demand=replace(demand, gang=gang, pods=(*demand.pods, *reborn.values())))


def _only(confinement: Confinement, pods: Mapping[str, Pod]) -> Confinement:
    """For those of these UIDs whose pod it covers."""
    covered = {uid for uid, pod in pods.items() if confinement.covers(pod)}
    return Confinement(confinement.domain_of, lambda pod: pod.uid in covered)


def _stays_put(restart: Restart, homes: Sequence[str]) -> bool:
    """Then restarting it would be needless."""
    sizes = [sorted(member.pod.requests.items()) for member in restart.members]
    sources = (member.pod.node for member in restart.members)
    return sorted(zip(sources, sizes, strict=True)) == sorted(zip(homes, sizes, strict=True))
