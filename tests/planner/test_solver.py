"""Rows hold to the last unit, however large their numbers."""

from itertools import product
from random import Random

import pytest

from planner.deadline import Deadline
from planner.solver import Program, value


@pytest.mark.parametrize("seed", range(20))
def test_a_knapsack_of_terabytes_is_solved_exactly(seed):
    rng, program = Random(seed), Program()
    items = [program.variable(2) for _ in range(5)]
    weights = [(x, rng.choice([-1, 1, 2, 3]) * 10**12 + rng.randint(-3, 3)) for x in items]
    costs = [(x, -rng.randint(-3, 9)) for x in items]
    limit = 4 * 10**12
    program.at_most(weights, limit)

    outcome = program.minimise(costs, Deadline(60))

    best = min(
        value(costs, choice) for choice in product(range(3), repeat=5) if value(weights, choice) <= limit
    )
    assert value(costs, outcome.values) == round(outcome.bound) == best
