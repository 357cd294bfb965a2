"""Decides for each waiting gang in turn, on the cluster as the earlier decisions leave it."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import planner
from defrag.disruption.availability import ReadyLimit
from defrag.disruption.candidate import Candidate
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.kinds import Suspension
from defrag.disruption.loss import total_loss
from defrag.kube.pods import Pod
from defrag.planning import diagnosis
from defrag.planning.allowance import allowance_of
from defrag.planning.decision import Decision, NodeChange, Verdict
from defrag.planning.fallbacks import Fallbacks
from defrag.planning.problem import Question, Result
from defrag.planning.protection import refuse_unprotected
from defrag.planning.queue import most_evictions, refuse_brief, refuse_held
from defrag.planning.timeshare import Timeshare
from defrag.planning.worth import appraise
from defrag.reasons import Reason, Refusal
from defrag.settings import spoken
from defrag.state.cluster_state import keep_promises
from defrag.state.context import Context
from defrag.state.deadlock import refuse_deadlocked
from defrag.state.demand import Demand
from planner.deadline import Deadline

_MAY_HIDE_DEADLOCK = (Reason.QUOTA, Reason.GATED)


def decide(context: Context, queue: Sequence[Demand], clock: Timeshare | None = None) -> Iterator[Decision]:
    decider, clock = _Decider(context), clock or Timeshare(context.settings)
    for position, demand in enumerate(queue):
        started = time.monotonic()
        decision = decider.decide(demand, clock, behind=len(queue) - position - 1)
        yield replace(
            decision, reasons=tuple(dict.fromkeys(decision.reasons)), seconds=time.monotonic() - started
        )


def _undecided(demand: Demand, why: Refusal, lower_bound: int = 0) -> Decision:
    return Decision(demand, Verdict.UNDECIDED, (why,), lower_bound=lower_bound)


def _out_of_time(seconds: float) -> Refusal:
    detail = f"no plan was found, and none ruled out, in {spoken(timedelta(seconds=seconds))}"
    return Refusal(Reason.TIME_LIMIT, detail)


class _Decider:
    def __init__(self, context: Context) -> None:
        self._context, self._settings = context, context.settings
        self._occupancy = context.settled.copy()
        self._eligibility = Eligibility(context)
        self._spent = Counter[str]()
        self._charged: dict[str, list[Pod]] = {}
        self._judged: tuple[int, list[Candidate], dict[str, Refusal]] | None = None
        self._moved: set[str] = set()
        self._suspended: set[str] = set()
        self._earlier = 0

    def decide(self, demand: Demand, clock: Timeshare, behind: int) -> Decision:
        for promise in demand.gang.promises:
            self._occupancy.remove(promise.pod)
        decision = self._decide(demand, clock, behind)
        if not decision.placements:
            keep_promises(demand.gang, self._occupancy)
        if not (doubt := diagnosis.doubt(decision, self._context)):
            return decision
        verdict = Verdict.PLANNED if decision.moves or decision.dismissed else Verdict.UNDECIDED
        return replace(
            decision, verdict=verdict, reasons=(*decision.reasons, doubt), lower_bound=0, optimal=False
        )

    def _decide(self, demand: Demand, clock: Timeshare, behind: int) -> Decision:
        context = self._context
        held = refuse_held(demand, context) or self._refuse_outspent(demand)
        if held and held.reason in _MAY_HIDE_DEADLOCK and (deadlock := refuse_deadlocked(demand, context)):
            return Decision(demand, Verdict.IMPOSSIBLE, (deadlock, held))
        if (
            refusal := held
            or refuse_brief(demand, context)
            or context.rate_limits.backed_off.get(demand.identity)
        ):
            return Decision(demand, Verdict.SKIPPED, (refusal,))
        options = Fallbacks(demand, self._eligibility, self._moved)
        hopeless = diagnosis.refuse_hopeless(demand, context, self._occupancy)
        freed = options.most_freed
        if hopeless and (not freed or diagnosis.refuse_hopeless(demand, context, self._occupancy, freed)):
            return Decision(demand, Verdict.IMPOSSIBLE, (*hopeless, *options.refusals(), *self._background()))
        decision = self._plan(demand, options, hopeless, clock, behind)
        return replace(decision, beyond_moves=next(iter(hopeless), None))

    def _plan(
        self, demand: Demand, options: Fallbacks, hopeless: Sequence[Refusal], clock: Timeshare, behind: int
    ) -> Decision:
        if not (seconds := clock.share(demand.key, behind)):
            spent = Refusal(Reason.TIME_LIMIT, "the gangs ahead of it used up --cycle-time-limit")
            return Decision(demand, Verdict.UNDECIDED, (spent,))
        question = Question(self._context, self._occupancy, demand)
        clock.charge(result := question.solve(seconds))
        if result.placements:
            return self._with_plan(demand, result)
        if result.seconds >= seconds:
            return _undecided(demand, _out_of_time(seconds))
        # Judging is part of reading the snapshot: it is done once, and no gang's time pays for it.
        victims, staying = self._victims(demand.priority)
        most, flag = most_evictions(demand, self._settings)
        question = replace(question, victims=victims, max_evictions=most)
        deadline = Deadline(seconds - result.seconds)

        def search(max_loss: int | None, later: timedelta = timedelta()) -> Result:
            limited = replace(question, max_loss=max_loss, later=later)
            clock.charge(found := limited.solve(deadline.seconds_left))
            clock.charge(found := options.improve(found, limited, deadline.seconds_left))
            return found

        allowance = allowance_of(demand, self._context)
        max_loss = allowance.gpu_minutes()
        if max_loss is not None and total_loss(v.work for v in (*victims, *options.candidates)) <= max_loss:
            max_loss = None
        if (result := search(max_loss)).placements:
            return self._with_plan(demand, result)
        ruled_out = result.plan.verdict is planner.Verdict.IMPOSSIBLE or options.untried
        if ruled_out and max_loss is not None and (result := search(None)).placements:
            unaffordable = appraise(result, allowance, search)
            return Decision(demand, Verdict.SKIPPED, (unaffordable.refusal,), unaffordable=unaffordable)
        if result.plan.verdict is planner.Verdict.UNDECIDED:
            return _undecided(demand, options.untried or _out_of_time(seconds), result.plan.lower_bound)
        detail = f"no plan within --{flag} {most} gives every pod a home"
        obstacles = diagnosis.obstacles(demand, self._occupancy, self._eligibility, staying)
        causes = hopeless or (Refusal(Reason.NO_PLAN, detail), *obstacles)
        return Decision(demand, Verdict.IMPOSSIBLE, (*causes, *options.refusals(), *self._background()))

    def _with_plan(self, demand: Demand, result: Result) -> Decision:
        if result.disruptions and (
            refusal := refuse_unprotected(demand, result, self._context) or self._refuse_rate_limited(result)
        ):
            return Decision(demand, Verdict.SKIPPED, (refusal,))
        return Decision(
            demand,
            Verdict.PLANNED if result.disruptions else Verdict.FITS,
            (*self._remarks(result), *diagnosis.blind_spots(self._context)),
            result.moves,
            result.placements,
            result.plan.lower_bound,
            result.optimal,
            self._apply(demand, result),
            dismissed=result.dismissed,
        )

    def _refuse_rate_limited(self, result: Result) -> Refusal | None:
        rate_limits, needed = self._context.rate_limits, result.disruptions
        if rate_limits.evictions_left is not None and needed > rate_limits.evictions_left:
            left = max(rate_limits.evictions_left, 0)
            detail = f"it takes {needed} evictions, and the hourly budget has {left} left"
            return rate_limits.halt or Refusal(Reason.HOURLY_BUDGET, detail)
        return rate_limits.halt

    def _refuse_outspent(self, demand: Demand) -> Refusal | None:
        if any(pod.uid in self._suspended for pod in demand.running):
            return Refusal(Reason.EARLIER_GANGS, "an earlier plan suspends it")
        for allowance in demand.gang.quotas_left:
            if (earlier := self._charged.get(allowance.name)) and not allowance.covers(
                [*earlier, *demand.pods]
            ):
                return Refusal(Reason.QUOTA, f"the gangs ahead of it use up {allowance.name}")
        return None

    def _victims(self, priority: int) -> tuple[Sequence[Candidate], Mapping[str, Refusal]]:
        if self._judged is None or self._judged[0] != priority:
            left_out = self._context.fit.left_out
            # A pod without a node of its own is nominated, or was put here by an earlier decision.
            pods = (pod for pod in self._occupancy.pods() if pod.node and pod.node not in left_out)
            verdicts = [(pod.uid, self._eligibility.for_gang(pod, priority)) for pod in pods]
            victims = [verdict for _, verdict in verdicts if isinstance(verdict, Candidate)]
            self._judged = priority, victims, {uid: why for uid, why in verdicts if isinstance(why, Refusal)}
        _, victims, staying = self._judged
        victims = [each for each in victims if each.pod.uid not in self._moved] if self._moved else victims
        if self._spent:
            reduced = [(each.pod.uid, self._after_earlier_plans(each)) for each in victims]
            victims = [verdict for _, verdict in reduced if isinstance(verdict, Candidate)]
            staying = staying | {uid: why for uid, why in reduced if isinstance(why, Refusal)}
        return victims, staying

    def _after_earlier_plans(self, victim: Candidate) -> Candidate | Refusal:
        terms = victim.terms
        if not any(limit.name in self._spent for limit in terms.limits):
            return victim
        limits = tuple(
            replace(each, evictions=each.evictions - self._spent[each.name]) for each in terms.limits
        )
        for limit in limits:
            if limit.evictions < 1:
                return Refusal(Reason.EVICTION_LIMIT, f"earlier plans use up the {limit.name}")
        return replace(victim, terms=replace(terms, limits=limits))

    def _remarks(self, result: Result) -> Iterator[Refusal]:
        for move in result.moves:
            if move.victim.dip.is_outage:
                yield Refusal(
                    Reason.ONLY_REPLICA, f"{move.victim.pod.key} is an only replica: it is down meanwhile"
                )
        nodes = {node for _, node in result.placements} | {move.destination for move in result.moves}
        leaving = [pod.key for pod in self._context.state.leaving if pod.node in nodes]
        if leaving:
            yield Refusal(
                Reason.PODS_TERMINATING, f"terminating pods still hold room: {', '.join(leaving[:5])}"
            )

    def _background(self) -> Iterator[Refusal]:
        if self._earlier:
            yield Refusal(Reason.EARLIER_GANGS, f"room was first set aside for {self._earlier} ahead of it")
        yield from diagnosis.closed_nodes(self._context)
        yield from diagnosis.blind_spots(self._context)

    def _apply(self, demand: Demand, result: Result) -> tuple[NodeChange, ...]:
        self._earlier += 1
        for allowance in demand.gang.quotas_left:
            self._charged.setdefault(allowance.name, []).extend(demand.pods)
        occupancy, device = self._occupancy, demand.device
        touched = {node for move in result.moves for node in (move.victim.pod.node, move.destination)}
        touched.update(victim.pod.node for victim in result.dismissed)
        gang = Counter[str]()
        for pod, node in result.placements:
            gang[node] += pod.requests.get(device, 0)
        before = {node: occupancy.free(node, device) for node in sorted(touched.union(gang))}
        self._suspended.update(
            victim.pod.uid for victim in result.dismissed if isinstance(victim.disruption, Suspension)
        )
        for victim in result.victims:
            self._moved.add(victim.pod.uid)
            occupancy.remove(victim.pod)
            lasting = (
                each for each in victim.terms.limits if isinstance(each, ReadyLimit) or not each.per_wave
            )
            self._spent.update(limit.name for limit in lasting)
        for move in result.moves:
            occupancy.add(move.victim.replacement, move.destination)
        for pod, node in result.placements:
            occupancy.add(pod, node)
        totals = {node: occupancy.nodes[node].allocatable.get(device, 0) for node in before}
        return tuple(
            NodeChange(node, total, total - before[node], total - occupancy.free(node, device), gang[node])
            for node, total in totals.items()
        )
