"""Describes a plan that only the loss allowance rules out: its cost, and what would let it go ahead."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from defrag import keys
from defrag.disruption.candidate import Candidate
from defrag.disruption.loss import spoken_loss, total_loss
from defrag.planning.allowance import LossAllowance
from defrag.planning.problem import Result
from defrag.reasons import Reason, Refusal
from defrag.settings import spoken

_HORIZON = timedelta(days=365)
_MOST_CHEAPER_PLANS = 3

Search = Callable[[int | None, timedelta], Result]
"""It plans within a loss in GPU-minutes, with the victims' work as it will stand after some time."""


@dataclass(frozen=True)
class Unaffordable:
    victims: Sequence[Candidate]
    """They are those of the plan with the least loss that was found."""
    allowance: LossAllowance
    worth_it_in: timedelta | None
    """It is None if no plan was found that the gang's wait will ever justify."""

    @property
    def gpu_minutes(self) -> int:
        return total_loss(victim.work for victim in self.victims)

    @property
    def ratio(self) -> float:
        return self.allowance.ratio_for(self.gpu_minutes)

    @property
    def refusal(self) -> Refusal:
        worst = max(self.victims, key=lambda victim: victim.work.gpu_minutes())
        alone = worst.work.gpu_minutes() == self.gpu_minutes
        whose = f"{'of' if alone else 'most of all that of'} {worst.pod.key}"
        outlook = (
            "waiting will not change that"
            if self.worth_it_in is None
            else f"a plan becomes worth it in {spoken(self.worth_it_in)}"
        )
        return Refusal(
            Reason.NOT_WORTH_IT,
            f"making room would lose {spoken_loss(self.gpu_minutes)} of work, {whose}, and "
            f"{spoken_loss(self.allowance.gpu_minutes() or 0)} are allowed; {outlook}. "
            f"Mark jobs that save their work with {keys.CHECKPOINT} or {keys.NOTICE}, "
            f"or set --loss-ratio {self.ratio:.10g}",
        )


def appraise(unlimited: Result, allowance: LossAllowance, search: Search) -> Unaffordable:
    """Starts from a plan that was found with no limit, when none exists within the allowance."""
    victims = unlimited.victims
    for _ in range(_MOST_CHEAPER_PLANS):
        cheaper = search(total_loss(victim.work for victim in victims) - 1, timedelta())
        if not cheaper.placements:
            break
        victims = cheaper.victims
    delay = _time_until_worth(victims, allowance)
    if delay is None and allowance.waited is not None:
        # Pods that lose more today may still be overtaken, if they have fewer GPUs or take checkpoints.
        patient = search(allowance.gpu_minutes(_HORIZON), _HORIZON)
        delay = _time_until_worth(patient.victims, allowance) if patient.placements else None
    return Unaffordable(victims, allowance, delay)


def _time_until_worth(victims: Sequence[Candidate], allowance: LossAllowance) -> timedelta | None:
    """The loss never grows faster than it did before, so once the allowance has caught up it stays ahead."""

    def is_worth_it(minutes: int) -> bool:
        later = timedelta(minutes=minutes)
        return total_loss((victim.work for victim in victims), later) <= (allowance.gpu_minutes(later) or 0)

    horizon = range(_HORIZON // timedelta(minutes=1) + 1)
    minutes = bisect_left(horizon, True, key=is_worth_it)
    return timedelta(minutes=minutes) if minutes in horizon else None
