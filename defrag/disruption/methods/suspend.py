"""Breaks a deadlock of half-started gangs, by suspending the least deserving."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import planner
from defrag.disruption.eligibility import Candidate, Eligibility
from defrag.disruption.methods.framework import judge_suspension, refuse_over_budget
from defrag.planning import diagnosis
from defrag.planning.problem import Question, Result
from defrag.reasons import Refusal
from defrag.state.context import Context
from defrag.state.demand import Demand
from defrag.workloads.adapter import Gang
from planner.deadline import Deadline


class SuspensionCandidates:
    """The half-started gangs that could be suspended for one of their number."""

    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str] = ()) -> None:
        self.gangs: list[list[Candidate]] = []
        """Least deserving first."""
        self.refusals: dict[str, Refusal] = {}
        self.exhausted = True
        """False if a search had to leave out some combination of them."""
        context, device = eligibility.context, demand.device
        if not (context.settings.break_deadlocks and diagnosis.refuse_deadlocked(demand, context)):
            return
        stalled = filter(context.is_stalled, context.gangs)
        merit = {gang: _merit(gang, device, context) for gang in stalled if _holds(gang, device)}
        for gang in sorted(merit, key=merit.__getitem__):
            if merit[gang] >= _merit(demand.gang, device, context):
                break
            if isinstance(verdict := judge_suspension(gang, demand.priority, eligibility), Refusal):
                self.refusals[str(gang.ref)] = verdict
            elif not any(pod.uid in gone for pod in gang.members):
                self.gangs.append(verdict)

    def search(self, question: Question, deadline: Deadline) -> Result | None:
        """As few from the bottom as will do, less those that turn out not to be needed."""
        kept: list[list[Candidate]] = []
        for candidate in (gang for gang in self.gangs if _may_stop(gang, question)):
            if not _may_stop([*chain(*kept), *candidate], question):
                self.exhausted = False
                continue
            kept = [*kept, candidate]
            if best := self._without(kept, question, deadline):
                for spared in reversed(kept[:-1]):
                    fewer = [gang for gang in kept if gang is not spared]
                    if result := self._without(fewer, question, deadline):
                        kept, best = fewer, result
                return best
        return None

    def _without(
        self, gangs: Sequence[Sequence[Candidate]], question: Question, deadline: Deadline
    ) -> Result | None:
        dismissed = tuple(chain(*gangs))
        result = question.without(dismissed).solve(deadline.seconds_left)
        self.exhausted &= result.plan.verdict is not planner.Verdict.UNDECIDED
        return replace(result, dismissed=dismissed, proven=False) if result.placements else None


def _holds(gang: Gang, device: str) -> bool:
    holds = any(pod.live and pod.node and device in pod.requests for pod in gang.members)
    return holds and not gang.queued


def _merit(gang: Gang, device: str, context: Context) -> tuple[bool, int, float, int, str]:
    """Whether it could ever run; then its priority, its age, and how near it is to starting."""
    live = [pod for pod in gang.members if pod.live]
    total = sum(node.allocatable.get(device, 0) for node in context.actual.nodes.values())
    could_run = sum(sorted(pod.requests.get(device, 0) for pod in live)[: gang.size]) <= total
    job = context.snapshot.find(gang.ref)
    born = job.created if job else min(pod.created for pod in live)
    return could_run, context.priority(gang, live), -born.timestamp(), -gang.still_needed, gang.key


def _may_stop(victims: Sequence[Candidate], question: Question) -> bool:
    return question.affords(victims) and not refuse_over_budget(victims)
