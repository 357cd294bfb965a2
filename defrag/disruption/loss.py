"""Measures the work that stopping a pod destroys."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from defrag.disruption import marks
from defrag.kube.pods import Pod
from defrag.state.context import Context

_MINUTE = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class UnsavedWork:
    """A pod that runs to completion would have to do this again."""

    gpus: int
    age: timedelta
    checkpoint: timedelta | None = None

    def gpu_minutes(self, later: timedelta = timedelta()) -> int:
        span = self.age + later if self.checkpoint is None else min(self.age + later, self.checkpoint)
        return math.ceil(self.gpus * (span / _MINUTE)) if self.gpus else 0


NO_WORK = UnsavedWork(0, timedelta())


def unsaved_work(pod: Pod, context: Context) -> UnsavedWork:
    """A pod that asks for notice is taken to save its work."""
    snapshot = context.snapshot
    if marks.notice(pod, snapshot):
        return NO_WORK
    checkpoint = marks.checkpoint(pod, snapshot, context.settings.assume_checkpoint)
    gang = context.state.gang_of.get(pod.uid)
    # A job without GPUs counts as having one. A launcher adds nothing to what its workers lose.
    gpus = context.state.gpus(pod) or (0 if gang and any(map(context.state.gpus, gang.members)) else 1)
    return UnsavedWork(gpus, max(snapshot.now - pod.started, timedelta()), checkpoint)


def total_loss(work: Iterable[UnsavedWork], later: timedelta = timedelta()) -> int:
    """Adds the work up in GPU-minutes, as it will stand after `later`."""
    return sum(each.gpu_minutes(later) for each in work)


def gpu_hours(gpu_minutes: int) -> float:
    """Rounds up to a hundredth, so that an upper bound stays one."""
    return -(-100 * gpu_minutes // 60) / 100


def spoken_loss(gpu_minutes: int) -> str:
    hours = f"{gpu_hours(gpu_minutes):,.2f}".rstrip("0").rstrip(".")
    return f"{hours} GPU-hour" if hours == "1" else f"{hours} GPU-hours"
