"""The search works on the problem as arrays.

Nodes, pods, roles and domains are numbered in input order, so names decide nothing. Whatever needs a pass
over the pods is built on first use: a gang that fits never pays for it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from planner.problem import Apart, Problem, Rule, Shape, Tally, Vector

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NO_DOMAIN = -1


class IndexedProblem:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.pods = problem.pods
        self.roles = tuple(role for role in problem.roles if role.count)
        self.index = {node.name: n for n, node in enumerate(problem.nodes)}
        self.size = len(problem.nodes)
        self.resources = len(self.roles[0].shape.requests)
        self.free = self.table(node.free for node in problem.nodes)
        self.groups = [
            (members, self._number_domains(group.domain_of)[0])
            for group in problem.together
            if (members := [r for r, role in enumerate(self.roles) if role.name in group.roles])
        ]
        """Each `Together` becomes the indices of its roles, and each node's domain."""
        self._allowed: dict[tuple[int, tuple[Rule, ...]], Mask] = {}
        self._tallies: dict[Tally, tuple[Ints, Ints, Ints]] = {}

    def table(self, vectors: Iterable[Vector]) -> Ints:
        """The result has one row for each resource and one column for each vector."""
        return np.fromiter(chain.from_iterable(vectors), np.int64).reshape(-1, self.resources).T.copy()

    @cached_property
    def source(self) -> Ints:
        return np.fromiter((self.index[pod.node] for pod in self.pods), np.int64)

    @cached_property
    def holds(self) -> Ints:
        holds = self.table(pod.holds for pod in self.pods)
        if holds.sum(axis=1, dtype=float).max() >= 2**62:
            raise ValueError("the pods hold 2**62 units or more of one resource; use a larger unit")
        return holds

    @cached_property
    def shapes(self) -> list[Shape]:
        """Each distinct replacement appears once, in order of first use."""
        return [self.pods[p].replacement for p in np.unique(self.shape_id, return_index=True)[1].tolist()]

    @cached_property
    def shape_id(self) -> Ints:
        """A pod's entry is the index of its replacement in `shapes`."""
        numbers: dict[Shape, int] = {}
        return np.fromiter((numbers.setdefault(pod.replacement, len(numbers)) for pod in self.pods), np.int64)

    @cached_property
    def requests(self) -> Ints:
        return self.table(pod.replacement.requests for pod in self.pods)

    @cached_property
    def harm(self) -> Floats:
        """Each level of harm has a row. Floats round, so the table only ranks candidates."""
        harms = [pod.harm for pod in self.pods]
        lengths = np.fromiter(map(len, harms), np.int64)
        table = np.zeros((len(harms), lengths.max(initial=0)))
        table[np.arange(table.shape[1]) < lengths[:, None]] = np.fromiter(chain.from_iterable(harms), float)
        return table.T

    @cached_property
    def loss(self) -> Ints:
        """All losses are zero if no choice of victims could exceed `Problem.max_loss`."""
        max_loss = self.problem.max_loss
        if max_loss is None or sum(pod.loss for pod in self.pods) <= max_loss:
            return np.zeros(len(self.pods), np.int64)
        return np.fromiter((pod.loss for pod in self.pods), np.int64)

    @cached_property
    def max_loss(self) -> int:
        """The victims' `loss` adds up to this at most. Where the problem sets no maximum, both are zero."""
        return min(self.problem.max_loss or 0, int(self.loss.sum()))

    @cached_property
    def counted(self) -> Mapping[Tally, list[int]]:
        counted = defaultdict(list)
        for p, pod in enumerate(self.pods):
            for tally in pod.counted_in:
                counted[tally].append(p)
        return counted

    def harm_of(self, pod: int) -> tuple[int, ...]:
        """The result is padded with zeros to one length for all pods."""
        harm = self.pods[pod].harm
        return harm + (0,) * (len(self.harm) - len(harm))

    def domains(self, tally: Tally) -> Ints:
        """Each node has the number of its domain, or `NO_DOMAIN`."""
        return self._index_tally(tally)[0]

    def counts(self, tally: Tally) -> Ints:
        """Each domain has its count before any move. A spare entry at the end stands for `NO_DOMAIN`."""
        return self._index_tally(tally)[2]

    def _index_tally(self, tally: Tally) -> tuple[Ints, Ints, Ints]:
        if tally not in self._tallies:
            domain, names = self._number_domains(tally.domain_of)
            fixed = np.array([*(tally.fixed.get(name, 0) for name in names), 0])
            counts = fixed.copy()
            np.add.at(counts, domain[self.source[self.counted[tally]]], 1)
            self._tallies[tally] = domain, fixed, counts
        return self._tallies[tally]

    def allowed(self, shape: Shape) -> Mask:
        """The mask holds the shape's nodes, less those where no move could satisfy its rules."""
        key = id(shape.nodes), shape.rules  # Comparing two equal sets takes longer than all the rest.
        if key not in self._allowed:
            mask = np.zeros(self.size, bool)
            mask[[self.index[name] for name in shape.nodes if name in self.index]] = True
            for rule in shape.rules:
                domain, fixed, _ = self._index_tally(rule.tally)
                mask &= fixed[domain] == 0 if isinstance(rule, Apart) else domain != NO_DOMAIN
            self._allowed[key] = mask
        return self._allowed[key]

    def hosts(self, role: int) -> Mask:
        """A host is an allowed node that has a domain in each of the role's groups."""
        mask = self.allowed(self.roles[role].shape)
        for members, domain in self.groups:
            if role in members:
                mask = mask & (domain != NO_DOMAIN)
        return mask

    def _number_domains(self, domain_of: Mapping[str, str]) -> tuple[Ints, list[str]]:
        numbers: dict[str, int] = {}
        domain = [
            numbers.setdefault(domain_of[name], len(numbers)) if name in domain_of else NO_DOMAIN
            for name in self.index
        ]
        # A domain with none of our nodes can still be the lowest of a spread.
        return np.array(domain, np.int64), list(dict.fromkeys(chain(numbers, domain_of.values())))


def covers(free: Ints, requests: Vector) -> Mask:
    """The mask is true for the columns of `free` that have room for the requests."""
    mask = np.ones(free.shape[1], bool)
    for row, amount in zip(free, requests, strict=True):
        if amount:
            mask &= row >= amount
    return mask


def capacity(free: Ints, requests: Vector, at_most: int) -> Ints:
    """Each column of `free` has room for the returned number of pods with these requests."""
    count = np.full(free.shape[1], at_most)
    for row, amount in zip(free, requests, strict=True):
        if amount:
            np.minimum(count, row // amount, out=count)
    return count.clip(min=0)
