"""A plan with no proof: seat one gang pod after another on the node that is cheapest to clear."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from planner.bound import domain_bounds
from planner.cluster import NO_DOMAIN, Cluster, Ints, Mask, capacity, covers
from planner.deadline import Deadline, OutOfTime
from planner.problem import Apart, Shape, Vector
from planner.relief import NEVER, Relief
from planner.state import Seat, State, Step

# How far the greedy looks. The exact search takes over where it gives up.
NODES_TRIED_FOR_EACH_COMPARED = 8
DOMAINS_COMPARED = 8
DOMAINS_TRIED = 64
CHAIN_ENDS_TRIED = 3
CHAIN_DEPTH = 2

Group = tuple[list[int], Ints]


@dataclass(frozen=True)
class Greedy:
    cluster: Cluster
    direct: Relief
    """The pods that had room elsewhere at the start."""
    relief: Relief
    """Those, and the pods that need a chain."""
    max_evictions: int
    deadline: Deadline
    patience: int
    """How many nodes it compares for one seat."""
    chain_depth: int = CHAIN_DEPTH

    def plan(self, start: State) -> State | None:
        cluster = self.cluster
        roles = sorted(range(len(cluster.roles)), key=lambda r: cluster.roles[r].shape.requests, reverse=True)
        groups = sorted(cluster.groups, key=lambda group: (-len(group[0]), group[1].max(initial=0)))
        state = self._seat_roles(start, roles, groups, np.ones(cluster.size, bool))
        return state if state and state.holds_gang() else None

    def _seat_roles(self, state: State, roles: list[int], groups: list[Group], area: Mask) -> State | None:
        """Groups come outermost first."""
        if not roles:
            return state
        if groups:
            members, domain = groups[0]
            inside = [r for r in roles if r in members]
            nested = [group for group in groups[1:] if set(group[0]) <= set(inside)]
            seated = self._seat_in_one_domain(state, inside, nested, np.where(area, domain, NO_DOMAIN))
        else:
            inside = roles[:1]
            seated = self._seat_role(state, roles[0], area)
        rest = [r for r in roles if r not in inside]
        others = [group for group in groups if set(group[0]) <= set(rest)]
        return seated and self._seat_roles(seated, rest, others, area)

    def _seat_in_one_domain(
        self, state: State, roles: list[int], groups: list[Group], domain: Ints
    ) -> State | None:
        bounds = domain_bounds(self.cluster, self.relief, state.free, roles, domain, self.deadline)
        inside = domain != NO_DOMAIN
        devices = np.bincount(domain[inside], state.free[0, inside], len(bounds))
        best = None
        with suppress(OutOfTime):
            for tried, d in enumerate(np.lexsort((devices, bounds))[:DOMAINS_TRIED]):
                least = len(state.steps) + bounds[d]
                if least > (len(best.steps) if best else self.max_evictions):
                    break
                if best and (
                    best.steps == state.steps or tried >= DOMAINS_COMPARED + len(best.steps) - least
                ):
                    break
                best = _cheaper(best, self._seat_roles(state, roles, groups, domain == d))
        return best

    def _seat_role(self, state: State, r: int, area: Mask) -> State | None:
        role = self.cluster.roles[r]
        shape, hosts = role.shape, area & self.cluster.hosts(r)
        # What clearing each node took when last tried. Room only gets scarcer, so it seldom takes less later.
        known = np.zeros(self.cluster.size, np.int64)
        for remaining in range(role.count, 0, -1):
            self.deadline.check()
            ready = hosts & state.admits(shape, shape.rules) & covers(state.free, shape.requests)
            if ready.any():
                state = state.seat(Seat(r, _best_fit(state, ready)))
            elif cleared := self._evict_and_seat(state, r, hosts, remaining, known):
                state = cleared
            else:
                return None
        return state

    def _evict_and_seat(self, state: State, r: int, hosts: Mask, remaining: int, known: Ints) -> State | None:
        shape = self.cluster.roles[r].shape
        apart = [rule for rule in shape.rules if isinstance(rule, Apart)]
        nodes = np.flatnonzero(hosts & state.admits(shape, set(shape.rules) - set(apart)))
        least = known[nodes]
        for rule in apart:
            domain = self.cluster.census(rule.tally).domain[nodes]
            least = np.maximum(least, state.counts(rule.tally)[domain] * (domain != NO_DOMAIN))
            if rule.tally in state.seated:
                least[(state.seated[rule.tally][domain] > 0) & (domain != NO_DOMAIN)] = NEVER
        best = None
        for tried, (node, estimate) in enumerate(self._rank(state, nodes, shape.requests, least, remaining)):
            if best and (len(best.steps) - len(state.steps) <= estimate or tried >= self.patience):
                break
            trial = self._clear_for_gang(state, node, shape, depth=0)
            if self.chain_depth and (not trial or len(trial.steps) - len(state.steps) > estimate):
                trial = _cheaper(trial, self._clear_for_gang(state, node, shape, self.chain_depth))
            known[node] = len(trial.steps) - len(state.steps) if trial else NEVER
            best = _cheaper(best, trial and trial.seat(Seat(r, node)))
        if best:
            known[best.seats[-1].node] = 0
        return best

    def _rank(
        self, state: State, nodes: Ints, requests: Vector, least: Ints | int = 0, wanted: int = 1
    ) -> list[tuple[int, int]]:
        """The most promising nodes to clear, each with an estimate of the evictions."""
        direct = self.direct.evictions(state.free, nodes, requests)
        chained = self.relief.evictions(state.free, nodes, requests)
        estimate = np.maximum(np.minimum(direct, chained + 1), least)
        affordable = estimate <= self.max_evictions - len(state.steps)
        nodes, estimate = nodes[affordable], estimate[affordable]
        two_for_one = np.zeros(len(nodes), bool)
        if wanted > 1:
            roomy = capacity((state.free + self.direct.total)[:, nodes], requests, 2) == 2
            two_for_one = roomy & (self.direct.evictions(state.free, nodes, requests, 2) <= estimate)
        harm = self.relief.harm(nodes, estimate)
        keys = [-state.free[0, nodes], *harm[::-1], ~two_for_one, estimate]
        if len(nodes) and self.cluster.max_loss:
            # The first seats must not use up the allowance, so a node that takes more than its share waits.
            share = (self.cluster.max_loss - state.loss) // wanted
            keys.append(np.maximum(self.relief.loss(nodes, estimate), share))
        order = np.lexsort(keys)
        order = order[: NODES_TRIED_FOR_EACH_COMPARED * self.patience]
        return list(zip(nodes[order].tolist(), estimate[order].tolist(), strict=True))

    def _clear_for_gang(self, state: State, node: int, shape: Shape, depth: int) -> State | None:
        cluster = self.cluster
        for rule in shape.rules:
            domain = cluster.census(rule.tally).domain
            if isinstance(rule, Apart) and domain[node] != NO_DOMAIN:
                neighbours = np.flatnonzero(domain == domain[node]).tolist()
                for pod in cluster.counted[rule.tally]:
                    if domain[cluster.source[pod]] == domain[node] and pod not in dict(state.steps):
                        if not (moved := self._rehome(state, pod, neighbours, depth)):
                            return None
                        state = moved
        cleared = self._clear(state, node, shape.requests, [node], depth)
        return cleared if cleared and cleared.admits(shape, shape.rules)[node] else None

    def _clear(
        self, state: State, node: int, requests: Vector, closed: Sequence[int], depth: int
    ) -> State | None:
        """Move pods off the node, the most helpful first, until it has room."""
        pods = self.cluster.pods
        candidates = self.relief.on(node)
        while True:
            free = state.free[:, node].tolist()
            short = {i: amount - free[i] for i, amount in enumerate(requests) if amount and amount > free[i]}
            if not short:
                return state
            gone = dict(state.steps)
            candidates = [p for p in candidates if p not in gone and any(pods[p].holds[i] for i in short)]
            candidates = list(filter(state.affords, candidates))
            if any(sum(pods[p].holds[i] for p in candidates) < amount for i, amount in short.items()):
                return None
            victim = max(
                candidates, key=lambda p: sum(min(pods[p].holds[i] / n, 1) for i, n in short.items())
            )
            if moved := self._rehome(state, victim, closed, depth):
                state = moved
            else:
                stuck = pods[victim].replacement, pods[victim].limits
                candidates = [p for p in candidates if (pods[p].replacement, pods[p].limits) != stuck]

    def _rehome(self, state: State, pod: int, closed: Sequence[int], depth: int) -> State | None:
        self.deadline.check()
        if len(state.steps) >= self.max_evictions or not state.may_evict(pod):
            return None
        shape = self.cluster.pods[pod].replacement
        welcome = state.welcomes(pod) & self._clear_of_gang(state, shape)
        welcome[list(closed)] = False
        ready = welcome & covers(state.free, shape.requests)
        if ready.any():
            return state.move(Step(pod, _best_fit(state, ready)))
        if not depth:
            return None
        closed = [*closed, self.cluster.source[pod]]
        for node, _ in self._rank(state, np.flatnonzero(welcome), shape.requests)[:CHAIN_ENDS_TRIED]:
            cleared = self._clear(state, node, shape.requests, [*closed, node], depth - 1)
            if (
                cleared
                and len(cleared.steps) < self.max_evictions
                and cleared.may_evict(pod)
                and cleared.welcomes(pod)[node]
            ):
                return cleared.move(Step(pod, node))
        return None

    def _clear_of_gang(self, state: State, shape: Shape) -> Mask:
        """The nodes where this replacement breaks no `Apart` of a gang pod that is already seated."""
        mask = np.ones(self.cluster.size, bool)
        for r, role in enumerate(self.cluster.roles):
            for rule in role.shape.rules:
                if isinstance(rule, Apart) and rule.tally in shape.counted_in:
                    domain = self.cluster.census(rule.tally).domain
                    taken = domain[[seat.node for seat in state.seats if seat.role == r]]
                    mask &= ~np.isin(domain, taken) | (domain == NO_DOMAIN)
        return mask


def _best_fit(state: State, ready: Mask) -> int:
    nodes = np.flatnonzero(ready)
    return int(nodes[state.free[0, nodes].argmin()])


def _cheaper(first: State | None, second: State | None) -> State | None:
    return second if not first or (second and second.cost < first.cost) else first
