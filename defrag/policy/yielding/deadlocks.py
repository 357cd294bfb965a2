"""Breaks a deadlock of half-started gangs, by suspending the least deserving."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from defrag.policy import diagnosis
from defrag.policy.problem import Answer, Question
from defrag.policy.situation import Situation
from defrag.policy.victims import Judge, Victim
from defrag.policy.waiting import Waiting
from defrag.policy.yielding.stopping import judge_suspension, refuse_over_budget
from defrag.reasons import Refusal
from defrag.workloads.adapter import Gang
from planner.deadline import Deadline


class Losers:
    """The half-started gangs that could be suspended for one of their number."""

    def __init__(self, waiting: Waiting, judge: Judge, gone: Collection[str] = ()) -> None:
        self.gangs: list[list[Victim]] = []
        """Least deserving first."""
        self.refusals: dict[str, Refusal] = {}
        situation, device = judge.situation, waiting.device
        if not (situation.settings.break_deadlocks and diagnosis.refuse_deadlocked(waiting, situation)):
            return
        merit = {gang: _merit(gang, device, situation) for gang in situation.gangs if _is_idle(gang, device)}
        for gang in sorted(merit, key=merit.__getitem__):
            if merit[gang] >= _merit(waiting.gang, device, situation):
                break
            if isinstance(verdict := judge_suspension(gang, waiting.priority, judge), Refusal):
                self.refusals[str(gang.ref)] = verdict
            elif not any(pod.uid in gone for pod in gang.members):
                self.gangs.append(verdict)

    def search(self, question: Question, deadline: Deadline) -> Answer | None:
        """As few from the bottom as will do, less those that turn out not to be needed."""
        for count in range(1, len(self.gangs) + 1):
            if best := _without(self.gangs[:count], question, deadline):
                kept = self.gangs[:count]
                for spared in reversed(self.gangs[: count - 1]):
                    fewer = [gang for gang in kept if gang is not spared]
                    if answer := _without(fewer, question, deadline):
                        kept, best = fewer, answer
                return best
        return None


def _is_idle(gang: Gang, device: str) -> bool:
    holds = any(pod.live and pod.node and device in pod.requests for pod in gang.members)
    return holds and gang.size > 1 and gang.still_needed > 0 and not gang.queued


def _merit(gang: Gang, device: str, situation: Situation) -> tuple[bool, int, float, int, str]:
    """Whether it could ever run; then its priority, its age, and how near it is to starting."""
    live = [pod for pod in gang.members if pod.live]
    total = sum(node.allocatable.get(device, 0) for node in situation.actual.nodes.values())
    could_run = sum(sorted(pod.requests.get(device, 0) for pod in live)[: gang.size]) <= total
    job = situation.snapshot.find(gang.ref)
    born = job.created if job else min(pod.created for pod in live)
    return could_run, situation.priority(gang, live), -born.timestamp(), -gang.still_needed, gang.key


def _without(gangs: Sequence[Sequence[Victim]], question: Question, deadline: Deadline) -> Answer | None:
    dismissed = tuple(victim for gang in gangs for victim in gang)
    if len(dismissed) > question.max_evictions or refuse_over_budget(dismissed):
        return None
    answer = question.without(dismissed).answer(deadline.seconds_left)
    return replace(answer, dismissed=dismissed, proven=False) if answer.placements else None
