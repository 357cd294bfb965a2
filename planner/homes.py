"""Finds destinations for victims that are already chosen."""

from collections import defaultdict

import numpy as np

from planner.cluster import Cluster, Ints, covers
from planner.deadline import Deadline
from planner.displace import Displacement
from planner.master import Choice
from planner.relief import Relief
from planner.state import State, Step

NODES_COMPARED = 64
TURNS_A_VICTIM = 30
MAX_TURNS = 2000
TURNS_AN_ALLOWANCE = 150
"""After so many turns, `mend` allows another eviction for each pod that is still homeless."""
ATTEMPTS = 8
"""How often `mend` may house everyone, only to find that a move cannot be made."""


def rehome(cluster: Cluster, role: int, choice: Choice, deadline: Deadline) -> State:
    """The cluster after as many of the victims have moved as find room outside the role's seats."""
    room = _room(cluster, role, choice).clip(min=0)
    return _carry_out(cluster, _assign(cluster, choice.victims, room, deadline), deadline)


def mend(
    start: State, relief: Relief, role: int, choice: Choice, max_evictions: int, deadline: Deadline, seed: int
) -> State | None:
    """Goes on from `rehome` until every victim has a home, with other victims and then more if need be."""
    cluster, allowance = start.cluster, len(choice.victims)
    room = _room(cluster, role, choice)
    search = Displacement(cluster, relief, room, choice.victims, start.steps, choice.prices, seed)
    checks = 0
    for turn in range(1, min(TURNS_A_VICTIM * len(choice.victims), MAX_TURNS)):
        deadline.check()
        search.take_turn(min(allowance, max_evictions))
        if not search.homeless:
            steps = search.steps()
            state = _carry_out(cluster, steps, deadline)
            if len(state.steps) == len(steps):
                return state
            checks += 1
            if checks == ATTEMPTS:
                break
            search.forbid([step for step in steps if step not in state.steps])
        if turn % TURNS_AN_ALLOWANCE == 0:
            allowance += len(search.homeless)
    return None


def _room(cluster: Cluster, role: int, choice: Choice) -> Ints:
    room = cluster.free.copy()
    np.add.at(room.T, cluster.source[choice.victims], cluster.holds[:, choice.victims].T)
    np.subtract.at(room.T, choice.seats, cluster.roles[role].shape.requests)
    return room


def _carry_out(cluster: Cluster, steps: list[Step], deadline: Deadline) -> State:
    """Leaves out the steps that never become possible."""
    state = State.initial(cluster)
    while True:
        stuck = []
        for step in steps:
            deadline.check()
            if state.may_evict(step.pod) and state.destinations(step.pod)[step.destination]:
                state = state.move(step)
            else:
                stuck.append(step)
        if len(stuck) == len(steps):
            return state
        steps = stuck


def _assign(cluster: Cluster, victims: list[int], room: Ints, deadline: Deadline) -> list[Step]:
    """The shape that is shortest of room goes first, to the node where it takes the least from the others."""
    by_kind = defaultdict(list)
    for pod in victims:
        by_kind[cluster.kind[pod]].append(pod)
    queues, shapes = list(by_kind.values()), [cluster.shapes[kind] for kind in by_kind]
    if not queues:
        return []
    requests = cluster.table(shape.requests for shape in shapes)
    allowed = np.array([State.initial(cluster).welcomes(pods[0]) for pods in queues])
    for row, pods in zip(allowed, queues, strict=True):
        row[cluster.source[pods]] = False

    def fits(room: Ints, nodes: Ints) -> Ints:
        counts = allowed[:, nodes] * len(victims)
        for asked, free in zip(requests, room, strict=True):
            counts[asked > 0] = np.minimum(counts[asked > 0], free // asked[asked > 0, None])
        return counts

    seats = fits(room, np.arange(cluster.size)).astype(float)
    supply = seats.sum(axis=1)
    left, steps = np.array([len(pods) for pods in queues]), []
    free = cluster.free.copy()
    while (pressure := left / np.maximum(supply, 1) * (supply > 0)).any():
        deadline.check()
        k = int(np.where(pressure > 0, supply, np.inf).argmin())
        nodes = np.flatnonzero(seats[k])
        wanted = (pressure @ seats).round(9)[nodes]
        nodes = nodes[np.argsort(wanted, kind="stable")[:NODES_COMPARED]]
        waits = ~covers(free[:, nodes], shapes[k].requests)
        after = fits(room[:, nodes] - requests[:, [k]], nodes)
        loss = (pressure @ (seats[:, nodes] - after)).round(9)
        best = np.lexsort((room[0, nodes], waits, loss))[0]
        node = int(nodes[best])
        room[:, node] -= requests[:, k]
        free[:, node] -= requests[:, k]
        supply += after[:, best] - seats[:, node]
        seats[:, node] = after[:, best]
        left[k] -= 1
        steps.append(Step(queues[k].pop(), node))
    return steps
