"""Chooses one pattern for each node, so that the gang is seated and the cuts hold, with the fewest evictions.

This relaxes the real problem: it knows no destinations, order, rules or limits. Its optimum is a lower bound,
and its choice of victims is usually that of a minimal plan. The loss allowance is its first cut.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from planner.bound import cheapest, most_seats
from planner.cluster import NO_DOMAIN, Cluster, Floats, Ints
from planner.cuts import Cut, Separator
from planner.deadline import Deadline
from planner.patterns import Patterns
from planner.relief import NEVER, Relief
from planner.solver import LinearProgram, Program

MAX_CUTS = 120
MAX_CUT_BYTES = 400_000_000
COLUMNS_A_ROUND = 100
MAX_INTEGER_COLUMNS = 4000
TREE_NODES = 200
SHORTFALL_COST = 1e4
"""Of each unit by which the linear program misses a row, which keeps it feasible while it lacks columns."""
HARM_COST = 1e-4
"""Of the most harmful victim, on top of its eviction. It steers ties and is no part of any bound."""
FAILURE_COST = 2e-3
"""Likewise, of each time that a victim's shape was left without a home."""
ALLOWANCE_UNITS = 1000
"""The linear program counts loss in so many parts of the allowance."""
TOLERANCE = 1e-6


@dataclass(frozen=True)
class Choice:
    victims: list[int]
    seats: list[int]
    """A node for each pod of the master's role."""
    prices: Floats = field(default_factory=lambda: np.zeros(1), compare=False)
    """For each of the cluster's shapes, how many evictions the room for one is worth."""


class Master:
    """Seats the gang's largest role, in one domain at a time."""

    def __init__(self, cluster: Cluster, relief: Relief, max_evictions: int, deadline: Deadline) -> None:
        roles = cluster.roles
        self.role = max(range(len(roles)), key=lambda r: (roles[r].shape.requests, roles[r].count))
        self._count, self._deadline = roles[self.role].count, deadline
        domains = [domain for members, domain in cluster.groups if self.role in members]
        self._domain = max(domains, key=np.max, default=np.zeros(cluster.size, np.int64))
        most = most_seats(cluster, relief, cluster.free, roles[self.role].shape, self._count)
        most *= cluster.hosts(self.role)
        self._patterns = patterns = Patterns(cluster, relief, self.role, most, max_evictions, deadline)
        self._cluster, self._kind = cluster, cluster.kind[patterns.pods]
        self._separator = Separator(cluster, patterns, self.role)
        harm = np.lexsort((patterns.pods, *cluster.harm[::-1, patterns.pods])).argsort() / len(patterns.pods)
        self._steer = patterns.total(harm * HARM_COST)
        self._packing = False
        self._cuts: list[Cut] = []
        self._prices = np.zeros(0)
        self.bounds = np.zeros(self._domain.max() + 1, np.int64)
        """Proven, for each domain: no plan that seats the role there has fewer evictions."""
        self._raise_bounds(patterns.evictions.astype(float), 0)
        if patterns.loss is not None:
            no_demand, unit = np.zeros(len(cluster.shapes), np.int64), cluster.max_loss / ALLOWANCE_UNITS
            self._cuts.append(Cut(patterns.loss, cluster.max_loss, no_demand, unit))
            self._rule_out(patterns.loss / unit, ALLOWANCE_UNITS)

    def choose(self, domain: int, at_most: int) -> Choice | None:
        """The domain's best patterns. None if the domain turns out to take more than `at_most` evictions."""
        patterns = self._patterns
        barred = np.where((patterns.seats > 0) & (self._domain[patterns.node] != domain), np.inf, 0)
        while True:
            columns, amounts, regret, floor = self._relax(domain, barred, at_most)
            if self.bounds[domain] > at_most:
                return None
            chosen = columns[amounts > 0.5]
            if not self._is_solution(chosen, self.bounds[domain]):
                found = self._round(domain, columns, regret, floor, at_most)
                if found is None:
                    return None
                chosen = found
            if not self._separate(chosen, np.ones(len(chosen))):
                return self._describe(chosen)

    def avoid(self, stranded: list[int]) -> None:
        """These victims found no home: cut harder and, from the second time on, also prefer other shapes."""
        if self._packing:
            self._separator.refine()
            failed = np.isin(self._kind, self._cluster.kind[stranded]).astype(np.int64)
            self._steer += FAILURE_COST * self._patterns.total(failed)
        self._packing = True

    def _describe(self, chosen: Ints) -> Choice:
        patterns, prices = self._patterns, np.zeros(len(self._cluster.shapes))
        victims = [p for _, at in patterns.victims(chosen) for p in patterns.pods[at].tolist()]
        for cut, price in zip(self._cuts, self._prices, strict=False):
            prices += price * cut.demand[: len(prices)]
        return Choice(victims, np.repeat(patterns.node[chosen], patterns.seats[chosen]).tolist(), prices)

    def _relax(self, domain: int, barred: Floats, at_most: int) -> tuple[Ints, Floats, Floats, float]:
        """Generates columns and cuts. Returns the columns and their amounts, each pattern's regret, and a
        floor: no solution has fewer evictions than the floor plus the regrets of its patterns."""
        patterns, nodes, steer = self._patterns, len(self._domain), self._steer + barred
        program = LinearProgram(np.ones(nodes), SHORTFALL_COST)
        program.add_soft_row([], -self._count)
        columns, cuts, amounts = np.arange(0), 0, np.zeros(0)
        node_prices, seat_price, solved = np.zeros(nodes), SHORTFALL_COST, False
        while True:
            self._deadline.check()
            costs, credit = self._charge()
            fresh = self._cheapest_columns(costs + steer, node_prices, seat_price, columns)
            if solved and not len(fresh):
                self._raise_bounds(costs, credit)
                if patterns.loss is not None:
                    self._rule_out(costs - patterns.evictions, credit)
                used = amounts > TOLERANCE
                if self.bounds[domain] > at_most or not self._separate(columns[used], amounts[used]):
                    break
            for cut in self._cuts[cuts:]:
                program.add_soft_row((cut.usage[columns] / cut.unit).tolist(), cut.supply / cut.unit)
            rows = np.array([-patterns.seats[fresh], *(cut.usage[fresh] / cut.unit for cut in self._cuts)])
            program.add_columns(patterns.evictions[fresh] + self._steer[fresh], patterns.node[fresh], rows)
            columns, cuts, solved = np.concatenate((columns, fresh)), len(self._cuts), True
            amounts, prices = program.solve(self._deadline)
            node_prices, seat_price = prices[:nodes], prices[nodes]
            self._prices = prices[nodes + 1 :] / [cut.unit for cut in self._cuts]
        costs += barred - seat_price * patterns.seats
        least = np.minimum.reduceat(costs, patterns.idle)
        return columns, amounts, costs - least[patterns.node], least.sum() + seat_price * self._count - credit

    def _charge(self) -> tuple[Floats, float]:
        """Each pattern's evictions plus the price of what it uses, and the price of the whole supply."""
        costs, credit = self._patterns.evictions.astype(float), 0.0
        for cut, price in zip(self._cuts, self._prices, strict=False):
            if price:
                costs += price * cut.usage
                credit += price * cut.supply
        return costs, credit

    def _cheapest_columns(self, costs: Floats, node_prices: Floats, seat_price: float, known: Ints) -> Ints:
        patterns, starts = self._patterns, self._patterns.starts
        costs[known] = np.inf
        seats, ends = patterns.seats[starts], np.append(starts[1:], len(costs))
        gain = seat_price * seats - node_prices[patterns.node[starts]] - np.minimum.reduceat(costs, starts)
        runs = np.flatnonzero(gain > TOLERANCE)
        runs = runs[np.argsort(-gain[runs], kind="stable")]
        runs = np.concatenate([runs[(seats[runs] > 0) == seated][:COLUMNS_A_ROUND] for seated in (0, 1)])
        return np.array([starts[r] + costs[starts[r] : ends[r]].argmin() for r in runs], np.int64)

    def _raise_bounds(self, costs: Floats, credit: float) -> None:
        """Any prices give every domain a bound, so none rests on the linear program being solved well."""
        bounds = np.ceil((self._least_costs(costs) - credit - 1e-4).clip(0, NEVER))
        np.maximum(self.bounds, bounds.astype(np.int64), out=self.bounds)

    def _rule_out(self, usage: Floats, supply: float) -> None:
        """A domain has no plan of any size if its thriftiest patterns break this weighted sum of the cuts."""
        self.bounds[self._least_costs(usage) > supply + 1e-4 + 1e-9 * abs(supply)] = NEVER

    def _least_costs(self, costs: Floats) -> Floats:
        """For each domain, the least that one pattern a node costs if the role is seated there."""
        starts = self._patterns.starts
        seats = self._patterns.seats[starts]
        least = np.full((seats.max() + 1, len(self._domain)), np.inf)
        least[seats, self._patterns.node[starts]] = np.minimum.reduceat(costs, starts)
        inside = self._domain != NO_DOMAIN
        missing = np.full(len(self.bounds), self._count)
        seating = cheapest((least[1:] - least[0])[:, inside], self._domain[inside], missing, self._deadline)
        return seating + float(least[0].sum())

    def _separate(self, chosen: Ints, amounts: Floats) -> bool:
        if len(self._cuts) >= MAX_CUTS or sum(cut.usage.nbytes for cut in self._cuts) > MAX_CUT_BYTES:
            return False
        cuts = self._separator.violated(chosen, amounts, self._packing, self._deadline)
        self._cuts += cuts
        return bool(cuts)

    def _is_solution(self, chosen: Ints, evictions: int) -> bool:
        patterns = self._patterns
        return bool(
            patterns.seats[chosen].sum() == self._count
            and len(set(patterns.node[chosen])) == len(chosen)
            and patterns.evictions[chosen].sum() <= evictions
            and all(cut.usage[chosen].sum() <= cut.supply for cut in self._cuts)
        )

    def _round(self, domain: int, columns: Ints, regret: Floats, floor: float, at_most: int) -> Ints | None:
        """Whole patterns: from the columns at hand, then from all that a solution at the bound could use."""
        patterns = self._patterns
        best, _ = self._solve_integer(columns, NEVER)
        while (goal := int(self.bounds[domain])) <= at_most:
            if best is not None and patterns.evictions[best].sum() <= goal:
                return best
            needed = np.flatnonzero(
                (regret <= goal - floor + 1e-4) & (patterns.evictions + patterns.seats > 0)
            )
            needed = needed[np.argsort(regret[needed] + self._steer[needed], kind="stable")]
            table: list[NDArray[np.integer]] = [
                patterns.node,
                patterns.seats,
                patterns.evictions,
                *(cut.usage for cut in self._cuts),
            ]
            rows = np.array([row[needed[: 25 * MAX_INTEGER_COLUMNS]] for row in table]).T.copy()
            distinct = np.sort(np.unique(rows.view(f"V{rows.itemsize * len(table)}"), return_index=True)[1])
            found, bound = self._solve_integer(needed[distinct[:MAX_INTEGER_COLUMNS]], goal)
            if found is not None:
                return found
            if bound < math.inf or len(distinct) > MAX_INTEGER_COLUMNS or len(rows) < len(needed):
                return best
            self.bounds[domain] += 1
        return None

    def _solve_integer(self, columns: Ints, at_most: int) -> tuple[Ints | None, float]:
        patterns, program = self._patterns, Program()
        by_node = defaultdict(list)
        for node in patterns.node[columns].tolist():
            by_node[node].append((program.variable(1), 1))
        for terms in by_node.values():
            program.at_most(terms, 1)
        evictions = list(enumerate(patterns.evictions[columns].tolist()))
        program.at_most(evictions, at_most)
        program.exactly(list(enumerate(patterns.seats[columns].tolist())), self._count)
        for cut in self._cuts:
            program.at_most(enumerate(cut.usage[columns].tolist()), cut.supply)
        outcome = program.minimise(evictions, self._deadline, TREE_NODES)
        if outcome.values is None:
            return None, outcome.bound
        # The solver may have added variables of its own, to write out a large row.
        return columns[np.flatnonzero(outcome.values[: len(columns)])], outcome.bound
