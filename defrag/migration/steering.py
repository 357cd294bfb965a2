"""Sends pending pods to reserved nodes: a place on the fence's list, and a toleration or a binding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from defrag.cluster.pods import Pod
from defrag.migration import holds
from defrag.migration.effects import Bind, Effect, Tolerate
from defrag.migration.record import MigrationPlan
from defrag.migration.tracking import replacement_of
from defrag.policy.protection import of_daemon_set, tolerant_pending
from defrag.policy.situation import Situation
from defrag.policy.waiting import Waiting
from defrag.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.scheduling.neighbours import Stance


@dataclass(frozen=True)
class Pass:
    pod: Pod
    nodes: Sequence[str]
    bind_to: str | None = None


def replacement_passes(plan: MigrationPlan, situation: Situation) -> Iterator[Pass]:
    for move in plan.unhoused():
        if not (pod := replacement_of(plan, move, situation.snapshot)):
            continue
        if move.queue_chooses_node:
            yield Pass(pod, plan.status.untainted)
        else:
            # Siblings go to different nodes, which a scheduler that judges them together cannot be told.
            bind = scheduler_of(pod).judges_roles_together or _taints_cannot_steer(pod, plan)
            yield Pass(pod, [move.destination], move.destination if bind else None)


def promised_passes(situation: Situation) -> Iterator[Pass]:
    """Other gangs keep the room that was promised to them: every plan counts it as taken."""
    for gang in situation.promised:
        pending = {pod.uid: pod for pod in gang.members if pod.pending}
        if nodes := sorted({node for each in gang.promises if not each.owner for node in each.nodes}):
            yield from (Pass(pod, nodes) for pod in pending.values())
        for seat in gang.promises:
            if seat.owner and seat.owner.uid in pending and seat.is_enough:
                yield Pass(seat.owner, seat.nodes)


def gang_passes(plan: MigrationPlan, waiting: Waiting, situation: Situation) -> Iterator[Pass]:
    pending = [pod for pod in waiting.gang.members if pod.pending]
    if plan.status.opened:
        yield from (Pass(pod, plan.nodes) for pod in pending)
        return
    homes = [(pod, node) for pod in waiting.pods if (node := plan.status.admitted.get(pod.key))]
    if not homes:
        return
    scheduler = scheduler_of(homes[0][0])
    sizes = {frozenset(pod.requests.items()) for pod, _ in homes}
    bind = (
        any(
            _taints_cannot_steer(pod, plan) or _could_strand_the_rest(pod, waiting, situation)
            for pod, _ in homes
        )
        or (scheduler.counts_refused_pods and any(tolerant_pending(situation)))
        or (scheduler.judges_roles_together and len(sizes) > 1)
    )
    if scheduler.judges_roles_together and not (bind and all(may_bind(pod) for pod, _ in homes)):
        for pod in pending:
            yield Pass(pod, sorted({node for other, node in homes if other.requests == pod.requests}))
    else:
        yield from (Pass(pod, [node], node if bind else None) for pod, node in homes)


def pending_daemons(plan: MigrationPlan, situation: Situation) -> Iterator[Pass]:
    """DaemonSet pods that wait for one of the reserved nodes."""
    for pod in situation.snapshot.all(Pod):
        if pod.pending and of_daemon_set(pod):
            nodes = [node for node in holds.held_nodes(plan) if not situation.fit.refuse_node(pod, node)]
            if len(nodes) == 1:
                yield Pass(pod, nodes)


def steer(
    plan: MigrationPlan, passes: Sequence[Pass], situation: Situation
) -> tuple[MigrationPlan, list[Effect]]:
    """The lists are in the record, so all of them take effect together, and before any of the effects."""
    fence = {n: tuple(each.pod.key for each in passes if n in each.nodes) for n in holds.held_nodes(plan)}
    effects: list[Effect] = []
    occupancy = situation.actual.copy() if passes else situation.actual
    for each in passes:
        if each.bind_to and may_bind(each.pod):
            if not situation.fit.refusal(each.pod, each.bind_to, occupancy):
                occupancy.add(each.pod, each.bind_to)
                effects.append(Bind(each.pod, each.bind_to))
            continue
        tainted = (node for node in each.nodes if node in fence and holds.is_tainted(plan, node))
        if closed := [node for node in tainted if not each.pod.tolerates(holds.taint(plan.name, node))]:
            effects.append(Tolerate(each.pod, tuple(holds.toleration(plan.name, node) for node in closed)))
    return plan.with_status(fence=fence), effects


def _taints_cannot_steer(pod: Pod, plan: MigrationPlan) -> bool:
    # The fence refuses but does not steer: the scheduler may choose the same wrong node again and again.
    return ignores_our_taint(pod) or bool(plan.status.untainted)


def _could_strand_the_rest(pod: Pod, waiting: Waiting, situation: Situation) -> bool:
    """By landing on free room outside the gang's domain."""
    near = any(each.stance is Stance.NEAR for each in situation.fit.neighbours.constraints(pod))
    return len(waiting.pods) > 1 and (near or bool(waiting.gang.confinements))
