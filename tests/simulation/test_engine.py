from datetime import timedelta

import pytest

from defrag import settings
from defrag.simulation.engine import simulate
from defrag.simulation.fleet import Scheduler
from defrag.simulation.strategies import OURS, PRIORITY_ORDER
from defrag.simulation.workload import CHECKPOINT, GANG_POD, HOUR, Job, Size, Workload, built_in, draw

both = pytest.mark.parametrize("strategy", [OURS, PRIORITY_ORDER], ids=["ours", "rival"])


def pod(name, gpus=1, arrives=-2400, seconds=9 * HOUR, **options):
    return Job(name, arrives, (Size(gpus, 1000, 1024),), seconds, **options)


def gang(name="gang", arrives=0, seconds=9 * HOUR):
    return Job(name, arrives, (GANG_POD,), seconds, priority=1)


def play(jobs, strategy, scheduler=Scheduler.SPREAD, nodes=2, checkpoint=CHECKPOINT, **flags):
    workload = Workload([Size(8, 96_000, 2**19)] * nodes, jobs, 2 * HOUR, checkpoint)
    return simulate(workload, scheduler, strategy, settings.load(flags, {}, None))


SCATTERED = [pod("a", pinned=True), pod("b", 2), gang()]


def test_a_gang_that_never_starts_waits_until_the_end():
    outcome = play(SCATTERED, None)

    assert (outcome.gangs_never_started, outcome.gang_wait_median_minutes) == (1, 120)
    assert outcome.gpu_utilisation_percent == round(100 * 3 / 16, 1)


@both
def test_packing_leaves_nothing_to_move(strategy):
    outcome = play(SCATTERED, strategy, Scheduler.PACK)

    assert (outcome.gang_wait_median_minutes, outcome.evictions) == (0, 0)


@both
def test_a_move_costs_a_restart_and_the_work_since_the_checkpoint(strategy):
    outcome = play(SCATTERED, strategy)

    lost_minutes = 2 * (2 + 41 % 30)
    assert (outcome.evictions, outcome.gang_wait_median_minutes) == (1, 3)
    assert outcome.gpu_hours_lost == round(lost_minutes / 60, 1)
    assert outcome.gpu_utilisation_percent == round(100 * (3 * 120 + 8 * 117 - lost_minutes) / (16 * 120), 1)


@both
@pytest.mark.parametrize(
    ("flags", "minutes"),
    [
        ({"min_pending": "10m"}, 12),
        ({"min_age": "1h"}, 22),
        ({"interval": "5m"}, 7),
        ({"max_evictions": "0"}, 120),
        ({"max_evictions_per_hour": "0"}, 120),
    ],
)
def test_the_settings_hold_a_plan_back(strategy, flags, minutes):
    assert play(SCATTERED, strategy, **flags).gang_wait_median_minutes == minutes


@pytest.mark.parametrize(("checkpoint", "unsaved"), [(None, 41), (timedelta(), 0), (timedelta(minutes=7), 6)])
def test_waste_is_the_wait_and_the_lost_work(checkpoint, unsaved):
    outcome = play(SCATTERED, OURS, checkpoint=checkpoint)

    assert outcome.gpu_hours_wasted == round((8 * 3 + 2 * (2 + unsaved)) / 60, 1)


def test_a_dear_move_is_made_once_the_gang_has_waited_long_enough_though_nothing_else_happens():
    jobs = [pod("a", arrives=-6 * HOUR, pinned=True), pod("b", 2, arrives=-5 * HOUR), gang()]

    # After 20 minutes, 2 GPUs x (300 + 20) equal 8 GPUs x (60 + 20).
    assert play(jobs, OURS, checkpoint=None).gang_wait_mean_minutes == 20 + 2
    assert play(jobs, OURS, checkpoint=None, loss_ratio="inf").gang_wait_mean_minutes == 3
    assert play(jobs, OURS, checkpoint=None, loss_ratio="0").evictions == 0
    assert play(jobs, PRIORITY_ORDER, checkpoint=None).gang_wait_mean_minutes == 3


def test_room_is_made_for_a_small_job_too():
    jobs = [pod("a", 5), pod("b", 4), pod("c", 1), pod("late", 4, arrives=0)]

    outcome = play(jobs, OURS)

    assert (outcome.evictions, outcome.pod_wait_p95_minutes) == (1, 3)


@pytest.mark.parametrize(("seconds_apart", "minutes"), [(0, 120), (1, 0)])
def test_hints_make_a_spreading_scheduler_pack_pods_that_do_not_arrive_together(seconds_apart, minutes):
    jobs = [pod("a"), pod("b", arrives=-2400 + seconds_apart), gang()]

    outcome = play(jobs, None, packing_hints="true")

    assert (outcome.gang_wait_mean_minutes, outcome.evictions) == (minutes, 0)


@both
def test_pinned_pods_stay(strategy):
    assert play([pod("a", pinned=True), pod("b", pinned=True), gang()], strategy).evictions == 0


@both
def test_the_slot_is_held_against_a_newcomer(strategy):
    outcome = play([*SCATTERED, pod("late", arrives=90)], strategy)

    assert (outcome.gang_wait_median_minutes, outcome.pod_wait_p95_minutes) == (3, 1.5)


@both
@pytest.mark.parametrize(("max_plans", "minutes"), [(8, 3), (1, (3 + 5) / 2)])
def test_plans_that_share_no_node_run_at_once(strategy, max_plans, minutes):
    small = [pod("a", 5, pinned=True), pod("b", 5, pinned=True), pod("c", 3), pod("d", 3)]

    outcome = play([*small, gang("first"), gang("second")], strategy, nodes=4, max_plans=max_plans)

    assert outcome.gang_wait_mean_minutes == minutes


@both
def test_the_hourly_budget_comes_back_an_hour_after_a_plan_ends(strategy):
    jobs = [pod("a", pinned=True), pod("b"), pod("c"), gang("first"), gang("second")]

    assert play(jobs, strategy, nodes=3).gang_wait_median_minutes == (3 + 5) / 2
    assert play(jobs, strategy, nodes=3, max_evictions_per_hour=1).gang_wait_median_minutes == (3 + 65) / 2


@both
@pytest.mark.parametrize(("cool_down", "second_wait"), [("0", 3), ("30m", 15)])
def test_a_moved_pod_rests(strategy, cool_down, second_wait):
    # The first gang sends b to a's node. By the time of the second, a has gone and c pins the other node.
    a, c = pod("a", arrives=-2500, seconds=3500, pinned=True), pod("c", arrives=900, pinned=True)
    jobs = [a, pod("b"), gang("first", seconds=600), c, gang("second", arrives=1200)]

    assert play(jobs, strategy, cool_down=cool_down).gang_wait_median_minutes == (3 + second_wait) / 2


def test_a_seed_fixes_the_workload_and_the_load_is_what_was_asked_for():
    first, again, other = (draw(built_in(), 100, 0.8, 240 * HOUR, seed) for seed in (1, 1, 2))

    asked = sum(job.gpus * job.seconds for job in first.jobs if job.arrives >= 0)
    assert repr(first) == repr(again) != repr(other)
    assert asked / (800 * 240 * HOUR) == pytest.approx(0.8, abs=0.04)
