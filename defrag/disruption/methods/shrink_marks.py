"""The write that shrinks a job also records its former size on it, so that it can be restored."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from defrag import keys
from defrag.kube.codec import encode
from defrag.kube.objects import Resource, Struct
from defrag.kube.pods import Pod
from defrag.workloads.elastic import Workers
from defrag.workloads.values import Count, parse_json

Patch = list[dict[str, Any]]


class ShrinkMark(Struct):
    """Each of its numbers is known by the last part of its path, since a list of groups may be reordered."""

    plan: str
    was: dict[str, Count]
    now: dict[str, Count]


def marks_of(owner: Resource) -> Mapping[str, ShrinkMark]:
    """Maps the name of each shrunk group to its mark. An unreadable annotation gives none."""
    try:
        return parse_json(owner.metadata.annotations.get(keys.SHRUNK, ""), dict[str, ShrinkMark])
    except ValueError:
        return {}


def untouched(workers: Workers) -> Mapping[str, int]:
    """Maps the path of each number that nobody has changed since the shrink to its former value."""
    mark = marks_of(workers.owner).get(workers.name, ShrinkMark("", {}, {}))
    ours = {path: value for path, value in workers.size_fields.items() if mark.now.get(_name(path)) == value}
    # Whatever the annotation says, giving back never lowers a number.
    return {path: max(mark.was.get(_name(path), 0), value) for path, value in ours.items()}


def shrink(workers: Workers, pods: Collection[Pod], plan: str) -> Patch:
    leaving = sorted({each.name for pod in pods for each in workers.leaving_with(pod)})
    size = workers.size - len(leaving)
    patch = _resized(
        workers, dict.fromkeys(workers.size_fields, size), {**workers.size_fields, **untouched(workers)}, plan
    )
    if workers.named_in:
        path, key = workers.named_in
        patch.append(_set(path, {key: leaving}))
    return patch


def restore(workers: Workers, count: int) -> Patch:
    """Once the size is whole again, or its owner has set another, only the ceilings are left to put back."""
    was, size_path = untouched(workers), next(iter(workers.size_fields))
    in_part = was.keys() == workers.size_fields.keys() and workers.size + count < was[size_path]
    if was.keys() != workers.size_fields.keys():
        was = {path: value for path, value in was.items() if path != size_path}
    size_fields = dict.fromkeys(was, workers.size + count) if in_part else was
    patch = _resized(workers, size_fields, was, marks_of(workers.owner)[workers.name].plan)
    if workers.named_in and workers.pods:
        # Those that we named are gone, and KubeRay would go on trying to delete them.
        path, key = workers.named_in
        patch.append(_set(path, {key: []}))
    return patch


def to_restore(workers: Workers) -> int:
    was = untouched(workers)
    return (
        was[next(iter(workers.size_fields))] - workers.size if was.keys() == workers.size_fields.keys() else 0
    )


def forget(owner: Resource, groups: Collection[str]) -> Patch:
    """Drops the marks of all but these groups."""
    return list(_noted(owner, {name: mark for name, mark in marks_of(owner).items() if name in groups}))


def _resized(workers: Workers, size_fields: Mapping[str, int], was: Mapping[str, int], plan: str) -> Patch:
    marks = {name: mark for name, mark in marks_of(workers.owner).items() if name != workers.name}
    if size_fields != was:
        before, after = ({_name(path): value for path, value in each.items()} for each in (was, size_fields))
        marks[workers.name] = ShrinkMark(plan, before, after)
    return [*_noted(workers.owner, marks), *(_set(path, value) for path, value in size_fields.items())]


def _noted(owner: Resource, marks: Mapping[str, ShrinkMark]) -> Iterator[dict[str, Any]]:
    """The patch applies only to the object as it was seen. The label spares a cycle listing every job."""
    metadata = owner.metadata
    yield _set("/metadata/resourceVersion", metadata.resource_version)
    for path, present, ours in (
        ("/metadata/labels", metadata.labels, "true"),
        ("/metadata/annotations", metadata.annotations, encode(marks).decode()),
    ):
        others = {key: value for key, value in present.items() if key != keys.SHRUNK}
        yield _set(path, others | {keys.SHRUNK: ours} if marks else others)


def _set(path: str, value: object) -> dict[str, Any]:
    return {"op": "add", "path": path, "value": value}


def _name(path: str) -> str:
    return path.rpartition("/")[2]
