"""A packing cut is valid only if no bundle is overlooked."""

import math
from itertools import product

import numpy as np
import pytest

from planner.colgen.bundles import Bundles
from planner.deadline import Deadline


@pytest.mark.parametrize("seed", range(10))
def test_each_room_gets_its_most_valuable_bundle(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(10, 40, (3, 5))
    prices = sizes.sum(axis=0) + rng.integers(-9, 9, 5)
    rooms = rng.integers(0, 100, (3, 60))

    bundles = Bundles(sizes, prices, rooms.max(axis=1), Deadline(math.inf))

    counts = np.array(list(product(range(10), repeat=5))).T
    needs, values = sizes @ counts, prices @ counts
    best = [values[(needs <= room[:, None]).all(axis=0)].max() for room in rooms.T]
    assert bundles.values[bundles.best(rooms)].tolist() == best
    assert (prices @ bundles.contents == bundles.values).all()
