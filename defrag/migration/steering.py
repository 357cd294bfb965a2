"""Sends pending pods to reserved nodes: a place on the fence's list, and a toleration or a binding."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from defrag.disruption.effects import PROBE, Bind, Effect, Rehearse, Tolerate
from defrag.disruption.homes import Homes
from defrag.kube.objects import key
from defrag.kube.pods import Pod, Template, without_random_part
from defrag.migration import reservation
from defrag.migration.record import MigrationPlan, Move, victim_of
from defrag.migration.tracking import replacement_of
from defrag.planning.protection import of_daemon_set, tolerant_pending
from defrag.scheduling.neighbours import AffinityKind
from defrag.scheduling.occupancy import Occupancy
from defrag.scheduling.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.state.cluster_state import ClusterState
from defrag.state.context import Context
from defrag.state.demand import Demand

_STEERING_LEASE = timedelta(seconds=40)
"""It outlasts a change of leader."""


@dataclass(frozen=True)
class Pass:
    pod: Pod
    nodes: Sequence[str]
    bind_to: str | None = None
    replaces: Pod | None = None
    """This pod runs on for a while, but the other need not be spread apart from it."""


def replacement_passes(plan: MigrationPlan, context: Context) -> Iterator[Pass]:
    for move in plan.unhoused():
        if pod := replacement_of(plan, move, context.snapshot):
            victim = victim_of(move, context.snapshot) if plan.progress(move).detached else None
            found = _elsewhere(plan, move, pod, victim, context) or _home(plan, move, pod)
            yield replace(found, replaces=victim)


def _home(plan: MigrationPlan, move: Move, pod: Pod) -> Pass:
    if move.queue_chooses_node:
        return Pass(pod, plan.status.untainted)
    # Siblings go to different nodes, which a scheduler that judges them together cannot be told.
    bind = move.name_stem or scheduler_of(pod).filters_by_role or _taints_cannot_steer(pod, plan)
    return Pass(pod, [move.destination], move.destination if bind else None)


def _elsewhere(
    plan: MigrationPlan, move: Move, pod: Pod, victim: Pod | None, context: Context
) -> Pass | None:
    """A steered replacement whose home will not take it is bound to any other node that suits it."""
    fit = context.fit
    if not (
        move.name_stem
        and may_bind(pod)
        and fit.refusal(pod, move.destination, _without(victim, context.settled))
    ):
        return None
    suitable = Homes(context).suitable(pod.with_spec(node_name=move.source), pod)
    others = sorted((fit.allowed_nodes(pod) & suitable).difference(plan.nodes))
    occupancy = _without(victim, context.actual)
    return next((Pass(pod, (), node) for node in others if not fit.refusal(pod, node, occupancy)), None)


def _without(victim: Pod | None, occupancy: Occupancy) -> Occupancy:
    if victim:
        occupancy = occupancy.copy()
        occupancy.remove(victim)
    return occupancy


def promised_passes(context: Context) -> Iterator[Pass]:
    """Other gangs keep the room that was promised to them: every plan counts it as taken."""
    for gang in context.promised:
        pending = {pod.uid: pod for pod in gang.members if pod.pending}
        if nodes := sorted({node for each in gang.promises if not each.owner for node in each.nodes}):
            yield from (Pass(pod, nodes) for pod in pending.values())
        for seat in gang.promises:
            if seat.owner and seat.owner.uid in pending and seat.is_enough:
                yield Pass(seat.owner, seat.nodes)


def gang_passes(plan: MigrationPlan, demand: Demand, context: Context) -> Iterator[Pass]:
    pending = [pod for pod in demand.gang.members if pod.pending]
    if plan.status.opened:
        yield from (Pass(pod, plan.nodes) for pod in pending)
        return
    homes = [(pod, node) for pod in demand.pods if (node := plan.status.admitted.get(pod.key))]
    if not homes:
        return
    scheduler = scheduler_of(homes[0][0])
    if scheduler.stops_partial_gangs:
        # With every toleration written first, its scheduler can finish the gang if we die between bindings.
        nodes = admitted_to(plan, demand)
        yield from (Pass(pod, nodes[pod.key]) for pod, _ in homes)
        if not demand.gang.hold and _scheduler_could_miss(homes, plan, demand, context):
            yield from (Pass(pod, (node,), node) for pod, node in homes)
        return
    sizes = {frozenset(pod.requests.items()) for pod, _ in homes}
    bind = (
        any(
            _taints_cannot_steer(pod, plan) or _could_strand_the_rest(pod, demand, context)
            for pod, _ in homes
        )
        or (scheduler.counts_refused_pods and any(tolerant_pending(context.state)))
        or (scheduler.filters_by_role and len(sizes) > 1)
    )
    if scheduler.filters_by_role and not (bind and all(may_bind(pod) for pod, _ in homes)):
        for pod in pending:
            yield Pass(pod, sorted({node for other, node in homes if other.requests == pod.requests}))
    else:
        nodes = admitted_to(plan, demand)
        yield from (Pass(pod, nodes[pod.key], node if bind else None) for pod, node in homes)


def picks_own_node(pod: Pod, plan: MigrationPlan) -> bool:
    """True if neither a taint nor our binding can send the pod to one reserved node rather than another."""
    return _taints_cannot_steer(pod, plan) and not may_bind(pod)


def admitted_to(plan: MigrationPlan, demand: Demand) -> dict[str, list[str]]:
    """Returns the nodes that each admitted pod may take, by its key.

    Alike pods that pick their own nodes may swap, or each could keep choosing the other's. They may not if
    one could then take the GPUs of a pod that is unlike it.
    """
    admitted, alike = plan.status.admitted, defaultdict[object, list[Pod]](list)
    for pod in demand.gang.members:
        if pod.key in admitted and demand.device in pod.requests:
            spec = pod.spec
            rules = (frozenset(spec.node_selector.items()), spec.affinity.node_affinity, spec.resource_claims)
            alike[frozenset(pod.stated_requests.items()), rules].append(pod)
    groups = [(pods, sorted({admitted[pod.key] for pod in pods})) for pods in alike.values()]
    groups_on = Counter(node for _, nodes in groups for node in nodes)
    found = {name: [node] for name, node in admitted.items()}
    for pods, nodes in groups:
        if all(groups_on[node] == 1 for node in nodes):
            found |= {pod.key: nodes for pod in pods if picks_own_node(pod, plan)}
    return found


def pending_daemons(plan: MigrationPlan, context: Context) -> Iterator[Pass]:
    """Yields the DaemonSet pods that wait for one of the reserved nodes."""
    for pod in context.snapshot.all(Pod):
        if pod.pending and of_daemon_set(pod):
            nodes = [node for node in reservation.held_nodes(plan) if not context.fit.refuse_node(pod, node)]
            if len(nodes) == 1:
                yield Pass(pod, nodes)


def rehearsals(
    plan: MigrationPlan, victims: Sequence[tuple[Move, Pod]], demand: Demand, context: Context
) -> list[Rehearse]:
    """Tries now what steering will write after the evictions. A victim stands in for its replacement."""
    existing = {pod.key for pod in demand.gang.members}
    seats = {each.pod: each.node for each in plan.spec.placements if each.pod in existing}
    passes = [_home(plan, move, pod) for move, pod in victims if move.destination]
    passes += () if demand.gang.queued else gang_passes(plan.with_status(admitted=seats), demand, context)
    alike: dict[object, Bind | Tolerate] = {}
    for each in passes:
        namespace = each.pod.namespace
        if each.bind_to and may_bind(each.pod):
            alike[namespace] = Bind(Template().pod(namespace, PROBE), PROBE)
        elif tolerate := _tolerate(plan, each):
            alike[namespace, each.pod.controller] = tolerate
    return [Rehearse(effect) for effect in alike.values()]


def steer(
    plan: MigrationPlan, passes: Sequence[Pass], context: Context
) -> tuple[MigrationPlan, list[Effect]]:
    """The lists are in the record, so all of them take effect together, and before any of the effects."""
    fence = {
        node: tuple(dict.fromkeys(each.pod.key for each in passes if node in each.nodes))
        for node in reservation.held_nodes(plan)
    }
    effects, awaited = list[Effect](), list[str]()
    occupancy = context.actual.copy() if passes else context.actual
    for each in passes:
        if each.bind_to and may_bind(each.pod):
            if not context.fit.refusal(each.pod, each.bind_to, _without(each.replaces, occupancy)):
                occupancy.add(each.pod, each.bind_to)
                effects.append(Bind(each.pod, each.bind_to))
            continue
        if tolerate := _tolerate(plan, each):
            effects.append(tolerate)
        elif _may_be_forgotten(each.pod):
            awaited += each.nodes
    effects += reservation.nudge(plan, awaited, context.snapshot)
    steered, until, now = (
        _steered(plan, passes, context.state),
        plan.status.steered_until,
        context.snapshot.now,
    )
    if steered and not (until and until - now > _STEERING_LEASE / 2):
        until = now + _STEERING_LEASE
    return plan.with_status(fence=fence, steered=steered, steered_until=until), effects


def has_late_rivals(plan: MigrationPlan, context: Context) -> bool:
    """True if a scheduler may yet send a binding to room that we have filled since it chose."""
    own = {*plan.status.admitted}
    own |= {key(move.pod.namespace, plan.progress(move).replacement) for move in plan.spec.moves}
    return any(
        scheduler_of(pod).binds_late and (plan.status.untainted or ignores_our_taint(pod))
        for pod in context.snapshot.all(Pod)
        if pod.pending and pod.key not in own
    )


def _tolerate(plan: MigrationPlan, allowed: Pass) -> Tolerate | None:
    held, pod = reservation.held_nodes(plan), allowed.pod
    tainted = (node for node in allowed.nodes if node in held and reservation.is_tainted(plan, node))
    closed = [node for node in tainted if not pod.tolerates(reservation.taint(plan.name, node))]
    return (
        Tolerate(pod, tuple(reservation.toleration(plan.name, node) for node in closed)) if closed else None
    )


def _may_be_forgotten(pod: Pod) -> bool:
    """True if the scheduler may have tried the pod just before the fence refused a rival the devices.

    Their release wakes no pod, so it would be left for five minutes.
    """
    return pod.spec.devices is not None and pod.status.condition("PodScheduled").reason == "Unschedulable"


def _steered(plan: MigrationPlan, passes: Sequence[Pass], state: ClusterState) -> dict[str, tuple[str, ...]]:
    """For each stem, lists the pending pods that have it and are not being sent to a reserved node."""
    awaited = (
        move for move in plan.spec.moves if plan.progress(move).steered and not plan.progress(move).housed
    )
    sent, steered = {each.pod.uid for each in passes if each.nodes}, {}
    detours = {each.pod.uid: f"{each.pod.key}@{each.bind_to}" for each in passes if not each.nodes}
    for move in awaited:
        namespace, stem = move.pod.namespace, move.name_stem
        pods = state.snapshot.within(Pod, namespace)
        alike = (pod for pod in pods if pod.pending and stem in (pod.name, without_random_part(pod.name)))
        steered[key(namespace, stem)] = tuple(detours.get(p.uid, p.key) for p in alike if p.uid not in sent)
    return steered


def _taints_cannot_steer(pod: Pod, plan: MigrationPlan) -> bool:
    # The fence refuses but does not steer: the scheduler may choose the same wrong node again and again.
    return ignores_our_taint(pod) or bool(plan.status.untainted)


def _could_strand_the_rest(pod: Pod, demand: Demand, context: Context) -> bool:
    """True if the pod could land on free room outside the gang's domain."""
    return len(demand.pods) > 1 and (_seeks_company(pod, context) or bool(demand.gang.confinements))


def _seeks_company(pod: Pod, context: Context) -> bool:
    return any(each.kind is AffinityKind.NEAR for each in context.fit.neighbours.constraints(pod))


def _scheduler_could_miss(
    homes: Sequence[tuple[Pod, str]], plan: MigrationPlan, demand: Demand, context: Context
) -> bool:
    """True if a scheduler that places the gang whole could choose wrong nodes, or give these to a rival."""
    untainted = set(plan.status.untainted).intersection(plan.nodes)
    return (
        any(tolerant_pending(context.state))
        or any(each.only_ours for each in demand.gang.confinements)
        or any(node in untainted or _seeks_company(pod, context) for pod, node in homes)
        or any(not context.fit.refusal(pod, node, context.actual) for pod, _ in homes for node in untainted)
    )
