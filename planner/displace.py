"""A local search for the homes that packing leaves missing.

A homeless pod takes the place of the cheapest pods that make room for it, and those become homeless in turn.
Pods are valued at the master's prices, which say how many evictions the room for each is worth. A price
rises while its shape keeps being homeless, so that the search does not circle.

Displacing a node's own pod adds an eviction, and returning to a node that an equal pod left saves one. So
the search also mends the master's choice of victims, leaning towards less harm and keeping within the loss
allowance. It ignores the order of moves, limits and most of what rules forbid: its caller checks those.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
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

# Costs are in evictions.
SIZE_COST = 0.2
"""Of displacing a pod, beside its price, for each resource of which it takes a whole node's."""
HARM_COST = 0.1
"""Of the most harmful victim, on top of its eviction."""
RISE, DECAY = 0.2, 0.05
"""What a price gains when its shape finds no free room, and the share of its gains lost each turn."""
NOISE = 0.01
BARRED = 1e4

_SETS = [
    (),
    *combinations(range(PODS_A_NODE), 1),
    *combinations(range(PODS_A_NODE), 2),
    *(tuple(range(size)) for size in range(3, PODS_A_NODE + 1)),
]
"""Which of a node's places may be emptied together. Guests come first, so all of theirs can be."""
_MEMBERS = np.array([[place in members for members in _SETS] for place in range(PODS_A_NODE)], np.int64)
_SUM_BY_SET = _MEMBERS.astype(np.float32)


class _Occupant(NamedTuple):
    kind: int
    native: int | None
    """The pod, if it is on its own node. Guests of one kind are interchangeable."""
    rests_until: int = 0


class _Tables:
    """The occupants again, as arrays, so that one turn can weigh every set on every node."""

    def __init__(self, nodes: int, requests: Ints, harm: Mapping[int, float], loss: Ints) -> None:
        self._requests, self._harm, self._loss = requests, harm, loss
        # By node and place.
        self.kind = np.zeros((nodes, PODS_A_NODE), np.int64)
        self.rests_until = np.zeros_like(self.kind)
        self.harm = np.zeros(self.kind.shape)
        # By node and set: what displacing it leaves of each resource, and the evictions and loss it adds.
        self.room = np.zeros((len(requests), nodes, len(_SETS)), np.int64)
        self.evictions = np.zeros((nodes, len(_SETS)), np.float32)
        self.loss = np.zeros(self.evictions.shape, np.int64)

    def write(self, i: int, occupants: Sequence[_Occupant], room: Ints) -> None:
        taken = len(occupants)
        kinds, members = [each.kind for each in occupants], _MEMBERS[:taken]
        self.kind[i, :taken] = kinds
        # An empty place rests for ever, which bars the sets that have it.
        self.rests_until[i] = np.iinfo(np.int64).max
        self.rests_until[i, :taken] = [each.rests_until for each in occupants]
        self.harm[i, :taken] = [0 if each.native is None else self._harm[each.native] for each in occupants]
        self.room[:, i] = room[:, None] + self._requests[:, kinds] @ members
        self.evictions[i] = [each.native is not None for each in occupants] @ members
        self.loss[i] = [0 if each.native is None else self._loss[each.native] for each in occupants] @ members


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
        self._room, self._turn = room[:, nodes], 0

        self._requests = cluster.table(shape.requests for shape in cluster.shapes)
        largest = (cluster.free + relief.total).max(axis=1, keepdims=True).clip(min=1)
        self._base = prices + SIZE_COST * (self._requests / largest).sum(axis=0)
        self._prices = self._base.copy()
        self._harm = _harm_of_exchangeable(cluster, [p for node in self._index for p in relief.on(node)])

        staying, housed = self._harm.keys() - victims, dict(steps)
        self._occupants = [
            [_Occupant(cluster.kind[p], p) for p in relief.on(node) if p in staying] for node in self._index
        ]
        self._victims: defaultdict[int, list[int]] = defaultdict(list)
        self._forbidden: defaultdict[int, list[int]] = defaultdict(list)
        self.homeless: list[int] = []
        """As kinds."""
        self.evictions = len(victims)
        self._spare_loss = cluster.max_loss - int(cluster.loss[list(victims)].sum())
        for pod in victims:
            kind = cluster.kind[pod]
            self._victims[kind].append(pod)
            if pod in housed:
                self._house(self._index[housed[pod]], _Occupant(kind, None))
            else:
                self.homeless.append(kind)

        self._tables = _Tables(len(nodes), self._requests, self._harm, cluster.loss)
        self._noise = NOISE * self._random.random(2 * self._tables.evictions.size, np.float32)
        for i in range(len(nodes)):
            self._tabulate(i)

    def take_turn(self, max_evictions: int) -> None:
        """One homeless pod takes its cheapest place, if it has any."""
        self._turn += 1
        kind = self.homeless.pop(self._random.integers(len(self.homeless)))
        returning = self._could_return(kind)
        costs = self._costs(kind, returning, max_evictions)
        i, members = divmod(int(costs.argmin()), len(_SETS))
        self._prices -= DECAY * (self._prices - self._base)
        if members or costs[i, members] > BARRED / 2:
            self._prices[kind] += RISE
        if costs[i, members] > BARRED / 2:
            self.homeless.append(kind)
            return
        for place in reversed(_SETS[members]):
            self._displace(i, place)
        if (native := returning.get(i)) is not None:
            self._victims[kind].remove(native)
            self.evictions -= 1
            self._spare_loss += self._cluster.loss[native]
        self._house(i, _Occupant(kind, native, self._turn + REST_TURNS))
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
        """Of these steps, which cannot be made, the least valuable is undone and forbidden to its kind."""
        pod, node = min(stuck, key=lambda step: self._prices[self._cluster.kind[step.pod]])
        kind, i = self._cluster.kind[pod], self._index[node]
        self._forbidden[kind].append(i)
        self._displace(i, [(each.kind, each.native) for each in self._occupants[i]].index((kind, None)))
        self._tabulate(i)

    def _could_return(self, kind: int) -> dict[int, int]:
        """For each node that victims of this kind left, the most harmful of them."""
        victims = sorted((p for p in self._victims[kind] if p in self._harm), key=self._harm.__getitem__)
        return {self._index[self._cluster.source[p]]: p for p in victims}

    def _costs(self, kind: int, returning: Mapping[int, int], max_evictions: int) -> Floats:
        """By node and set of occupants: their prices, plus the change in evictions and harm."""
        tables, homes = self._tables, list(returning)
        added = tables.evictions.copy()
        added[homes] -= 1
        stays = (tables.rests_until > self._turn) | (tables.kind == kind)
        by_place = np.where(stays, BARRED, self._prices[tables.kind] + tables.harm)
        costs = by_place.astype(np.float32) @ _SUM_BY_SET + added
        costs[homes] -= np.array([self._harm[p] for p in returning.values()])[:, None]
        barred = added > max_evictions - self.evictions
        if self._cluster.max_loss:
            spare = np.full(len(added), max(self._spare_loss, 0))
            spare[homes] += self._cluster.loss[list(returning.values())]
            barred |= tables.loss > spare[:, None]
        for room, amount in zip(tables.room, self._requests[:, kind], strict=True):
            if amount:
                barred |= room < amount
        barred[~self._cluster.allowed(self._cluster.shapes[kind])[self._nodes]] = True
        barred[self._forbidden[kind]] = True
        start = self._random.integers(costs.size)
        costs += self._noise[start : start + costs.size].reshape(costs.shape)
        costs += barred * np.float32(BARRED)
        return costs

    def _house(self, i: int, occupant: _Occupant) -> None:
        self._occupants[i].insert(0, occupant)
        self._room[:, i] -= self._requests[:, occupant.kind]

    def _displace(self, i: int, place: int) -> None:
        kind, native, _ = self._occupants[i].pop(place)
        self._room[:, i] += self._requests[:, kind]
        self.homeless.append(kind)
        if native is not None:
            self._victims[kind].append(native)
            self.evictions += 1
            self._spare_loss -= self._cluster.loss[native]

    def _tabulate(self, i: int) -> None:
        self._occupants[i].sort(key=lambda occupant: occupant.native is not None)
        self._tables.write(i, self._occupants[i][:PODS_A_NODE], self._room[:, i])


def _harm_of_exchangeable(cluster: Cluster, pods: list[int]) -> dict[int, float]:
    """By rank. A pod whose replacement differs from it cannot trade places with a guest of its kind."""
    is_plain = (cluster.holds == cluster.requests).all(axis=0)
    ranked = sorted((p for p in pods if is_plain[p]), key=cluster.harm_of)
    return {p: HARM_COST * rank / len(ranked) for rank, p in enumerate(ranked)}


def _nodes_to_search(room: Ints, touched: list[int]) -> Ints:
    share = room.clip(min=0) / room.max(axis=1, keepdims=True).clip(min=1)
    chosen = np.zeros(room.shape[1], bool)
    chosen[touched] = True
    by_devices = np.lexsort((-share.sum(axis=0), -room[0]))
    by_the_rest = np.argsort(-share[1:].min(axis=0, initial=1), kind="stable")
    for order, count in ((by_devices, SPARE_NODES), (by_the_rest, SPARE_NODES // 5)):
        chosen[order[~chosen[order]][:count]] = True
    return np.flatnonzero(chosen)
