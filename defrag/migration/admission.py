"""Lets the gang into its slot, all of its pods together, once the room is empty."""

from collections.abc import Sequence

from defrag.disruption.kinds import changed_by
from defrag.migration.record import MigrationPlan, Success
from defrag.migration.steering import has_late_rivals, picks_own_node
from defrag.migration.tracking import lingering_victims
from defrag.migration.validate import place_gang, with_replacements
from defrag.reasons import Reason, Refusal
from defrag.scheduling.schedulers import scheduler_of
from defrag.state.context import Context
from defrag.state.demand import Demand


def admit(
    plan: MigrationPlan, demand: Demand, context: Context, others: Sequence[MigrationPlan]
) -> MigrationPlan | Success | Refusal:
    """The plan is unchanged while there is something to wait for."""
    status, snapshot, queued = plan.status, context.snapshot, demand.gang.queued
    if status.opened and not queued:
        return plan  # The queue has chosen its nodes.
    if not place_gang(plan, demand, context, with_replacements(plan, context.settled)).placements:
        is_emptying = lingering_victims(plan, snapshot) or _is_booked_for_a_victim(plan, context)
        return plan if is_emptying else _slot_taken(plan, context)
    plan = _without_spare_nodes(plan, demand, context)
    if plan.is_for_headroom:
        busy = lingering_victims(plan, snapshot) or plan.unhoused()
        return plan if busy else Success("the slots are free")
    if status.opened or (not queued and all(pod.key in status.admitted for pod in demand.pods)):
        return plan
    # Where the gang's pods pick their own nodes, they could pick a replacement's.
    swap = len(demand.pods) > 1 and any(picks_own_node(pod, plan) for pod in demand.pods)
    if plan.unhoused() and (queued or swap or scheduler_of(demand.pods[0]).filters_by_role):
        return plan
    if queued and (ahead := [other for other in others if _opens_first(other, plan)]):
        patience = max(other.status.deadline for other in ahead) + context.settings.startup_allowance
        return plan.with_status(deadline=max(status.deadline, patience))
    placements = place_gang(plan, demand, context, with_replacements(plan, context.actual)).placements
    existing = {pod.key for pod in demand.gang.members}
    admitted = {pod.key: node for pod, node in placements if pod.key in existing}
    opened = bool(placements) and queued
    if (admitted or opened) and not status.admitted:
        allowed = snapshot.now + context.settings.startup_allowance
        plan = plan.with_status(deadline=max(status.deadline, allowed))
    return plan.with_status(admitted=status.admitted | admitted, opened=opened)


def _without_spare_nodes(plan: MigrationPlan, demand: Demand, context: Context) -> MigrationPlan:
    """While victims are slow to stop, other pods and plans may use the nodes that have their replacements."""
    moves, status = plan.spec.moves, plan.status
    if status.opened or not (
        all(plan.progress(m).stopped for m in moves) and lingering_victims(plan, context.snapshot)
    ):
        return plan
    if has_late_rivals(plan, context):
        return plan
    homes = (move.destination for move in plan.unhoused())
    needed = {*plan.slot, *status.admitted.values(), *homes, *status.barred}
    if not (spare := [node for node in plan.nodes if node not in needed]):
        return plan
    arrived = (move for move in moves if move.destination in spare)
    narrower = plan.with_progress(arrived, done=True).with_status(released=(*status.released, *spare))
    fits = place_gang(narrower, demand, context, with_replacements(plan, context.settled)).placements
    return narrower if fits else plan


def _opens_first(other: MigrationPlan, plan: MigrationPlan) -> bool:
    """A queue sees no fence, so it is shown one slot at a time, or it would give each to the wrong gang."""
    return other.goes_on and other.spec.queued and (other.status.opened or other.seniority < plan.seniority)


def _is_booked_for_a_victim(plan: MigrationPlan, context: Context) -> bool:
    """A queue keeps a stopped gang's room until its job reports that it has stopped, after its pods have."""
    stopped = {through.uid for move in plan.spec.moves if (through := changed_by(move.disruption))}
    return not plan.status.opened and any(stopped & gang.ids for gang in context.promised)


def _slot_taken(plan: MigrationPlan, context: Context) -> Refusal:
    for gang in context.promised:
        if any(node in plan.slot for promise in gang.promises for node in promise.nodes):
            return Refusal(Reason.SLOT_TAKEN, f"the queue gave the room to {gang.ref}")
    return Refusal(Reason.SLOT_TAKEN, "the gang no longer fits on the reserved nodes")
