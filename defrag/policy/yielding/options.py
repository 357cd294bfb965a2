"""What is tried for a gang beyond moves of single pods, and in what order."""

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

import planner
from defrag.policy.diagnosis import summary
from defrag.policy.problem import Answer, Question
from defrag.policy.victims import Judge, Victim
from defrag.policy.waiting import Waiting
from defrag.policy.yielding.deadlocks import Losers
from defrag.policy.yielding.restarts import Restarts
from defrag.policy.yielding.shrinks import Offer
from defrag.reasons import Reason, Refusal
from planner.deadline import Deadline

_UNTRIED = Refusal(
    Reason.TIME_LIMIT, "no plan was found, but not every mix of restarts, shrinks and suspensions is tried"
)


class Options:
    def __init__(self, waiting: Waiting, judge: Judge, gone: Collection[str]) -> None:
        self._restarts, self._losers = Restarts(waiting, judge, gone), Losers(waiting, judge, gone)
        self._offer = Offer(waiting, judge, gone)
        held = (each.pod.requests.get(waiting.device, 0) for gang in self._losers.gangs for each in gang)
        self.most_freed = self._offer.most_freed + sum(held)
        """Of the gang's devices. A restart frees none."""
        self.untried: Refusal | None = None
        """Why `improve` proved nothing, although it had the time."""

    @property
    def candidates(self) -> Iterator[Victim]:
        """These are the pods that a restart, a suspension or a shrink might stop."""
        yield from (member for restart in self._restarts.possible for member in restart.members)
        yield from (member for gang in self._losers.gangs for member in gang)
        yield from self._offer.victims.values()

    def improve(self, answer: Answer, question: Question, seconds: float) -> Answer:
        """A restart competes with moves. The others need proof that nothing less would do."""
        started, deadline = time.monotonic(), Deadline(seconds)
        answer = self._restarts.improve(answer, question, deadline)
        if answer.plan.verdict is planner.Verdict.IMPOSSIBLE:
            found = self._losers.search(question, deadline)
            answer = found or (self._offer.search(question, deadline) if self._offer.victims else answer)
            ways = sum(map(bool, (self._restarts.possible, self._losers.gangs, self._offer.victims)))
            if answer.plan.verdict is planner.Verdict.IMPOSSIBLE and (ways > 1 or not self._losers.exhausted):
                self.untried = _UNTRIED if deadline.seconds_left else None
                answer = replace(answer, plan=planner.Plan(planner.Verdict.UNDECIDED))
        return replace(answer, seconds=time.monotonic() - started)

    def refusals(self) -> Iterator[Refusal]:
        yield from summary(self._offer.refusals.items(), "elastic worker")
        yield from summary((self._restarts.refusals | self._losers.refusals).items(), "suspension of")
