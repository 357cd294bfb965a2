"""Judges the pods that a plan has yet to stop, by the same rules that chose them."""

from collections.abc import Mapping, Sequence

from defrag.disruption.eligibility import Candidate, Eligibility
from defrag.disruption.methods.restart import judge_restart
from defrag.disruption.methods.shrink import ShrinkCandidates
from defrag.disruption.methods.suspend import SuspensionCandidates
from defrag.kube.pods import Pod
from defrag.migration.record import Move
from defrag.reasons import Reason, Refusal
from defrag.state.demand import Demand

Verdicts = Mapping[str, Candidate | Refusal]
"""By UID."""

_CHANGED = Refusal(Reason.NOT_NEEDED, "its job has changed since the plan was made")


def rejudge(due: Sequence[tuple[Move, Pod]], demand: Demand, eligibility: Eligibility) -> Verdicts:
    verdicts = {pod.uid: eligibility.for_gang(pod, demand.priority) for move, pod in due if not move.through}
    if workers := [pod for move, pod in due if move.group]:
        verdicts |= _shrunk(workers, ShrinkCandidates(demand, eligibility))
    for target in {move.through for move, _ in due if move.through and not move.group}:
        own = [(move, pod) for move, pod in due if move.through == target]
        members = _suspended(*own[0], demand, eligibility)
        if isinstance(members, list) and _stops(members) != {(pod.uid, target.uid) for _, pod in own}:
            members = _CHANGED
        verdicts |= (
            {own[0][1].uid: members} if isinstance(members, Refusal) else {m.pod.uid: m for m in members}
        )
    return verdicts


def _stops(members: Sequence[Candidate]) -> set[tuple[str, str]]:
    return {(member.pod.uid, member.through.uid) for member in members if member.through}


def _shrunk(pods: Sequence[Pod], offer: ShrinkCandidates) -> Verdicts:
    if offer.slack().allows(frozenset(pod.key for pod in pods)):
        return {pod.uid: offer.victims[pod.key] for pod in pods}
    pod = next((pod for pod in pods if pod.key in offer.refusals), pods[0])
    return {pod.uid: offer.refusals.get(pod.key, _CHANGED)}


def _suspended(move: Move, pod: Pod, demand: Demand, eligibility: Eligibility) -> list[Candidate] | Refusal:
    if not (gang := eligibility.context.gang_of.get(pod.uid)):
        return _CHANGED
    if move.destination:
        restart = judge_restart(gang, demand.priority, eligibility)
        return restart if isinstance(restart, Refusal) else list(restart.members)
    losers = SuspensionCandidates(demand, eligibility)
    members = next((each for each in losers.gangs if any(one.pod is pod for one in each)), None)
    return members or losers.refusals.get(str(gang.ref), Refusal(Reason.NOT_NEEDED, "the deadlock is over"))
