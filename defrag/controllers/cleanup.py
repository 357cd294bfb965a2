"""Undoes reservations without the step function: it needs only the plans and the nodes."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import structlog
from msgspec.structs import replace

from defrag import keys
from defrag.controllers.restore import in_full
from defrag.disruption.methods import suspend
from defrag.disruption.methods.evict import retrack
from defrag.errors import ClusterError
from defrag.kube.api import Api, ApiError, path
from defrag.kube.live import labelled, list_all
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration import notices, reservation
from defrag.migration.events import announce
from defrag.migration.performer import perform
from defrag.migration.record import MigrationPlan
from defrag.reasons import Refusal
from defrag.workloads.registry import SHRINKABLE, SWITCHES

log = structlog.get_logger()

_ATTEMPTS = 8


class StillSuspended(ClusterError):
    """A gang that we suspended could not be resumed."""


def list_plans(api: Api) -> list[MigrationPlan]:
    """Oldest first."""
    try:
        return sorted(list_all(api, MigrationPlan).items, key=lambda plan: plan.status.started_at)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise ApiError(
                error.status, "gpu-defrag is not installed here: there is no MigrationPlan CRD"
            ) from error
        raise


def delete(api: Api, plan: MigrationPlan) -> None:
    with suppress(ApiError):  # The next cycle tries again.
        api.send("DELETE", path(plan.KIND, name=plan.name))


def noticed_victims(api: Api, plan: MigrationPlan) -> list[Pod]:
    refs = (move.pod for move in plan.spec.moves if move.notice_seconds)
    return [pod for ref in refs if (pod := api.get(Pod, ref.name, ref.namespace))]


def withdraw_notices(api: Api, plan: MigrationPlan) -> None:
    perform(api, notices.withdraw(plan, Snapshot.of(noticed_victims(api, plan), datetime.now(UTC))))


def cancel(api: Api, name: str, why: Refusal) -> MigrationPlan | None:
    """The record changes first, so that a process that is still at work on it fails its next write."""
    releasing = _amend(api, name, lambda plan: plan.releasing(why))
    sweep(api)
    if releasing:
        withdraw_notices(api, releasing)
    if closed := _amend(api, name, lambda plan: _with_true_count(api, plan).closed(datetime.now(UTC))):
        announce(api, releasing, closed)
    return closed


def _with_true_count(api: Api, plan: MigrationPlan) -> MigrationPlan:
    """Its process may have died between an eviction and the record of it."""
    progress = dict(plan.status.progress)
    for move in plan.spec.moves:
        if plan.progress(move).requested and not plan.progress(move).stopped:
            pod = api.get(Pod, move.pod.name, move.pod.namespace)
            stopped = not (pod and pod.uid == move.pod.uid and pod.live)
            progress[move.pod.uid] = replace(plan.progress(move), stopped=stopped)
    return plan.with_status(progress=progress, evictions=sum(each.evicted for each in progress.values()))


def sweep(api: Api) -> list[str]:
    """Undoes what no live plan owns, on nodes, gangs and pods. Returns the names of the nodes."""
    try:
        return _free_nodes(api)
    finally:
        try:
            resume_gangs(api)
        except StillSuspended as error:
            # One job's webhook must not stop the work for all others.
            log.error("gang_not_resumed", detail=str(error))
        _retrack_pods(api)


def _retrack_pods(api: Api) -> None:
    for attempt in range(_ATTEMPTS):
        pods = list_all(api, Pod, {"labelSelector": keys.UNTRACKED_BY}).items
        if not (any(retrack(pods)) and (amendments := list(retrack(pods, _live_plans(api))))):
            return
        time.sleep(0.1 * attempt)
        for amendment in amendments:
            if refusal := perform(api, [amendment]):
                log.error("pod_not_retracked", pod=amendment.target.key, detail=refusal.detail)


def resume_gangs(api: Api) -> None:
    for attempt in range(_ATTEMPTS):
        # As with nodes, each label seen here has its plan listed afterwards.
        if not (suspended := labelled(api, SWITCHES, keys.SUSPENDED_BY)):
            return
        live = _live_plans(api)
        if not (left := [each for each in suspended if each.metadata.labels[keys.SUSPENDED_BY] not in live]):
            return
        time.sleep(0.1 * attempt)
        # One by one, so that a webhook's objection to one does not keep the rest suspended.
        if refusals := list(filter(None, [perform(api, [suspend.undo(each)]) for each in left])):
            raise StillSuspended(f"cannot resume a gang: {refusals[0].detail}")
    raise StillSuspended(f"{left[0].ref} is still suspended after {_ATTEMPTS} attempts")


def restore_all(api: Api) -> None:
    """Every job gets its size back at once. The workers that find no room wait, as any pod does."""
    for attempt in range(_ATTEMPTS):
        if not (lenders := labelled(api, SHRINKABLE, keys.SHRUNK)):
            return
        time.sleep(0.1 * attempt)
        for amendment in in_full(Snapshot.of(lenders, datetime.now(UTC))):
            if refusal := perform(api, [amendment]):
                log.error("workers_not_given_back", workload=str(amendment.target.ref), detail=refusal.detail)


def _live_plans(api: Api) -> list[str]:
    return [plan.name for plan in plans_if_installed(api) if reservation.held_nodes(plan)]


def _free_nodes(api: Api) -> list[str]:
    freed: dict[str, None] = {}
    for attempt in range(_ATTEMPTS):
        # Nodes first: a plan is recorded before it marks any, so each mark seen here has its plan listed.
        nodes = list_all(api, Node).items
        if not any(reservation.sweep(nodes, ())):
            return list(freed)
        if not (marks := list(reservation.sweep(nodes, _live_plans(api)))):
            return list(freed)
        time.sleep(0.1 * attempt)
        if refusal := perform(api, marks):
            raise ClusterError(f"cannot release nodes: {refusal.detail}")
        for mark in marks:
            log.info("node_swept", node=mark.node.name)
            freed[mark.node.name] = None
    raise ClusterError(f"nodes are still reserved after {_ATTEMPTS} attempts: {', '.join(freed)}")


def plans_if_installed(api: Api) -> list[MigrationPlan]:
    try:
        return list_plans(api)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return []
        raise


def _amend(api: Api, name: str, change: Callable[[MigrationPlan], MigrationPlan]) -> MigrationPlan | None:
    for attempt in range(_ATTEMPTS):
        plan = api.get(MigrationPlan, name)
        if plan is None or plan.finished:
            return plan
        try:
            return api.update(change(plan))
        except ApiError as error:
            if not (error.transient or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)):
                raise
            time.sleep(0.1 * attempt)
    raise ClusterError(f"MigrationPlan {name} could not be updated in {_ATTEMPTS} attempts")
