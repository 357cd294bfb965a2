"""Single faults at chosen moments, and how the plan ends."""

from datetime import timedelta

import pytest

from defrag import keys
from defrag.disruption.effects import Evict
from defrag.kube.objects import LONG_AGO
from defrag.kube.pods import Pod
from defrag.kube.policies import Budget
from defrag.migration.record import MigrationPlan, Outcome
from defrag.reasons import Reason
from defrag.workloads.batch import TRACKING
from tests import objects, offline
from tests.disruption.jobs import ray
from tests.migration import faults
from tests.migration.simulation import Simulation
from tests.migration.world import annotated, edited


def run(scenario, fault, when):
    """The fault strikes before the first request at which `when` holds of the world."""
    simulation, struck = Simulation(scenario), []

    def strike(sim):
        if not struck and when(sim.world):
            struck.append(fault(sim))

    plan = simulation.run([(request, strike) for request in range(100)])
    assert struck
    return plan, simulation.world


def status(world):
    [plan] = world.all(MigrationPlan)
    return plan.status


def at_once(world):
    return True


def eviction_is_recorded(world):
    return any(progress.requested for progress in status(world).progress.values())


def one_is_evicted(world):
    return len(world.evicted) == 1


def replacement_is_found(world):
    return any(progress.replacement for progress in status(world).progress.values())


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

    assert plan.outcome is Outcome.SUCCEEDED


@pytest.mark.parametrize("moment", [eviction_is_recorded, one_is_evicted, replacement_is_found])
def test_pods_get_their_full_time_to_stop_and_start_after_an_outage(moment):
    def slow_pods_and_an_outage(sim):
        sim.controllers.start_seconds = (200, 200)
        down_past_the_deadline(sim)

    plan, _ = run("chain", slow_pods_and_an_outage, moment)

    assert plan.outcome is Outcome.SUCCEEDED


def test_a_gang_pod_that_its_kubelet_rejects_is_no_success():
    def takes_the_slot(sim):
        [squatter] = offline.snapshot([objects.pod("squatter", 8)]).all(Pod)
        sim.world.start(sim.world.put(squatter), "n1")

    def is_admitted(world):
        return bool(status(world).admitted)

    plan, world = run("tolerant", takes_the_slot, is_admitted)

    assert world.get(Pod, "ml/train-0").status.phase == "Failed"
    assert plan.status.reason == Reason.SLOT_TAKEN


@pytest.mark.parametrize(("scenario", "succeeds"), [("slow to start", True), ("chain", False)])
def test_a_wave_waits_as_long_as_the_probes_allow(scenario, succeeds):
    def loads_for_ten_minutes(sim):
        sim.controllers.start_seconds = (600, 600)

    plan, _ = run(scenario, loads_for_ten_minutes, at_once)

    assert (plan.outcome is Outcome.SUCCEEDED) is succeeds


def test_that_patience_is_not_spent_on_a_victim_that_never_stops():
    plan, _ = run(
        "slow to start",
        lambda sim: sim.controllers.never_stop.update(m.pod.uid for m in sim.plans[0].spec.moves),
        at_once,
    )

    assert plan.status.reason == Reason.TIMED_OUT
    assert plan.status.finished_at - plan.status.started_at < timedelta(minutes=8)


def test_the_loss_is_checked_again_before_each_wave():
    def turns_out_decades_old(sim):
        [pod] = (each for each in sim.world.all(Pod) if each.name.startswith("batch") and each.live)
        sim.world.put(edited(pod, status={"start_time": LONG_AGO}))

    plan, world = run("job under a budget", turns_out_decades_old, one_is_evicted)

    assert (plan.status.reason, len(world.evicted)) == (Reason.NOT_WORTH_IT, 1)
    assert plan.outcome is not Outcome.FAILED


def test_a_jobs_pod_gets_its_finalizer_back_at_once_if_a_budget_refuses_its_eviction():
    def budget_closes(sim):
        [budget] = sim.world.all(Budget)
        sim.controllers.healthy_wanted[budget.key] = 2
        sim.world.put(edited(budget, status={"disruptions_allowed": 0}))

    simulation, tracked = Simulation("job under a budget"), []
    world, send = simulation.world, simulation.server.send

    def refusing(write, *, dry_run):
        if type(write) is Evict and not dry_run:
            budget_closes(simulation)
        if not simulation.plans[0].finished:
            tracked.append(TRACKING in world.get(Pod, "ml/batch-0").metadata.finalizers)
        return send(write, dry_run=dry_run)

    simulation.server.send = refusing
    simulation.run([(0, lambda _: None)])

    assert (world.evicted, False in tracked, tracked[-1]) == ([], True, True)


def test_a_replacement_whose_home_is_taken_goes_to_another_node_of_its_kind():
    def home_is_taken(sim):
        [squatter] = offline.snapshot([objects.pod("squatter", 4)]).all(Pod)
        sim.world.start(sim.world.put(squatter), "h2")

    plan, _ = run("mixed hardware", home_is_taken, one_is_evicted)

    assert [each.landed_on for each in plan.status.progress.values()] == ["h3"]


def test_planning_passes_over_the_workers_that_a_deleted_node_has_left_behind():
    workers = ray(["gone", "gone", "n1", "n1", "n1", "n1"], minimum=1)

    entry = offline.plan([objects.node("n1"), *workers, *offline.waiting_job(4)])

    assert len(entry["shrinks"]) == 2
