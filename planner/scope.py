"""The part of the cluster that an integer program covers: all of it, or where a better plan is likeliest."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from planner.bound import domain_bounds
from planner.cluster import Cluster, Ints, Mask
from planner.deadline import Deadline
from planner.problem import Shape
from planner.relief import NEVER, Relief
from planner.state import State


@dataclass
class Stream:
    """Pods that can take each other's destinations."""

    shape: Shape
    classes: dict[Hashable, list[int]] = field(default_factory=dict)
    """Interchangeable pods on one node, least harm first."""


@dataclass(frozen=True)
class Scope:
    """The nodes that a plan may touch, and the pods on them that it may move."""

    cluster: Cluster
    relief: Relief
    nodes: Mask

    def streams(self, by_harm: bool = False) -> list[Stream]:
        streams: dict[Hashable, Stream] = {}
        loss = self.cluster.loss.tolist()
        for node in np.flatnonzero(self.nodes).tolist():
            for p in self.relief.on(node):
                pod = self.cluster.pods[p]
                # A rule does not hold the pod against itself, so it matters where the pod is counted now.
                own = tuple(
                    self.cluster.census(rule.tally).domain[node] if rule.tally in pod.counted_in else None
                    for rule in pod.replacement.rules
                )
                stream = streams.setdefault((pod.replacement, own), Stream(pod.replacement))
                key = node, pod.holds, pod.counted_in, pod.limits, loss[p], pod.harm if by_harm else ()
                stream.classes.setdefault(key, []).append(p)
        return list(streams.values())

    def hosts(self, max_evictions: int, deadline: Deadline) -> list[Mask]:
        """For each role, its nodes outside the domains that are known to take more evictions than this."""
        cluster = self.cluster
        hosts = [cluster.hosts(r) for r in range(len(cluster.roles))]
        for members, domain in cluster.groups:
            bounds = domain_bounds(cluster, self.relief, cluster.free, members, domain, deadline)
            for r in members:
                hosts[r] = hosts[r] & np.isin(domain, np.flatnonzero(bounds <= max_evictions))
        return hosts

    def is_within(self, variables: int) -> bool:
        """Whether one wave takes at most so many variables."""
        pods = self.nodes[self.cluster.source[self.relief.pods]].sum()
        return bool(pods <= variables and pods + len(self.streams()) * self.nodes.sum() <= variables)


def neighbourhood(
    cluster: Cluster, relief: Relief, best: State | None, size: int, deadline: Deadline
) -> Scope:
    """The nodes of the best plan so far, and about `size` more: half cheap to clear, half with gaps."""
    nodes = np.zeros(cluster.size, bool)
    if best:
        sources = cluster.source[[step.pod for step in best.steps]]
        nodes[[*sources, *(node for _, node in chain(best.steps, best.seats))]] = True
    for r, role in enumerate(cluster.roles):
        wanted = size // (2 * len(cluster.roles)) + (1 if best else role.count)
        hosts = _cheapest_hosts(cluster, relief, r, deadline)
        nodes[hosts[~nodes[hosts]][:wanted]] = True
    room = np.maximum(cluster.free, 0)
    share = (room / (room.max(axis=1, keepdims=True) + 1)).sum(axis=0)
    roomiest = np.lexsort((-share, -room[0]))
    nodes[roomiest[~nodes[roomiest]][: size // 2]] = True
    return Scope(cluster, relief, nodes)


def _cheapest_hosts(cluster: Cluster, relief: Relief, role: int, deadline: Deadline) -> Ints:
    """Domain by domain, if the role has to stay in one."""
    hosts = np.flatnonzero(cluster.hosts(role))
    evictions = relief.evictions(cluster.free, hosts, cluster.roles[role].shape.requests)
    keys = [evictions]
    for members, domain in sorted(cluster.groups, key=lambda group: len(group[0])):
        if role in members:
            bounds = domain_bounds(cluster, relief, cluster.free, members, domain, deadline)
            keys += [domain[hosts], bounds[domain[hosts]]]
    order = np.lexsort(keys)
    return hosts[order[evictions[order] < NEVER]]
