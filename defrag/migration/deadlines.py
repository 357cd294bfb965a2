"""When a wait is given more time, and what it was for once it has run out."""

from datetime import timedelta

from defrag.cluster.snapshot import Snapshot
from defrag.migration.record import MigrationPlan, Phase
from defrag.migration.tracking import lingering_victims, replacement_of
from defrag.reasons import Reason, Refusal


def extended(
    before: MigrationPlan, plan: MigrationPlan, snapshot: Snapshot, allowance: timedelta
) -> MigrationPlan:
    """A pod is not charged for the time that we lost, to an outage or to refused requests."""
    deadline, now = plan.status.deadline, snapshot.now
    for move in plan.spec.moves if plan.status.phase is Phase.MOVING else ():
        was, progress = before.progress(move), plan.progress(move)
        startup = allowance + timedelta(seconds=move.startup_seconds)
        if progress.evicted and not was.evicted:
            deadline = max(deadline, now + timedelta(seconds=move.grace_seconds) + startup)
        elif progress.housed and not was.housed:
            # Only one that was made in good time, or pods that keep failing would put the end off for ever.
            pod = replacement_of(plan, move, snapshot)
            if pod and pod.created + startup <= plan.status.deadline:
                deadline = max(deadline, now + startup)
    return plan.with_status(deadline=deadline)


def timed_out(plan: MigrationPlan, snapshot: Snapshot) -> Refusal:
    awaited = plan.status.message or _awaited(plan, snapshot)
    return Refusal(Reason.TIMED_OUT, f"{plan.status.phase.lower()} took too long: {awaited}")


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
