"""Tells whether a half-started gang can ever have the rest of its GPUs."""

from collections.abc import Collection, Iterable

from defrag.reasons import Reason, Refusal
from defrag.state.cluster_state import ClusterState
from defrag.state.context import Context
from defrag.state.demand import Demand
from defrag.workloads.adapter import Gang


def refuse_deadlocked(demand: Demand, context: Context) -> Refusal | None:
    """It holds GPUs idle, and would not have the rest even if all that really runs were to end."""
    device, needs = demand.device, demand.gpus
    if not (idle := idle_devices(demand.gang, device, context.state)) or demand.gang.queued:
        return None
    nodes = context.eligible_nodes(demand) | {pod.node for pod in demand.running}
    total = devices_on(nodes, device, context)
    story = f"it needs {needs + idle} {device}, the cluster has {total} for it, and it holds {idle} idle"
    if needs + idle > total:
        return Refusal(Reason.DEADLOCK, story)
    others = [
        g
        for g in context.state.gangs
        if g is not demand.gang and idle_devices(g, device, context.state, nodes)
    ]
    spare = total - idle - sum(idle_devices(gang, device, context.state, nodes) for gang in others)
    lacks = (sum(pod.requests.get(device, 0) for pod in gang.members if pod.pending) for gang in others)
    if others and needs > spare and all(lack > spare for lack in lacks):
        return Refusal(Reason.DEADLOCK, f"{story}; {others[0].ref} is half started too")
    return None


def idle_devices(gang: Gang, device: str, state: ClusterState, on: Collection[str] | None = None) -> int:
    """The devices of a gang that has started some of its pods, but not enough."""
    running = (pod for pod in gang.members if pod.node and pod.live and (on is None or pod.node in on))
    return sum(pod.requests.get(device, 0) for pod in running) if state.is_stalled(gang) else 0


def devices_on(nodes: Iterable[str], device: str, context: Context) -> int:
    return sum(node.allocatable.get(device, 0) for name in nodes if (node := context.actual.nodes.get(name)))
