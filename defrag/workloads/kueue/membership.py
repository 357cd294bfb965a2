"""Finds the Workload that a pod belongs to, and notices a pod of Kueue's whose Workload cannot be seen."""

from collections.abc import Set
from weakref import WeakKeyDictionary

from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.kueue.objects import GROUP, Workload

_WORKLOAD = f"{GROUP}/workload"
_POD_GROUP = f"{GROUP}/pod-group-name"
_MANAGED = f"{GROUP}/managed"
_QUEUE = f"{GROUP}/queue-name"
KEYS = (_WORKLOAD, _POD_GROUP, _MANAGED, _QUEUE)

_owners_by_snapshot = WeakKeyDictionary[Snapshot, Set[str]]()


def workload_name(pod: Pod) -> str | None:
    annotations = pod.metadata.annotations
    return pod.labels.get(_POD_GROUP) or annotations.get(_POD_GROUP) or annotations.get(_WORKLOAD)


def refuse_unseen(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    name = workload_name(pod)
    if not (name or _MANAGED in pod.labels or snapshot.nearest(pod, _QUEUE, label=True)):
        return None
    if name and (workload := snapshot.get(Workload, name, pod.namespace)) and not workload.over:
        return None
    above = (ref.uid for each in snapshot.lineage(pod) for ref in each.metadata.owner_references)
    if _workload_owners(snapshot).isdisjoint((pod.uid, *above)):
        return Refusal(Reason.QUEUE_PLACED, "it is Kueue's, and its Workload cannot be seen")
    return None


def _workload_owners(snapshot: Snapshot) -> Set[str]:
    """Returns the UIDs of the objects with a live Workload. Every pod asks, so they are gathered once."""
    if snapshot not in _owners_by_snapshot:
        live = (each for each in snapshot.all(Workload) if not each.over)
        _owners_by_snapshot[snapshot] = {ref.uid for each in live for ref in each.metadata.owner_references}
    return _owners_by_snapshot[snapshot]
