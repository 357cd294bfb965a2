"""A cheap lower bound on evictions: what it takes to clear the gang's nodes, wherever the victims then go."""

from collections.abc import Sequence

import numpy as np

from planner.cluster import NO_DOMAIN, Cluster, Floats, Ints, Mask, capacity
from planner.deadline import Deadline
from planner.problem import Apart, Shape
from planner.relief import NEVER, Relief


def lower_bound(cluster: Cluster, relief: Relief, deadline: Deadline) -> int:
    """No plan that moves only the pods of `relief` has fewer evictions. `NEVER` if there is no such plan."""
    if _short_overall(cluster, relief):
        return NEVER
    everywhere = list(range(len(cluster.roles))), np.zeros(cluster.size, np.int64)
    return max(
        int(domain_bounds(cluster, relief, cluster.free, roles, domain, deadline).min(initial=NEVER))
        for roles, domain in (everywhere, *cluster.groups)
    )


def domain_bounds(
    cluster: Cluster, relief: Relief, free: Ints, roles: Sequence[int], domain: Ints, deadline: Deadline
) -> Ints:
    """For each domain, a lower bound on the evictions that seat all of `roles` in it."""
    bounds = np.zeros(domain.max(initial=NO_DOMAIN) + 1, np.int64)
    for r in roles:
        shape = cluster.roles[r].shape
        # A pod at least as large as this role's takes at least the room of one.
        larger = [o for o in roles if np.greater_equal(cluster.roles[o].shape.requests, shape.requests).all()]
        cases = [([r], shape)]
        if len(larger) > 1:
            cases.append((larger, Shape(shape.requests, shape.nodes)))
        for members, common in cases:
            count = sum(cluster.roles[o].count for o in members)
            hosts = np.any([cluster.hosts(o) for o in members], axis=0) & (domain != NO_DOMAIN)
            nodes, seats, costs = _price_seats(cluster, relief, free, hosts, common, count, deadline)
            missing = count - np.bincount(domain[nodes], seats, len(bounds)).astype(np.int64)
            least = cheapest(costs, domain[nodes], np.maximum(missing, 0), deadline)
            bounds = np.maximum(bounds, least.clip(max=NEVER).astype(np.int64))
    return bounds


def most_seats(cluster: Cluster, relief: Relief, free: Ints, shape: Shape, count: int) -> Ints:
    """How many of `count` pods each node could take, with all of its movable pods gone."""
    most = capacity(free + relief.total, shape.requests, count)
    for rule in shape.rules:
        if isinstance(rule, Apart) and rule.tally in shape.counted_in:
            np.minimum(most, 1, out=most, where=cluster.census(rule.tally).domain != NO_DOMAIN)
    return most


def _short_overall(cluster: Cluster, relief: Relief) -> bool:
    """Moves make no new room, except where a replacement asks for less than its pod holds."""
    for resource, free in enumerate(cluster.free):
        supply = sum(free[free > 0].tolist())
        if len(relief.pods):
            shrinkage = cluster.holds[resource, relief.pods] - cluster.requests[resource, relief.pods]
            supply += int(shrinkage[shrinkage > 0].sum())
        if supply < sum(role.count * role.shape.requests[resource] for role in cluster.roles):
            return True
    return False


def _price_seats(
    cluster: Cluster, relief: Relief, free: Ints, hosts: Mask, shape: Shape, count: int, deadline: Deadline
) -> tuple[Ints, Ints, Floats]:
    """The hosts, the seats that each has already, and the evictions for one more, two more and so on."""
    nodes = np.flatnonzero(hosts)
    most = most_seats(cluster, relief, free, shape, count)[nodes]
    in_the_way = np.zeros(len(nodes), np.int64)
    for rule in shape.rules:
        if isinstance(rule, Apart):
            applies = cluster.census(rule.tally).domain[nodes] != NO_DOMAIN
            counted = np.bincount(cluster.source[cluster.counted[rule.tally]], minlength=cluster.size)
            in_the_way = np.maximum(in_the_way, counted[nodes] * applies)
    seats = np.minimum(capacity(free[:, nodes], shape.requests, count), most) * (in_the_way == 0)
    costs = np.empty(((most - seats).max(initial=0), len(nodes)))
    for extra in range(1, len(costs) + 1):
        deadline.check()
        evictions = relief.evictions(free, nodes, shape.requests, np.minimum(seats + extra, most))
        costs[extra - 1] = np.where(seats + extra <= most, np.maximum(evictions, in_the_way), np.inf)
    return nodes, seats, costs


def cheapest(costs: Floats, domain: Ints, missing: Ints, deadline: Deadline) -> Floats:
    """A knapsack for all domains at once: the least cost of the missing seats, with one choice a node."""
    width = missing.max(initial=0)
    costs = costs[:width]
    # At most `missing` nodes are used, so only that many of the cheapest matter for each number of seats.
    useful = np.zeros(len(domain), bool)
    for cost in costs:
        useful |= (_rank(domain, cost) < missing[domain]) & (cost < np.inf)
    nodes = np.flatnonzero(useful)
    turn = _rank(domain[nodes], nodes)
    best = np.full((len(missing), width + 1), np.inf)
    best[:, 0] = 0
    for t in range(turn.max(initial=-1) + 1):
        deadline.check()
        batch = nodes[turn == t]
        before = best[domain[batch]]
        after = before.copy()
        for extra, cost in enumerate(costs, 1):
            np.minimum(after[:, extra:], before[:, :-extra] + cost[batch, None], out=after[:, extra:])
        best[domain[batch]] = after
    return best[np.arange(len(missing)), missing]


def _rank(group: Ints, key: Ints | Floats) -> Ints:
    """Each item's position within its group, by ascending key."""
    order = np.lexsort((key, group))
    rank = np.empty(len(order), np.int64)
    rank[order] = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return rank
