"""The cluster part of the way through a plan whose moves happen one at a time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from planner.cluster import NO_DOMAIN, Cluster, Ints, Mask, covers
from planner.problem import Apart, Near, Rule, Shape, Spread, Tally


class Step(NamedTuple):
    pod: int
    destination: int


class Seat(NamedTuple):
    role: int
    node: int


@dataclass(frozen=True)
class State:
    cluster: Cluster
    free: Ints
    steps: tuple[Step, ...] = ()
    seats: tuple[Seat, ...] = ()
    moved: Mapping[Tally, Ints] = field(default_factory=dict)
    """What the steps have added to each tally."""
    seated: Mapping[Tally, Ints] = field(default_factory=dict)
    """What the seats add. Kept apart, since the gang arrives after every move."""
    loss: int = 0

    @classmethod
    def initial(cls, cluster: Cluster) -> Self:
        return cls(cluster, cluster.free)

    @property
    def cost(self) -> tuple[int, ...]:
        """Evictions, then each kind of harm."""
        return len(self.steps), *map(sum, zip(*(self.cluster.harm_of(p) for p, _ in self.steps), strict=True))

    def move(self, step: Step) -> Self:
        pod, source = self.cluster.pods[step.pod], self.cluster.source[step.pod]
        free = self.free.copy()
        free[:, source] += pod.holds
        free[:, step.destination] -= pod.replacement.requests
        moved = self._add(self.moved, pod.counted_in, source, -1)
        moved = self._add(moved, pod.replacement.counted_in, step.destination, 1)
        loss = self.loss + int(self.cluster.loss[step.pod])
        return replace(self, free=free, moved=moved, loss=loss, steps=(*self.steps, step))

    def seat(self, seat: Seat) -> Self:
        shape = self.cluster.roles[seat.role].shape
        free = self.free.copy()
        free[:, seat.node] -= shape.requests
        seated = self._add(self.seated, shape.counted_in, seat.node, 1)
        return replace(self, free=free, seated=seated, seats=(*self.seats, seat))

    def counts(self, tally: Tally) -> Ints:
        """By domain, without the gang."""
        return self.cluster.census(tally).counts + self.moved.get(tally, 0)

    def affords(self, pod: int) -> bool:
        """True if what is left of the allowance covers the pod's loss."""
        return self.loss + int(self.cluster.loss[pod]) <= self.cluster.max_loss

    def may_evict(self, pod: int) -> bool:
        pods = self.cluster.pods
        return self.affords(pod) and all(
            sum(limit in pods[step.pod].limits for step in self.steps) < limit.evictions
            for limit in pods[pod].limits
            if not limit.per_wave
        )

    def welcomes(self, p: int) -> Mask:
        """The nodes where the pod could go next, if they had room."""
        pod, source = self.cluster.pods[p], self.cluster.source[p]
        shape = pod.replacement
        mask = self.cluster.allowed(shape).copy()
        mask[source] = False
        for rule in shape.rules:
            domain, counts = self.cluster.census(rule.tally).domain, self.counts(rule.tally)
            counts[domain[source]] -= rule.tally in pod.counted_in
            mask &= _passes(rule, counts, rule.tally in shape.counted_in)[domain]
        return mask

    def destinations(self, pod: int) -> Mask:
        return self.welcomes(pod) & covers(self.free, self.cluster.pods[pod].replacement.requests)

    def admits(self, shape: Shape, rules: Iterable[Rule]) -> Mask:
        """The nodes where one more gang pod would pass these rules."""
        mask = np.ones(self.cluster.size, bool)
        for rule in rules:
            passes = _passes(rule, self._seen_by_gang(rule), rule.tally in shape.counted_in)
            mask &= passes[self.cluster.census(rule.tally).domain]
        return mask

    def holds_gang(self) -> bool:
        """Whether every seat is sound, taking this state as the final one."""
        cluster = self.cluster
        for r, role in enumerate(cluster.roles):
            nodes = [seat.node for seat in self.seats if seat.role == r]
            if (self.free[:, nodes][np.flatnonzero(role.shape.requests)] < 0).any():
                return False
            for rule in role.shape.rules:
                counts = self._seen_by_gang(rule)
                if isinstance(rule, Apart):
                    counts -= rule.tally in role.shape.counted_in
                if not _passes(rule, counts, 0)[cluster.census(rule.tally).domain[nodes]].all():
                    return False
        return all(
            len({domain[seat.node] for seat in self.seats if seat.role in members}) == 1
            for members, domain in cluster.groups
        )

    def _seen_by_gang(self, rule: Rule) -> Ints:
        counts = self.counts(rule.tally)
        return counts if isinstance(rule, Near) else counts + self.seated.get(rule.tally, 0)

    def _add(
        self, changes: Mapping[Tally, Ints], tallies: frozenset[Tally], node: int, amount: int
    ) -> Mapping[Tally, Ints]:
        result = dict(changes)
        for tally in tallies:
            census = self.cluster.census(tally)
            result[tally] = changes[tally].copy() if tally in changes else np.zeros_like(census.counts)
            result[tally][census.domain[node]] += amount
        return result


def _passes(rule: Rule, counts: Ints, newcomer: int) -> Mask:
    """By domain, whether the rule holds for a pod that adds `newcomer` to these counts."""
    passes: Mask
    match rule:
        case Apart():
            passes = counts == 0
        case Near():
            passes = counts > 0
        case Spread():
            lowest = 0 if rule.lowest_is_zero or len(counts) == 1 else counts[:NO_DOMAIN].min()
            passes = counts + newcomer - lowest <= rule.max_skew
    passes[NO_DOMAIN] = isinstance(rule, Apart)
    return passes
