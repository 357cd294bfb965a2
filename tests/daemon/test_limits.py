"""The limits that are derived from past plans."""

from datetime import timedelta

import pytest

from defrag.migration import history
from defrag.migration.creation import new_plan
from defrag.migration.record import Progress
from defrag.planning.decide import decide
from defrag.planning.document import entry
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.context import Context
from defrag.state.demand import find_demands
from defrag.state.rate_limits import RateLimits
from tests import objects, offline
from tests.offline import NOW, SIMPLE, codes, waiting_job

ITEMS = [*objects.fragmented(SIMPLE), *waiting_job(4)]
SETTINGS = Settings()


def past(reason, *, minutes_ago, evicted=True):
    seen = offline.context(ITEMS)
    [decision] = decide(seen, find_demands(seen.state))
    plan, then = new_plan(decision, seen, str(minutes_ago)), NOW - timedelta(minutes=minutes_ago)
    progress = dict.fromkeys(plan.status.progress, Progress(requested=evicted, stopped=evicted))
    plan = plan.with_status(started_at=then, progress=progress, evictions=2 * evicted)
    return plan.releasing(Refusal(reason, "")).closed(then)


def decided(rate_limits):
    seen = Context.of(offline.snapshot(ITEMS), SETTINGS, rate_limits=rate_limits)
    return entry(next(decide(seen, find_demands(seen.state))))


def after(*plans):
    return decided(history.rate_limits(plans, SETTINGS, NOW))


def test_workloads_that_were_just_moved_rest():
    def moved(minutes):
        return [move["pod"] for move in after(past(Reason.GANG_STARTED, minutes_ago=minutes))["moves"]]

    assert moved(29) == ["ml/n3-1", "ml/n3-2"]
    assert moved(31) == ["ml/n1-1", "ml/n1-2"]


@pytest.mark.parametrize(
    ("reason", "ages", "backs_off"),
    [
        (Reason.TIMED_OUT, [9], True),
        (Reason.TIMED_OUT, [11], False),
        (Reason.TIMED_OUT, [19, 40], True),
        (Reason.TIMED_OUT, [21, 40], False),
        (Reason.CANCELLED, [9], True),
        (Reason.NOT_NEEDED, [1], False),
        (Reason.SLOT_TAKEN, [1, 2, 3], False),
        (Reason.OUTRANKED, [1], False),
    ],
)
def test_a_gang_whose_plans_fail_waits_longer_each_time(reason, ages, backs_off):
    plans = [past(reason, minutes_ago=age, evicted=False) for age in ages]

    assert ("BackingOff" in codes(after(*plans))) is backs_off


def test_the_hourly_budget_counts_only_the_last_hour_and_takes_whole_plans():
    plans = [past(Reason.GANG_STARTED, minutes_ago=age) for age in (5, 59, 61)]

    assert history.evictions_in_last_hour(plans, NOW) == 4
    assert codes(decided(RateLimits(evictions_left=1))) == ["HourlyBudget"]
    assert decided(RateLimits(evictions_left=2))["verdict"] == "planned"


def test_failures_count_back_to_the_last_success_or_resume():
    reasons = [Reason.TIMED_OUT, Reason.SLOT_TAKEN, Reason.API_REFUSED, Reason.GANG_STARTED, Reason.TIMED_OUT]
    plans = [past(reason, minutes_ago=10 * index, evicted=False) for index, reason in enumerate(reasons)]

    assert len(history.failures_in_a_row(plans, since=NOW - timedelta(days=1))) == 2
    assert len(history.failures_in_a_row(plans, since=NOW - timedelta(minutes=5))) == 1


@pytest.mark.parametrize(
    ("reason", "counts"), [(Reason.GANG_GONE, True), (Reason.SLOT_TAKEN, True), (Reason.NOT_NEEDED, False)]
)
def test_evictions_in_vain_count_towards_the_pause_unless_the_gang_found_other_room(reason, counts):
    assert bool(history.failures_in_a_row([past(reason, minutes_ago=0)], since=NOW)) is counts


def test_a_plan_is_kept_while_a_limit_rests_on_it():
    recent, old = past(Reason.TIMED_OUT, minutes_ago=300), past(Reason.TIMED_OUT, minutes_ago=330)

    assert list(history.expired([recent, old], Settings(keep_plans=timedelta()), NOW)) == [old]
    assert list(history.expired([recent, old], SETTINGS, NOW)) == []
