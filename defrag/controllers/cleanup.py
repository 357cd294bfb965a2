"""Undoes what plans have marked, without the step function and without the Lease."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from itertools import chain
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace

from defrag import keys
from defrag.controllers.restore import in_full
from defrag.disruption.effects import Amend, MarkNode, MarkPod
from defrag.errors import ClusterError
from defrag.kube.api import OVERTAKEN, Api, ApiError, path, retrying
from defrag.kube.codec import decode
from defrag.kube.live import labelled, list_all, read_cluster
from defrag.kube.nodes import Node
from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration import leftovers, writes
from defrag.migration.events import announce
from defrag.migration.leftovers import Undo
from defrag.migration.record import MigrationPlan
from defrag.reasons import Refusal
from defrag.workloads.registry import SHRINKABLE, SWITCHES

log = structlog.get_logger()

_ATTEMPTS = 8


def list_plans(api: Api) -> list[MigrationPlan]:
    """Returns them oldest first."""
    try:
        return sorted(list_all(api, MigrationPlan).items, key=lambda plan: plan.seniority)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise ApiError(
                error.status, "gpu-defrag is not installed here: there is no MigrationPlan CRD"
            ) from error
        raise


def plans_if_installed(api: Api) -> list[MigrationPlan]:
    return sorted(read_cluster(api, [MigrationPlan]).all(MigrationPlan), key=lambda plan: plan.seniority)


def delete(api: Api, plan: MigrationPlan) -> None:
    with suppress(ApiError):  # The next cycle tries again.
        api.send("DELETE", path(plan.KIND, name=plan.name))


def cancel(api: Api, plans: Iterable[MigrationPlan], why: Refusal) -> list[MigrationPlan]:
    """All the records change first, so that a process that is still at work on one fails its next write."""
    releasing = [each for plan in plans if (each := _amend(api, plan.name, lambda it: it.releasing(why)))]
    sweep(api, lambda: read_marked(api, releasing))
    ended = []
    for plan in releasing:
        if closed := _amend(api, plan.name, lambda it: _with_true_count(api, it).closed(datetime.now(UTC))):
            announce(api, plan, closed)
            ended.append(closed)
    return ended


def read_marked(api: Api, plans: Iterable[MigrationPlan] = ()) -> Snapshot:
    """Reads all that may bear our marks. A notice has no label, so it is found only through its plan."""
    victims = (move.pod for plan in plans for move in plan.spec.moves if move.notice_seconds)
    suspended = labelled(api, SWITCHES, keys.SUSPENDED_BY)
    found = chain(
        list_all(api, Node).everything,
        *(list_all(api, Pod, {"labelSelector": key}).items for key in (keys.UNTRACKED_BY, keys.DETACHED_BY)),
        suspended,
        *(list_all(api, Pod, namespace=name).items for name in {each.namespace for each in suspended}),
        *(each.values() for each in read_cluster(api, [MigrationPlan], keys.ACTIVE).objects.values()),
        *(
            list_all(api, Pod, {"fieldSelector": f"metadata.name={p.name}"}, namespace=p.namespace).items
            for p in victims
        ),
    )
    return Snapshot.of(found, datetime.now(UTC))


def sweep(
    api: Api,
    read: Callable[[], Snapshot],
    check: Callable[[], None] = lambda: None,
    spared: Collection[str] = (),
) -> ClusterError | None:
    """Undoes the marks that no live plan owns, except those of the plans that are `spared`.

    It raises if a node stays reserved. For a gang that stays suspended it only returns the error, since one
    job's webhook must not stop the work for all others.
    """

    stopping: list[tuple[Resource, str]] = []

    def find() -> list[Undo]:
        marked = _with_unreadable(api, read(), check)
        live = leftovers.live(marked.all(MigrationPlan)).union(spared)
        stopping.clear()
        if not (any(leftovers.leftovers(marked, live)) or any(leftovers.suspended(marked, live))):
            return []
        live = leftovers.live(plans_if_installed(api)).union(spared)
        stopping.extend(
            (job, f"{job.ref} could fail if it were resumed before pod {pods[0].key} is gone")
            for job, pods in leftovers.suspended(marked, live)
            if pods
        )
        return list(leftovers.leftovers(marked, live))

    still_suspended = None
    refused = _settle(api, find, check)
    for target, detail in (*refused, *stopping):
        if isinstance(target, Node):
            raise ClusterError(f"cannot release nodes: {detail}")
        if isinstance(target, Pod):
            log.error("pod_not_given_back", pod=target.key, detail=detail)
        else:
            still_suspended = ClusterError(f"cannot resume a gang: {detail}")
            log.error("gang_not_resumed", detail=str(still_suspended))
    return still_suspended


def restore_all(api: Api) -> None:
    """Every job gets its size back at once. The workers that find no room wait, as any pod does."""
    for target, detail in _settle(api, lambda: in_full(read_cluster(api, SHRINKABLE, keys.SHRUNK))):
        log.error("workers_not_given_back", workload=str(target.ref), detail=detail)


def _settle(
    api: Api, find: Callable[[], Iterable[Undo]], check: Callable[[], None] = lambda: None
) -> Sequence[tuple[Resource, str]]:
    """Writes until nothing is left to write. Returns the objects that stay as they were, and why."""
    refused: dict[str, tuple[Resource, str]] = {}
    for attempt in range(_ATTEMPTS):
        if not (left := [each for each in find() if _target(each).uid not in refused]):
            return list(refused.values())
        for write in left:
            target = _target(write)
            if refusal := writes.perform(partial(writes.send, api), [write], check):
                refused[target.uid] = target, refusal.detail
            elif isinstance(write, MarkNode) and not attempt:
                log.info("node_swept", node=target.name)
        time.sleep(0.1 * (attempt + 1))
    unchanged = (
        (_target(each), f"{_target(each).ref} is unchanged after {_ATTEMPTS} attempts") for each in find()
    )
    return list(unchanged)


def _target(write: Undo) -> Resource:
    match write:
        case MarkNode(target) | MarkPod(target) | Amend(target):
            return target


def _with_unreadable(api: Api, marked: Snapshot, check: Callable[[], None]) -> Snapshot:
    """Takes down the fence of each plan that nobody can finish, and adds the marks of unreadable nodes."""
    nodes = {}
    for each in marked.unreadable:
        if each.is_a(Node) and keys.RESERVATION in each.metadata.annotations:
            raw = decode(api.read(path(Node.KIND, name=each.name)), dict[str, msgspec.Raw])
            nodes[each.key] = decode(
                msgspec.json.encode({name: raw[name] for name in ("metadata", "spec")}), Node
            )
        elif each.is_a(MigrationPlan) and keys.ACTIVE in each.metadata.labels:
            check()
            retrying(partial(_disarm, api, each.name), also=[HTTPStatus.CONFLICT])
    if not nodes:
        return marked
    return Snapshot({**marked.objects, Node: {**marked.objects.get(Node, {}), **nodes}}, marked.now)


def _disarm(api: Api, name: str) -> None:
    stored = decode(api.read(url := path(MigrationPlan.KIND, name=name)), dict[str, Any])
    if stored["metadata"].get("labels", {}).pop(keys.ACTIVE, None):
        stored["status"] |= {"fence": {}, "steered": {}}
        api.send("PUT", url, stored)
        log.warning("plan_disarmed", plan=name, detail="it cannot be read, so it holds no node any more")


def _amend(api: Api, name: str, change: Callable[[MigrationPlan], MigrationPlan]) -> MigrationPlan | None:
    def attempt() -> MigrationPlan | None:
        plan = api.get(MigrationPlan, name)
        return plan if plan is None or plan.finished else api.update(change(plan))

    return retrying(attempt, also=OVERTAKEN)


def _with_true_count(api: Api, plan: MigrationPlan) -> MigrationPlan:
    """Its process may have died between an eviction and the record of it."""
    progress = dict(plan.status.progress)
    for move in plan.spec.moves:
        if plan.progress(move).requested and not plan.progress(move).stopped:
            pod = api.get(Pod, move.pod.name, move.pod.namespace)
            stopped = not (pod and pod.uid == move.pod.uid and pod.live)
            progress[move.pod.uid] = replace(plan.progress(move), stopped=stopped)
    return plan.with_status(progress=progress, evictions=sum(each.evicted for each in progress.values()))
