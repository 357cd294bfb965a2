"""Says how much lost work a gang is worth."""

import math
from dataclasses import dataclass
from datetime import timedelta

from defrag.state.context import Context
from defrag.state.demand import Demand, Headroom

_MINUTE = timedelta(minutes=1)
_HEAD_START = timedelta(hours=1)
"""Every gang is credited with this much waiting, so that a cheap move need not wait to be made."""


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
    if isinstance(demand, Headroom):
        return LossAllowance(demand.missing_gpus, None, ratio)
    idle = demand.running if context.state.is_stalled(demand.gang) else ()
    gpus = demand.gpus + sum(pod.requests.get(demand.device, 0) for pod in idle)
    return LossAllowance(gpus, max(context.snapshot.now - demand.since, timedelta()), ratio)
