"""Makes room the usual way: takes victims in a fixed order, node by node, and gives each the tightest home.

It plans for a gang of one role, makes no chains and ignores affinity, so replay its plans before use.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from planner import Move, Placement, Plan, Pod, Problem, Verdict

Amounts = NDArray[np.int64]
Rank = tuple[int, ...]


def by_priority(problem: Problem) -> Plan:
    """Takes the lowest priority first, then the youngest. A node ranks as the last victim that it needs."""
    return open_nodes(problem, lambda pod: pod.harm, lambda victims: victims[-1].harm)


def open_nodes(
    problem: Problem, pod_rank: Callable[[Pod], Rank], node_rank: Callable[[Sequence[Pod]], Rank]
) -> Plan:
    """Tries each topology domain, and keeps the smallest plan."""
    opener = _Opener(problem, pod_rank)
    ranked = []
    for name in sorted(opener.role.shape.nodes):
        if (victims := opener.victims(name, opener.free[opener.index[name]])) is not None:
            ranked.append((bool(victims), node_rank(victims) if victims else (), name))
    domains = defaultdict(list)
    for *_, name in sorted(ranked):
        domain = tuple(group.domain_of.get(name) for group in problem.together)
        if None not in domain:
            domains[domain].append(name)
    best, most = Plan(Verdict.UNDECIDED), problem.max_evictions
    for names in domains.values():
        if plan := opener.open(names, most):
            best, most = plan, len(plan.moves) - 1
    return best


class _Opener:
    def __init__(self, problem: Problem, pod_rank: Callable[[Pod], Rank]) -> None:
        [self.role] = problem.roles
        self._need = np.array(self.role.shape.requests)
        self._names = [node.name for node in problem.nodes]
        self.index = {name: i for i, name in enumerate(self._names)}
        self.free = np.array([node.free for node in problem.nodes], dtype=np.int64)
        self._mask = cache(lambda allowed: np.array([name in allowed for name in self._names]))
        self._pods_on = defaultdict(list)
        for pod in sorted(problem.pods, key=pod_rank):
            self._pods_on[pod.node].append(pod)

    def victims(self, node: str, free: Amounts) -> list[Pod] | None:
        """Picks enough to fit one gang pod. As in kube-scheduler's preemption, needless ones are spared."""
        pods = self._pods_on[node]
        spare = free - self._need + sum(np.array(pod.holds) for pod in pods)
        if (spare < 0).any():
            return None
        victims = []
        for pod in reversed(pods):
            if (spare >= pod.holds).all():
                spare -= pod.holds
            else:
                victims.append(pod)
        return victims[::-1]

    def open(self, names: Sequence[str], most_evictions: int) -> Plan | None:
        free, moves, slots = self.free, list[tuple[Pod, str]](), list[str]()
        wanted = np.zeros(len(free), dtype=bool)
        wanted[[self.index[name] for name in names[: self.role.count]]] = True
        for name in names:
            here = self.index[name]
            victims = self.victims(name, free[here])
            if victims is None or len(moves) + len(victims) > most_evictions:
                continue
            if (homes := self._rehouse(victims, trial := free.copy(), wanted)) is None:
                continue
            free, moves = trial, moves + homes
            room = free[here] + sum(np.array(pod.holds) for pod in victims)
            while (room >= self._need).all() and len(slots) < self.role.count:
                room -= self._need
                slots.append(name)
            free[here] = np.minimum(free[here], room)
            if len(slots) == self.role.count:
                return self._plan(moves, slots)
        return None

    def _rehouse(
        self, victims: Sequence[Pod], free: Amounts, wanted: NDArray[np.bool_]
    ) -> list[tuple[Pod, str]] | None:
        """Takes the room out of `free`. The nodes that the gang is likely to want are the last resort."""
        homes = []
        for pod in sorted(victims, key=lambda pod: pod.replacement.requests, reverse=True):
            fits = self._mask(pod.replacement.nodes) & (free >= pod.replacement.requests).all(axis=1)
            fits[self.index[pod.node]] = False
            if not (choices := np.flatnonzero(fits)).size:
                return None
            home = choices[np.lexsort((*free[choices].T[::-1], wanted[choices]))[0]]
            free[home] -= pod.replacement.requests
            homes.append((pod, self._names[home]))
        return homes

    def _plan(self, moves: Sequence[tuple[Pod, str]], slots: Sequence[str]) -> Plan:
        singly = any(limit.per_wave for pod, _ in moves for limit in pod.limits)
        return Plan(
            Verdict.PLANNED if moves else Verdict.FITS,
            tuple(
                Move(pod.name, pod.node, home, i + 1 if singly else 1) for i, (pod, home) in enumerate(moves)
            ),
            tuple(Placement(self.role.name, name) for name in slots),
        )
