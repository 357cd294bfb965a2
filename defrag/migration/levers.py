"""Stops pods by changing their job or Workload, and resumes what was suspended.

The write that suspends an object also labels it with the plan, so that none can be forgotten.
"""

from collections.abc import Iterator, Sequence

from defrag import keys
from defrag.disruption.effects import Amend, Dismiss, Evict
from defrag.disruption.methods import shrink_marks
from defrag.disruption.methods.evict import untrack
from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration.record import MigrationPlan, Move, victim_of
from defrag.workloads.registry import find_workers
from defrag.workloads.switches import SWITCHES


def stop(plan: MigrationPlan, due: Sequence[tuple[Move, Pod]], snapshot: Snapshot) -> Iterator[Evict]:
    for target, group in dict.fromkeys((move.through, move.group) for move, _ in due):
        pods = [pod for move, pod in due if (move.through, move.group) == (target, group)]
        if target is None:
            yield from (Evict(pod, untrack(pod, plan.name)) for pod in pods)
        elif (found := snapshot.find(target)) and not group:
            yield Dismiss(pods[0], change=_switch(found, plan.name))
        elif found:
            workers = next(
                each for each in find_workers(snapshot) if each.owner is found and each.name == group
            )
            yield Dismiss(pods[0], change=Amend(found, shrink_marks.shrink(workers, pods, plan.name)))


def is_pulled(plan: MigrationPlan, move: Move, snapshot: Snapshot) -> bool:
    """Then the pod is as good as stopped, although its controller may not have acted yet."""
    if not (move.through and (target := snapshot.find(move.through))):
        return False
    if move.group:
        return (loan := shrink_marks.marks_of(target).get(move.group)) is not None and loan.plan == plan.name
    return target.metadata.labels.get(keys.SUSPENDED_BY) == plan.name


def resume_restarts(plan: MigrationPlan, snapshot: Snapshot) -> Iterator[Amend]:
    """Once all of their old pods are gone. A deadlock's losers wait for the plan's end."""
    restarts = [move for move in plan.spec.moves if move.through and move.destination]
    if not any(plan.progress(move).stopped and victim_of(move, snapshot) for move in restarts):
        pulled = {move.through: None for move in restarts if is_pulled(plan, move, snapshot)}
        yield from (resume(target) for ref in pulled if ref and (target := snapshot.find(ref)))


def resume(target: Resource) -> Amend:
    return _switch(target, None)


def _switch(target: Resource, plan: str | None) -> Amend:
    metadata = {"resourceVersion": target.metadata.resource_version, "labels": {keys.SUSPENDED_BY: plan}}
    return Amend(target, {"metadata": metadata} | SWITCHES[type(target)].patch(suspend=plan is not None))
