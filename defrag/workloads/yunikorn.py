"""YuniKorn's gangs are made of task groups.

It schedules a placeholder for each member, and swaps the real pods in once all placeholders are bound. So
while there are placeholders, they are what needs room.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from defrag.kube.objects import Ref, Struct
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Gang, grouped
from defrag.workloads.groups import Part, binds_its_pods, malformed, of_parts
from defrag.workloads.values import Count, parse_json
from defrag.workloads.vocabulary import Vocabulary

_APP = "yunikorn.apache.org/app-id"
_OLD_APP, _SPARK_APP = "applicationId", "spark-app-selector"
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_TASK_GROUP = "yunikorn.apache.org/task-group-name"
_PLACEHOLDER = ("internal.yunikorn.apache.org/placeholder", "yunikorn.apache.org/placeholder")


class TaskGroup(Struct):
    name: str
    min_member: Count


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    for (namespace, name), pods in grouped(snapshot.all(Pod), _application).items():
        if text := next(filter(None, (pod.metadata.annotations.get(_TASK_GROUPS) for pod in pods)), None):
            yield from filter(
                binds_its_pods, _gangs(Ref(kind="Gang", name=name, namespace=namespace), pods, text)
            )


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    if _is_placeholder(pod):
        return Refusal(Reason.GANG_MEMBER, "it is a placeholder, which holds room for a YuniKorn gang")
    return None


def _application(pod: Pod) -> str | None:
    if pod.spec.scheduler_name != "yunikorn":
        return None
    labels, annotated = pod.labels, pod.metadata.annotations.get(_APP)
    return labels.get(_APP) or annotated or labels.get(_OLD_APP) or labels.get(_SPARK_APP)


def _is_placeholder(pod: Pod) -> bool:
    return "true" in map(pod.metadata.annotations.get, _PLACEHOLDER)


def _gangs(ref: Ref, pods: tuple[Pod, ...], task_groups: str) -> Iterator[Gang]:
    try:
        groups = parse_json(task_groups, tuple[TaskGroup, ...])
    except ValueError as error:
        yield malformed(ref, pods, f"{_TASK_GROUPS} is malformed: {error}")
        return
    real = tuple(pod for pod in pods if not _is_placeholder(pod))
    gang = of_parts(ref, _parts(groups, real))
    if placeholders := tuple(pod for pod in pods if pod.live and _is_placeholder(pod)):
        swapped_in = sum(bool(pod.node) for pod in gang.members)
        size = max(sum(group.min_member for group in groups) - swapped_in, len(placeholders))
        named = msgspec.structs.replace(ref, kind="Placeholders")
        yield Gang(named, size, placeholders, hold=_quota_hold(placeholders))
        hold = Refusal(Reason.PREEMPTING, "its pods will take the room of its placeholders")
        yield replace(gang, members=real, hold=hold)
    else:
        yield replace(gang, hold=gang.hold or _quota_hold(gang.members))


def _parts(groups: Sequence[TaskGroup], pods: Sequence[Pod]) -> list[Part]:
    return [
        Part(
            f"task group {group.name}",
            group.min_member,
            [pod for pod in pods if _task_group(pod) == group.name],
        )
        for group in groups
    ]


def _task_group(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(_TASK_GROUP)


def _quota_hold(pods: Sequence[Pod]) -> Refusal | None:
    for pod in pods:
        if pod.pending and (condition := pod.status.condition("PodScheduled")).reason == "SchedulingSkipped":
            return Refusal(Reason.QUOTA, f"YuniKorn skips pod {pod.key}: {condition.message}")
    return None


ADAPTER = Adapter(
    gangs=gangs,
    refuse_move=refuse_move,
    vocabulary=Vocabulary(
        keys=(_APP, _OLD_APP, _SPARK_APP, _TASK_GROUP),
        settings=_PLACEHOLDER,
        documents={_TASK_GROUPS: tuple[TaskGroup, ...]},
        terms=("Placeholders", "SchedulingSkipped"),
    ),
)
