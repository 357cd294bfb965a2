"""What past plans mean for the next. Nothing else is stored, so every limit survives a restart."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import takewhile

from defrag.migration.record import MigrationPlan
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings, spoken
from defrag.state.rate_limits import RateLimits

_HOUR = timedelta(hours=1)
_MOST_DOUBLINGS = 5
_MOST_KEPT = 500


def rate_limits(plans: Iterable[MigrationPlan], settings: Settings, now: datetime) -> RateLimits:
    """The cool-downs and back-offs."""
    cooling_down, by_gang = dict[str, Refusal](), dict[str, list[MigrationPlan]]()
    for plan in _in_order(plans):
        by_gang.setdefault(plan.spec.gang_identity, []).append(plan)
        if (left := _ended(plan, now) + settings.cool_down - now) > timedelta():
            why = Refusal(
                Reason.COOLING_DOWN, f"plan {plan.name} moved its workload; it rests for {spoken(left)}"
            )
            cooling_down |= {
                move.workload.uid: why for move in plan.spec.moves if plan.progress(move).requested
            }
    backed_off = {gang: wait for gang, own in by_gang.items() if (wait := _back_off(own, settings, now))}
    return RateLimits(cooling_down, backed_off)


def evictions_in_last_hour(plans: Iterable[MigrationPlan], now: datetime) -> int:
    """A plan's evictions count from its end, and so does one that was asked for and may have gone through."""
    recent = (plan for plan in plans if now - _ended(plan, now) < _HOUR)
    return sum(progress.requested for plan in recent for progress in plan.status.progress.values())


def failures_in_a_row(plans: Iterable[MigrationPlan], since: datetime) -> list[MigrationPlan]:
    """Latest first. A plan that became needless neither counts nor ends the run."""
    judged = (
        p
        for p in reversed(_in_order(plans))
        if p.status.started_at >= since and (p.succeeded or _is_a_failure(p))
    )
    return list(takewhile(_is_a_failure, judged))


def expired(plans: Iterable[MigrationPlan], settings: Settings, now: datetime) -> Iterator[MigrationPlan]:
    """Never one that a limit still rests on."""
    needed_for = max(_HOUR, settings.cool_down, settings.back_off * 2**_MOST_DOUBLINGS)
    for newer, plan in enumerate(reversed(_in_order(plans))):
        age = now - _ended(plan, now)
        if age > needed_for and (age > settings.keep_plans or newer >= _MOST_KEPT):
            yield plan


def _back_off(plans: Sequence[MigrationPlan], settings: Settings, now: datetime) -> Refusal | None:
    # A cancelled plan counts, or the next cycle would undo what the operator did.
    def in_vain(plan: MigrationPlan) -> bool:
        return _is_a_failure(plan) or plan.status.reason == Reason.CANCELLED

    if not (run := list(takewhile(in_vain, reversed(plans)))):
        return None
    left = _ended(run[0], now) + settings.back_off * 2 ** min(len(run) - 1, _MOST_DOUBLINGS) - now
    detail = f"plan {run[0].name} ended with {run[0].status.reason}; the next try is in {spoken(left)}"
    return Refusal(Reason.BACKING_OFF, detail) if left > timedelta() else None


def _is_a_failure(plan: MigrationPlan) -> bool:
    """Also one that became needless after it had evicted."""
    wasted = plan.status.evictions > 0 and plan.status.reason != Reason.CANCELLED
    return plan.failed or (plan.finished and not plan.succeeded and wasted)


def _in_order(plans: Iterable[MigrationPlan]) -> list[MigrationPlan]:
    # The fence's probe is a plan without moves.
    return sorted((plan for plan in plans if plan.spec.moves), key=lambda plan: plan.status.started_at)


def _ended(plan: MigrationPlan, now: datetime) -> datetime:
    return min(plan.status.finished_at or now, now)
