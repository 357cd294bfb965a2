"""Gives a victim the time that it asked for to checkpoint. The notice is on the pod, where it can read it."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta

from defrag import keys
from defrag.disruption.effects import MarkPod
from defrag.kube.pods import Pod
from defrag.migration.record import MigrationPlan, Move

_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def give(plan: MigrationPlan, due: Iterable[tuple[Move, Pod]], now: datetime) -> Iterator[MarkPod]:
    for move, pod in due:
        if move.notice_seconds and evict_after(plan, pod) is None:
            after = (now + timedelta(seconds=move.notice_seconds + 1)).astimezone(UTC).strftime(_FORMAT)
            # An answer to an earlier notice is no answer to this one.
            yield MarkPod(
                pod, {keys.EVICT_AFTER: after, keys.NOTICE_FROM: plan.name, keys.READY_TO_MOVE: None}
            )


def is_served(plan: MigrationPlan, move: Move, pod: Pod, now: datetime) -> bool:
    if not move.notice_seconds:
        return True
    after = evict_after(plan, pod)
    return after is not None and (now >= after or pod.metadata.annotations.get(keys.READY_TO_MOVE) == "true")


def withdraw(pods: Iterable[Pod], live_plans: Collection[str]) -> Iterator[MarkPod]:
    for pod in pods:
        if pod.metadata.annotations.get(keys.NOTICE_FROM) not in (None, *live_plans) and pod.live:
            yield MarkPod(pod, dict.fromkeys((keys.EVICT_AFTER, keys.NOTICE_FROM, keys.READY_TO_MOVE)))


def evict_after(plan: MigrationPlan, pod: Pod) -> datetime | None:
    annotations = pod.metadata.annotations
    if annotations.get(keys.NOTICE_FROM) != plan.name:
        return None
    try:
        return datetime.strptime(annotations.get(keys.EVICT_AFTER, ""), _FORMAT).replace(tzinfo=UTC)
    except ValueError:
        return None
