"""A whole gang is suspended and resumed through Kueue if that admitted it, else through its job."""

from defrag.kube.objects import Ref, Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Gang
from defrag.workloads.batch import CronJob
from defrag.workloads.kubeflow import TRAINING_JOBS, TrainingJob
from defrag.workloads.kueue.objects import Workload
from defrag.workloads.registry import SWITCHES


def switch_of(gang: Gang, snapshot: Snapshot) -> Resource | Refusal:
    """Returns the one object that stops all of the gang's pods."""
    job = snapshot.find(gang.ref)
    if not job or type(job) not in SWITCHES or isinstance(job, Workload):
        return Refusal(Reason.GANG_MEMBER, f"we know no way to suspend {gang.ref} and resume it")
    for pod in gang.members:
        if pod.live and not any(each is job for each in snapshot.lineage(pod)):
            return Refusal(Reason.GANG_MEMBER, f"suspending {gang.ref} would not stop its member {pod.key}")
    if (owner := job.controller) and not owner.is_a(CronJob.KIND):
        return Refusal(Reason.GANG_MEMBER, f"{owner} controls {gang.ref}, and could fight its suspension")
    return workload_of(gang, snapshot) or job


def awaited_pods(switch: Resource, snapshot: Snapshot) -> list[Pod]:
    """Returns the pods that must be gone before the gang is resumed.

    Kubeflow's operator would take an old pod's end for the resumed job's failure or success.
    """
    if isinstance(switch, TrainingJob):
        job, will_stop = switch.ref, switch.spec.run_policy.suspend and not switch.over
    elif isinstance(switch, Workload) and (owner := switch.controller) and _is_kubeflows(owner):
        job, will_stop = owner, not (switch.spec.active or switch.over)
    else:
        return []
    return [pod for pod in snapshot.pods_of(job.uid) if pod.deleting or (will_stop and pod.live)]


def _is_kubeflows(job: Ref) -> bool:
    return any(job.is_a(each.KIND) for each in TRAINING_JOBS)


def workload_of(gang: Gang, snapshot: Snapshot) -> Workload | None:
    return next(
        (each for each in snapshot.within(Workload, gang.ref.namespace) if each.uid in gang.ids), None
    )
