"""Compares the planner with brute force at length: `python -m tests.planner.compare 1000`."""

import math
import sys
from dataclasses import replace
from random import Random

from planner import Verdict, solve
from planner.bounds import lower_bound
from planner.colgen.master import Master
from planner.deadline import Deadline
from planner.freeable import INFEASIBLE, FreeableCapacity, movable
from planner.indexed import IndexedProblem
from tests.planner import clusters
from tests.planner.brute_force import fewest_evictions

MIXES = [(), ("memory",), ("limits",), ("racks", "mixed"), ("rules",), ("rules", "mixed"), clusters.FEATURES]


def bounds(problem):
    """The counting bound, and the master's with both kinds of cut. `solve` skips the master when small."""
    indexed, deadline = IndexedProblem(problem), Deadline(math.inf)
    freeable = FreeableCapacity(indexed, movable(indexed, deadline)[1], deadline)
    counting = lower_bound(freeable, deadline)
    if counting == INFEASIBLE or not len(freeable.pods):
        return counting, counting
    master = Master(freeable, problem.max_evictions, deadline)
    for _ in range(4):  # From the coarsest prices to the finest.
        master.note_failure([])
        for domain in range(len(master.bounds)):
            master.choose(domain, len(problem.pods))
    return counting, master.bounds.min()


def agrees(problem):
    fewest, plan = fewest_evictions(problem), solve(problem)
    if fewest is None:
        return plan.verdict == Verdict.IMPOSSIBLE
    return plan.optimal and len(plan.moves) == fewest >= max(bounds(problem))


if __name__ == "__main__":
    count = int(sys.argv[1])
    problems = [clusters.small(Random(seed), MIXES[seed % len(MIXES)]) for seed in range(count)]
    wrong = [seed for seed, problem in enumerate(problems) if not agrees(problem)]
    print(f"{count - len(wrong)} of {count} are equal to brute force and proven")
    limited = [problem for problem in problems if problem.max_loss is not None]
    answers = [(fewest_evictions(p), fewest_evictions(replace(p, max_loss=None))) for p in limited]
    changed = [within for within, unlimited in answers if within != unlimited]
    print(
        f"{len(limited)} have a max_loss. It changes the answer in {len(changed)}, "
        f"and leaves no plan in {changed.count(None)} of those"
    )
    sys.exit(f"wrong seeds: {wrong}" if wrong else 0)
