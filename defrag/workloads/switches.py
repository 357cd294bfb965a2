"""How a whole gang is suspended and resumed: through Kueue if that admitted it, else through its job."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

from defrag.kube.objects import Resource
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads import batch, jobset, kubeflow, ray
from defrag.workloads.adapter import Gang
from defrag.workloads.kueue.objects import Workload


@dataclass(frozen=True)
class Switch:
    field: tuple[str, ...]
    suspended: bool = True
    """Its value while the gang is stopped."""

    def patch(self, suspend: bool) -> dict[str, Any]:
        *parents, name = self.field
        value: dict[str, Any] = {name: self.suspended == suspend}
        return reduce(lambda inner, key: {key: inner}, reversed(parents), value)


# Not a Volcano Job, which counts a resumption as a retry, nor a RayJob, which would submit its job again.
SWITCHES: dict[type[Resource], Switch] = {
    Workload: Switch(("spec", "active"), suspended=False),
    **dict.fromkeys(
        (batch.Job, jobset.JobSet, kubeflow.TrainJob, ray.RayCluster), Switch(("spec", "suspend"))
    ),
    **dict.fromkeys(kubeflow.TRAINING_JOBS, Switch(("spec", "runPolicy", "suspend"))),
}


def switch_of(gang: Gang, snapshot: Snapshot) -> Resource | Refusal:
    """The one object that stops all of its pods."""
    job = snapshot.find(gang.ref)
    if not job or type(job) not in SWITCHES or isinstance(job, Workload):
        return Refusal(Reason.GANG_MEMBER, f"we know no way to suspend {gang.ref} and resume it")
    for pod in gang.members:
        if pod.live and not any(each is job for each in snapshot.lineage(pod)):
            return Refusal(Reason.GANG_MEMBER, f"suspending {gang.ref} would not stop its member {pod.key}")
    if (owner := job.controller) and not owner.is_a(batch.CronJob.KIND):
        return Refusal(Reason.GANG_MEMBER, f"{owner} controls {gang.ref}, and could fight its suspension")
    return workload_of(gang, snapshot) or job


def workload_of(gang: Gang, snapshot: Snapshot) -> Workload | None:
    return next(
        (each for each in snapshot.within(Workload, gang.ref.namespace) if each.uid in gang.ids), None
    )
