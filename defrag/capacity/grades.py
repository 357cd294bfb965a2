"""Works out how many packing hints each node should have, and counts again only where something changed."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from defrag.capacity.stock import Stock, take_stock
from defrag.kube import dra
from defrag.kube.nodes import Node
from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.scheduling import hints, node_rules
from defrag.scheduling.dra import drivers
from defrag.settings import Settings
from defrag.workloads.autoscaling import is_karpenters

KINDS: tuple[type[Resource], ...] = (Node, Pod, *dra.KINDS)
"""Grades depend only on these."""

_EVERY_NODE = ""


class Grader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._counted: Mapping[str, Sequence[Resource]] = {}
        self._grades: dict[str, int] = {}

    def grades(self, snapshot: Snapshot) -> Mapping[str, int]:
        """Returns the grade of each GPU node in scope, and of any node that an autoscaler wants to remove."""
        now, before = _by_node(snapshot), self._counted
        shared = now.pop(_EVERY_NODE, [])
        if shared != before.get(_EVERY_NODE):
            before = {}
        changed = {node for node, objects in now.items() if objects != before.get(node)}
        grades = {node: n for node, n in self._grades.items() if node in now and node not in changed}
        if changed:
            part = Snapshot.of((*shared, *(each for node in changed for each in now[node])), snapshot.now)
            stocks = defaultdict(list)
            for stock in take_stock(part, self._settings)[0]:
                stocks[stock.node].append(stock)
            grades |= {n.name: _grade(n, stocks[n.name]) for n in part.all(Node) if n.name in stocks}
        self._counted, self._grades = {**now, _EVERY_NODE: shared}, grades
        unneeded = (node.name for node in snapshot.all(Node) if grades and _is_unneeded(node))
        return grades | dict.fromkeys(unneeded, hints.UNNEEDED)


def karpenters_node(snapshot: Snapshot, settings: Settings) -> Node | None:
    """Returns a GPU node of Karpenter's, in scope or not. While there is one, no node may have hints.

    Karpenter takes a soft taint on a node for a hard one, so it would consolidate onto no node that has
    hints. With hints on the others alone, its nodes would draw every pod and never empty.
    """
    if not (managed := [node for node in snapshot.all(Node) if is_karpenters(node)]):
        return None
    slices = snapshot.all(dra.ResourceSlice)
    by_dra = {each.spec.node_name for each in slices if drivers.hands_out_gpus(each.spec.driver)}
    for node in managed:
        if node.name in by_dra or any(n and settings.is_gpu(r) for r, n in node.allocatable.items()):
            return node
    return None


def _is_unneeded(node: Node) -> bool:
    return any(taint.key == node_rules.DELETION_CANDIDATE for taint in node.spec.taints)


def _grade(node: Node, stocks: Sequence[Stock]) -> int:
    """The nodes that should not be filled all come last, so that hints do not choose among them."""
    cards = [stock for stock in stocks if not stock.is_shared]
    if not cards or node_rules.refuse_reserved(node):
        return hints.LAST
    total = sum(stock.total - stock.tainted for stock in cards)
    return hints.grade(total - sum(stock.used for stock in cards), total) or hints.LAST


def _by_node(snapshot: Snapshot) -> dict[str, list[Resource]]:
    """Groups the objects that bear on a grade by their node."""
    groups = defaultdict[str, list[Resource]](list, {node.name: [node] for node in snapshot.all(Node)})
    for pod in snapshot.all(Pod):
        if name := pod.spec.node_name:
            groups[name].append(pod)
    nodes_of_pool = defaultdict(set)
    for each in snapshot.all(dra.ResourceSlice):
        groups[each.spec.node_name].append(each)
        nodes_of_pool[each.spec.driver, each.spec.pool.name].add(each.spec.node_name)
    for claim in snapshot.all(dra.ResourceClaim):
        if allocation := claim.status.allocation:
            pools = {(each.driver, each.pool) for each in allocation.devices.results}
            nodes = {name for pool in pools for name in nodes_of_pool[pool]}
            for name in nodes - {_EVERY_NODE} or nodes:
                groups[name].append(claim)
    groups[_EVERY_NODE] += (*snapshot.all(dra.DeviceClass), *snapshot.all(dra.DeviceTaintRule))
    return groups
