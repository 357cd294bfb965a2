"""The protocol is a pure function from a record and an observation to a record and effects.

The reconciler stores the record before it performs the effects, and only if nobody has changed it meanwhile.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from defrag.disruption.effects import Detach, Effect, Evict
from defrag.disruption.kinds import Restart
from defrag.disruption.methods import surge, suspend
from defrag.disruption.methods.evict import retrack
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration import history, notices, reservation, steering
from defrag.migration.admission import admit
from defrag.migration.creation import with_barred, with_untainted
from defrag.migration.deadlines import awaiting_first_pods, extended, timed_out
from defrag.migration.demand import fate_of_gang, find_demand
from defrag.migration.record import (
    MigrationPlan,
    Phase,
    Review,
    Success,
    victim_of,
    wave_deadline,
)
from defrag.migration.tracking import replacement_of, track
from defrag.migration.validate import Holds, NotYet, RoomAlready, leaves_room, validate
from defrag.migration.wave import SETTLE, Wave
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.cluster_state import ClusterState
from defrag.state.context import Context
from defrag.state.demand import Demand

FENCE_PATIENCE = timedelta(seconds=45)
"""A policy that was just installed is inert for a while."""
_LATE_BINDINGS = timedelta(seconds=10)

Step = tuple[MigrationPlan, list[Effect]]


@dataclass(frozen=True)
class Observation:
    state: ClusterState
    others: Sequence[MigrationPlan] = ()
    fence_works: bool = True
    refused: Refusal | None = None
    """An effect failed in a way that trying again will not mend."""
    blind: Refusal | None = None
    """A watch is broken, so the state may be far behind."""


def step(plan: MigrationPlan, seen: Observation, settings: Settings) -> Step:
    if plan.status.phase is Phase.RELEASING:
        return _release(plan, seen.state.snapshot)
    return _Step(plan, seen, settings).take()


def needs_fresh_look(before: MigrationPlan, after: MigrationPlan, effects: Sequence[Effect]) -> bool:
    """True if the step cannot be undone, and so must not rest on watches that may lag."""
    gives_up = after.status.reason not in (before.status.reason, Reason.GANG_STARTED)
    # An eviction that was sent may have gone through, and its replacement must then still be steered.
    sent = (m for m in before.spec.moves if before.progress(m).requested and before.progress(m).steered)
    lets_go = any(not after.progress(move).steered for move in sent)
    evicts = any(isinstance(effect, Evict | Detach) for effect in effects)
    return gives_up or lets_go or evicts or before.status.phase is Phase.RELEASING


def _release(plan: MigrationPlan, snapshot: Snapshot) -> Step:
    victims = filter(None, (victim_of(move, snapshot) for move in plan.spec.moves))
    noticed = (pod for pod in victims if notices.evict_after(plan, pod))
    marks = [*_tend_surges(plan, snapshot), *notices.withdraw(noticed, ()), *reservation.mark(plan, snapshot)]
    return (plan, marks) if marks else (plan.closed(snapshot.now), [])


def _tend_surges(plan: MigrationPlan, snapshot: Snapshot) -> Iterator[Effect]:
    """A replacement is expendable until its victim stops. Once no eviction is to come, that is given back."""
    for move in (move for move in plan.spec.moves if plan.progress(move).detaching):
        victim, replacement = victim_of(move, snapshot), replacement_of(plan, move, snapshot)
        if replacement:
            yield from surge.mark_expendable(replacement, bool(victim and victim.live))
        if victim and victim.detached_by == plan.name and not plan.may_evict:
            yield from surge.reattach([victim])


class _Step:
    def __init__(self, plan: MigrationPlan, seen: Observation, settings: Settings) -> None:
        snapshot, began = seen.state.snapshot, plan.status.started_at
        self.seen, self.snapshot, self.now, self.settings = seen, snapshot, snapshot.now, settings
        self.others = [each for each in seen.others if (each.status.finished_at or self.now) > began]
        """These plans have run at the same time as this one."""
        self.plan = extended(plan, track(plan, snapshot, self.others), snapshot, settings.startup_allowance)
        fenced = plan.spec.fenced and seen.fence_works
        self.context = Context(seen.state, settings, fenced, plan.nodes, plan.spec.gang_key)
        self.demand = find_demand(self.plan, self.context, self.others)
        self.evictions: list[Effect] = []
        self.notices: list[Effect] = []

    def take(self) -> Step:
        if self.plan.status.phase is not Phase.UNWINDING and (why := self.seen.refused or self._advance()):
            self._end(why)
        status = self.plan.status
        late = self.now >= status.deadline
        if status.phase is Phase.UNWINDING:
            # A steered replacement whose home has closed may yet be bound to another suitable node.
            helped = (
                m for m in self.plan.unhoused() if m.name_stem or not self.context.refuse_node(m.destination)
            )
            # If it evicted nobody, its fence could keep another plan's replacement from the same home.
            if late or self.seen.refused or not (self.plan.began_evicting and any(helped)):
                return self._stop_holding(), []
        elif late and not self.evictions:
            why = timed_out(self.plan, self.snapshot)
            return self.plan.with_status(message="").releasing(why), []
        plan, effects = steering.steer(self.plan, self._passes(), self.context)
        effects += (*self._resumptions(), *_tend_surges(plan, self.snapshot))
        if not self.evictions:
            victims = (self.snapshot.get(Pod, move.pod.name, move.pod.namespace) for move in plan.spec.moves)
            effects += retrack(filter(None, victims))
        return plan, [*self.evictions, *self.notices, *effects, *reservation.mark(plan, self.snapshot)]

    def _end(self, why: Success | Refusal) -> None:
        """The fence stays up for late bindings, since a kubelet fails a pod that overfills its node."""
        plan, status = self.plan, self.plan.status
        if (
            isinstance(why, Success)
            and self.now < status.deadline
            and steering.has_late_rivals(plan, self.context)
        ):
            filled_at = None if plan.unhoused() else status.filled_at or self.now
            self._update(filled_at=filled_at)
            if filled_at is None or self.now < filled_at + _LATE_BINDINGS:
                return
        self.plan = self.plan.unwinding(why)

    def _stop_holding(self) -> MigrationPlan:
        plan = self.plan.with_status(phase=Phase.RELEASING, fence={}, steered={})
        homeless = [f"{move.pod.namespace}/{move.pod.name}" for move in plan.unhoused()]
        if homeless and plan.began_evicting:
            message = f"{plan.status.message}, but the replacement of {', '.join(homeless)} has no node"
            started = plan.status.reason == Reason.GANG_STARTED
            return plan.with_status(
                reason=Reason.NOT_REPLACED if started else plan.status.reason, message=message
            )
        return plan

    def _advance(self) -> Success | Refusal | None:
        """Moves the record on, or returns how the plan ends."""
        if not self.plan.began_evicting and (senior := next(filter(self._comes_first, self.others), None)):
            return Refusal(Reason.NOT_NEEDED, f"plan {senior.name} has its gang or one of its nodes")
        self.plan = with_untainted(self.plan, self.context)
        if not self.demand:
            return fate_of_gang(self.plan, self.context)
        # A surge's home matters for as long as the pod that it replaces could still be kept.
        moves = ((move, self.plan.progress(move)) for move in self.plan.spec.moves)
        unfinished = [
            node
            for move, progress in moves
            if not progress.housed or (progress.detached and not progress.stopped)
            for node in (move.destination, progress.landed_on if progress.detached else "")
        ]
        for node in (*self.plan.slot, *filter(None, unfinished)):
            if refusal := self.context.refuse_node(node):
                return refusal
        if isinstance(barred := with_barred(self.plan, self.demand, self.context, self.others), Refusal):
            return barred
        self.plan = barred
        if self.plan.status.phase is Phase.ADMITTING:
            return self._admit(self.demand)
        nodes = filter(None, (self.snapshot.get(Node, name) for name in self.plan.nodes))
        if not all(reservation.is_secured(self.plan, node) for node in nodes):
            self._update(phase=Phase.RESERVING)
        elif self.plan.status.phase is Phase.RESERVING:
            self._update(phase=Phase.MOVING, not_before=self.now + SETTLE)
        else:
            return self._move(self.demand)
        return None

    def _comes_first(self, other: MigrationPlan) -> bool:
        """Plans overlap only if one was made before its maker had seen the other."""
        held = reservation.held_nodes(other)
        overlaps = other.spec.gang_key == self.plan.spec.gang_key or not set(held).isdisjoint(self.plan.nodes)
        return bool(held) and overlaps and (other.began_evicting or other.seniority < self.plan.seniority)

    def _move(self, demand: Demand) -> Success | Refusal | None:
        plan, wave = self.plan, self.plan.status.wave
        moves = [move for move in plan.spec.moves if move.wave == wave]
        if not all(plan.progress(move).stopped for move in moves):
            return (
                self._evict(demand) if self.now >= plan.status.not_before and self._fence_is_known() else None
            )
        if all(move.wave <= wave for move in plan.spec.moves):
            self._update(phase=Phase.ADMITTING, review=Review.NONE)
            return self._admit(demand)
        if all(plan.progress(move).done for move in moves):
            deadline = wave_deadline(plan.spec.moves, wave + 1, self.now, self.settings)
            self._update(wave=wave + 1, deadline=deadline, review=Review.NONE)
        return None

    def _fence_is_known(self) -> bool:
        """True if it works, or has been down for so long that the plan must be validated without it."""
        if self.seen.fence_works or not self.plan.spec.fenced:
            self._update(fence_down_since=None)
            return True
        if (since := self.plan.status.fence_down_since) is None:
            self._update(fence_down_since=self.now, deadline=self.plan.status.deadline + FENCE_PATIENCE)
        return since is not None and self.now - since >= FENCE_PATIENCE

    def _evict(self, demand: Demand) -> Refusal | None:
        if not (self.plan.status.evictions or self.settings.is_in_window(self.now)):
            return Refusal(Reason.OUTSIDE_WINDOW, "the maintenance window closed before the first eviction")
        if not self.plan.began_evicting and (refusal := self._refuse_excess()):
            return refusal
        blind = self.seen.blind
        match NotYet(blind) if blind else validate(self.plan, demand, self.context, self.others):
            case Refusal() as refusal:
                return refusal
            case NotYet(why):
                self.plan = self.plan.standing_down().with_status(message=why.detail)
            case RoomAlready():
                self.plan = self.plan.sparing(Phase.ADMITTING).with_status(message="")
            case Holds(victims):
                wave = Wave(self.plan, demand, self.context, victims)
                wave.advance()
                self.plan, self.evictions, self.notices = wave.plan, wave.stops, wave.notices
        return None

    def _refuse_excess(self) -> Refusal | None:
        """Planning keeps to these limits too, but may not have seen the last plans of an earlier leader."""
        begun, settings = [other for other in self.seen.others if other.began_evicting], self.settings
        if sum(other.goes_on for other in begun) >= settings.max_plans:
            return Refusal(Reason.NOT_NEEDED, "--max-plans other plans are already evicting")
        if history.evictions_committed([*begun, self.plan], self.now) > settings.max_evictions_per_hour:
            return Refusal(Reason.HOURLY_BUDGET, "other plans have used up the hourly budget")
        return None

    def _resumptions(self) -> Iterator[Effect]:
        """A restarted gang is resumed once all the old pods are gone, a suspended one at the end."""
        plan, snapshot = self.plan, self.snapshot
        restarts = [(m, kind.through) for m in plan.spec.moves if isinstance(kind := m.disruption, Restart)]
        if not any(plan.progress(move).stopped and victim_of(move, snapshot) for move, _ in restarts):
            for target in filter(None, map(snapshot.find, dict.fromkeys(through for _, through in restarts))):
                if suspend.suspended_by(target) == plan.name:
                    yield suspend.undo(target)

    def _admit(self, demand: Demand) -> Success | Refusal | None:
        if not isinstance(outcome := admit(self.plan, demand, self.context, self.others), MigrationPlan):
            return outcome
        self.plan = awaiting_first_pods(outcome, demand, self.now, self.settings.startup_allowance)
        return None

    def _passes(self) -> list[steering.Pass]:
        plan, context = self.plan, self.context
        passes = [*steering.replacement_passes(plan, context), *steering.promised_passes(context)]
        if self.demand and plan.status.phase is not Phase.UNWINDING:
            passes += steering.gang_passes(plan, self.demand, context)
            daemons = [(each.pod, each.nodes[0]) for each in steering.pending_daemons(plan, context)]
            if daemons and leaves_room(plan, self.demand, context, daemons):
                passes += (steering.Pass(pod, [node]) for pod, node in daemons)
        return passes

    def _update(self, **changes: object) -> None:
        self.plan = self.plan.with_status(**changes)
