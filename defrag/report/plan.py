"""Prepares a plan for templates/plan.html to draw."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from defrag.planning.decision import Decision


@dataclass(frozen=True)
class Drawing:
    """A drawing counts one node's GPUs by state, in the order in which they are drawn."""

    node: str
    before: dict[str, int]
    after: dict[str, int]


def drawings(decision: Decision) -> Iterator[Drawing]:
    """The gang's nodes come first."""
    device, leaving, arriving = decision.demand.device, Counter[str](), Counter[str]()
    for move in decision.stops:
        leaving[move.victim.pod.node] += move.victim.pod.requests.get(device, 0)
        arriving[move.destination] += move.victim.replacement.requests.get(device, 0)
    for change in sorted(decision.changes, key=lambda change: (not change.gang, not leaving[change.node])):
        before = _by_state(change.total, change.used_before, moved=leaving[change.node])
        after = _by_state(change.total, change.used_after, moved=arriving[change.node], gang=change.gang)
        yield Drawing(change.node, before, after)


def _by_state(total: int, taken: int, **parts: int) -> dict[str, int]:
    rest = "stranded" if taken else "free"
    return {"used": taken - sum(parts.values()), **parts, rest: max(total - taken, 0)}
