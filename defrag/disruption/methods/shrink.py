"""Which elastic workers may be given up for a gang, from whose queue first, and the search among them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from heapq import nlargest

import planner
from defrag import keys
from defrag.disruption.eligibility import Candidate, Eligibility
from defrag.disruption.methods.framework import judge_stop
from defrag.kube.pods import Pod
from defrag.planning.problem import Question, Result
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context
from defrag.state.demand import Demand
from defrag.workloads.elastic import Workers
from defrag.workloads.kueue.elastic import is_elastic
from defrag.workloads.shares import Share, Shares
from defrag.workloads.switches import workload_of
from planner.deadline import Deadline


class ShrinkCandidates:
    """The workers that could be given up for one gang. Its mappings are by a pod's NS/NAME."""

    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str] = ()) -> None:
        """`gone` has the UIDs of the pods that earlier plans stop."""
        self.victims: dict[str, Candidate] = {}
        self.refusals: dict[str, Refusal] = {}
        self._demand, self._eligibility, self._gone = demand, eligibility, gone
        self._takes_along: dict[str, frozenset[str]] = {}
        self._overuse: dict[str, float] = {}
        self._caps: list[planner.Cap] = []
        self.most_freed = 0
        """No shrink frees more of the gang's devices."""
        groups = eligibility.context.elastic
        if groups and not (demand.gang.moves_only or _is_spare(demand, eligibility.context)):
            self._gather([each for each in groups if each.owner.uid not in demand.gang.ids])

    def slack(self, least_overuse: float = float("-inf")) -> planner.Slack:
        along = {pod: each for pod, each in self._takes_along.items() if self._overuse[pod] >= least_overuse}
        return planner.Slack(along, self._caps)

    def search(self, question: Question, deadline: Deadline) -> Result:
        """In the queue that is furthest above its share, then in that and the next, and so on."""
        tiers = sorted(set(self._overuse.values()), reverse=True)
        movable = {victim.pod.key: victim for victim in question.victims}
        workers = {
            pod: replace(
                _also_limited(movable.get(pod), each), cost=each.cost + tiers.index(self._overuse[pod])
            )
            for pod, each in self.victims.items()
        }
        homeless = {each.terms.replacement.uid: () for pod, each in workers.items() if pod not in movable}
        question = replace(question, victims=list((movable | workers).values()), only_on=homeless)
        for tier in tiers:
            result = self._search(question, self.slack(tier), deadline)
            if result.plan.verdict is not planner.Verdict.IMPOSSIBLE:
                break
        return result

    def _search(self, question: Question, slack: planner.Slack, deadline: Deadline) -> Result:
        found = planner.ShrinkingPlan(planner.Plan(planner.Verdict.UNDECIDED))

        def solve(problem: planner.Problem, seconds: float) -> planner.Plan:
            nonlocal found
            found = planner.shrink(problem, slack, seconds)
            return found.plan

        result = question.solve(deadline.seconds_left, solve)
        dismissed = tuple(self.victims[pod] for pod in sorted(found.given_up))
        return replace(result, dismissed=dismissed, proven=found.proven)

    def _gather(self, groups: Sequence[Workers]) -> None:
        demand, context = self._demand, self._eligibility.context
        shares = Shares(context.snapshot, demand.device)
        ours = shares.of(demand.pods[0], demand.gang.ids)
        lenders, owners = defaultdict[Share, list[Pod]](list), defaultdict[str, list[Workers]](list)
        for workers in groups:
            gang = context.gang_of.get(workers.pods[0].uid)
            theirs = shares.of(workers.pods[0], gang.ids if gang else ())
            refusal = self._refuse_group(workers)
            if ours and ours.excess + demand.gpus > 0 and not (theirs and theirs.queue == ours.queue):
                if theirs and theirs.excess > 0:
                    lenders[theirs] += workers.pods
                else:
                    detail = (
                        f"its queue is not above its share, and the gang would put {ours.queue} above its own"
                    )
                    refusal = refusal or Refusal(Reason.FAIR_SHARE, detail)
            self._add(workers, theirs.overuse if theirs else 0, refusal)
            self._cap(workers.pods, workers.spare)
            sizes = (pod.requests.get(demand.device, 0) for pod in workers.pods if pod.key in self.victims)
            self.most_freed += sum(nlargest(workers.spare, sizes))
            owners[workers.owner.uid].append(workers)
        for siblings in owners.values():
            if (spare := siblings[0].shared_spare) is not None:
                self._cap([pod for each in siblings for pod in each.pods], spare)
        for share, pods in lenders.items():
            self._cap(pods, int(share.excess), lambda pod: pod.requests.get(demand.device, 0))

    def _refuse_group(self, workers: Workers) -> Refusal | None:
        context, owner = self._eligibility.context, workers.owner
        if workers.refusal:
            return workers.refusal
        if min(workers.spare, workers.spare if workers.shared_spare is None else workers.shared_spare) < 1:
            return Refusal(Reason.AT_MINIMUM, f"{owner.ref} is at its minimum, or is changing size")
        gang = context.gang_of.get(workers.pods[0].uid)
        if gang and workload_of(gang, context.snapshot) and not is_elastic(owner):
            return Refusal(Reason.QUEUE_PLACED, f"Kueue would stop all of {owner.ref} if it changed size")
        return gang.hold if gang else None

    def _add(self, workers: Workers, overuse: float, refusal: Refusal | None) -> None:
        running = [pod for pod in workers.pods if pod.node and pod.uid not in self._gone]
        verdicts = {pod.key: refusal or self._verdict(pod, workers) for pod in running}
        for pod in running:
            along = frozenset(each.key for each in workers.leaving_with(pod) if each.key in verdicts)
            if isinstance(verdict := verdicts[pod.key], Refusal):
                self.refusals[pod.key] = verdict
            elif along and not any(isinstance(verdicts[each], Refusal) for each in along):
                self.victims[pod.key] = replace(verdict, workers=workers)
                self._takes_along[pod.key], self._overuse[pod.key] = along, overuse

    def _verdict(self, pod: Pod, workers: Workers) -> Candidate | Refusal:
        if self._eligibility.context.snapshot.nearest(pod, keys.ELASTIC) != "true":
            return Refusal(Reason.NOT_OPTED_IN, f"it is not marked {keys.ELASTIC}=true")
        verdict = judge_stop(pod, workers.owner, self._demand.priority, self._eligibility)
        if isinstance(verdict, Refusal) or workers.order is None:
            return verdict
        # Such a job does without a worker that moves only while it has one to spare.
        spare = planner.Limit(
            f"spare {workers.name} pods of {workers.owner.ref}", workers.spare, per_wave=False
        )
        return replace(verdict, terms=replace(verdict.terms, limits=(*verdict.terms.limits, spare)))

    def _cap(self, pods: Sequence[Pod], most: int, weigh: Callable[[Pod], int] = lambda pod: 1) -> None:
        spent = sum(weigh(pod) for pod in pods if pod.uid in self._gone)
        self._caps.append(planner.Cap({pod.key: weigh(pod) for pod in pods}, max(most - spent, 0)))


def _is_spare(demand: Demand, context: Context) -> bool:
    """One working job's spare workers are no better than another's."""
    works = demand.alone or any(map(context.gpus, demand.running))
    return works and all(pod.uid in context.spare_workers for pod in demand.pods)


def _also_limited(moving: Candidate | None, stopping: Candidate) -> Candidate:
    """A worker that is given up never comes back to its disruption budget."""
    if moving is None:
        return stopping
    return replace(moving, terms=replace(moving.terms, limits=(*moving.terms.limits, *stopping.terms.limits)))
