"""Says why a gang has no plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from defrag.cluster.pods import Pod
from defrag.policy.situation import Situation
from defrag.policy.waiting import Waiting
from defrag.reasons import Reason, Refusal
from defrag.scheduling.occupancy import Occupancy

_ALWAYS_THERE = (Reason.DAEMON_SET, Reason.STATIC_POD, Reason.OWN_POD)
_UNCOUNTED = (Reason.SHARED_GPUS, Reason.DYNAMIC_RESOURCES)


def eligible_nodes(waiting: Waiting, situation: Situation) -> frozenset[str]:
    return frozenset().union(*{situation.fit.allowed_nodes(pod) for pod in waiting.pods})


def refuse_hopeless(waiting: Waiting, situation: Situation, occupancy: Occupancy) -> list[Refusal]:
    """What rules out every plan, and takes no search to see."""
    fit, device, needs = situation.fit, waiting.device, waiting.gpus
    for pod in waiting.pods:
        if not fit.allowed_nodes(pod):
            refusals = (
                (name, refusal) for name in occupancy.nodes if (refusal := fit.refuse_node(pod, name))
            )
            return [
                Refusal(Reason.NO_MATCHING_NODE, f"no node suits pod {pod.key}"),
                *summary(refusals, "node"),
            ]
    usable = [name for name in occupancy.nodes if name not in fit.left_out]
    free = sum(max(occupancy.free(name, device), 0) for name in usable)
    nodes = eligible_nodes(waiting, situation) | {pod.node for pod in waiting.running}
    total = sum(node.allocatable.get(device, 0) for name, node in occupancy.nodes.items() if name in nodes)
    idle = sum(pod.requests.get(device, 0) for pod in waiting.running) if waiting.gang.size > 1 else 0
    if idle and needs + idle > total:
        detail = f"it needs {needs + idle} {device}, the cluster has {total} for it, and it holds {idle} idle"
        return [Refusal(Reason.DEADLOCK, detail)]
    if needs > total:
        return [
            Refusal(Reason.INSUFFICIENT_CAPACITY, f"it needs {needs} {device}, and its nodes have {total}")
        ]
    if needs > free:
        return [Refusal(Reason.INSUFFICIENT_CAPACITY, f"it needs {needs} {device}, and only {free} are free")]
    return list(_refuse_oversized(waiting.pods, situation, occupancy))


def _refuse_oversized(pods: Sequence[Pod], situation: Situation, occupancy: Occupancy) -> Iterator[Refusal]:
    for pod in {(situation.fit.allowed_nodes(p), frozenset(p.requests.items())): p for p in pods}.values():
        sizes = (occupancy.nodes[name].allocatable for name in situation.fit.allowed_nodes(pod))
        if not any(all(size.get(r, 0) >= amount for r, amount in pod.requests.items()) for size in sizes):
            yield Refusal(
                Reason.INSUFFICIENT_CAPACITY, f"pod {pod.key} is too large for any node, even an empty one"
            )


def obstacles(
    waiting: Waiting, situation: Situation, occupancy: Occupancy, staying: Mapping[str, Refusal]
) -> Iterator[Refusal]:
    """The pods that stay on the gang's nodes, and the rules that keep it off the nodes that have room."""
    nodes = eligible_nodes(waiting, situation)
    homes = [
        name for name, node in occupancy.nodes.items() if name in nodes and waiting.device in node.allocatable
    ]
    yield from summary(
        (
            (pod.key, refusal)
            for node in homes
            for pod in occupancy.residents(node)
            if pod.live
            and (refusal := staying.get(pod.uid))
            and (situation.gpus(pod) or refusal.reason not in _ALWAYS_THERE)
        ),
        "pod",
    )
    first = waiting.pods[0]
    refusals = ((node, situation.fit.refusal(first, node, occupancy)) for node in homes[:100])
    yield from summary(
        ((n, r) for n, r in refusals if r and r.reason is not Reason.INSUFFICIENT_RESOURCE), "node"
    )


def closed_nodes(situation: Situation) -> Iterator[Refusal]:
    """GPU nodes that take no pods just now."""
    nodes, is_gpu = situation.actual.nodes, situation.settings.is_gpu
    closed = ((name, why) for name, why in situation.fit.left_out.items() if why.reason not in _UNCOUNTED)
    return summary(((name, why) for name, why in closed if any(map(is_gpu, nodes[name].allocatable))), "node")


def blind_spots(situation: Situation) -> Iterator[Refusal]:
    """Room that may exist, but that we do not count on."""
    left_out = situation.fit.left_out.items()
    yield from summary(((name, why) for name, why in left_out if why.reason in _UNCOUNTED), "left out node")
    stuck = Refusal(Reason.PODS_TERMINATING, "it is stuck terminating, so its room counts as taken")
    yield from summary(((pod.key, stuck) for pod in situation.stuck if situation.gpus(pod)), "pod")


def summary(refusals: Iterable[tuple[str, Refusal]], noun: str) -> Iterator[Refusal]:
    """One line for each reason, commonest first: an example, and how many more there are."""
    examples: dict[Reason, list[tuple[str, Refusal]]] = defaultdict(list)
    for name, refusal in refusals:
        examples[refusal.reason].append((name, refusal))
    for reason, count in Counter({reason: len(found) for reason, found in examples.items()}).most_common():
        name, refusal = examples[reason][0]
        yield refusal.about(f"{noun} {name}" + (f" (and {count - 1} more)" if count > 1 else ""))
