"""Kueue lets its elastic jobs change size, and stops any other that does."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from defrag.kube.objects import LONG_AGO, Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import refuse_deadline
from defrag.workloads.batch import INDEX, Job
from defrag.workloads.elastic import Workers, last_index_first
from defrag.workloads.kueue.objects import GROUP, Workload

_ELASTIC = f"{GROUP}/elastic-job"
_MINIMUM = f"{GROUP}/job-min-parallelism"
"""It asks for partial admission, under which Kueue's webhook refuses any change of size."""
SETTINGS = (_ELASTIC, _MINIMUM)


def is_elastic(job: Resource) -> bool:
    return job.metadata.annotations.get(_ELASTIC) == "true"


def refuse_resizing(job: Resource, snapshot: Snapshot, *, follows: bool = False) -> Refusal | None:
    """Only a job marked elastic is refused. With `follows`, Kueue sees its size even if another owns it."""
    owners = {each.uid for each in snapshot.lineage(job)}
    for workload in snapshot.within(Workload, job.namespace) if is_elastic(job) else ():
        if workload.over or not (owner := workload.controller) or owner.uid not in owners:
            continue
        # Kueue marks the Workload only while its feature gate for elastic jobs is on.
        if not is_elastic(workload) or _MINIMUM in job.metadata.annotations:
            return Refusal(Reason.QUEUE_PLACED, f"Kueue has not admitted {job.ref} as an elastic job")
        if workload.placed_by_topology:
            return Refusal(Reason.QUEUE_PLACED, f"Kueue could keep the nodes that it assigned to {job.ref}")
        if owner.uid != job.uid and not follows:
            return Refusal(Reason.QUEUE_PLACED, f"Kueue would keep all the quota of {owner}")
    return None


def workers(job: Job, snapshot: Snapshot) -> Iterator[Workers]:
    if job.over or not is_elastic(job):
        return
    spec, pods = job.spec, [pod for pod in snapshot.pods_of(job.uid) if pod.live]
    size_fields = {"/spec/parallelism": spec.parallelism}
    if spec.completion_mode == "Indexed" and spec.completions == spec.parallelism:
        size_fields["/spec/completions"] = spec.completions
        order = last_index_first(pods, {pod.uid: pod.metadata.annotations.get(INDEX, "") for pod in pods})
    else:
        order = _least_settled_first(pods) if spec.completion_mode != "Indexed" else ()
    refusal = refuse_resizing(job, snapshot) or refuse_deadline(job, snapshot)
    yield Workers(job, "main", spec.template, pods, 1, size_fields, order, refusal=refusal)


def _least_settled_first(pods: Sequence[Pod]) -> Sequence[Sequence[Pod]]:
    """Sorts as the Job controller does. Where it goes on to compare restarts and ages, we make one batch."""

    def unsettled(pod: Pod) -> tuple[bool, bool, bool, bool, datetime]:
        since = pod.status.condition("Ready").last_transition_time if pod.ready else None
        phase = pod.status.phase
        return pod.pending, phase == "Pending", phase == "Unknown", not pod.ready, since or LONG_AGO

    return [list(batch) for _, batch in groupby(sorted(pods, key=unsettled, reverse=True), key=unsettled)]
