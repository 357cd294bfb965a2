"""Finds the marks that no live plan owns: on nodes, on suspended jobs and on pods."""

from collections.abc import Collection, Iterable, Iterator

from defrag.disruption.effects import Amend, MarkNode, MarkPod
from defrag.disruption.methods import evict, surge, suspend
from defrag.kube.nodes import Node
from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration import notices, reservation
from defrag.migration.record import MigrationPlan
from defrag.workloads.registry import SWITCHES
from defrag.workloads.switches import awaited_pods

Undo = MarkNode | MarkPod | Amend


def live(plans: Iterable[MigrationPlan]) -> set[str]:
    """Read the plans after the marks: a plan is recorded before it marks anything."""
    return {plan.name for plan in plans if reservation.held_nodes(plan)}


def leftovers(snapshot: Snapshot, live_plans: Collection[str]) -> Iterator[Undo]:
    yield from reservation.sweep(snapshot.all(Node), live_plans)
    yield from evict.retrack(snapshot.all(Pod), live_plans)
    yield from surge.reattach(snapshot.all(Pod), live_plans)
    yield from notices.withdraw(snapshot.all(Pod), live_plans)
    yield from (suspend.undo(job) for job, pods in suspended(snapshot, live_plans) if not pods)


def suspended(snapshot: Snapshot, live_plans: Collection[str]) -> Iterator[tuple[Resource, list[Pod]]]:
    """Yields each object that is due to be resumed, with the pods that must first be gone."""
    for job in (each for kind in SWITCHES for each in snapshot.all(kind)):
        if suspend.suspended_by(job) not in (None, *live_plans):
            yield job, awaited_pods(job, snapshot)
