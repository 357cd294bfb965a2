"""Room that Kueue has assigned to a Workload, and that no bound pod holds yet."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from defrag.cluster.nodes import Node
from defrag.cluster.pods import Pod
from defrag.cluster.snapshot import Snapshot
from defrag.workloads.adapter import Promise, capped
from defrag.workloads.kueue.objects import GROUP, Flavor, PodSet, PodSetAssignment, Workload

_Domain = tuple[str | None, ...]


class Promises:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._nodes: dict[tuple[str, ...], Mapping[_Domain, list[Node]]] = {}

    def of(self, workload: Workload, members: Sequence[Pod]) -> Iterator[Promise]:
        pod_sets = {each.name: each for each in workload.spec.pod_sets}
        for assignment in workload.assignments:
            if pod_set := pod_sets.get(assignment.name):
                own = [
                    pod for pod in members if pod.labels.get(f"{GROUP}/podset", pod_set.name) == pod_set.name
                ]
                yield from self._of_pod_set(workload, pod_set, assignment, own)

    def _of_pod_set(
        self, workload: Workload, pod_set: PodSet, assignment: PodSetAssignment, members: Sequence[Pod]
    ) -> Iterator[Promise]:
        if not (placement := assignment.topology_assignment):
            return
        nodes = (self._snapshot.get(Node, pod.node) for pod in members if pod.node and not pod.finished)
        bound = Counter(_domain(node, placement.levels) for node in nodes if node)
        done = workload.finished_pods(pod_set.name)
        flavors = filter(None, (self._snapshot.get(Flavor, name) for name in assignment.flavors.values()))
        wanted = {pair for flavor in flavors for pair in flavor.spec.node_labels.items()}
        vacancies = [
            each.values
            for each in placement.decoded()
            for _ in range(capped(each.count - bound[each.values]))
        ]
        for index, domain in enumerate(vacancies[done:]):
            candidates = self._nodes_by_domain(placement.levels).get(domain, ())
            pod = pod_set.template.pod(workload.namespace, f"{workload.name}/{pod_set.name}-{index}")
            yield Promise(
                pod, tuple(node.name for node in candidates if wanted <= node.metadata.labels.items())
            )

    def _nodes_by_domain(self, levels: tuple[str, ...]) -> Mapping[_Domain, list[Node]]:
        if levels not in self._nodes:
            domains: dict[_Domain, list[Node]] = {}
            for node in self._snapshot.all(Node):
                domains.setdefault(_domain(node, levels), []).append(node)
            self._nodes[levels] = domains
        return self._nodes[levels]


def _domain(node: Node, levels: Sequence[str]) -> _Domain:
    return tuple(node.metadata.labels.get(level) for level in levels)
