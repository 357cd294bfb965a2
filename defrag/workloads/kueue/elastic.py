"""Kueue's elastic Jobs. Kueue stops any other job of its own that changes size."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from defrag.cluster.objects import LONG_AGO, Resource
from defrag.cluster.pods import Pod
from defrag.cluster.snapshot import Snapshot
from defrag.workloads.batch import INDEX, Job
from defrag.workloads.elastic import Workers, last_index_first
from defrag.workloads.kueue.objects import GROUP

_ELASTIC = f"{GROUP}/elastic-job"
_MINIMUM = f"{GROUP}/job-min-parallelism"


def is_elastic(job: Resource) -> bool:
    return job.metadata.annotations.get(_ELASTIC) == "true"


def workers(snapshot: Snapshot) -> Iterator[Workers]:
    for job in filter(is_elastic, snapshot.all(Job)):
        spec, pods = job.spec, [pod for pod in snapshot.pods_of(job.uid) if pod.live]
        dials = {"/spec/parallelism": spec.parallelism}
        if spec.completion_mode == "Indexed" and spec.completions == spec.parallelism:
            dials["/spec/completions"] = spec.completions
            order = last_index_first(pods, {pod.uid: pod.metadata.annotations.get(INDEX, "") for pod in pods})
        else:
            order = _least_settled_first(pods) if spec.completion_mode != "Indexed" else ()
        least = job.metadata.annotations.get(_MINIMUM, "1")
        minimum = max(int(least), 1) if least.isdecimal() and len(least) < 10 else spec.parallelism
        yield Workers(job, "main", spec.template, pods, minimum, dials, order)


def _least_settled_first(pods: Sequence[Pod]) -> Sequence[Sequence[Pod]]:
    """The Job controller's order. Where it goes on to compare restarts and ages, we make one batch."""

    def unsettled(pod: Pod) -> tuple[bool, bool, bool, datetime]:
        since = pod.status.condition("Ready").last_transition_time if pod.ready else None
        return pod.pending, pod.status.phase == "Pending", not pod.ready, since or LONG_AGO

    return [list(batch) for _, batch in groupby(sorted(pods, key=unsettled, reverse=True), key=unsettled)]
