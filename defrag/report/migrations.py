"""Adds up what the recorded migrations cost, and what they brought."""

from collections.abc import Sequence
from dataclasses import dataclass

from defrag.kube.snapshot import Snapshot
from defrag.migration.record import MigrationPlan, Outcome


@dataclass(frozen=True)
class Account:
    gangs_started: int
    evictions: int
    lost_gpu_minutes: int
    """It is an upper bound: each victim is taken to stop just before its next checkpoint."""
    unpriced: int
    """The loss of this many evictions is not on record, and so not in `lost_gpu_minutes`."""


def recent(snapshot: Snapshot) -> list[MigrationPlan]:
    """The latest comes first. A plan without moves is the fence's probe, and is left out."""
    plans = (plan for plan in snapshot.all(MigrationPlan) if plan.spec.moves)
    return sorted(plans, key=lambda plan: plan.status.started_at, reverse=True)


def account(plans: Sequence[MigrationPlan]) -> Account:
    losses = [
        lost
        for plan in plans
        for move in plan.spec.moves
        if (progress := plan.status.progress.get(move.pod.uid)) and progress.evicted
        if (lost := plan.lost_gpu_minutes(move)) is not None
    ]
    evictions = sum(plan.status.evictions for plan in plans)
    started = sum(plan.outcome is Outcome.SUCCEEDED for plan in plans)
    return Account(started, evictions, sum(losses), max(evictions - len(losses), 0))
