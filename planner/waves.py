"""Turns moves into a schedule: puts them in order, drops the needless ones, and groups them in waves."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import networkx as nx

from planner.cluster import Cluster
from planner.problem import Limit, Spread
from planner.state import Seat, State, Step


@dataclass(frozen=True)
class Schedule:
    final: State
    waves: Sequence[Sequence[Step]]

    @property
    def evictions(self) -> int:
        return len(self.final.steps)


def arrange(cluster: Cluster, steps: Sequence[Step], seats: Sequence[Seat]) -> State | None:
    """Make the moves, always the first one that is possible. A sequence that works is kept as it is."""
    state, waiting = State.initial(cluster), list(steps)
    while waiting:
        step = next((step for step in waiting if state.destinations(step.pod)[step.destination]), None)
        if step is None:
            return None
        waiting.remove(step)
        state = state.move(step)
    for seat in seats:
        state = state.seat(seat)
    return state if state.holds_gang() else None


def schedule(final: State, waves: Sequence[Sequence[Step]] = ()) -> Schedule:
    """Waves for a valid sequence of moves, less the needless ones. `waves` offers a sound grouping."""
    while True:
        waves = waves or _group(final.cluster, final.steps)
        steps = [step for wave in waves for step in wave]
        for step in reversed(steps):
            if not _room_is_used(final, step) and (
                shorter := arrange(final.cluster, [other for other in steps if other != step], final.seats)
            ):
                final, waves = shorter, ()
                break
        else:
            return Schedule(final, waves)


def _room_is_used(final: State, step: Step) -> bool:
    """Whether the source would end up overdrawn by its arrivals if the pod stayed. Spares most replays."""
    cluster = final.cluster
    source = cluster.source[step.pod]
    arrivals = [cluster.pods[pod].replacement for pod, node in final.steps if node == source]
    arrivals += [cluster.roles[role].shape for role, node in final.seats if node == source]
    return any(
        final.free[i, source] < held and any(shape.requests[i] for shape in arrivals)
        for i, held in enumerate(cluster.pods[step.pod].holds)
    )


def _group(cluster: Cluster, steps: Sequence[Step]) -> list[list[Step]]:
    """Each move takes the first wave that follows those it waits for and that its limits leave open."""
    graph: nx.DiGraph[Step] = nx.DiGraph()
    graph.add_nodes_from(steps)
    graph.add_edges_from(_waits_for_room(cluster, steps))
    graph.add_edges_from(_waits_for_rules(cluster, steps))
    # The head of the longest chain gets the first call on a limit.
    slack = {
        step: -n for n, layer in enumerate(nx.topological_generations(graph.reverse())) for step in layer
    }
    wave_of: dict[Step, int] = {}
    spent: Counter[tuple[Limit, int]] = Counter()
    for step in sorted(steps, key=slack.__getitem__):
        limits = {limit for limit in cluster.pods[step.pod].limits if limit.per_wave}
        wave = max((wave_of[earlier] + 1 for earlier in graph.predecessors(step)), default=0)
        while any(spent[limit, wave] >= limit.evictions for limit in limits):
            wave += 1
        spent.update((limit, wave) for limit in limits)
        wave_of[step] = wave
    return [[step for step in steps if wave_of[step] == wave] for wave in sorted(set(wave_of.values()))]


def _waits_for_room(cluster: Cluster, steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """An arrival waits for as many of the node's earlier departures as cover it and the arrivals before."""
    free = cluster.free.copy()
    departed: defaultdict[int, list[Step]] = defaultdict(list)
    awaited: Counter[int] = Counter()
    for step in steps:
        node, requests = step.destination, cluster.pods[step.pod].replacement.requests
        free[:, node] -= requests
        while any(amount and room < 0 for amount, room in zip(requests, free[:, node], strict=True)):
            free[:, node] += cluster.pods[departed[node][awaited[node]].pod].holds
            awaited[node] += 1
        yield from ((earlier, step) for earlier in departed[node][: awaited[node]])
        departed[int(cluster.source[step.pod])].append(step)


def _waits_for_rules(cluster: Cluster, steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """Two moves keep their order if one changes a count that a rule of the other reads."""
    for i, step in enumerate(steps):
        for rule in cluster.pods[step.pod].replacement.rules:
            domain = cluster.census(rule.tally).domain
            for j, other in enumerate(steps):
                pod = cluster.pods[other.pod]
                changed = [domain[cluster.source[other.pod]]] if rule.tally in pod.counted_in else []
                changed += [domain[other.destination]] if rule.tally in pod.replacement.counted_in else []
                if i != j and (changed if isinstance(rule, Spread) else domain[step.destination] in changed):
                    yield steps[min(i, j)], steps[max(i, j)]
