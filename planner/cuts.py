"""Rows that say the victims need homes, without saying where.

Take any vector as a unit, and count how many times it fits into each request and into each node's room. Pods
that share a node never count for more than its room does. So the pods that are confined to some area cannot
count for more than the room in that area. With a unit of four GPUs, gaps of three are worth nothing.

Those *fit cuts* let two shapes each count on the same room. A *packing cut* does not, but is slower to find:
it prices the shapes, and a room counts for the most valuable bundle of them that it holds.
"""

from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planner.bundles import Bundles, TooManyBundles
from planner.cluster import Cluster, Floats, Ints, Mask, capacity
from planner.deadline import Deadline
from planner.patterns import Patterns
from planner.solver import LinearProgram

MAX_FITS = 1000
"""A unit that fits into one node or pod more often is too fine to be of use."""
SHAPES_TRIED = 96
AREAS_TRIED = 24
CUTS_A_ROUND = 4
PACKING_ROUNDS = 40
FIRST_ROOMS = 16
ROOMS_A_BATCH = 50_000
MAX_NODE_CLASSES = 32
PLENTY = 4
"""A shape that fits this many times for each homeless pod is not worth a price."""
TOP_PRICE, FINE_PRICE = 12, 96
"""Prices are whole numbers, so that the cut is exact. A device's is at most the first of these to start with.
Finer prices, up to the second, find more cuts but make more bundles."""
PRICED_DEVICES = 8
"""A pod with more has no higher a price, which keeps a cut within 32 bits."""
NOWHERE = 2**62
"""What a shape counts for until some class of nodes is found to take it."""


@dataclass(frozen=True)
class Cut:
    """The `usage` of the chosen patterns sums to at most `supply`."""

    usage: NDArray[np.int32] | Ints
    supply: int
    demand: Ints = field(default_factory=lambda: np.arange(0))
    """What a pod of each shape counts for."""
    unit: float = 1
    """The linear program sees the row divided by this, which keeps its numbers moderate."""


class _Rooms(NamedTuple):
    """What a fractional choice of patterns leaves for the victims: so much of a room of each size."""

    sizes: Ints
    nodes: Ints
    amounts: Floats


class Separator:
    def __init__(self, cluster: Cluster, patterns: Patterns, seated_role: int) -> None:
        """The gang's other roles need homes just as victims do."""
        self._cluster, self._patterns = cluster, patterns
        others = [role for r, role in enumerate(cluster.roles) if r != seated_role]
        shapes = [*cluster.shapes, *(role.shape for role in others)]
        self._requests = cluster.table(shape.requests for shape in shapes)
        self._waiting = np.array([0] * len(cluster.shapes) + [role.count for role in others])
        reaches = {(shape.nodes, shape.rules): shape for shape in shapes}
        numbers = {key: number for number, key in enumerate(reaches)}
        self._reach = np.array([numbers[shape.nodes, shape.rules] for shape in shapes])
        self._reaches = np.array([cluster.allowed(shape) for shape in reaches.values()])
        self._kind = cluster.kind[patterns.pods]
        self._top_price, self._finest = TOP_PRICE, FINE_PRICE
        self._largest = np.maximum(patterns.room.max(axis=1), self._requests.max(axis=1))[:, None]

    def refine(self) -> None:
        """Doubles the resolution of the prices in packing cuts."""
        self._top_price = min(2 * self._top_price, self._finest)

    def violated(self, chosen: Ints, amounts: Floats, packing: bool, deadline: Deadline) -> list[Cut]:
        """A few of the cuts that these amounts of these patterns break."""
        patterns, size = self._patterns, self._cluster.size
        homeless = self._waiting.astype(float)
        for at, victims in patterns.victims(chosen):
            np.add.at(homeless, self._kind[victims], amounts[at] * ~patterns.blurred[victims])
        if not homeless.any():
            return []
        rooms = _Rooms(
            np.hstack((self._cluster.free, patterns.room[:, chosen])).clip(min=0),
            np.append(np.arange(size), patterns.node[chosen]),
            np.append(1 - np.bincount(patterns.node[chosen], amounts, size), amounts).clip(min=0),
        )
        cuts = self._fit_cuts(homeless, rooms, deadline)
        if cuts or not packing:
            return cuts
        cut = self._find_packing_cut(homeless, rooms, deadline)
        return [cut] if cut and cut.usage[chosen] @ amounts > cut.supply + 0.01 * self._top_price else []

    def _fit_cuts(self, homeless: Floats, rooms: _Rooms, deadline: Deadline) -> list[Cut]:
        kinds = np.flatnonzero(homeless)
        commonest = kinds[np.argsort(-homeless[kinds], kind="stable")]
        units, areas = self._units(commonest), self._areas(commonest)
        confined = self._reaches[self._reach[kinds]].astype(np.float32) @ ~areas.T == 0
        demand = (_fits(self._requests[:, kinds], units) * homeless[kinds]) @ confined
        deadline.check()
        supply = (_fits(rooms.sizes, units) * rooms.amounts) @ areas.T[rooms.nodes]
        excess = np.where(demand > supply + 1e-3, (demand - supply) / np.sqrt(demand + 1), 0).round(6)
        # Cuts that are broken by the same amount mostly say the same.
        worst = np.unique(-excess, return_index=True)[1][:CUTS_A_ROUND]
        return [
            self._fit_cut(units[:, [u]], areas[a], deadline)
            for u, a in zip(*np.unravel_index(worst, excess.shape), strict=True)
            if excess[u, a]
        ]

    def _units(self, kinds: Ints) -> Ints:
        """The requests: whole, one resource alone, and the device with one other resource."""
        requests = self._requests[:, kinds[:SHAPES_TRIED]]
        alone = np.eye(len(requests), dtype=np.int64)
        views = [*alone, *(alone[1:] + alone[0]), alone.sum(axis=0)]
        units = np.concatenate([alone[:, :1], *(requests * view[:, None] for view in views)], axis=1)
        units = np.unique(units, axis=1)
        coarse: Ints = units[:, (units > self._largest // MAX_FITS).any(axis=0)]
        return coarse

    def _areas(self, kinds: Ints) -> Mask:
        """Where each shape may go, and unions of those."""
        reaches = self._reaches[list(dict.fromkeys(self._reach[kinds].tolist()))]
        areas = [*reaches[:AREAS_TRIED], *(a | b for a, b in combinations(reaches[: AREAS_TRIED // 2], 2))]
        return np.array(list({area.tobytes(): area for area in (*areas, reaches.any(axis=0))}.values()))

    def _fit_cut(self, unit: Ints, area: Mask, deadline: Deadline) -> Cut:
        deadline.check()
        patterns, requests = self._patterns, tuple(unit[:, 0].tolist())
        confined = ((self._reaches & ~area).sum(axis=1) == 0)[self._reach]
        demand = capacity(self._requests, requests, MAX_FITS) * confined
        return self._cut(demand, capacity(patterns.room, requests, MAX_FITS) * area[patterns.node])

    def _find_packing_cut(self, homeless: Floats, rooms: _Rooms, deadline: Deadline) -> Cut | None:
        """With too many bundles, prices get coarser for good. Then pods without devices are left out."""
        for priced in (homeless, homeless * (self._requests[0] > 0)):
            while True:
                try:
                    prices = self._price(priced, rooms, deadline)
                    return self._packing_cut(prices, deadline) if prices.any() else None
                except TooManyBundles:
                    if self._top_price == TOP_PRICE:
                        break
                    self._top_price = self._finest = self._top_price // 2
        return None

    def _price(self, homeless: Floats, rooms: _Rooms, deadline: Deadline) -> Ints:
        """The dual prices of packing the homeless into the rooms, in fractions. All zero if they fit."""
        kinds, prices = np.flatnonzero(homeless), np.zeros(len(homeless), np.int64)
        fits = (
            _fits(rooms.sizes, self._requests[:, kinds]) * self._reaches[self._reach[kinds]][:, rooms.nodes]
        )
        scarce = fits @ rooms.amounts < PLENTY * homeless.sum()
        kinds, fits = kinds[scarce], fits[scarce]
        useful = np.flatnonzero((fits.sum(axis=0) > 0) & (rooms.amounts > 1e-6))
        if not len(useful):
            return prices
        allowed, node_class = self._node_classes(kinds)
        places: Ints = np.vstack((node_class[rooms.nodes], rooms.sizes))[:, useful]
        places, first, place = np.unique(places, axis=1, return_index=True, return_inverse=True)
        supply = np.bincount(place.ravel(), rooms.amounts[useful]).astype(float)
        program = LinearProgram(supply, self._top_price)
        for kind in kinds:
            program.add_soft_row([], -homeless[kind], self._requests[0, kind].clip(1, PRICED_DEVICES))
        # To start with, each shape has to itself the rooms that the fewest others could use.
        fits = fits[:, useful[first]]
        least_wanted = np.argsort((fits > 0).sum(axis=0), kind="stable")
        for k, row in enumerate(fits):
            own = least_wanted[row[least_wanted] > 0][: 2 * int(homeless[kinds[k]]) + FIRST_ROOMS]
            program.add_columns(np.zeros(len(own)), own, -np.outer(np.arange(len(kinds)) == k, row[own]))
        for _ in range(PACKING_ROUNDS):
            rents, exact = np.split(program.solve(deadline)[1], [len(first)])
            prices[kinds] = exact.round()
            contents = np.zeros((len(kinds), len(first)), np.int64)
            for c in np.unique(places[0]):
                sizes = places[1:, places[0] == c]
                bundles = self._bundles(kinds, prices[kinds] * allowed[c], sizes.max(axis=1), deadline)
                contents[:, places[0] == c] = bundles.contents[:, bundles.best(sizes)]
            # Rounding the prices alone can make a bundle look better than its room's rent.
            noise = contents.sum(axis=0) / 2 + 1e-6
            fresh = np.flatnonzero(prices[kinds] @ contents > rents + noise)
            if not len(fresh):
                break
            program.add_columns(np.zeros(len(fresh)), fresh, -contents[:, fresh])
        return prices

    def _packing_cut(self, prices: Ints, deadline: Deadline) -> Cut:
        """Any shape counts for the best bundle that could take its place, on every node that it may use."""
        patterns, kinds = self._patterns, np.flatnonzero(prices)
        allowed, node_class = self._node_classes(kinds)
        demand, after = np.full(len(prices), NOWHERE), np.zeros(len(patterns.node), np.int64)
        for c, welcome in enumerate(allowed):
            here = np.flatnonzero(node_class[patterns.node] == c)
            rooms = patterns.room.take(here, axis=1).clip(min=0)
            largest = rooms.max(axis=1)
            bundles = self._bundles(kinds, prices[kinds] * welcome, largest, deadline)
            after[here] = _worth(bundles, rooms, deadline)
            could_come = (self._reaches @ (node_class == c))[self._reach] & (largest >= self._requests.T).all(
                axis=1
            )
            np.minimum(demand, _worth(bundles, self._requests, deadline), out=demand, where=could_come)
        return self._cut(np.where(demand == NOWHERE, prices, demand), after)

    def _bundles(self, kinds: Ints, prices: Ints, largest: Ints, deadline: Deadline) -> Bundles:
        return Bundles(self._requests[:, kinds], prices, len(largest), largest, deadline)

    def _node_classes(self, kinds: Ints) -> tuple[Mask, Ints]:
        """For each class of nodes, which of these shapes it takes; and each node's class."""
        reaches, reach = np.unique(self._reach[kinds], return_inverse=True)
        node_class = np.zeros(self._cluster.size, np.int64)
        first = node_class[:1]
        for nodes in self._reaches[reaches]:
            _, first, node_class = np.unique(2 * node_class + nodes, return_index=True, return_inverse=True)
        if len(first) > MAX_NODE_CLASSES:
            raise TooManyBundles
        return self._reaches[reaches][:, first][reach].T, node_class

    def _cut(self, demand: Ints, after: Ints) -> Cut:
        """From what each shape counts for, and each pattern's room."""
        patterns = self._patterns
        before = after[patterns.idle]
        usage = patterns.total(demand[self._kind] * ~patterns.blurred) + before[patterns.node] - after
        return Cut(usage.astype(np.int32), int(before.sum() - demand @ self._waiting), demand)


def _fits(vectors: Ints, units: Ints) -> Ints:
    """One row for each unit."""
    fits = np.full((units.shape[1], vectors.shape[1]), MAX_FITS)
    for amounts, unit in zip(vectors, units, strict=True):
        sizes, which = np.unique(unit[unit > 0], return_inverse=True)
        fits[unit > 0] = np.minimum(fits[unit > 0], (amounts // sizes[:, None])[which])
    return fits


def _worth(bundles: Bundles, rooms: Ints, deadline: Deadline) -> Ints:
    values = np.zeros(rooms.shape[1], np.int64)
    for start in range(0, len(values), ROOMS_A_BATCH):
        deadline.check()
        batch = slice(start, start + ROOMS_A_BATCH)
        values[batch] = bundles.values[bundles.best(rooms[:, batch])]
    return values
