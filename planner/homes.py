"""Finds destinations for victims that are already chosen."""

from collections import Counter, defaultdict

import numpy as np

from planner.cluster import Cluster, Ints, covers
from planner.deadline import Deadline
from planner.master import Choice
from planner.state import State, Step

ATTEMPTS = 4
NODES_COMPARED = 64


def rehome(cluster: Cluster, role: int, choice: Choice, deadline: Deadline) -> State:
    """The cluster after as many of the victims have moved as find room outside the role's seats.

    Packs them again, a few times, while some are left over.
    """
    room = cluster.free.copy()
    np.add.at(room.T, cluster.source[choice.victims], cluster.holds[:, choice.victims].T)
    np.subtract.at(room.T, choice.seats, cluster.roles[role].shape.requests)
    best = State.initial(cluster)
    failures: Counter[int] = Counter()
    for _ in range(ATTEMPTS):
        steps = _assign(cluster, choice.victims, room.clip(min=0), failures, deadline)
        state = _carry_out(cluster, steps, deadline)
        best = max(best, state, key=lambda state: len(state.steps))
        # Those without any destination are the cause, if there are such; the rest may only wait for them.
        stranded = set(choice.victims) - set(dict(steps if len(steps) < len(choice.victims) else state.steps))
        if not stranded:
            break
        failures.update(set(cluster.kind[list(stranded)].tolist()))
    return best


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


def _assign(
    cluster: Cluster, victims: list[int], room: Ints, failures: Counter[int], deadline: Deadline
) -> list[Step]:
    """The shape that is shortest of room goes first, to the node where it takes the least from the others.

    Each of a shape's earlier `failures` makes its room count as scarcer.
    """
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
    free, urgency = cluster.free.copy(), np.array([3.0 ** failures[kind] for kind in by_kind])
    while (pressure := urgency * left / np.maximum(supply, 1) * (supply > 0)).any():
        deadline.check()
        k = int(np.where(pressure > 0, supply / urgency, np.inf).argmin())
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
