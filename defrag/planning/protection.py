"""Checks that a plan's room could be held until the right pods have it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product

from defrag.disruption.kinds import changed_by
from defrag.kube.pods import Pod
from defrag.planning.problem import Result
from defrag.reasons import Reason, Refusal
from defrag.scheduling.occupancy import Occupancy
from defrag.scheduling.schedulers import ignores_our_taint, scheduler_of
from defrag.state.cluster_state import ClusterState
from defrag.state.context import Context
from defrag.state.demand import Demand
from defrag.workloads import node_load
from defrag.workloads.reservations import Reservation


def of_daemon_set(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def tolerant_pending(state: ClusterState) -> Iterator[Pod]:
    """Yields the pending pods that our taint would not keep out."""
    pods = state.snapshot.all(Pod)
    return (pod for pod in pods if pod.pending and ignores_our_taint(pod) and not of_daemon_set(pod))


def refuse_unfenced(demand: Demand, context: Context, nodes: Collection[str]) -> Refusal | None:
    """`nodes` are those that the plan holds."""
    if demand.gang.queued and not context.fenced:
        return Refusal(Reason.NO_FENCE, "its queue admits it only to untainted nodes, and no fence works")
    if not context.fenced and (bare := context.untaintable().intersection(nodes)):
        return Refusal(Reason.NO_FENCE, f"a queue has assigned node {min(bare)}, which only a fence may hold")
    for pod in tolerant_pending(context.state):
        if not (context.fenced and scheduler_of(pod).retries_refused_binding):
            return Refusal(Reason.NO_FENCE, f"pod {pod.key} tolerates our taint, and no fence holds it back")
    return None


def refuse_unprotected(demand: Demand, result: Result, context: Context) -> Refusal | None:
    return (
        refuse_unfenced(demand, context, result.nodes)
        or _refuse_open_to_queue(result, context)
        or _refuse_tolerant_reservation(demand, result, context)
        or _refuse_misplaced_volume(demand, result, context)
        or _refuse_split_rival(demand, result, context)
        or next(iter(overloaded(result, context).values()), None)
    )


def _emptied(result: Result, context: Context) -> Occupancy:
    occupancy = context.settled.copy()
    for victim in result.victims:
        occupancy.remove(victim.pod)
    return occupancy


def _refuse_open_to_queue(result: Result, context: Context) -> Refusal | None:
    """A queue sees no fence, so it could give a replacement the untainted room that is meant for others."""
    if not (queued := [move for move in result.moves if move.victim.terms.queue_chooses_node]):
        return None
    stopped = {ref.uid for victim in result.victims if (ref := changed_by(victim.disruption))}
    bare = (context.untaintable(stopped) & result.nodes) - {move.destination for move in queued}
    emptied = _emptied(result, context)
    for move, node in product(queued, sorted(bare)):
        if not context.fit.refusal(move.victim.replacement, node, emptied):
            detail = f"node {node} may not be tainted, so the queue could send {move.victim.pod.key} there"
            return Refusal(Reason.UNSTEERABLE, detail)
    return None


def _refuse_misplaced_volume(demand: Demand, result: Result, context: Context) -> Refusal | None:
    """A scheduler has a volume made before it binds, so the fence is too late: only a taint can steer."""
    homes = [(move.victim.replacement, move.destination) for move in result.moves if move.destination]
    homes += () if demand.gang.queued else result.placements
    if not (homes := [(pod, home) for pod, home in homes if pod.needs_new_volume]):
        return None
    bare = context.untaintable() & result.nodes
    bare |= {move.destination for move in result.moves if move.victim.terms.needs_untainted_home}
    emptied = _emptied(result, context)
    for pod, home in homes:
        for node in sorted(result.nodes if ignores_our_taint(pod) else bare):
            if node != home and not context.fit.refusal(pod, node, emptied):
                detail = f"no taint would keep the new volume of pod {pod.key} off reserved node {node}"
                return Refusal(Reason.UNSTEERABLE, detail)
    return None


def overloaded(result: Result, context: Context) -> dict[str, Refusal]:
    """The search knows nothing of the load that several pods bring to one node, or that victims leave."""
    arrivals = defaultdict[str, list[Pod]](list)
    for pod, node in (*((m.victim.replacement, m.destination) for m in result.moves), *result.placements):
        arrivals[node].append(pod)
    victims = {victim.pod.key for victim in result.victims}
    return {
        node: refusal.about(f"node {node}")
        for node, pods in arrivals.items()
        if (refusal := node_load.refuse(context.snapshot, node, node_load.estimate(pods), victims))
    }


def _refuse_tolerant_reservation(demand: Demand, result: Result, context: Context) -> Refusal | None:
    """It binds no pod, so the fence never sees it. Among Reservations, whichever comes first is served."""
    rivals = [
        (gang.ref, pod)
        for gang in context.state.gangs
        if gang.ref.is_a(Reservation.KIND) and not (gang.hold and gang.hold.reason is Reason.NO_SCHEDULER)
        for pod in filter(ignores_our_taint, gang.not_created)
    ]
    if not rivals or demand.gang.ref.is_a(Reservation.KIND):
        return None
    emptied, victims = _emptied(result, context), [victim.pod for victim in result.victims]
    for ref, pod in rivals:
        if any(not context.fit.refusal(pod, victim.node, emptied) for victim in victims):
            return Refusal(Reason.NO_FENCE, f"{ref} tolerates our taint, and could take the room")
    return None


def _refuse_split_rival(demand: Demand, result: Result, context: Context) -> Refusal | None:
    """The fence would refuse only a part of a gang that is placed both on reserved nodes and on others."""
    untainted = {move.destination for move in result.moves if move.victim.terms.needs_untainted_home}
    for gang in context.state.gangs:
        if gang.key == demand.gang.key or gang.hold or (needed := gang.still_needed) < 2:
            continue
        pods = [pod for pod in gang.members if pod.pending and scheduler_of(pod).stops_partial_gangs]
        if len(pods) < needed:
            continue
        reachable = result.nodes if any(map(ignores_our_taint, pods)) else untainted
        if not reachable.isdisjoint(victim.pod.node for victim in result.victims):
            others = sorted(context.settled.nodes.keys() - result.nodes)
            used = _first_fit(pods, [*others, *sorted(reachable)], _emptied(result, context), context)
            if 0 < sum(node not in reachable for node in used) < needed <= len(used):
                detail = f"{gang.ref} would start in part, and its scheduler would then delete those pods"
                return Refusal(Reason.NO_FENCE, detail)
    return None


def _first_fit(
    pods: Sequence[Pod], nodes: Sequence[str], occupancy: Occupancy, context: Context
) -> list[str]:
    """Returns the node of each pod that finds one."""
    used = []
    for pod in pods:
        if node := next((each for each in nodes if not context.fit.refusal(pod, each, occupancy)), None):
            occupancy.add(pod, node)
            used.append(node)
    return used
