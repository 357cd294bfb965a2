"""Counts the reserved nodes, and the age of the oldest, whichever process reserved them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum

from prometheus_client.core import GaugeMetricFamily

from defrag.kube.nodes import Node
from defrag.kube.snapshot import Snapshot
from defrag.migration import reservation
from defrag.migration.record import MigrationPlan


class State(StrEnum):
    HELD = "held"
    OVERDUE = "overdue"
    """Its plan is past its deadline, so no process is at work on it."""
    ORPHANED = "orphaned"
    """No live plan owns it."""


class Reservations:
    def __init__(self) -> None:
        self._since: dict[tuple[str, str], datetime] = {}
        """It is keyed by node and plan, and outlasts the plan's record."""

    def gauges(self, snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
        self._since = {
            (node, plan): min(since, self._since.get((node, plan), since))
            for node, plan, since in _reservations(snapshot)
        }
        age = snapshot.now - min([snapshot.now, *self._since.values()])
        yield GaugeMetricFamily(
            "defrag_oldest_reservation_age_seconds", "Zero when no node is reserved.", age.total_seconds()
        )
        nodes = GaugeMetricFamily("defrag_reserved_nodes", "Nodes that are reserved.", labels=["state"])
        states = Counter(_state(snapshot.get(MigrationPlan, plan), snapshot.now) for _, plan in self._since)
        for state in State:
            nodes.add_metric([state], states[state])
        yield nodes


def _reservations(snapshot: Snapshot) -> Iterator[tuple[str, str, datetime]]:
    """Yields the node and the plan of each, and the latest time at which it can have begun."""
    for mark in reservation.sweep(snapshot.all(Node), ()):
        if not (note := reservation.mark_of(mark.node)):
            yield mark.node.name, "", snapshot.now
        elif plan := snapshot.get(MigrationPlan, note.plan):
            yield mark.node.name, plan.name, plan.status.started_at
        else:
            yield mark.node.name, note.plan, min(note.until.astimezone(), snapshot.now)
    # The fence reserves a node whether or not it is marked.
    for plan in snapshot.all(MigrationPlan):
        yield from ((node, plan.name, plan.status.started_at) for node in reservation.held_nodes(plan))


def _state(plan: MigrationPlan | None, now: datetime) -> State:
    if not (plan and reservation.held_nodes(plan)):
        return State.ORPHANED
    return State.OVERDUE if now > plan.status.deadline else State.HELD
