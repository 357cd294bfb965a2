"""Single faults at chosen moments, and how the plan ends."""

import pytest

from defrag import keys
from defrag.cluster.pods import Pod
from defrag.reasons import Reason
from tests.migration import faults
from tests.migration.simulation import Simulation
from tests.migration.world import annotated


def run(scenario, fault, when):
    """The fault strikes before the first request at which `when` holds of the world."""
    simulation, struck = Simulation(scenario), []

    def strike(sim):
        if not struck and when(sim.world):
            struck.append(fault(sim))

    plan = simulation.run([(request, strike) for request in range(100)])
    assert struck
    return plan, simulation.world


def at_once(world):
    return True


def eviction_is_recorded(world):
    return any(progress.requested for progress in world.plan.status.progress.values())


def one_is_evicted(world):
    return len(world.evicted) == 1


def replacement_is_found(world):
    return any(progress.replacement for progress in world.plan.status.progress.values())


def down_past_the_deadline(sim):
    sim.take_over(after=1000)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (faults.gang_deleted, Reason.GANG_GONE),
        (faults.node_deleted, Reason.NODE_GONE),
        (faults.node_dies, Reason.NODE_NOT_READY),
        (faults.victim_opts_out, Reason.MARKED_NEVER),
        (faults.plan_cancelled, Reason.CANCELLED),
    ],
)
def test_a_plan_that_no_longer_holds_evicts_nobody(fault, reason):
    plan, world = run("simple", fault, at_once)

    assert (plan.status.reason, world.evicted) == (reason, [])


def test_a_time_out_names_the_victim_that_never_stopped():
    plan, _ = run("simple", faults.victim_never_stops, at_once)

    assert plan.status.reason == Reason.TIMED_OUT
    assert plan.status.message.endswith("has not stopped")


def test_the_next_wave_waits_for_replacements_to_be_ready():
    plan, world = run("budgeted", faults.replacement_crash_loops, at_once)

    assert plan.status.message == "moving took too long: the replacement of ml/web-0 is not Ready"
    assert len(world.evicted) == 1


def test_a_victim_that_opts_out_between_waves_stays():
    def opts_out(sim):
        sim.world.put(annotated(sim.world.get(Pod, "ml/web-1"), {keys.MOVE: "never"}))

    plan, world = run("budgeted", opts_out, one_is_evicted)

    assert plan.status.reason == Reason.MARKED_NEVER
    assert [pod.name for pod in world.evicted] == ["web-0"]


def test_half_a_wave_of_a_stateful_set_waits_for_its_first_replacement():
    plan, _ = run("stateful", down_past_the_deadline, one_is_evicted)

    assert plan.succeeded


@pytest.mark.parametrize("moment", [eviction_is_recorded, one_is_evicted, replacement_is_found])
def test_pods_get_their_full_time_to_stop_and_start_after_an_outage(moment):
    def slow_pods_and_an_outage(sim):
        sim.controllers.start_seconds = (200, 200)
        down_past_the_deadline(sim)

    plan, _ = run("chain", slow_pods_and_an_outage, moment)

    assert plan.succeeded
