"""A local search for the homes that packing leaves missing.

A homeless pod takes the place of the cheapest pods that make room for it, and those become homeless in turn.
Pods are valued at the master's prices, which say how many evictions the room for each is worth. A price
rises while its shape keeps being homeless, so that the search does not circle.

Displacing a node's own pod adds an eviction, and returning to a node that an equal pod left saves one. So
the search also mends the master's choice of victims. It ignores the order of moves, limits and most of what
rules forbid: its caller checks those.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from planner.cluster import Cluster, Floats, Ints
from planner.relief import Relief
from planner.state import Step

SPARE_NODES = 200
"""The roomiest nodes that are searched, beside those that the moves already touch."""
PODS_A_NODE = 10
REST_TURNS = 3
"""A pod that has just arrived is not displaced for so many turns."""
RAISE, DECAY, NOISE = 0.2, 0.05, 0.01
BARRED = 1e4

_SETS = [
    (),
    *combinations(range(PODS_A_NODE), 1),
    *combinations(range(PODS_A_NODE), 2),
    *(tuple(range(size)) for size in range(3, PODS_A_NODE + 1)),
]
"""Which of a node's occupants may be displaced together. Guests come first, so all of them can be."""
_MEMBERS = np.array([[place in members for members in _SETS] for place in range(PODS_A_NODE)], np.int64)


class _Occupant(NamedTuple):
    kind: int
    native: int | None
    """The pod, if it is on its own node. Guests of one kind are interchangeable."""
    rests_until: int = 0


class Displacement:
    def __init__(
        self,
        cluster: Cluster,
        relief: Relief,
        room: Ints,
        victims: Sequence[int],
        steps: Sequence[Step],
        prices: Floats,
        seed: int,
    ) -> None:
        """`room` is what the nodes have once the victims have left. `steps` give some of them homes."""
        self._cluster, self._random = cluster, np.random.default_rng(seed)
        self._nodes = nodes = _nodes_to_search(room, [*cluster.source[victims], *dict(steps).values()])
        self._index = {node: i for i, node in enumerate(nodes.tolist())}
        self._requests = cluster.table(shape.requests for shape in cluster.shapes)
        largest = (cluster.free + relief.total).max(axis=1, keepdims=True).clip(min=1)
        self._base = prices + 0.2 * (self._requests / largest).sum(axis=0)
        self._prices = self._base.copy()
        self._room, self._turn = room[:, nodes], 0
        # A pod whose replacement differs from it cannot trade places with a guest of its kind.
        self._is_plain = (cluster.holds == cluster.requests).all(axis=0)
        gone, housed = set(victims), dict(steps)
        self._occupants = [
            [_Occupant(cluster.kind[p], p) for p in relief.on(node) if p not in gone and self._is_plain[p]]
            for node in self._index
        ]
        self._victims: defaultdict[int, list[int]] = defaultdict(list)
        self._barred: defaultdict[int, list[int]] = defaultdict(list)
        self.homeless: list[int] = []
        """As kinds."""
        self.evictions = len(victims)
        for pod in victims:
            kind = cluster.kind[pod]
            self._victims[kind].append(pod)
            if pod in housed:
                self._occupants[self._index[housed[pod]]].insert(0, _Occupant(kind, None))
                self._room[:, self._index[housed[pod]]] -= self._requests[:, kind]
            else:
                self.homeless.append(kind)
        self._kinds = np.zeros((len(nodes), PODS_A_NODE), np.int64)
        self._rests_until = np.zeros_like(self._kinds)
        self._room_without = np.zeros((cluster.resources, len(nodes), len(_SETS)), np.int64)
        self._natives = np.zeros((len(nodes), len(_SETS)), np.float32)
        self._members = _MEMBERS.astype(np.float32)
        self._noise = NOISE * self._random.random(2 * self._natives.size, np.float32)
        for i in range(len(nodes)):
            self._tabulate(i)

    def take_turn(self, max_evictions: int) -> None:
        """One homeless pod takes its cheapest place, if it has any."""
        self._turn += 1
        kind = self.homeless.pop(self._random.integers(len(self.homeless)))
        source = self._cluster.source
        returning = {self._index[source[p]]: p for p in self._victims[kind] if self._is_plain[p]}
        costs = self._costs(kind, list(returning), max_evictions)
        i, members = divmod(int(costs.argmin()), len(_SETS))
        self._prices -= DECAY * (self._prices - self._base)
        if members or costs[i, members] > BARRED / 2:
            self._prices[kind] += RAISE
        if costs[i, members] > BARRED / 2:
            self.homeless.append(kind)
            return
        for place in reversed(_SETS[members]):
            self._displace(i, place)
        if (native := returning.get(i)) is not None:
            self._victims[kind].remove(native)
            self.evictions -= 1
        self._occupants[i].insert(0, _Occupant(kind, native, self._turn + REST_TURNS))
        self._room[:, i] -= self._requests[:, kind]
        self._tabulate(i)

    def steps(self) -> list[Step]:
        """For the victims that have homes, in no workable order."""
        waiting = {kind: list(pods) for kind, pods in self._victims.items()}
        return [
            Step(waiting[guest.kind].pop(), node)
            for node, occupants in zip(self._index, self._occupants, strict=True)
            for guest in occupants
            if guest.native is None
        ]

    def forbid(self, stuck: Sequence[Step]) -> None:
        """Of these steps, which cannot be made, the least valuable is undone and barred to its kind."""
        pod, node = min(stuck, key=lambda step: self._prices[self._cluster.kind[step.pod]])
        kind, i = self._cluster.kind[pod], self._index[node]
        self._barred[kind].append(i)
        self._displace(i, [occupant[:2] for occupant in self._occupants[i]].index((kind, None)))
        self._tabulate(i)

    def _costs(self, kind: int, returning: list[int], max_evictions: int) -> Floats:
        """For each node and each set of its occupants: their prices, plus the change in evictions."""
        saved = np.zeros((len(self._nodes), 1), np.float32)
        saved[returning] = 1
        added = self._natives - saved
        stays = (self._rests_until > self._turn) | (self._kinds == kind)
        costs = np.where(stays, BARRED, self._prices[self._kinds]).astype(np.float32) @ self._members + added
        barred = added > max_evictions - self.evictions
        for room, amount in zip(self._room_without, self._requests[:, kind], strict=True):
            if amount:
                barred |= room < amount
        barred[~self._cluster.allowed(self._cluster.shapes[kind])[self._nodes]] = True
        barred[self._barred[kind]] = True
        start = self._random.integers(costs.size)
        costs += self._noise[start : start + costs.size].reshape(costs.shape)
        costs += barred * np.float32(BARRED)
        return costs

    def _displace(self, i: int, place: int) -> None:
        kind, native, _ = self._occupants[i].pop(place)
        self._room[:, i] += self._requests[:, kind]
        self.homeless.append(kind)
        if native is not None:
            self._victims[kind].append(native)
            self.evictions += 1

    def _tabulate(self, i: int) -> None:
        self._occupants[i].sort(key=lambda occupant: occupant.native is not None)
        occupants = self._occupants[i][:PODS_A_NODE]
        kinds, members = [occupant.kind for occupant in occupants], _MEMBERS[: len(occupants)]
        self._kinds[i, : len(kinds)] = kinds
        # An empty place rests for ever, which bars the sets that have it.
        self._rests_until[i] = np.iinfo(np.int64).max
        self._rests_until[i, : len(kinds)] = [occupant.rests_until for occupant in occupants]
        self._room_without[:, i] = self._room[:, [i]] + self._requests[:, kinds] @ members
        self._natives[i] = [occupant.native is not None for occupant in occupants] @ members


def _nodes_to_search(room: Ints, touched: list[int]) -> Ints:
    share = room.clip(min=0) / room.max(axis=1, keepdims=True).clip(min=1)
    chosen = np.zeros(room.shape[1], bool)
    chosen[touched] = True
    by_devices = np.lexsort((-share.sum(axis=0), -room[0]))
    by_the_rest = np.argsort(-share[1:].min(axis=0, initial=1), kind="stable")
    for order, count in ((by_devices, SPARE_NODES), (by_the_rest, SPARE_NODES // 5)):
        chosen[order[~chosen[order]][:count]] = True
    return np.flatnonzero(chosen)
