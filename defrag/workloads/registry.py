"""Lists the adapters, gathers what they declare, and merges their descriptions of each gang into one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from importlib import import_module
from operator import or_

from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import CORE_KINDS, Snapshot
from defrag.reasons import Refusal
from defrag.union_find import UnionFind
from defrag.workloads.adapter import Adapter, Controller, Gang, Replicas
from defrag.workloads.batch import Job
from defrag.workloads.elastic import Workers

# A framework is added by naming its module here. The order matters: the first to describe a gang names it,
# and the last to hold it gives the reason. So jobs come before the groups that they make, outer ones first.
_MODULES = (
    *("apps", "kubeflow", "jobset", "leaderworkerset", "ray", "batch", "volcano"),
    *("coscheduling", "koordinator", "kai", "yunikorn", "native", "labelled", "kueue", "autoscaling"),
    "owners",
)
ADAPTERS: tuple[Adapter, ...] = tuple(import_module(f"{__package__}.{name}").ADAPTER for name in _MODULES)

KINDS: tuple[type[Resource], ...] = (*CORE_KINDS, *(kind for each in ADAPTERS for kind in each.kinds))
SWITCHES = {kind: switch for each in ADAPTERS for kind, switch in each.switches.items()}
EXCUSED_BY_SUSPENSION = tuple(reason for each in ADAPTERS for reason in each.excused_by_suspension)
SHRINKABLE = {kind: workers for each in ADAPTERS for kind, workers in each.workers.items()}
IDENTITY_LABELS = tuple(label for each in ADAPTERS for label in each.identity_labels)
VOCABULARY = reduce(or_, (each.vocabulary for each in ADAPTERS))

_REPLICAS = tuple(each.replicas for each in ADAPTERS if each.replicas)
_GROUP_KINDS = ("PodGroup", "Workload", "Gang")


def find_gangs(snapshot: Snapshot) -> Iterator[Gang]:
    described = [gang for adapter in ADAPTERS for gang in adapter.gangs(snapshot)]
    same = UnionFind(range(len(described)))
    first_with: dict[str, int] = {}
    for index, gang in enumerate(described):
        for uid in (*gang.ids, *(pod.uid for pod in gang.members)):
            if (first := first_with.setdefault(uid, index)) != index:
                same.union(first, index)
    for indexes in sorted(map(sorted, same.to_sets())):
        yield _named_for_its_job(_merged([described[index] for index in indexes]), snapshot)


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    for adapter in ADAPTERS:
        if refusal := adapter.refuse_move(snapshot, pod):
            return refusal
    return None


def replicas_of(snapshot: Snapshot, pod: Pod, owner: Controller) -> Replicas | None:
    for find in _REPLICAS:
        if replicas := find(snapshot, pod):
            return replicas
    return owner.replicas(pod)


def priority_of(snapshot: Snapshot, pod: Pod) -> int:
    stated = (adapter.priority(snapshot, pod) for adapter in ADAPTERS)
    return next((each for each in stated if each is not None), snapshot.priority(pod))


def find_workers(snapshot: Snapshot) -> Iterator[Workers]:
    for kind, workers_of in SHRINKABLE.items():
        for job in snapshot.all(kind):
            yield from workers_of(job, snapshot)


def _merged(parts: Sequence[Gang]) -> Gang:
    if len(parts) == 1:
        return parts[0]
    # While a queue holds the gang, its word on the pods is final: the job is suspended, and it adds to them.
    speakers = [part for part in parts if part.queued] or parts
    survivors = [part for part in parts if part.survives_losing]
    return Gang(
        ref=parts[0].ref,
        size=max(part.size for part in speakers),
        members=tuple({pod.uid: pod for part in parts for pod in part.members}.values()),
        not_created=max((part.not_created for part in speakers), key=len),
        essential=frozenset().union(*(part.essential for part in parts)),
        ids=frozenset().union(*(part.ids for part in parts)),
        confinements=tuple(each for part in parts for each in part.confinements),
        hold=next((part.hold for part in reversed(speakers) if part.hold), None),
        since=max(part.since for part in parts),
        survives_losing=frozenset().union(*(part.survives_losing for part in survivors)),
        spare=min((part.spare for part in survivors), default=1),
        at_work=any(part.at_work for part in parts),
        queued=any(part.queued for part in parts),
        priority=next((part.priority for part in parts if part.priority is not None), None),
        quotas_left=tuple(each for part in parts for each in part.quotas_left),
        promises=tuple(each for part in parts for each in part.promises),
        requeue=next((part.requeue for part in parts if part.requeue), None),
    )


def _named_for_its_job(gang: Gang, snapshot: Snapshot) -> Gang:
    if gang.ref.kind in _GROUP_KINDS and len({pod.controller for pod in gang.members}) == 1:
        owner = snapshot.owner(gang.members[0])
        if isinstance(owner, Job):
            return replace(gang, ref=owner.ref)
    return gang
