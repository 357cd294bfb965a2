"""Measures the work that stopping a pod destroys, and how much of it a gang is worth."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta

from defrag.disruption import marks
from defrag.kube.pods import Pod
from defrag.state.context import Context
from defrag.state.demand import HEADROOM, Demand

_MINUTE = timedelta(minutes=1)
_HEAD_START = timedelta(hours=1)
"""Every gang is credited with this much waiting, so that a cheap move need not wait to be made."""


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
    gang = context.gang_of.get(pod.uid)
    # A job without GPUs counts as having one. A launcher adds nothing to what its workers lose.
    gpus = context.gpus(pod) or (0 if gang and any(map(context.gpus, gang.members)) else 1)
    return UnsavedWork(gpus, max(snapshot.now - pod.started, timedelta()), checkpoint)


def total_loss(work: Iterable[UnsavedWork], later: timedelta = timedelta()) -> int:
    """Adds the work up in GPU-minutes, as it will stand after `later`."""
    return sum(each.gpu_minutes(later) for each in work)


@dataclass(frozen=True)
class LossAllowance:
    """A plan may destroy as much GPU time as its gang has spent waiting, times a ratio."""

    gpus: int
    waited: timedelta | None
    """Headroom does not wait, so its allowance never grows."""
    ratio: float

    def gpu_minutes(self, later: timedelta = timedelta()) -> int | None:
        """Returns None if there is no limit."""
        return None if self.ratio == math.inf else math.floor(self.ratio * self._credit(later))

    def ratio_for(self, gpu_minutes: int) -> float:
        """Returns the `loss-ratio` that would allow this loss now, rounded up to a tenth."""
        return math.ceil(10 * gpu_minutes / self._credit()) / 10 if self.gpus else math.inf

    def _credit(self, later: timedelta = timedelta()) -> float:
        return self.gpus * (
            (_HEAD_START if self.waited is None else _HEAD_START + self.waited + later) / _MINUTE
        )


def allowance_of(demand: Demand, context: Context) -> LossAllowance:
    """The GPUs that a half-started gang holds count too, since they wait with it."""
    ratio = context.settings.loss_ratio
    if demand.gang.ref.kind == HEADROOM:
        return LossAllowance(demand.gpus - demand.gpus_in_hand, None, ratio)
    idle = demand.running if context.is_stalled(demand.gang) else ()
    gpus = demand.gpus + sum(pod.requests.get(demand.device, 0) for pod in idle)
    return LossAllowance(gpus, max(context.snapshot.now - demand.since, timedelta()), ratio)


def gpu_hours(gpu_minutes: int) -> float:
    """Rounds up to a hundredth, so that an upper bound stays one."""
    return -(-100 * gpu_minutes // 60) / 100


def spoken_loss(gpu_minutes: int) -> str:
    hours = f"{gpu_hours(gpu_minutes):,.2f}".rstrip("0").rstrip(".")
    return f"{hours} GPU-hour" if hours == "1" else f"{hours} GPU-hours"
