"""The protocol under seeded fault schedules. `scripts/faults` runs many more."""

from dataclasses import replace
from datetime import timedelta

import pytest

from defrag.disruption.effects import Evict, MarkNode
from defrag.migration.record import Phase, victim_of
from defrag.migration.step import step
from tests.migration.faults import killed
from tests.migration.scenarios import YIELDING
from tests.migration.simulation import Simulation, requests_without_faults, run_seed

SEEDS = 300


@pytest.mark.parametrize("first", range(0, SEEDS, 50))
def test_no_schedule_of_faults_does_harm(first):
    for seed in range(first, first + 50):
        run_seed(seed)


@pytest.mark.parametrize("first", [0, 50])
def test_nor_does_any_harm_a_job_that_is_shrunk_or_suspended(first):
    for seed in range(first, first + 50):
        run_seed(seed, scenarios=YIELDING)


@pytest.mark.parametrize("scenario", ["tolerant", "notice", "shrink", "restart", "deadlock"])
def test_a_kill_before_any_request_is_survived(scenario):
    for request in range(requests_without_faults(scenario)):
        assert Simulation(scenario).run([(request, killed)]).succeeded


def trusts_watches(plan, seen, settings):
    return step(plan, replace(seen, fresh=True), settings)


def evicts_every_wave_at_once(plan, seen, settings):
    plan, effects = step(plan, seen, settings)
    if any(isinstance(effect, Evict) for effect in effects):
        effects += (Evict(pod) for move in plan.spec.moves if (pod := victim_of(move, seen.snapshot)))
    return plan, effects


def does_not_see_its_release_through(plan, seen, settings):
    plan, effects = step(plan, seen, settings)
    return plan.closed(seen.snapshot.now) if plan.status.phase is Phase.RELEASING else plan, effects


def drops_the_taints_of_others(plan, seen, settings):
    plan, effects = step(plan, seen, settings)
    return plan, [replace(e, taints=e.taints[-1:]) if isinstance(e, MarkNode) else e for e in effects]


def never_gives_up(plan, seen, settings):
    return step(plan.with_status(deadline=plan.status.started_at + timedelta(days=1)), seen, settings)


@pytest.mark.parametrize(
    ("mutant", "complaint"),
    [
        (trusts_watches, "has already stopped|has opted out|does not wait|has no home|is exceeded"),
        (evicts_every_wave_at_once, "is not in the record|is exceeded"),
        (does_not_see_its_release_through, "has taints|has annotations"),
        (drops_the_taints_of_others, "has taints"),
        (never_gives_up, "does not end"),
    ],
)
def test_a_broken_protocol_is_caught(mutant, complaint):
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(SEEDS):
            run_seed(seed, mutant)
