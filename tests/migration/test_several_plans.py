"""What plans do to each other, and what a change of leader does to them."""

import pytest

from defrag.kube.pods import Pod
from defrag.migration.record import MigrationPlan, Phase
from defrag.reasons import Reason
from tests import objects, offline
from tests.migration.simulation import Simulation


def run(scenario, *strikes, replans=True, **settings):
    """Each pair is a condition and a fault, which strikes once, before a request at which that holds."""
    simulation, left = Simulation(scenario, replans=replans, **settings), list(strikes)

    def strike(sim):
        if left and left[0][0](sim):
            left.pop(0)[1](sim)

    simulation.run([(request, strike) for request in range(200)])
    assert not left
    return simulation


def at_once(sim):
    return True


def one_is_evicted(sim):
    return len(sim.world.evicted) == 1


def is_moving(sim):
    return any(plan.status.phase is Phase.MOVING for plan in sim.plans)


def reasons(simulation):
    return [plan.status.reason for plan in simulation.plans]


@pytest.mark.parametrize(
    ("scenario", "together", "plans"),
    [
        ("independent", 2, 2),
        ("more gangs than plans", 2, 3),
        ("hourly budget", 2, 2),
        ("one deployment", 2, 2),
        ("one spare replica", 1, 2),
        ("one stateful set", 2, 2),
        ("one ordered set", 1, 2),
        ("one job", 2, 3),
        ("one budget", 2, 3),
        ("one tight budget", 1, 2),
        ("one home", 1, 2),
    ],
)
def test_as_many_plans_run_at_once_as_the_limits_allow(scenario, together, plans):
    simulation = Simulation(scenario, replans=True)

    simulation.run()

    assert (simulation.referee.most_at_once, reasons(simulation)) == (together, [Reason.GANG_STARTED] * plans)


@pytest.mark.parametrize(
    ("scenario", "reason"), [("outranked", Reason.OUTRANKED), ("cheaper room", Reason.NOT_NEEDED)]
)
def test_a_plan_gives_way_to_what_arrives_during_its_notice(scenario, reason):
    simulation = Simulation(scenario, replans=True)

    first = simulation.run()

    assert (reasons(simulation), first.status.evictions) == ([reason, Reason.GANG_STARTED], 0)


def test_a_victim_that_a_lagging_cache_shows_running_is_not_taken_for_its_own_replacement():
    housed = []

    def pods_lag(sim):
        sim.process.cache.hold([Pod])
        sim.world.after(9, lambda: housed.extend(p.housed for p in sim.plans[0].status.progress.values()))
        sim.world.after(9.5, sim.process.cache.catch_up)

    # A Job takes ten seconds to make a replacement.
    run("one job", (at_once, pods_lag))

    assert housed == [False]


def is_about_to_create(sim):
    return sim.requests == 2  # The first request asks whether the fence is there.


def freezes_until(seconds):
    def freeze(sim):
        sim.process.wakes_in = seconds
        sim.take_over(after=1)

    return freeze


def test_a_late_duplicate_of_a_plan_does_not_keep_its_replacement_from_its_home():
    # It arrives after the eviction, and before the Job has made the replacement.
    simulation = run("job", (is_about_to_create, freezes_until(6)))

    assert reasons(simulation) == [Reason.GANG_STARTED, Reason.NOT_NEEDED]


@pytest.mark.parametrize(
    ("limit", "reason"),
    [({"max_plans": 1}, Reason.NOT_NEEDED), ({"max_evictions_per_hour": 1}, Reason.HOURLY_BUDGET)],
)
def test_a_leader_that_has_not_seen_the_last_ones_plan_keeps_to_the_limits(limit, reason):
    def standby_misses_plans(sim):
        sim.standby.hold([MigrationPlan])
        sim.world.after(20, sim.standby.catch_up)

    def resigns_as_an_urgent_gang_arrives(sim):
        sim.add(offline.waiting_job(8, name="urgent", priority=100))
        sim.take_over(after=0.5)

    simulation = run(
        "independent",
        (at_once, standby_misses_plans),
        (one_is_evicted, resigns_as_an_urgent_gang_arrives),
        **limit,
    )

    assert reasons(simulation)[:2] == [Reason.GANG_STARTED, reason]


def test_a_leader_that_has_not_seen_the_last_ones_plan_does_not_evict_again_for_its_gang():
    def standby_misses_plans(sim):
        sim.standby.hold([MigrationPlan])
        sim.world.after(20, sim.standby.catch_up)

    def resigns_as_other_room_appears(sim):
        sim.add([*objects.fragmented({"n8": [2]}), objects.node("n9", 2)])
        sim.take_over(after=0.5)

    simulation = run(
        "mixed hardware", (at_once, standby_misses_plans), (one_is_evicted, resigns_as_other_room_appears)
    )

    assert (len(simulation.plans) > 1, len(simulation.world.evicted)) == (True, 1)


def test_a_plan_is_not_failed_for_the_time_in_which_the_lease_had_lapsed():
    def lease_lapses_past_the_deadline(sim):
        sim.stall(1000)
        sim.process.lease.term += 1

    simulation = run("independent", (is_moving, lease_lapses_past_the_deadline))

    assert reasons(simulation) == [Reason.GANG_STARTED] * 2
