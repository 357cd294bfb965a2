"""This module finds the most valuable set of pods that fits in a room, given a price for each shape.

A room is a column with an amount of each resource.
"""

import numpy as np
from numpy.typing import NDArray

from planner.deadline import Deadline
from planner.indexed import Ints, Mask

MAX_BUNDLES = 3000
MAX_DOUBLINGS = 9


class TooManyBundles(Exception):
    """The priced shapes are too small or too varied to list their combinations."""


class Bundles:
    """The bundles are those within `largest` that no other dominates in value and needs, best first."""

    def __init__(self, shapes: Ints, prices: Ints, largest: Ints, deadline: Deadline) -> None:
        self._needs = np.zeros((len(shapes), 1), np.int64)
        self.contents = np.zeros((len(prices), 1), np.int64)
        """A bundle's column counts its pods of each shape."""
        self.values = np.zeros(1, np.int64)
        # The best value for its size first, since a shape is needless if a bundle of earlier ones beats it.
        size = (shapes / largest[:, None].clip(min=1)).sum(axis=0)
        order = np.argsort(size / prices.clip(min=1), kind="stable")
        for k in order[((prices > 0) & (shapes <= largest[:, None]).all(axis=0))[order]]:
            if prices[k] > self.values[(self._needs <= shapes[:, [k]]).all(axis=0)].max():
                deadline.check()
                self._add(shapes[:, [k]], k, prices[k], largest)

    def best(self, rooms: Ints) -> Ints:
        """Each room gets the index of a bundle. Rooms are not negative, so the empty bundle always fits."""
        fitting = _fitting(self._needs, rooms)
        word = (fitting != 0).argmax(axis=1)
        bits = fitting[np.arange(len(word)), word]
        lowest_bit = bits & ~(bits - np.uint64(1))
        first: Ints = 64 * word + np.frexp(lowest_bit)[1] - 1
        return first

    def _add(self, shape: Ints, k: int, price: int, largest: Ints) -> None:
        """Every bundle is extended by 1, 2, 4, ... pods of the shape, which makes every number."""
        for copies in 2 ** np.arange(MAX_DOUBLINGS):
            more = self._needs + copies * shape
            fits = np.flatnonzero((more <= largest[:, None]).all(axis=0))
            if not len(fits):
                self._prune()
                return
            contents = self.contents.take(fits, axis=1)
            contents[k] += copies
            self._needs = np.hstack((self._needs, more.take(fits, axis=1)))
            self.contents = np.hstack((self.contents, contents))
            self.values = np.append(self.values, self.values[fits] + copies * price)
            if len(self.values) > MAX_BUNDLES // 2:
                self._prune()
        raise TooManyBundles

    def _prune(self) -> None:
        order = np.lexsort((self._needs.sum(axis=0), -self.values))
        self._needs = self._needs.take(order, axis=1)
        unbeaten: Mask = self.best(self._needs) == np.arange(len(order))
        self._needs, kept = self._needs.compress(unbeaten, axis=1), order[unbeaten]
        self.contents, self.values = self.contents.take(kept, axis=1), self.values[kept]
        if len(kept) > MAX_BUNDLES:
            raise TooManyBundles


def _fitting(needs: Ints, rooms: Ints) -> NDArray[np.uint64]:
    """Each room gets a bit for each column of `needs` that it covers."""
    position = np.arange(needs.shape[1])
    word, bit = position // 64, np.uint64(1) << (position % 64).astype(np.uint64)
    fitting = np.full((rooms.shape[1], word[-1] + 1), ~np.uint64(0))
    for row in np.flatnonzero(needs.any(axis=1)):
        order = needs[row].argsort()
        smallest = np.zeros((len(order) + 1, word[-1] + 1), np.uint64)
        smallest[position + 1, word[order]] = bit[order]
        covered = needs[row, order].searchsorted(rooms[row], side="right")
        fitting &= smallest.cumsum(axis=0, out=smallest).take(covered, axis=0)
    return fitting
