"""Finds the nodes that Kueue has assigned to a Workload, and the room on them that no bound pod holds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from defrag.kube.nodes import HOSTNAME, Node
from defrag.kube.pods import Pod, PodSpec, Template
from defrag.kube.snapshot import Snapshot
from defrag.workloads.adapter import MAX_GANG, Promise
from defrag.workloads.kueue.objects import POD_SET, Flavor, PodSet, PodSetAssignment, Workload

_Domain = tuple[str | None, ...]


class Promises:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._nodes: dict[tuple[str, ...], Mapping[_Domain, list[Node]]] = {}

    def of(self, workload: Workload, members: Sequence[Pod]) -> Iterator[Promise]:
        """Kueue books an assignment whole until the Workload ends, even for pods that have finished."""
        pod_sets = {each.name: each for each in workload.spec.pod_sets}
        for assignment in workload.assignments:
            if pod_set := pod_sets.get(assignment.name):
                own = [pod for pod in members if pod.labels.get(POD_SET, pod_set.name) == pod_set.name]
                yield from self._of_pod_set(workload, pod_set, assignment, own)

    def named_nodes(self, workload: Workload) -> Iterator[str]:
        """Yields the nodes that its assignment names one by one, rather than as a rack."""
        for assignment in workload.assignments:
            if (placement := assignment.topology_assignment) and HOSTNAME in placement.levels:
                nodes = self._nodes_by_domain(placement.levels)
                yield from (node.name for each in placement.decoded() for node in nodes.get(each.values, ()))

    def _of_pod_set(
        self, workload: Workload, pod_set: PodSet, assignment: PodSetAssignment, members: Sequence[Pod]
    ) -> Iterator[Promise]:
        if not (placement := assignment.topology_assignment):
            return
        # The room of a terminating pod comes free only if its whole Workload is on the way out.
        lasts = not _is_ending(workload, self._snapshot)
        holders = (pod for pod in members if (pod.live if lasts else not pod.finished))
        bound = self._count(holders, placement.levels)
        succeeded = self._count((pod for pod in members if pod.status.phase == "Succeeded"), placement.levels)
        flavors = filter(None, (self._snapshot.get(Flavor, name) for name in assignment.flavors.values()))
        wanted = {pair for flavor in flavors for pair in flavor.spec.node_labels.items()}
        places = (
            (place < succeeded[each.values], each.values)
            for each in placement.decoded()
            for place in range(each.count - bound[each.values])
        )
        vacancies = sorted(islice(places, MAX_GANG + 1), key=lambda vacancy: not vacancy[0])
        done = workload.finished_pods(pod_set.name)
        for index, (_, domain) in enumerate(vacancies):
            candidates = self._nodes_by_domain(placement.levels).get(domain, ())
            template = _room_alone(pod_set.template) if index < done else pod_set.template
            yield Promise(
                template.pod(workload.namespace, f"{workload.name}/{pod_set.name}-{index}"),
                tuple(node.name for node in candidates if wanted <= node.metadata.labels.items()),
            )

    def _count(self, pods: Iterable[Pod], levels: Sequence[str]) -> Counter[_Domain]:
        nodes = (self._snapshot.get(Node, pod.node) for pod in pods if pod.node)
        return Counter(_domain(node, levels) for node in nodes if node)

    def _nodes_by_domain(self, levels: tuple[str, ...]) -> Mapping[_Domain, list[Node]]:
        if levels not in self._nodes:
            domains: dict[_Domain, list[Node]] = {}
            for node in self._snapshot.all(Node):
                domains.setdefault(_domain(node, levels), []).append(node)
            self._nodes[levels] = domains
        return self._nodes[levels]


def _is_ending(workload: Workload, snapshot: Snapshot) -> bool:
    deleted = any(each.deleting for each in snapshot.lineage(workload))
    return deleted or not workload.spec.active or workload.status.holds("Evicted")


def _room_alone(template: Template) -> Template:
    """No pod will come for a finished one, so its labels and rules must not attract or repel others."""
    spec = template.spec
    return Template(
        spec=PodSpec(
            containers=spec.containers,
            init_containers=spec.init_containers,
            overhead=spec.overhead,
            resources=spec.resources,
        )
    )


def _domain(node: Node, levels: Sequence[str]) -> _Domain:
    return tuple(node.metadata.labels.get(level) for level in levels)
