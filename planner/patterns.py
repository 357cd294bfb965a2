"""Everything that a plan could do on one node: evict some of its pods, and seat some of the gang."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from planner.cluster import Cluster, Floats, Ints, Mask, capacity
from planner.deadline import Deadline
from planner.relief import Relief

MAX_PATTERNS = 3_000_000
MAX_PATTERNS_A_NODE = 2048

Number = TypeVar("Number", np.int64, np.float64)


class TooManyPatterns(Exception):
    """Even with every node's pods taken largest first."""


@dataclass(frozen=True)
class _Level:
    """Subsets `start` and on, each an earlier subset plus one item."""

    start: int
    parents: Ints
    items: Ints


class Patterns:
    """Numbered by node, then seats. Each node's first pattern does nothing.

    Equal pods leave in order of harm, so they count once, except that none waits for one with a greater loss.
    Where a node still has too many subsets, its small pods are *blurred*: any k of them free as much as the k
    largest in each resource, lose as little as the k cheapest, and need no new home. Every real eviction
    within the allowance is thus matched by a pattern that is at least as good.
    """

    def __init__(
        self, cluster: Cluster, relief: Relief, role: int, most: Ints, max_evictions: int, deadline: Deadline
    ) -> None:
        """`most` is how many pods of the role each node could seat."""
        self._size = cluster.size
        budget = min(MAX_PATTERNS_A_NODE, MAX_PATTERNS // cluster.size)
        self.pods, follows, self.blurred = _line_up(cluster, relief, budget / np.maximum(most, 1))
        source, holds = cluster.source[self.pods], cluster.holds[:, self.pods]
        for row in holds:
            row[self.blurred] = row[self.blurred][np.lexsort((-row[self.blurred], source[self.blurred]))]
        loss = cluster.loss[self.pods]
        loss[self.blurred] = loss[self.blurred][np.lexsort((loss[self.blurred], source[self.blurred]))]
        if ((np.bincount(source, minlength=cluster.size) + 1) * most).sum() > MAX_PATTERNS:
            raise TooManyPatterns
        node = self._grow(source, follows, max_evictions, deadline)
        room = np.array([free[node] + self._sum(row) for free, row in zip(cluster.free, holds, strict=True)])
        requests = cluster.roles[role].shape.requests
        choices = np.minimum(capacity(room, requests, most.max()), most[node]) + 1
        if loss.any():
            choices[self._sum(loss) > cluster.max_loss] = 0
        subset = np.repeat(np.arange(len(node)), choices)
        seats = np.arange(len(subset)) - (choices.cumsum() - choices)[subset]
        deadline.check()
        order = np.argsort(node[subset] * choices.max() + seats, kind="stable")
        self._subset = subset[order]
        self.node: Ints = node[self._subset]
        self.seats: Ints = seats[order]
        self.room: Ints = room.take(self._subset, axis=1) - np.outer(requests, self.seats)
        """What is left for arriving victims."""
        self.evictions = self.total(np.ones(len(self.pods), np.int64))
        self.loss = self.total(loss) if loss.any() else None
        """None if no pattern loses anything."""
        self.starts = np.flatnonzero(np.diff(self.node, prepend=-1) | np.diff(self.seats, prepend=-1))
        """Where each run of patterns with one node and one number of seats begins."""
        self.idle = np.searchsorted(self.node, np.arange(cluster.size))
        """Each node's first pattern."""

    def total(self, weights: NDArray[Number]) -> NDArray[Number]:
        """For each pattern, the sum over its victims. `weights` lines up with `pods`."""
        return self._sum(weights)[self._subset]

    def victims(self, patterns: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Batches of positions in `patterns`, each with the position in `pods` of one of its victims."""
        subset = self._subset[patterns]
        for level in reversed(self._levels):
            here = np.flatnonzero(subset >= level.start)
            yield here, level.items[subset[here] - level.start]
            subset[here] = level.parents[subset[here] - level.start]

    def _grow(self, source: Ints, follows: Mask, max_evictions: int, deadline: Deadline) -> Ints:
        """Offers each node's first item to its subsets, then its second, and so on. Returns their nodes."""
        first = np.searchsorted(source, np.arange(self._size + 1))
        self._levels: list[_Level] = []
        nodes, count = [np.arange(self._size)], self._size
        # The subsets that may still grow: number, node, size, and whether they took the last item offered.
        live = np.array([nodes[0], nodes[0], np.zeros_like(nodes[0]), np.zeros_like(nodes[0])])
        for turn in range(np.diff(first).max()):
            deadline.check()
            live = live.compress((np.diff(first)[live[1]] > turn) & (live[2] < max_evictions), axis=1)
            grown = live.compress(~follows[first[live[1]] + turn] | (live[3] == 1), axis=1)
            self._levels.append(_Level(count, grown[0].copy(), first[grown[1]] + turn))
            nodes.append(grown[1])
            grown[0] = count + np.arange(grown.shape[1])
            grown[2] += 1
            grown[3], live[3] = 1, 0
            count += grown.shape[1]
            live = np.concatenate((live, grown), axis=1)
        self._subsets = count
        return np.concatenate(nodes)

    def _sum(self, weights: NDArray[Number]) -> NDArray[Number]:
        sums = np.zeros(self._subsets, weights.dtype)
        for level in self._levels:
            sums[level.start : level.start + len(level.items)] = sums[level.parents] + weights[level.items]
        return sums


def _line_up(cluster: Cluster, relief: Relief, budget: Floats) -> tuple[Ints, Mask, Mask]:
    """The pods by node, largest first; those that leave only after the one before; and the blurred ones."""
    pods = relief.pods
    devices, *others = -cluster.holds[:, pods]
    # Blurring hides a loss among pods that have none, so those come later and are blurred first.
    keys = np.array([cluster.source[pods], devices, cluster.loss[pods] == 0, *others, cluster.kind[pods]])
    order = np.lexsort((*cluster.harm[::-1, pods], *keys[::-1]))
    pods, keys = pods[order], keys[:, order]
    source, position = keys[0], np.arange(len(pods))
    follows = ~np.diff(keys, prepend=-1).any(axis=0) & (np.diff(cluster.loss[pods], prepend=0) >= 0)
    first, end = np.searchsorted(source, source), np.searchsorted(source, source, side="right")
    # The k-th of some equal pods multiplies the subsets by (k + 1) / k, and k blurred pods by k + 1.
    growth = np.log1p(1 / (position + 1 - np.maximum.accumulate(np.where(follows, 0, position))))
    subsets = growth.cumsum() - (growth.cumsum() - growth)[first] + np.log(end - position)
    too_many = subsets > np.log(budget[source]) + 1e-6
    before = too_many.cumsum() - too_many
    after_first = before > before[first]
    blurred = too_many | after_first
    return pods, np.where(blurred, after_first, follows), blurred
