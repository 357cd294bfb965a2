"""Which pods could ever move, and how few of them would have to leave a node to free a given amount."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from planner.cluster import Cluster, Ints, Mask, covers
from planner.deadline import Deadline
from planner.problem import Vector

NEVER = 2**30
"""More evictions than any plan has."""


class Relief:
    """What evicting some of `pods` frees on each node, with every resource at its most favourable."""

    def __init__(self, cluster: Cluster, pods: Ints, deadline: Deadline) -> None:
        self.pods = pods
        if len(pods):
            source, holds, harm = cluster.source[pods], cluster.holds[:, pods], cluster.harm[:, pods]
            loss = cluster.loss[pods]
        else:
            source, holds, harm, loss = pods, cluster.table(()), np.zeros((0, 0)), pods
        self._start = np.concatenate(([0], np.bincount(source, minlength=cluster.size).cumsum()))
        deadline.check()
        by_harm = np.lexsort((*harm[::-1], source))
        orders = [by_harm[np.lexsort((-row[by_harm], source[by_harm]))] for row in holds]
        self._by_node = pods[by_harm]
        # Running totals over the pods, node after node and largest first.
        self._freed = np.zeros((cluster.resources, len(pods) + 1), np.int64)
        self._freed[:, 1:] = [row[order].cumsum() for row, order in zip(holds, orders, strict=True)]
        self._harm = np.zeros((len(harm), len(pods) + 1))
        self._harm[:, 1:] = harm[:, orders[0]].cumsum(axis=1)
        self._loss: Ints = np.append(0, loss[orders[0]].cumsum())
        self.total: Ints = np.diff(self._freed[:, self._start])

    def on(self, node: int) -> list[int]:
        """The node's pods, least harm first."""
        pods: list[int] = self._by_node[self._start[node] : self._start[node + 1]].tolist()
        return pods

    def evictions(self, free: Ints, nodes: Ints, requests: Vector, copies: Ints | int = 1) -> Ints:
        """For each of `nodes`, a lower bound on the evictions that make room for so many pods, or `NEVER`."""
        first, end = self._start[nodes], self._start[nodes + 1]
        last = first
        for freed, room, amount in zip(self._freed, free, requests, strict=True):
            if amount:
                last = np.maximum(last, np.searchsorted(freed, freed[first] + amount * copies - room[nodes]))
        return np.where(last <= end, last - first, NEVER)

    def harm(self, nodes: Ints, evictions: Ints) -> NDArray[np.float64]:
        """An estimate: the harm of evicting so many of each node's largest holders of devices."""
        first = self._start[nodes]
        last = np.minimum(first + evictions, self._start[nodes + 1])
        return self._harm[:, last] - self._harm[:, first]

    def loss(self, nodes: Ints, evictions: Ints) -> Ints:
        """An estimate: the loss of evicting so many of each node's largest holders of devices."""
        first = self._start[nodes]
        return self._loss[np.minimum(first + evictions, self._start[nodes + 1])] - self._loss[first]


def movable(cluster: Cluster, deadline: Deadline) -> tuple[Ints, Ints]:
    """The pods that have room elsewhere now, and those that could have it once others have left.

    No plan moves any other pod. Pods that could only swap are left out, because neither can go first. So is
    a pod whose loss alone exceeds the allowance.
    """
    by_reach = defaultdict(list)
    for p in np.flatnonzero(cluster.loss <= cluster.max_loss).tolist():
        shape = cluster.pods[p].replacement
        by_reach[shape.nodes, shape.rules].append(p)
    deadline.check()
    waiting = [np.array(pods) for pods in by_reach.values()]
    free, rounds = cluster.free.copy(), []
    while True:
        found = np.zeros(len(cluster.pods), bool)
        for pods in waiting:
            found[pods] = _have_room(cluster, free, pods, deadline)
        rounds.append(np.flatnonzero(found))
        if not found.any():
            return rounds[0], np.sort(np.concatenate(rounds))
        for room, holds in zip(free, cluster.holds, strict=True):
            np.add.at(room, cluster.source[found], holds[found])
        waiting = [rest for pods in waiting if len(rest := pods[~found[pods]])]


def _have_room(cluster: Cluster, free: Ints, pods: Ints, deadline: Deadline) -> Mask:
    """For pods with the same allowed nodes. Each answer settles many, even when no two pods are equal."""
    allowed = cluster.allowed(cluster.pods[pods[0]].replacement)
    result = np.zeros(len(pods), bool)
    unsettled = np.arange(len(pods))
    while len(unsettled):
        deadline.check()
        requests, source = cluster.requests[:, pods[unsettled]], cluster.source[pods[unsettled]]
        homes = np.flatnonzero(allowed & covers(free, tuple(requests[:, 0])))
        elsewhere = homes[homes != source[0]]
        if len(elsewhere):
            room = np.maximum(free[:, elsewhere], 0)
            roomiest = (room / (room.max(axis=1, keepdims=True) + 1)).sum(axis=0).argmax()
            settled = (requests <= room[:, [roomiest]]).all(axis=0) & (source != elsewhere[roomiest])
            result[unsettled[settled]] = True
        else:
            settled = (requests >= requests[:, :1]).all(axis=0)
            if len(homes):
                settled &= source == source[0]
        unsettled = unsettled[~settled]
    return result
