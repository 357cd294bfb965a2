"""Says why a gang has no plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from defrag import keys
from defrag.disruption.candidate import Candidate
from defrag.disruption.eligibility import Eligibility
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.planning import shortage
from defrag.planning.decision import Decision, Verdict
from defrag.reasons import Reason, Refusal
from defrag.scheduling.hardware import hardware_of
from defrag.scheduling.occupancy import Occupancy, places
from defrag.state.context import Context
from defrag.state.deadlock import devices_on, idle_devices, refuse_deadlocked
from defrag.state.demand import Demand
from defrag.workloads import node_load

ALWAYS_THERE = (Reason.DAEMON_SET, Reason.STATIC_POD, Reason.OWN_POD)
_MOST_EXAMINED = 100
_UNCOUNTED = (Reason.SHARED_GPUS, Reason.DYNAMIC_RESOURCES, Reason.UNREADABLE)


def refuse_hopeless(demand: Demand, context: Context, occupancy: Occupancy, freed: int = 0) -> list[Refusal]:
    """Finds, without a search, what would rule out every plan even if jobs gave up `freed` devices."""
    fit, device, needs = context.fit, demand.device, demand.gpus
    for pod in demand.pods:
        if not fit.allowed_nodes(pod):
            refusals = (
                (name, refusal) for name in occupancy.nodes if (refusal := fit.refuse_node(pod, name))
            )
            return [
                Refusal(Reason.NO_MATCHING_NODE, f"no node suits pod {pod.key}"),
                *summary(refusals, "node"),
            ]
    usable = [name for name in occupancy.nodes if name not in fit.left_out]
    free = freed + sum(max(occupancy.free(name, device), 0) for name in usable)
    if not freed and (deadlock := refuse_deadlocked(demand, context)):
        return [deadlock]
    idle = f"; it holds {held} idle" if (held := idle_devices(demand.gang, device, context.state)) else ""
    if needs > (total := devices_on(context.eligible_nodes(demand), device, context)):
        return [
            Refusal(
                Reason.INSUFFICIENT_CAPACITY, f"it needs {needs} {device}, and its nodes have {total}{idle}"
            ),
            *_kept_off(demand, context, occupancy),
        ]
    if needs > free:
        return [
            Refusal(
                Reason.INSUFFICIENT_CAPACITY, f"it needs {needs} {device}, and only {free} are free{idle}"
            )
        ]
    return [
        *_refuse_oversized(demand.pods, context, occupancy),
        *_refuse_small_domains(demand, context),
    ]


def _refuse_small_domains(demand: Demand, context: Context) -> Iterator[Refusal]:
    device, nodes = demand.device, context.actual.nodes
    for confinement in demand.gang.confinements:
        sizes = Counter[str]()
        for node, domain in confinement.domain_of.items():
            sizes[domain] += nodes[node].allocatable.get(device, 0) if node in nodes else 0
        needs = sum(pod.requests.get(device, 0) for pod in demand.pods if confinement.covers(pod))
        if needs > (largest := max(sizes.values(), default=0)):
            detail = f"it needs {needs} {device} in one topology domain, and the largest has {largest}"
            yield Refusal(Reason.INSUFFICIENT_CAPACITY, detail)
            return


def _refuse_oversized(pods: Sequence[Pod], context: Context, occupancy: Occupancy) -> Iterator[Refusal]:
    for pod in {(context.fit.allowed_nodes(p), frozenset(p.requests.items())): p for p in pods}.values():
        sizes = (occupancy.nodes[name].allocatable for name in context.fit.allowed_nodes(pod))
        if not any(all(size.get(r, 0) >= amount for r, amount in pod.requests.items()) for size in sizes):
            yield Refusal(
                Reason.INSUFFICIENT_CAPACITY, f"pod {pod.key} is too large for any node, even an empty one"
            )


def obstacles(
    demand: Demand, occupancy: Occupancy, eligibility: Eligibility, ineligible: Mapping[str, Refusal]
) -> Iterator[Refusal]:
    """Names the pods that may not leave its nodes, and the rules that keep it off the nodes with room."""
    context = eligibility.context
    nodes = context.eligible_nodes(demand)
    homes = [
        name for name, node in occupancy.nodes.items() if name in nodes and demand.device in node.allocatable
    ]
    yield from summary(
        (
            (pod.key, refusal)
            for node in homes
            for pod in occupancy.residents(node)
            if pod.live
            and (refusal := ineligible.get(pod.uid))
            and (context.state.gpus(pod) or refusal.reason not in ALWAYS_THERE)
        ),
        "pod",
    )
    residents = (pod for node in homes for pod in occupancy.residents(node) if context.state.gpus(pod))
    movable = islice((pod for pod in residents if pod.node and pod.uid not in ineligible), _MOST_EXAMINED)
    yield from summary(
        ((pod.key, why) for pod in movable if (why := refuse_homes(pod, occupancy, eligibility))),
        "pod",
    )
    first = demand.pods[0]
    refusals = ((node, context.fit.refusal(first, node, occupancy)) for node in homes[:_MOST_EXAMINED])
    yield from summary(
        ((n, r) for n, r in refusals if r and r.reason is not Reason.INSUFFICIENT_RESOURCE), "node"
    )
    if shortage.has_room(demand, homes, occupancy):
        yield from shortage.refuse_by_own_rules(demand, context)
    elif short := shortage.refuse_short(demand, homes, occupancy):
        yield short
        yield from _kept_off(demand, context, occupancy)


def refuse_homes(pod: Pod, occupancy: Occupancy, eligibility: Eligibility) -> Refusal | None:
    """Says so if the pod may move, and only busy nodes or those with other hardware have room for it."""
    if not isinstance(victim := eligibility.verdict(pod), Candidate) or victim.terms.homes is None:
        return None
    new, homes = victim.terms.replacement, victim.terms.homes
    if (allowed := eligibility.context.fit.allowed_nodes(new)) <= homes:
        return None
    roomy = {node for node in allowed if node != pod.node and places(new.requests, node, occupancy)}
    for node in sorted(roomy) if roomy.isdisjoint(homes) else ():
        if refusal := eligibility.homes.refuse_hardware(pod, new, node):
            lenient, machine = (
                eligibility.homes.needs(pod, new)._replace(any_model=True),
                occupancy.nodes[node],
            )
            is_lifted = not lenient.refuse(hardware_of(machine), machine)
            remedy = f" ({keys.ACCEPTS}=other-hardware allows it)" if is_lifted else ""
            return Refusal(refusal.reason, f"{node} has room for it, but {refusal.detail}{remedy}")
        if refusal := node_load.refuse(occupancy.snapshot, node, node_load.estimate([new])):
            return Refusal(refusal.reason, f"{node} has room for it, but {refusal.detail}")
    return None


def _kept_off(demand: Demand, context: Context, occupancy: Occupancy) -> Iterator[Refusal]:
    """Names the selectors and taints without which the gang would fit as things are."""
    fit, pod = context.fit, max(demand.pods, key=context.state.gpus)
    usable = [name for name in occupancy.nodes if name not in fit.left_out]
    if shortage.has_room(demand, usable, occupancy):
        yield Refusal(Reason.NO_MATCHING_NODE, "there is room for it, but on nodes that it may not use")
        roomy = (name for name in usable if places(pod.requests, name, occupancy))
        yield from summary(((name, why) for name in roomy if (why := fit.refuse_node(pod, name))), "node")


def doubt(decision: Decision, context: Context) -> Refusal | None:
    """Says why the planner's proof may not hold, if its problem was stricter than the real one."""
    detail, demand = None, decision.demand
    if not demand.only_choice and decision.verdict not in (Verdict.FITS, Verdict.SKIPPED):
        detail = "only its smallest pods were tried, and others might do"
    elif decision.verdict not in (Verdict.FITS, Verdict.SKIPPED) and (narrowed := _narrowed(demand, context)):
        detail = narrowed
    elif decision.moves or any(each.reason is Reason.NO_PLAN for each in decision.reasons):
        if any(len(promise.nodes) > 1 for gang in context.promised for promise in gang.promises):
            detail = "a queue has promised room in a rack, and we guessed the nodes"
        elif context.state.shares_limited_volumes:
            detail = "pods share a volume under an attach limit, and each was counted as needing its own"
    return Refusal(Reason.UNMODELLED_RULE, detail) if detail else None


def _narrowed(demand: Demand, context: Context) -> str | None:
    devices, left_out = context.state.devices, context.fit.left_out
    layouts = dict.fromkeys(devices.layout(node) for node in context.actual.nodes if node not in left_out)
    doubts = (need.doubt(layouts) for need in dict.fromkeys(map(devices.need, demand.pods)))
    return next(filter(None, doubts), None)


def closed_nodes(context: Context) -> Iterator[Refusal]:
    """Names the GPU nodes that take no pods just now."""
    nodes, is_gpu = context.actual.nodes, context.settings.is_gpu
    closed = ((name, why) for name, why in context.fit.left_out.items() if why.reason not in _UNCOUNTED)
    return summary(((name, why) for name, why in closed if any(map(is_gpu, nodes[name].allocatable))), "node")


def blind_spots(context: Context) -> Iterator[Refusal]:
    """Names the room that may exist, but that we do not count on."""
    left_out = context.fit.left_out.items()
    yield from summary(((name, why) for name, why in left_out if why.reason in _UNCOUNTED), "left out node")
    odd_nodes = ((odd.name, odd.refusal) for odd in context.snapshot.unreadable if odd.is_a(Node))
    yield from summary(odd_nodes, "left out node")
    stuck = Refusal(Reason.PODS_TERMINATING, "it is stuck terminating, so its room counts as taken")
    yield from summary(((pod.key, stuck) for pod in context.state.stuck if context.state.gpus(pod)), "pod")


def summary(refusals: Iterable[tuple[str, Refusal]], noun: str) -> Iterator[Refusal]:
    """Gives one line for each reason, commonest first, with an example and how many more there are."""
    examples: dict[Reason, list[tuple[str, Refusal]]] = defaultdict(list)
    for name, refusal in refusals:
        examples[refusal.reason].append((name, refusal))
    for reason, count in Counter({reason: len(found) for reason, found in examples.items()}).most_common():
        name, refusal = examples[reason][0]
        yield refusal.about(f"{noun} {name}" + (f" (and {count - 1} more)" if count > 1 else ""))
