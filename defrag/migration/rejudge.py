"""Judges the pods that a plan has yet to stop, by the same rules that chose them."""

from collections.abc import Mapping, Sequence

from defrag.cluster.pods import Pod
from defrag.migration.record import Move
from defrag.policy.victims import Judge, Victim
from defrag.policy.waiting import Waiting
from defrag.policy.yielding.deadlocks import Losers
from defrag.policy.yielding.restarts import judge_restart
from defrag.policy.yielding.shrinks import Offer
from defrag.reasons import Reason, Refusal

Verdicts = Mapping[str, Victim | Refusal]
"""By UID."""

_CHANGED = Refusal(Reason.NOT_NEEDED, "its job has changed since the plan was made")


def rejudge(due: Sequence[tuple[Move, Pod]], waiting: Waiting, judge: Judge) -> Verdicts:
    verdicts = {pod.uid: judge.for_gang(pod, waiting.priority) for move, pod in due if not move.through}
    if workers := [pod for move, pod in due if move.group]:
        verdicts |= _shrunk(workers, Offer(waiting, judge))
    for target in {move.through for move, _ in due if move.through and not move.group}:
        own = [(move, pod) for move, pod in due if move.through == target]
        members = _suspended(*own[0], waiting, judge)
        if isinstance(members, list) and _stops(members) != {(pod.uid, target.uid) for _, pod in own}:
            members = _CHANGED
        verdicts |= (
            {own[0][1].uid: members} if isinstance(members, Refusal) else {m.pod.uid: m for m in members}
        )
    return verdicts


def _stops(members: Sequence[Victim]) -> set[tuple[str, str]]:
    return {(member.pod.uid, member.through.uid) for member in members if member.through}


def _shrunk(pods: Sequence[Pod], offer: Offer) -> Verdicts:
    if offer.slack().allows(frozenset(pod.key for pod in pods)):
        return {pod.uid: offer.victims[pod.key] for pod in pods}
    pod = next((pod for pod in pods if pod.key in offer.refusals), pods[0])
    return {pod.uid: offer.refusals.get(pod.key, _CHANGED)}


def _suspended(move: Move, pod: Pod, waiting: Waiting, judge: Judge) -> list[Victim] | Refusal:
    if not (gang := judge.situation.gang_of.get(pod.uid)):
        return _CHANGED
    if move.destination:
        restart = judge_restart(gang, waiting.priority, judge)
        return restart if isinstance(restart, Refusal) else list(restart.members)
    losers = Losers(waiting, judge)
    members = next((each for each in losers.gangs if any(one.pod is pod for one in each)), None)
    return members or losers.refusals.get(str(gang.ref), Refusal(Reason.NOT_NEEDED, "the deadlock is over"))
