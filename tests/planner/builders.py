"""Small planner problems from a few numbers. A bare number stands for a vector of GPUs alone."""

from planner import Node, Pod, Problem, Role, Shape, Tally

ANYWHERE = frozenset("abcdefgh")


def vector(amounts):
    return (amounts,) if isinstance(amounts, int) else tuple(amounts)


def shape(requests, *, on=ANYWHERE, rules=(), counted_in=()):
    return Shape(vector(requests), frozenset(on), tuple(rules), frozenset(counted_in))


def pod(name, holds, *, asks=None, limits=(), harm=(), loss=0, counted_in=(), **needs):
    """The first letter of the name is the pod's node."""
    replacement = shape(holds if asks is None else asks, counted_in=counted_in, **needs)
    return Pod(name, name[0], vector(holds), replacement, frozenset(counted_in), tuple(limits), harm, loss)


def role(requests, count=1, *, name="worker", **needs):
    return Role(name, count, shape(requests, **needs))


def problem(free, pods, *roles, **options):
    nodes = tuple(Node(name, vector(amounts)) for name, amounts in free.items())
    return Problem(nodes, tuple(pods), roles, **options)


def running(gpus_by_node, *roles, **options):
    """Nodes of eight GPUs, each running pods of the given sizes."""
    pods = [pod(f"{node}{i}", gpus) for node, sizes in gpus_by_node.items() for i, gpus in enumerate(sizes)]
    return problem({node: 8 - sum(sizes) for node, sizes in gpus_by_node.items()}, pods, *roles, **options)


def by_host(**fixed):
    return Tally({name: name for name in sorted(ANYWHERE)}, fixed)


def route(plan):
    return [(move.pod, move.destination, move.wave) for move in plan.moves]
