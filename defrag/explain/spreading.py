"""Tells from where the latest pods went whether kube-scheduler spreads them, so that hints would help."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from defrag.capacity.grades import karpenters_node
from defrag.kube.pods import Pod
from defrag.scheduling import hints
from defrag.state.context import Context
from defrag.text import plural

_LATEST = 30
"""Of older pods we cannot tell what the scheduler saw, since their neighbours have come and gone."""
_FEWEST = 3
_ODDS = 4
"""Under a scheduler that packs, some pods seem spread too, because the fuller nodes had no room then."""


@dataclass(frozen=True)
class Spreading:
    pods: int
    """So many of the latest pods were looked at."""
    spread: int
    """So many of those passed over a fuller node that has room for them."""

    @property
    def message(self) -> str:
        return (
            f"The scheduler is spreading GPU pods: {self.spread} of the latest {plural(self.pods, 'pod')} "
            "passed over a fuller node with room. With packing-hints, `defrag run` makes it pack new pods, "
            "which keeps whole nodes free and evicts nothing."
        )


def find_spreading(context: Context) -> Spreading | None:
    """Returns None if the evidence is weak, or hints are on already, or could not be used."""
    state, settings = context.state, context.settings
    if settings.packing_hints or any(node.hints for node in state.actual.nodes.values()):
        return None
    if karpenters_node(state.source, settings):
        return None
    residents = defaultdict[str, list[Pod]](list)
    for pod in sorted(state.actual.pods(), key=lambda pod: pod.created):
        if pod.node and state.gpus(pod):
            residents[pod.node].append(pod)
    # Pods of the same second are taken to have reached the nodes in turns.
    turns = {pod.uid: (pod.created, n, pod.node) for pods in residents.values() for n, pod in enumerate(pods)}
    placed = sorted((pod for pods in residents.values() for pod in pods), key=lambda pod: turns[pod.uid])
    devices = {state.device(pod) for pod in placed}
    free = {
        name: sum(n for resource, n in node.allocatable.items() if resource in devices)
        for name, node in state.actual.nodes.items()
    }
    latest = {pod.uid for pod in [pod for pod in placed if _heeds_hints(pod, context)][-_LATEST:]}
    spread = packed = 0
    for pod in placed:
        if pod.uid in latest:
            fuller = [name for name in residents if free[name] < free[pod.node]]
            if _fits_any(pod, [name for name in fuller if not _has_sibling(pod, residents[name])], context):
                spread += 1
            elif _fits_any(pod, [name for name in free if free[name] > free[pod.node]], context):
                packed += 1
        free[pod.node] -= state.gpus(pod)
    return Spreading(len(latest), spread) if spread >= max(_FEWEST, _ODDS * packed) else None


def _has_sibling(pod: Pod, others: Sequence[Pod]) -> bool:
    """Replicas keep apart with hints too: they ask to, or the scheduler spreads them of its own accord."""
    owner = pod.controller
    return bool(owner and owner.kind != "Job" and any(each.controller == owner for each in others))


def _heeds_hints(pod: Pod, context: Context) -> bool:
    return (
        pod.spec.scheduler_name == "default-scheduler"
        and not pod.tolerates(hints.taints(1)[0])
        and pod.node not in context.fit.left_out
        and pod.node not in context.fit.shared.resources
    )


def _fits_any(pod: Pod, nodes: Sequence[str], context: Context) -> bool:
    """The pod is judged as it is now, so one that its own rules tie to its node fits nowhere else."""
    occupancy, device = context.state.actual, context.state.device(pod) or ""
    roomy = (name for name in nodes if occupancy.free(name, device) >= pod.requests[device])
    return any(not context.fit.refusal(pod, name, occupancy) for name in roomy)
