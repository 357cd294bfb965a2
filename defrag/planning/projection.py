"""Keeps the cluster as the plans in flight, and the decisions made so far, will leave it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from defrag.disruption.availability import ReadyLimit
from defrag.disruption.candidate import Candidate
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.kinds import Suspension, changed_by
from defrag.kube.pods import Pod
from defrag.planning.decision import NodeChange
from defrag.planning.problem import Result
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context
from defrag.state.demand import Demand
from defrag.state.in_flight import ActivePlan
from planner import Limit


class Projection:
    def __init__(self, context: Context) -> None:
        self.context, self.eligibility = context, Eligibility(context)
        self.occupancy = context.settled.copy()
        nodes = self.occupancy.nodes
        self.stopped = {pod.uid for pod in context.snapshot.all(Pod) if pod.node and pod.node not in nodes}
        """The pods with these UIDs are spoken for, or have outlived their nodes."""
        self.served = 0
        """So many gangs have been given room."""
        self.taken_nodes: set[str] = set()
        """These belong to decisions with plans, whether or not those can start yet."""
        self._limits = Counter[str]()
        self._changed_jobs: set[str] = set()
        self._suspended: set[str] = set()
        self._charged: dict[str, list[Pod]] = {}
        self._assessed: tuple[int, list[Candidate], dict[str, Refusal]] | None = None

    def add(self, plan: ActivePlan) -> None:
        for pod in (*plan.victims, *plan.stopping, *_promised(plan.demand)):
            self.occupancy.remove(pod)
        for pod, node in (*plan.homes.values(), *plan.seats):
            self.occupancy.add(pod, node)
        self.stopped.update(pod.uid for pod in (*plan.victims, *plan.stopping))
        self._suspended.update(pod.uid for pod in plan.victims if pod.uid not in plan.homes)
        self._limits.update(plan.limits)
        self._changed_jobs.update(plan.changed_jobs)
        self.served += bool(plan.seats)
        if plan.demand and plan.seats:
            self._charge(plan.demand)

    def withdraw(self, plan: ActivePlan) -> None:
        """Takes back what the plan has yet to do. The pods that it has stopped keep their homes."""
        homes = (plan.homes[pod.uid] for pod in plan.victims if pod.uid in plan.homes)
        for pod, _ in (*homes, *plan.seats):
            self.occupancy.remove(pod)
        for pod in plan.victims:
            self.occupancy.add(pod, pod.node)
            self.stopped.discard(pod.uid)
            self._suspended.discard(pod.uid)
        self._limits -= plan.limits
        self._changed_jobs.difference_update(plan.changed_jobs)
        self.served -= bool(plan.seats)
        seated = {pod.uid for pod, _ in plan.seats}
        for pods in self._charged.values():
            pods[:] = (pod for pod in pods if pod.uid not in seated)

    def apply(self, demand: Demand, result: Result) -> tuple[NodeChange, ...]:
        occupancy, device, gang = self.occupancy, demand.device, Counter[str]()
        before = {node: occupancy.free(node, device) for node in sorted(result.nodes)}
        for victim in result.victims:
            occupancy.remove(victim.pod)
            self.stopped.add(victim.pod.uid)
            self._limits.update({limit.name for limit in victim.terms.limits})
            if isinstance(victim.disruption, Suspension):
                self._suspended.add(victim.pod.uid)
        for move in result.moves:
            occupancy.add(move.victim.replacement, move.destination)
        for pod, node in result.placements:
            occupancy.add(pod, node)
            gang[node] += pod.requests.get(device, 0)
        self.served += 1
        self._charge(demand)
        self._changed_jobs.update(_changed_jobs(result))
        if result.disruptions:
            self.taken_nodes |= result.nodes
        totals = {node: occupancy.nodes[node].allocatable.get(device, 0) for node in before}
        return tuple(
            NodeChange(node, total, total - before[node], total - occupancy.free(node, device), gang[node])
            for node, total in totals.items()
        )

    def shares_too_much(self, result: Result) -> bool:
        """True if the plan changes a job that another changes, or exceeds a limit together with others."""
        own = Counter(limit for victim in result.victims for limit in set(victim.terms.limits))
        exceeded = (
            limit
            for limit, count in own.items()
            if not _lasts(limit)
            and self._limits[limit.name]
            and self._limits[limit.name] + count > limit.evictions
        )
        return any(exceeded) or not self._changed_jobs.isdisjoint(_changed_jobs(result))

    def is_overdrawn(self, arrivals: Iterable[tuple[Pod, str]]) -> bool:
        nodes, free = self.occupancy.nodes, self.occupancy.free
        return any(free(node, name) < 0 for pod, node in arrivals if node in nodes for name in pod.requests)

    def refuse_outspent(self, demand: Demand) -> Refusal | None:
        if any(pod.uid in self._suspended for pod in demand.running):
            return Refusal(Reason.EARLIER_GANGS, "an earlier plan suspends it")
        for quota in demand.gang.quotas_left:
            if (earlier := self._charged.get(quota.name)) and not quota.covers([*earlier, *demand.pods]):
                return Refusal(Reason.QUOTA, f"the gangs ahead of it use up {quota.name}")
        return None

    def candidates(self, priority: int) -> tuple[Sequence[Candidate], Mapping[str, Refusal]]:
        """Returns the pods that may be evicted for a gang of this priority, and why the others stay."""
        if self._assessed is None or self._assessed[0] != priority:
            left_out = self.context.fit.left_out
            pods = (pod for pod in self.context.settled.pods() if pod.node and pod.node not in left_out)
            self._assessed = (
                priority,
                *_sorted_out((pod, self.eligibility.for_gang(pod, priority)) for pod in pods),
            )
        _, candidates, refusals = self._assessed
        if self.stopped:
            candidates = [each for each in candidates if each.pod.uid not in self.stopped]
        if self._limits:
            candidates, used_up = _sorted_out(
                (each.pod, self._with_what_is_left(each)) for each in candidates
            )
            refusals = refusals | used_up
        return candidates, refusals

    def _with_what_is_left(self, candidate: Candidate) -> Candidate | Refusal:
        if not any(self._limits[each.name] and _lasts(each) for each in candidate.terms.limits):
            return candidate
        limits = tuple(
            replace(each, evictions=each.evictions - self._limits[each.name]) if _lasts(each) else each
            for each in candidate.terms.limits
        )
        for limit in limits:
            if limit.evictions < 1:
                return Refusal(Reason.EVICTION_LIMIT, f"earlier plans use up the {limit.name}")
        return replace(candidate, terms=replace(candidate.terms, limits=limits))

    def _charge(self, demand: Demand) -> None:
        for quota in demand.gang.quotas_left:
            self._charged.setdefault(quota.name, []).extend(demand.pods)


def _lasts(limit: Limit) -> bool:
    """True if what one plan takes of the limit is still missing for the next."""
    return isinstance(limit, ReadyLimit) or not limit.per_wave


def _changed_jobs(result: Result) -> set[str]:
    return {ref.uid for victim in result.victims if (ref := changed_by(victim.disruption))}


def _promised(demand: Demand | None) -> list[Pod]:
    return [promise.pod for promise in demand.gang.promises] if demand else []


def _sorted_out(
    verdicts: Iterable[tuple[Pod, Candidate | Refusal]],
) -> tuple[list[Candidate], dict[str, Refusal]]:
    candidates, refusals = [], {}
    for pod, verdict in verdicts:
        if isinstance(verdict, Candidate):
            candidates.append(verdict)
        else:
            refusals[pod.uid] = verdict
    return candidates, refusals
