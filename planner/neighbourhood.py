"""Chooses the part of a large cluster where a better plan is most likely to be."""

from itertools import chain

import numpy as np

from planner.bound import domain_bounds
from planner.cluster import Cluster, Ints, Mask
from planner.deadline import Deadline
from planner.relief import NEVER, Relief
from planner.state import State


def neighbourhood(
    cluster: Cluster, relief: Relief, best: State | None, size: int, deadline: Deadline
) -> Mask:
    """The nodes of the best plan so far, and about `size` more: half cheap to clear, half with gaps to fill."""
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
    return nodes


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
