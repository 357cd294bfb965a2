"""Finds a plan's gang in a later snapshot, or says what became of it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration.record import MigrationPlan, Phase, Success
from defrag.migration.validate import place_gang
from defrag.planning.headroom import find_again
from defrag.planning.queue import refuse_held
from defrag.planning.shortage import has_room
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context
from defrag.state.demand import Demand, find_demands
from defrag.workloads.adapter import Controller, Untried


def find_demand(plan: MigrationPlan, context: Context, others: Sequence[MigrationPlan]) -> Demand | None:
    """Returns None when it no longer waits. A hold that the plan itself may have caused is left out."""
    demand = _find(plan, context, others)
    if demand and isinstance(demand.gang.hold, Untried) and plan.status.phase is not Phase.PROPOSED:
        return replace(demand, gang=replace(demand.gang, hold=None))
    return demand


def _find(plan: MigrationPlan, context: Context, others: Sequence[MigrationPlan]) -> Demand | None:
    if plan.is_for_headroom:
        slots = {placement.pod for placement in plan.spec.placements}
        return None if _rival(plan, context) else find_again(slots, context, plan.spec.gang_gpus or 0)
    spec, everyone = plan.spec, find_demands(context.state)
    for demand in everyone:
        # A queued gang of one is known by its job until its pod exists.
        if demand.key == spec.gang_key or (demand.gang.key == spec.gang_key and not demand.running):
            return demand
    if not spec.lone_owner or _planned_pods_are_bound(plan, context.snapshot):
        return None
    served = {other.spec.gang_key for other in others if other.goes_on}
    admitted = {name for other in others if other.goes_on for name in other.status.admitted}
    heirs = [each for each in everyone if each.lone_owner == spec.lone_owner and each.key not in served]
    heirs = [heir for heir in heirs if heir.pods[0].key not in admitted]
    return min(heirs, key=lambda heir: heir.pods[0].key not in plan.status.admitted, default=None)


def fate_of_gang(plan: MigrationPlan, context: Context) -> Success | Refusal | None:
    """Says how a gang that no longer waits ends the plan, unless its pods are about to be made."""
    if plan.is_for_headroom:
        return _fate_of_headroom(plan, context)
    snapshot = context.snapshot
    gang = next((each for each in context.state.gangs if each.key == plan.spec.gang_key), None)
    if gang.still_needed <= 0 if gang else _planned_pods_are_bound(plan, snapshot):
        if plan.status.phase is Phase.ADMITTING:
            return _started(plan, gang.members if gang else _planned_pods(plan, snapshot))
        return Refusal(Reason.NOT_NEEDED, "the gang started without the remaining moves")
    owner = snapshot.find(plan.spec.lone_owner) if plan.spec.lone_owner else None
    live = sum(pod.live for pod in snapshot.pods_of(owner.uid)) if owner else 0
    remade = isinstance(owner, Controller) and not owner.deleting and owner.wanted_pods() > live
    if (gang and (plan.status.opened or gang.promises)) or (remade and plan.status.evictions):
        return None
    return Refusal(Reason.GANG_GONE, "the gang no longer waits")


def _started(plan: MigrationPlan, pods: Iterable[Pod]) -> Success | Refusal:
    # A Reservation has no pod to tell where it went.
    used = {pod.node for pod in pods if pod.node} or set(plan.slot)
    if used.isdisjoint(plan.nodes):
        return Refusal(Reason.NOT_NEEDED, "the gang started on other nodes")
    return Success("the gang has its nodes", tuple(node for node in plan.slot if node not in used))


def _fate_of_headroom(plan: MigrationPlan, context: Context) -> Success | Refusal:
    if not (rival := _rival(plan, context)):
        return Refusal(Reason.GANG_GONE, "the settings no longer ask for these slots")
    if plan.status.phase is Phase.ADMITTING:
        return Success(f"the slots were opened, and {rival.gang.ref} may use them")
    # Giving way is no failure, and must not count towards the pause that would stop work for real gangs.
    reason = Reason.CANCELLED if plan.began_evicting else Reason.NOT_NEEDED
    return Refusal(reason, f"it gave way to {rival.gang.ref}")


def _rival(plan: MigrationPlan, context: Context) -> Demand | None:
    """A real gang that may want the reserved nodes: one that came since and found no room, or fits there."""
    owners, began = (
        {move.owner.uid for move in plan.spec.moves},
        plan.status.started_at.replace(microsecond=0),
    )
    for demand in find_demands(context.state):
        if demand.gang.hold or any(p.controller and p.controller.uid in owners for p in demand.gang.members):
            continue
        if not (nodes := context.eligible_nodes(demand).intersection(plan.nodes)):
            continue
        untried = not demand.gang.not_created and not any(p.status.conditions for p in demand.pods)
        if not untried and (
            demand.since >= began
            or (
                has_room(demand, nodes, context.settled)
                and not refuse_held(demand, context)
                and place_gang(plan, demand, context, context.settled).placements
            )
        ):
            return demand
    return None


def _planned_pods(plan: MigrationPlan, snapshot: Snapshot) -> list[Pod]:
    names = plan.status.admitted or [placement.pod for placement in plan.spec.placements]
    return [pod for name in names if (pod := snapshot.get(Pod, name))]


def _planned_pods_are_bound(plan: MigrationPlan, snapshot: Snapshot) -> bool:
    # A kubelet fails a pod that was bound to a node without room for it.
    return any(pod.node and pod.status.phase != "Failed" for pod in _planned_pods(plan, snapshot))
