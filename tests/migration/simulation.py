"""Runs one plan through one schedule of faults. As a program, runs many and prints how they ended."""

import argparse
from collections import Counter
from datetime import timedelta
from functools import cache
from itertools import count
from random import Random
from unittest.mock import patch

import planner
from defrag.migration.step import step
from tests.migration.controllers import Controllers
from tests.migration.faults import HARMFUL, HARMLESS
from tests.migration.process import Process, sweep
from tests.migration.referee import Referee, gang_pods
from tests.migration.scenarios import SCENARIOS, YIELDING, planned
from tests.migration.world import World

_LONGEST_PLAN = timedelta(minutes=30)
_MOST_STEPS = 2000


class Simulation:
    def __init__(self, scenario, seed=0, step=step):
        context, self.planned = planned(scenario)
        self.settings, self.random, self._step = context.settings, Random(seed), step
        self.world = World(context.snapshot)
        self.controllers = Controllers(self.world, self.random)
        self.referee = Referee(self.world, self.planned)
        self.errors, self.forbidden, self._awake = [], (), []
        self.requests, self._steps, self._names = 0, count(), count()
        self._limit = self.world.now + _LONGEST_PLAN
        self.process = Process(self, "first")
        self.world.put(self.planned.with_status(holder="first"))

    def step(self, plan, seen, settings):
        assert self.world.now < self._limit and next(self._steps) < _MOST_STEPS, "the plan does not end"
        return self._step(plan, seen, settings)

    def take_over(self, after):
        self.process = None
        self._limit += timedelta(seconds=after)
        self.world.run(after)
        self.process = Process(self, f"successor-{next(self._names)}")

    def wake(self, process):
        """It sends the request that it was about to, and goes on until it finds its Lease gone."""
        self._awake.append(process)

    def run(self, schedule=()):
        """`schedule` pairs the number of a request with a fault. Returns the plan, unless it was deleted."""
        while next(self.process.requests, "ended") != "ended":
            for number, fault in schedule:
                if number == self.requests:
                    fault(self)
            self.requests += 1
            self._run_sleepers()
        plan = self.world.plan
        self.world.run(300)
        self._run_sleepers()
        sweep(self.world, self.planned)
        self.referee.check_end()
        faults = {fault for _, fault in schedule}
        if faults <= set(HARMLESS):
            assert plan.succeeded, f"{plan.status.reason}: {plan.status.message}"
            assert all(pod.node for pod in gang_pods(self.world)), "the gang has no nodes"
            assert len(self.world.evicted) == plan.status.evictions == len(plan.spec.moves)
        return plan

    def _run_sleepers(self):
        while self._awake:
            for _ in self._awake.pop().requests:
                pass


@cache
def requests_without_faults(scenario):
    simulation = Simulation(scenario)
    simulation.run()
    return simulation.requests


@patch("planner.solve", cache(planner.solve))  # It is pure, and the same few questions keep coming.
def run_seed(seed, step=step, scenarios=SCENARIOS):
    """Returns how the plan ended. A third of the seeds meet only harmless faults."""
    random = Random(seed)
    scenario = random.choice(list(scenarios))
    faults = random.choices(HARMLESS, k=random.randint(0 if seed % 3 else 1, 4))
    faults += random.choices(HARMFUL, k=random.randint(1, 3)) if seed % 3 else []
    schedule = [(random.randrange(requests_without_faults(scenario)), fault) for fault in faults]
    try:
        plan = Simulation(scenario, seed, step).run(schedule)
    except Exception as error:
        named = sorted((number, fault.__name__) for number, fault in schedule)
        flag = " --yielding" * (scenario in YIELDING)
        error.add_note(f"scripts/faults{flag} --first {seed} --count 1: {scenario}, with {named}")
        raise
    return f"{plan.status.phase}: {plan.status.reason}" if plan else "Deleted"


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description="Runs plans through random faults.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10_000, help="how many schedules")
    parser.add_argument("--yielding", action="store_true", help="plans that shrink or suspend jobs")
    options, tally = parser.parse_args(), Counter()
    for seed in range(options.first, options.first + options.count):
        try:
            tally[run_seed(seed, scenarios=YIELDING if options.yielding else SCENARIOS)] += 1
        except AssertionError as error:
            print(error, *error.__notes__, sep="\n  ", flush=True)
            tally["VIOLATION"] += 1
        except KeyboardInterrupt:
            break
    for outcome, number in tally.most_common():
        print(f"{number:6}  {outcome}")
    print(f"{tally.total():6}  of {options.count} schedules")
    return "VIOLATION" in tally


if __name__ == "__main__":
    raise SystemExit(main())
