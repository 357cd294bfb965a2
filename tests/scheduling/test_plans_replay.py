"""The planner's rules and `Fit.refusal` are two readings of the same constraints. They must agree."""

from collections import Counter
from itertools import permutations

from defrag.planning.decide import decide
from defrag.scheduling.fit import Fit
from defrag.state.demand import find_demands
from tests import objects, offline
from tests.scheduling.generator import APPS, RACK, ZONE, Generator


def random_cluster(seed):
    random = Generator(seed, nodes=5)
    rules = [*random.between_pods * 2, *random.of_nodes, random.add_volumes, random.add_init]

    def ruled(owner, probability):
        template = owner["spec"]["template"]
        template["metadata"]["labels"] |= {"app": random.choice(APPS), "version": random.choice("12")}
        for rule in random.some(rules) if random.chance(probability) else ():
            rule(template["spec"])
        return owner

    items = random.storage()
    for name in random.node_names:
        items.append(objects.node(name, labels={ZONE: random.choice("ab"), RACK: random.choice("123")}))
        for index in range(random.randint(2, 3)):
            owner = ruled(objects.replica_set(f"{name}-{index}", random.randint(1, 2)), 0.5)
            items += [owner, objects.pod_of(owner, f"{name}-{index}", name)]
    gpus, pods = random.choice([(8, 1), (7, 1), (6, 2), (5, 3), (4, 3)])
    job = ruled(objects.job("train", gpus, pods, indexed=True), 0.8)
    return [*items, job, *(objects.pod_of(job, f"train-{index}") for index in range(pods))]


def refusals(arrivals, fit, occupancy):
    """Places the pods in turn."""
    for pod, node in arrivals:
        if refusal := fit.refusal(pod, node, occupancy):
            yield f"{pod.name} on {node}: {refusal}"
        occupancy.add(pod, node)


def replay(context, decision):
    occupancy = context.settled.copy()
    fit = Fit(occupancy)
    for move in decision.moves:
        occupancy.remove(move.victim.pod)
        yield from refusals([(move.victim.replacement, move.destination)], fit, occupancy)
    # The scheduler retries a refused member after the others, so one order that works is enough.
    orders = (list(refusals(order, fit, occupancy.copy())) for order in permutations(decision.placements))
    yield from min(orders, key=len)


def test_every_plan_replays_through_the_rules():
    verdicts, faults = Counter(), {}
    for seed in range(60):
        context = offline.context(random_cluster(seed), time_limit="1s")
        for decision in decide(context, find_demands(context.state)):
            verdicts[decision.verdict] += 1
            if found := list(replay(context, decision)):
                faults[seed] = found

    assert not faults
    assert verdicts["planned"] >= 20, verdicts
