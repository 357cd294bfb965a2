"""Decides when a wait gets more time, and says what it was for once it has run out."""

from datetime import datetime, timedelta

from defrag.disruption.kinds import Restart
from defrag.disruption.startup import startup_seconds
from defrag.kube.snapshot import Snapshot
from defrag.migration.notices import evict_after
from defrag.migration.record import MigrationPlan, Move, Phase, Review, victim_of
from defrag.migration.tracking import lingering_victims, replacement_of
from defrag.reasons import Reason, Refusal
from defrag.state.demand import Demand

_ENDPOINTS_LAG = timedelta(seconds=1)
_LONGEST_REST = timedelta(seconds=2)
"""Steering must be renewed, and deadlines extended, well before they run out."""


def extended(
    before: MigrationPlan, plan: MigrationPlan, snapshot: Snapshot, allowance: timedelta
) -> MigrationPlan:
    """A pod is not charged for the time that we lost, to an outage or to refused requests."""
    deadline, now = plan.status.deadline, snapshot.now
    for move in plan.spec.moves if plan.status.phase is Phase.MOVING else _awaited_restarts(plan):
        was, progress = before.progress(move), plan.progress(move)
        if progress.evicted and not was.evicted:
            waits = timedelta(seconds=move.grace_seconds + move.back_off_seconds)
            deadline = max(deadline, now + waits + allowance)
        if progress.ready_since and not was.ready_since:
            # Counted from the end of its patience at the latest, so that a pod that flaps gains nothing.
            patience = (progress.landed_at or plan.status.started_at) + timedelta(
                seconds=move.startup_seconds
            )
            notice = max(each.notice_seconds for each in plan.spec.moves if each.wave == move.wave)
            waits = timedelta(seconds=move.min_ready_seconds + notice)
            deadline = max(deadline, min(now, patience + allowance) + waits + allowance)
        if progress.landed_at and not progress.done:
            deadline = max(deadline, progress.landed_at + allowance)
            # A little at a time, so that the probes' patience is spent on nothing but a pod that is starting.
            if deadline - now < allowance / 2 and _is_starting(plan, move, snapshot):
                patience = progress.landed_at + allowance + timedelta(seconds=move.startup_seconds)
                deadline = max(deadline, min(patience, now + allowance))
    return plan.with_status(deadline=deadline)


def _awaited_restarts(plan: MigrationPlan) -> list[Move]:
    """A restarted gang may make its other pods only once the first are Ready."""
    restarted = {move.workload for move in plan.unhoused() if isinstance(move.disruption, Restart)}
    return [move for move in plan.spec.moves if move.workload in restarted]


def awaiting_first_pods(
    plan: MigrationPlan, demand: Demand, now: datetime, allowance: timedelta
) -> MigrationPlan:
    """The room of the pods that follow a gang's first is held for as long as those may take to be Ready."""
    deadline = plan.status.deadline
    if demand.gang.not_created and deadline - now < allowance / 2:
        # Pods that are made during the plan do not count, or a gang that keeps failing could hold it forever.
        for pod in demand.running:
            if pod.created <= plan.status.started_at and not pod.has_restarted:
                left = pod.started - now + timedelta(seconds=startup_seconds(pod, pod)) + allowance
                deadline = max(deadline, now + min(left, allowance))
    return plan.with_status(deadline=deadline)


def _is_starting(plan: MigrationPlan, move: Move, snapshot: Snapshot) -> bool:
    pod = replacement_of(plan, move, snapshot)
    return pod is not None and not pod.ready and not pod.has_restarted


def available_at(plan: MigrationPlan, move: Move) -> datetime | None:
    """By this time a surge's replacement has passed its `minReadySeconds`, and has clients."""
    since = plan.progress(move).ready_since
    return since and since + timedelta(seconds=move.min_ready_seconds) + _ENDPOINTS_LAG


def next_moment(plan: MigrationPlan, snapshot: Snapshot) -> datetime:
    """Returns when the plan needs a step even if nothing in the cluster changes."""
    victims = filter(None, (victim_of(move, snapshot) for move in plan.spec.moves))
    moments = (plan.status.not_before, plan.status.deadline, *(evict_after(plan, pod) for pod in victims))
    moments += tuple(available_at(plan, move) for move in plan.spec.moves)
    return min([snapshot.now + _LONGEST_REST, *(each for each in moments if each and each > snapshot.now)])


def timed_out(plan: MigrationPlan, snapshot: Snapshot) -> Refusal:
    awaited = plan.status.message or _awaited(plan, snapshot)
    reason = Reason.TIME_LIMIT if plan.status.review is Review.REQUESTED else Reason.TIMED_OUT
    return Refusal(reason, f"{plan.status.phase.lower()} took too long: {awaited}")


def _awaited(plan: MigrationPlan, snapshot: Snapshot) -> str:
    if victims := lingering_victims(plan, snapshot):
        return f"{victims[0].key} has not stopped"
    admitting = plan.status.phase is Phase.ADMITTING
    for move in plan.spec.moves:
        progress, name = plan.progress(move), f"{move.pod.namespace}/{move.pod.name}"
        if progress.requested and not progress.stopped:
            return f"the eviction of {name} was not accepted"
        if progress.stopped and not (progress.housed if admitting else progress.done):
            return f"the replacement of {name} is not {'Ready' if progress.housed else 'bound'}"
    return "the gang is not bound" if admitting else "the nodes are not reserved"
