"""What is tried for a gang beyond moves of single pods, and in what order."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

import planner
from defrag.policy.diagnosis import summary
from defrag.policy.problem import Answer, Question
from defrag.policy.victims import Judge
from defrag.policy.waiting import Waiting
from defrag.policy.yielding.deadlocks import Losers
from defrag.policy.yielding.restarts import Restarts
from defrag.policy.yielding.shrinks import Offer
from defrag.reasons import Refusal
from planner.deadline import Deadline


class Options:
    def __init__(self, waiting: Waiting, judge: Judge, gone: Collection[str]) -> None:
        self._restarts, self._losers = Restarts(waiting, judge, gone), Losers(waiting, judge, gone)
        self._offer = Offer(waiting, judge, gone)

    @property
    def free_gpus(self) -> bool:
        """Could they help a gang for which too few are free?"""
        return bool(self._offer.victims or self._losers.gangs)

    def improve(self, answer: Answer, question: Question, seconds: float) -> Answer:
        """A restart competes with moves. The others need proof that nothing less would do."""
        started, deadline = time.monotonic(), Deadline(seconds)
        answer = self._restarts.improve(answer, question, deadline)
        if answer.plan.verdict is planner.Verdict.IMPOSSIBLE:
            found = self._losers.search(question, deadline)
            answer = found or (self._offer.search(question, deadline) if self._offer.victims else answer)
            # Restarts were not tried together with the others.
            untried = self.free_gpus and (self._restarts.possible or not deadline.seconds_left)
            if untried and not answer.placements:
                answer = replace(answer, plan=planner.Plan(planner.Verdict.UNDECIDED))
        return replace(answer, seconds=time.monotonic() - started)

    def refusals(self) -> Iterator[Refusal]:
        yield from summary(self._offer.refusals.items(), "elastic worker")
        yield from summary((self._restarts.refusals | self._losers.refusals).items(), "suspension of")
