"""Tells a lack of room from a rule, by counting. The counts name a cause; they decide no plan."""

from collections import Counter
from collections.abc import Collection, Iterator

from defrag.kube.quantities import printed
from defrag.reasons import Reason, Refusal
from defrag.scheduling.neighbours import AffinityKind
from defrag.scheduling.occupancy import Occupancy, places
from defrag.state.context import Context
from defrag.state.demand import Demand


def has_room(
    demand: Demand, nodes: Collection[str], occupancy: Occupancy, *, gpus_only: bool = False
) -> bool:
    """True if each size of its GPU pods has room, in one domain if need be. Other rules are ignored."""
    device, pods = demand.device, [pod for pod in demand.pods if demand.device in pod.requests]
    sizes = Counter(((device, p.requests[device]),) if gpus_only else tuple(p.requests.items()) for p in pods)
    confinements = [each.domain_of for each in demand.gang.confinements if all(map(each.covers, pods))]
    usable = [node for node in nodes if all(node in domain_of for domain_of in confinements)]
    for size, count in sizes.items():
        room = Counter[tuple[str, ...]]()
        for node in usable:
            room[tuple(domain_of[node] for domain_of in confinements)] += places(dict(size), node, occupancy)
        if max(room.values(), default=0) < count:
            return False
    return True


def refuse_short(demand: Demand, nodes: Collection[str], occupancy: Occupancy) -> Refusal | None:
    """Says what a gang without room on these nodes lacks, unless scattered GPUs are all that is wrong."""
    needs = Counter[str]()
    for pod in demand.pods:
        needs.update(pod.requests if demand.device in pod.requests else {})
    for resource, amount in needs.items():
        if amount > (free := sum(max(occupancy.free(node, resource), 0) for node in nodes)):
            wanted, left = printed(resource, amount), printed(resource, free)
            detail = f"it needs {wanted} {resource}, and its nodes have {left} free"
            return Refusal(Reason.INSUFFICIENT_CAPACITY, detail)
    if has_room(demand, nodes, occupancy, gpus_only=True):
        detail = "the nodes that have the GPUs for it lack CPU, memory or another resource"
        return Refusal(Reason.INSUFFICIENT_CAPACITY, detail)
    return None


def refuse_by_own_rules(demand: Demand, context: Context) -> Iterator[Refusal]:
    """Explains a gang with room and yet no plan. Affinity to its own kind only asks for room together."""
    for pod in demand.pods:
        for rule in context.fit.neighbours.constraints(pod):
            if not (rule.kind is AffinityKind.NEAR and rule.selector.includes(pod, context.snapshot)):
                yield Refusal(Reason.NO_MATCHING_NODE, f"there is room for it, but {rule.refusal.detail}")
                return
