"""The adapters for job controllers share these helpers."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from defrag.kube.objects import Kind, Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads import groups
from defrag.workloads.batch import Job

Domains = Callable[[str], Mapping[str, str]]


def domains(snapshot: Snapshot) -> Domains:
    """Returns a function from a label to its value on each node. Gangs that name one label share a result."""

    @cache
    def by_node(label: str) -> Mapping[str, str]:
        return groups.domains(snapshot, [label], 1)

    return by_node


def hold_of(
    job: Resource, stopped: bool, members: Sequence[Pod], not_created: Sequence[Pod]
) -> Refusal | None:
    """Returns what a job waits for, if not room. A suspended one without pods is left to its queue."""
    if stopped and any(pod.live for pod in members):
        return Refusal(Reason.NOT_REPLACED, f"{job.ref} is suspended or has ended")
    if not_created and not any(pod.pending for pod in members):
        # Its pods may never be Ready, and then room for the rest would be wasted.
        return Refusal(Reason.GATED, f"{job.ref} makes its other pods once the first are Ready")
    return None


def refuse_overdue(size: int, overdue: int) -> Refusal | None:
    """Pods that come in stages are late for a moment after each. A plan holds their room, but none starts."""
    detail = f"{overdue} of its {size} pods should have been made by now"
    return Refusal(Reason.MISSING_MEMBERS, detail) if overdue else None


def jobs_by_owner(snapshot: Snapshot, kind: Kind) -> Mapping[str, Sequence[Job]]:
    """Maps the UID of each object of this kind to the batch Jobs that it controls."""
    jobs = defaultdict(list)
    for job in snapshot.all(Job):
        if (owner := job.controller) and owner.is_a(kind):
            jobs[owner.uid].append(job)
    return jobs
