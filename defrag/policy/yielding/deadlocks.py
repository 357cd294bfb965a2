"""Breaks a deadlock of half-started gangs, by suspending the least deserving."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import planner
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
        self.exhausted = True
        """False if a search had to leave out some combination of them."""
        situation, device = judge.situation, waiting.device
        if not (situation.settings.break_deadlocks and diagnosis.refuse_deadlocked(waiting, situation)):
            return
        stalled = filter(situation.is_stalled, situation.gangs)
        merit = {gang: _merit(gang, device, situation) for gang in stalled if _holds(gang, device)}
        for gang in sorted(merit, key=merit.__getitem__):
            if merit[gang] >= _merit(waiting.gang, device, situation):
                break
            if isinstance(verdict := judge_suspension(gang, waiting.priority, judge), Refusal):
                self.refusals[str(gang.ref)] = verdict
            elif not any(pod.uid in gone for pod in gang.members):
                self.gangs.append(verdict)

    def search(self, question: Question, deadline: Deadline) -> Answer | None:
        """As few from the bottom as will do, less those that turn out not to be needed."""
        kept: list[list[Victim]] = []
        for candidate in (gang for gang in self.gangs if _may_stop(gang, question)):
            if not _may_stop([*chain(*kept), *candidate], question):
                self.exhausted = False
                continue
            kept = [*kept, candidate]
            if best := self._without(kept, question, deadline):
                for spared in reversed(kept[:-1]):
                    fewer = [gang for gang in kept if gang is not spared]
                    if answer := self._without(fewer, question, deadline):
                        kept, best = fewer, answer
                return best
        return None

    def _without(
        self, gangs: Sequence[Sequence[Victim]], question: Question, deadline: Deadline
    ) -> Answer | None:
        dismissed = tuple(chain(*gangs))
        answer = question.without(dismissed).answer(deadline.seconds_left)
        self.exhausted &= answer.plan.verdict is not planner.Verdict.UNDECIDED
        return replace(answer, dismissed=dismissed, proven=False) if answer.placements else None


def _holds(gang: Gang, device: str) -> bool:
    holds = any(pod.live and pod.node and device in pod.requests for pod in gang.members)
    return holds and not gang.queued


def _merit(gang: Gang, device: str, situation: Situation) -> tuple[bool, int, float, int, str]:
    """Whether it could ever run; then its priority, its age, and how near it is to starting."""
    live = [pod for pod in gang.members if pod.live]
    total = sum(node.allocatable.get(device, 0) for node in situation.actual.nodes.values())
    could_run = sum(sorted(pod.requests.get(device, 0) for pod in live)[: gang.size]) <= total
    job = situation.snapshot.find(gang.ref)
    born = job.created if job else min(pod.created for pod in live)
    return could_run, situation.priority(gang, live), -born.timestamp(), -gang.still_needed, gang.key


def _may_stop(victims: Sequence[Victim], question: Question) -> bool:
    return question.affords(victims) and not refuse_over_budget(victims)
