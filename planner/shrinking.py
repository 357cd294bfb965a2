"""A shrinking plan gives some pods up: they stop, and need no destination.

To `solve`, giving a pod up is a move to a sink, an extra node that has room for everything. Each cap on such
pods is one more resource, of which only the sink is short.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from planner.deadline import Deadline
from planner.problem import Apart, Node, Plan, Pod, Problem, Shape, Verdict
from planner.search import solve

_SINK = ""
_Names = frozenset[str]


@dataclass(frozen=True, eq=False)
class Cap:
    """The weights of the pods that are given up add up to `most` at most."""

    weights: Mapping[str, int]
    most: int


@dataclass(frozen=True)
class Slack:
    """The slack says which pods may be given up, and how many."""

    takes_along: Mapping[str, frozenset[str]]
    """Each pod that may be given up maps to all that must go with it, itself included."""
    caps: Sequence[Cap] = ()

    def allows(self, pods: frozenset[str]) -> bool:
        closed = all(pod in self.takes_along and self.takes_along[pod] <= pods for pod in pods)
        return closed and not any(_weight(cap, pods) > cap.most for cap in self.caps)


@dataclass(frozen=True)
class ShrinkingPlan:
    """The pods are given up before the first wave. `plan.lower_bound` is its own size if proven, else 0."""

    plan: Plan
    given_up: frozenset[str] = frozenset()
    proven: bool = False
    """If true, no plan gives up fewer pods, or as many with fewer moves. Without a plan, none exists."""


def shrink(problem: Problem, slack: Slack, time_limit_seconds: float = 10.0) -> ShrinkingPlan:
    """The plan gives up the fewest pods, then makes the fewest moves. `max_evictions` caps the two together.

    A pod that is given up counts against its `Limit`s and `max_loss`, as one that moves does.
    """
    search = _Search(problem, slack, Deadline(time_limit_seconds))
    best = search.run()
    if best is None:
        verdict = Verdict.IMPOSSIBLE if search.proven else Verdict.UNDECIDED
        return ShrinkingPlan(Plan(verdict), proven=search.proven)
    bound = len(best.plan.moves) if search.proven else 0
    return ShrinkingPlan(replace(best.plan, lower_bound=bound), best.given_up, search.proven)


@dataclass
class _Search:
    problem: Problem
    slack: Slack
    deadline: Deadline
    proven: bool = True
    binding: list[Cap] = field(default_factory=list)
    """Some solution has broken each of these caps. The others cost the solver nothing."""
    relaxed: dict[tuple[int, _Names, _Names], ShrinkingPlan | None] = field(default_factory=dict)

    def run(self) -> ShrinkingPlan | None:
        anyone, nobody = frozenset(self.slack.takes_along), frozenset[str]()
        self.proven = not any(_needs_a_domain(pod) for pod in self.problem.pods if pod.name in anyone)
        # In a full cluster the count usually holds, and the planner is slow to find it by itself.
        low = _least_by_count(self.problem, anyone)
        if low > len(anyone):
            self.proven = True
            return None
        if not (enough := self._relax(low, nobody, anyone)):
            low, enough = low + 1, self._relax(len(anyone), nobody, anyone)
        if not enough:
            return None
        high = len(enough.given_up)
        while low < high:
            found = self._relax(middle := (low + high) // 2, nobody, anyone)
            low, high = (low, len(found.given_up)) if found else (middle + 1, high)
        for most in range(low, min(len(anyone), self.problem.max_evictions) + 1):
            if best := self._branch(most, nobody, anyone):
                return best
        return None

    def _branch(self, most: int, forced: _Names, optional: _Names) -> ShrinkingPlan | None:
        """A pod that was given up without those that it takes along either goes with them, or stays."""
        along = self.slack.takes_along
        if not (found := self._relax(most, forced, optional)):
            return None
        if not (loose := sorted(pod for pod in found.given_up if not along[pod] <= found.given_up)):
            return found
        pod, best = loose[0], None
        if along[pod] <= forced | optional:
            best = self._branch(most, forced | along[pod], optional - along[pod])
        if best and _size(best) == _size(found):
            return best
        other = self._branch(most, forced, frozenset(each for each in optional if pod not in along[each]))
        return min(filter(None, (best, other)), key=_size, default=None)

    def _relax(self, most: int, forced: _Names, optional: _Names) -> ShrinkingPlan | None:
        """The relaxation ignores what each pod takes along."""
        if (key := (most, forced, optional)) not in self.relaxed:
            self.relaxed[key] = self._solve(*key)
        return self.relaxed[key]

    def _solve(self, most: int, forced: _Names, optional: _Names) -> ShrinkingPlan | None:
        total = Cap(dict.fromkeys(forced | optional, 1), most)
        spare_loss = _spare_loss(self.problem, forced)
        while len(forced) <= self.problem.max_evictions and (spare_loss is None or spare_loss >= 0):
            caps = [Cap(cap.weights, cap.most - _weight(cap, forced)) for cap in (total, *self.binding)]
            if any(cap.most < 0 for cap in caps):
                break
            if not self.deadline.seconds_left:
                self.proven = False
                break
            plan = solve(_with_sink(self.problem, forced, optional, caps), self.deadline.seconds_left / 2)
            self.proven &= plan.optimal or plan.verdict is Verdict.IMPOSSIBLE
            if not plan.placements:
                break
            given_up = forced.union(move.pod for move in plan.moves if move.destination == _SINK)
            if not (broken := [cap for cap in self.slack.caps if _weight(cap, given_up) > cap.most]):
                return ShrinkingPlan(_without_sink(plan), given_up)
            self.binding += broken
        return None


def _least_by_count(problem: Problem, optional: frozenset[str]) -> int:
    """This many of the largest pods must go to free enough devices. If all are too few, it is one more."""
    short = sum(role.count * role.shape.requests[0] for role in problem.roles)
    short -= sum(max(node.free[0], 0) for node in problem.nodes)
    # A move frees devices too, if its replacement is smaller.
    short -= sum(max(pod.holds[0] - pod.replacement.requests[0], 0) for pod in problem.pods)
    sizes = sorted((pod.holds[0] for pod in problem.pods if pod.name in optional), reverse=True)
    return bisect_left(list(accumulate(sizes, initial=0)), short)


def _needs_a_domain(pod: Pod) -> bool:
    """Such a pod's rules would refuse the sink, so it is only ever given up, and not moved."""
    return not all(isinstance(rule, Apart) for rule in pod.replacement.rules)


def _weight(cap: Cap, pods: frozenset[str]) -> int:
    return sum(cap.weights.get(pod, 0) for pod in pods)


def _spare_loss(problem: Problem, gone: frozenset[str]) -> int | None:
    """This much of `max_loss` is left once these pods are given up."""
    if problem.max_loss is None:
        return None
    return problem.max_loss - sum(pod.loss for pod in problem.pods if pod.name in gone)


def _size(found: ShrinkingPlan) -> int:
    return len(found.given_up) + len(found.plan.moves)


def _with_sink(problem: Problem, gone: _Names, optional: _Names, caps: Sequence[Cap]) -> Problem:
    none, plenty = (0,) * len(caps), tuple(sum(cap.weights.values()) for cap in caps)
    free = {node.name: node.free for node in problem.nodes}
    room = (0,) * len(problem.nodes[0].free)
    with_sink: dict[frozenset[str], frozenset[str]] = {}
    pods = []
    for pod in problem.pods:
        shape = pod.replacement
        if pod.name in gone:
            free[pod.node] = _sum(free[pod.node], pod.holds)
        elif pod.name in optional:
            room = _sum(room, shape.requests)
            if shape.nodes not in with_sink:
                with_sink[shape.nodes] = shape.nodes | {_SINK}
            weights = tuple(cap.weights.get(pod.name, 0) for cap in caps)
            if _needs_a_domain(pod):
                pods.append(_widened(pod, Shape(shape.requests, frozenset({_SINK})), weights))
            else:
                pods.append(_widened(pod, replace(shape, nodes=with_sink[shape.nodes]), weights))
        else:
            pods.append(_widened(pod, shape, none))
    nodes = [Node(name, (*vector, *plenty)) for name, vector in free.items()]
    nodes.append(Node(_SINK, (*room, *(cap.most for cap in caps))))
    roles = [replace(r, shape=replace(r.shape, requests=(*r.shape.requests, *none))) for r in problem.roles]
    max_evictions, max_loss = problem.max_evictions - len(gone), _spare_loss(problem, gone)
    return Problem(tuple(nodes), tuple(pods), tuple(roles), problem.together, max_evictions, max_loss)


def _widened(pod: Pod, shape: Shape, weights: tuple[int, ...]) -> Pod:
    wider = Shape((*shape.requests, *weights), shape.nodes, shape.rules, shape.counted_in)
    holds = (*pod.holds, *(0,) * len(weights))
    return Pod(pod.name, pod.node, holds, wider, pod.counted_in, pod.limits, pod.harm, pod.loss)


def _sum(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(a + b for a, b in zip(first, second, strict=True))


def _without_sink(plan: Plan) -> Plan:
    moves = [move for move in plan.moves if move.destination != _SINK]
    number = {wave: new for new, wave in enumerate(sorted({move.wave for move in moves}), 1)}
    return Plan(Verdict.PLANNED, tuple(replace(m, wave=number[m.wave]) for m in moves), plan.placements)
