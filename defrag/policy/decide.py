"""Decides for each waiting gang in turn, on the cluster as the earlier decisions leave it."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

import planner
from defrag.cluster.pods import Pod
from defrag.policy import diagnosis
from defrag.policy.availability import ReadyLimit
from defrag.policy.decision import Decision, NodeChange, Verdict
from defrag.policy.loss import allowance_of, total_loss
from defrag.policy.problem import Answer, Question
from defrag.policy.protection import refuse_unprotected
from defrag.policy.situation import Situation, keep_promises
from defrag.policy.timeshare import Timeshare
from defrag.policy.victims import Judge, Victim
from defrag.policy.waiting import Waiting, refuse_brief, refuse_held
from defrag.policy.worth import appraise
from defrag.policy.yielding.options import Options
from defrag.reasons import Reason, Refusal
from defrag.settings import spoken
from planner.deadline import Deadline

_MAY_HIDE_DEADLOCK = (Reason.QUOTA, Reason.GATED)


def decide(
    situation: Situation, queue: Sequence[Waiting], clock: Timeshare | None = None
) -> Iterator[Decision]:
    decider, clock = _Decider(situation), clock or Timeshare(situation.settings)
    for position, waiting in enumerate(queue):
        started = time.monotonic()
        decision = decider.decide(waiting, clock, behind=len(queue) - position - 1)
        yield replace(
            decision, reasons=tuple(dict.fromkeys(decision.reasons)), seconds=time.monotonic() - started
        )


def _undecided(waiting: Waiting, why: Refusal, lower_bound: int = 0) -> Decision:
    return Decision(waiting, Verdict.UNDECIDED, (why,), lower_bound=lower_bound)


def _out_of_time(seconds: float) -> Refusal:
    detail = f"no plan was found, and none ruled out, in {spoken(timedelta(seconds=seconds))}"
    return Refusal(Reason.TIME_LIMIT, detail)


class _Decider:
    def __init__(self, situation: Situation) -> None:
        self._situation, self._settings = situation, situation.settings
        self._occupancy = situation.settled.copy()
        self._judge = Judge(situation)
        self._spent = Counter[str]()
        self._charged: dict[str, list[Pod]] = {}
        self._judged: tuple[int, list[Victim], dict[str, Refusal]] | None = None
        self._moved: set[str] = set()
        self._suspended: set[str] = set()
        self._earlier = 0

    def decide(self, waiting: Waiting, clock: Timeshare, behind: int) -> Decision:
        for promise in waiting.gang.promises:
            self._occupancy.remove(promise.pod)
        decision = self._decide(waiting, clock, behind)
        if not decision.placements:
            keep_promises(waiting.gang, self._occupancy)
        if not (doubt := diagnosis.doubt(decision, self._situation)):
            return decision
        verdict = Verdict.PLANNED if decision.moves or decision.dismissed else Verdict.UNDECIDED
        return replace(
            decision, verdict=verdict, reasons=(*decision.reasons, doubt), lower_bound=0, optimal=False
        )

    def _decide(self, waiting: Waiting, clock: Timeshare, behind: int) -> Decision:
        situation = self._situation
        held = refuse_held(waiting, situation) or self._refuse_outspent(waiting)
        if (
            held
            and held.reason in _MAY_HIDE_DEADLOCK
            and (deadlock := diagnosis.refuse_deadlocked(waiting, situation))
        ):
            return Decision(waiting, Verdict.IMPOSSIBLE, (deadlock, held))
        if (
            refusal := held
            or refuse_brief(waiting, situation)
            or situation.brakes.backed_off.get(waiting.identity)
        ):
            return Decision(waiting, Verdict.SKIPPED, (refusal,))
        options = Options(waiting, self._judge, self._moved)
        hopeless = diagnosis.refuse_hopeless(waiting, situation, self._occupancy)
        freed = options.most_freed
        if hopeless and (not freed or diagnosis.refuse_hopeless(waiting, situation, self._occupancy, freed)):
            return Decision(
                waiting, Verdict.IMPOSSIBLE, (*hopeless, *options.refusals(), *self._background())
            )
        decision = self._plan(waiting, options, hopeless, clock, behind)
        return replace(decision, beyond_moves=next(iter(hopeless), None))

    def _plan(
        self, waiting: Waiting, options: Options, hopeless: Sequence[Refusal], clock: Timeshare, behind: int
    ) -> Decision:
        if not (seconds := clock.share(waiting.key, behind)):
            spent = Refusal(Reason.TIME_LIMIT, "the gangs ahead of it used up --cycle-time-limit")
            return Decision(waiting, Verdict.UNDECIDED, (spent,))
        question = Question(self._situation, self._occupancy, waiting)
        clock.charge(answer := question.answer(seconds))
        if answer.placements:
            return self._with_plan(waiting, answer)
        if answer.seconds >= seconds:
            return _undecided(waiting, _out_of_time(seconds))
        # Judging is part of reading the snapshot: it is done once, and no gang's time pays for it.
        victims, staying = self._victims(waiting.priority)
        question = replace(question, victims=victims, max_evictions=self._settings.max_evictions)
        deadline = Deadline(seconds - answer.seconds)

        def search(max_loss: int | None, later: timedelta = timedelta()) -> Answer:
            limited = replace(question, max_loss=max_loss, later=later)
            clock.charge(found := limited.answer(deadline.seconds_left))
            clock.charge(found := options.improve(found, limited, deadline.seconds_left))
            return found

        allowance = allowance_of(waiting, self._situation)
        max_loss = allowance.gpu_minutes()
        if max_loss is not None and total_loss(v.work for v in (*victims, *options.candidates)) <= max_loss:
            max_loss = None
        if (answer := search(max_loss)).placements:
            return self._with_plan(waiting, answer)
        ruled_out = answer.plan.verdict is planner.Verdict.IMPOSSIBLE or options.untried
        if ruled_out and max_loss is not None and (answer := search(None)).placements:
            unaffordable = appraise(answer, allowance, search)
            return Decision(waiting, Verdict.SKIPPED, (unaffordable.refusal,), unaffordable=unaffordable)
        if answer.plan.verdict is planner.Verdict.UNDECIDED:
            return _undecided(waiting, options.untried or _out_of_time(seconds), answer.plan.lower_bound)
        detail = f"no plan within --max-evictions {self._settings.max_evictions} gives every pod a home"
        obstacles = diagnosis.obstacles(waiting, self._occupancy, self._judge, staying)
        causes = hopeless or (Refusal(Reason.NO_PLAN, detail), *obstacles)
        return Decision(waiting, Verdict.IMPOSSIBLE, (*causes, *options.refusals(), *self._background()))

    def _with_plan(self, waiting: Waiting, answer: Answer) -> Decision:
        if answer.disruptions and (
            refusal := refuse_unprotected(waiting, answer, self._situation) or self._braked(answer)
        ):
            return Decision(waiting, Verdict.SKIPPED, (refusal,))
        return Decision(
            waiting,
            Verdict.PLANNED if answer.disruptions else Verdict.FITS,
            (*self._remarks(answer), *diagnosis.blind_spots(self._situation)),
            answer.moves,
            answer.placements,
            answer.plan.lower_bound,
            answer.optimal,
            self._apply(waiting, answer),
            dismissed=answer.dismissed,
        )

    def _braked(self, answer: Answer) -> Refusal | None:
        brakes, needed = self._situation.brakes, answer.disruptions
        if brakes.evictions_left is not None and needed > brakes.evictions_left:
            detail = (
                f"it takes {needed} evictions, and the hourly budget has {max(brakes.evictions_left, 0)} left"
            )
            return brakes.halt or Refusal(Reason.HOURLY_BUDGET, detail)
        return brakes.halt

    def _refuse_outspent(self, waiting: Waiting) -> Refusal | None:
        if any(pod.uid in self._suspended for pod in waiting.running):
            return Refusal(Reason.EARLIER_GANGS, "an earlier plan suspends it")
        for allowance in waiting.gang.allowances:
            if (earlier := self._charged.get(allowance.name)) and not allowance.covers(
                [*earlier, *waiting.pods]
            ):
                return Refusal(Reason.QUOTA, f"the gangs ahead of it use up {allowance.name}")
        return None

    def _victims(self, priority: int) -> tuple[Sequence[Victim], Mapping[str, Refusal]]:
        if self._judged is None or self._judged[0] != priority:
            left_out = self._situation.fit.left_out
            # A pod without a node of its own is nominated, or was put here by an earlier decision.
            pods = (pod for pod in self._occupancy.pods() if pod.node and pod.node not in left_out)
            verdicts = [(pod.uid, self._judge.for_gang(pod, priority)) for pod in pods]
            victims = [verdict for _, verdict in verdicts if isinstance(verdict, Victim)]
            self._judged = priority, victims, {uid: why for uid, why in verdicts if isinstance(why, Refusal)}
        _, victims, staying = self._judged
        victims = [each for each in victims if each.pod.uid not in self._moved] if self._moved else victims
        if self._spent:
            reduced = [(each.pod.uid, self._after_earlier_plans(each)) for each in victims]
            victims = [verdict for _, verdict in reduced if isinstance(verdict, Victim)]
            staying = staying | {uid: why for uid, why in reduced if isinstance(why, Refusal)}
        return victims, staying

    def _after_earlier_plans(self, victim: Victim) -> Victim | Refusal:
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

    def _remarks(self, answer: Answer) -> Iterator[Refusal]:
        for move in answer.moves:
            if move.victim.dip.is_outage:
                yield Refusal(
                    Reason.ONLY_REPLICA, f"{move.victim.pod.key} is an only replica: it is down meanwhile"
                )
        nodes = {node for _, node in answer.placements} | {move.destination for move in answer.moves}
        leaving = [pod.key for pod in self._situation.leaving if pod.node in nodes]
        if leaving:
            yield Refusal(
                Reason.PODS_TERMINATING, f"terminating pods still hold room: {', '.join(leaving[:5])}"
            )

    def _background(self) -> Iterator[Refusal]:
        if self._earlier:
            yield Refusal(Reason.EARLIER_GANGS, f"room was first set aside for {self._earlier} ahead of it")
        yield from diagnosis.closed_nodes(self._situation)
        yield from diagnosis.blind_spots(self._situation)

    def _apply(self, waiting: Waiting, answer: Answer) -> tuple[NodeChange, ...]:
        self._earlier += 1
        for allowance in waiting.gang.allowances:
            self._charged.setdefault(allowance.name, []).extend(waiting.pods)
        occupancy, device = self._occupancy, waiting.device
        touched = {node for move in answer.moves for node in (move.victim.pod.node, move.destination)}
        touched.update(victim.pod.node for victim in answer.dismissed)
        gang = Counter[str]()
        for pod, node in answer.placements:
            gang[node] += pod.requests.get(device, 0)
        before = {node: occupancy.free(node, device) for node in sorted(touched.union(gang))}
        self._suspended.update(victim.pod.uid for victim in answer.dismissed if not victim.workers)
        for victim in answer.victims:
            self._moved.add(victim.pod.uid)
            occupancy.remove(victim.pod)
            lasting = (
                each for each in victim.terms.limits if isinstance(each, ReadyLimit) or not each.per_wave
            )
            self._spent.update(limit.name for limit in lasting)
        for move in answer.moves:
            occupancy.add(move.victim.replacement, move.destination)
        for pod, node in answer.placements:
            occupancy.add(pod, node)
        totals = {node: occupancy.nodes[node].allocatable.get(device, 0) for node in before}
        return tuple(
            NodeChange(node, total, total - before[node], total - occupancy.free(node, device), gang[node])
            for node, total in totals.items()
        )
