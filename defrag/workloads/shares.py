"""Measures how much of its quota or fair share a queue uses, under Kueue or Volcano."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.quantities import amount, amounts
from defrag.kube.snapshot import Snapshot
from defrag.workloads import volcano
from defrag.workloads.kueue.objects import ClusterQueue, Workload
from defrag.workloads.kueue.queues import Queues
from defrag.workloads.volcano_queues import Queue, divide


@dataclass(frozen=True)
class Share:
    """Its amounts count the devices of one resource."""

    queue: str
    used: int
    deserved: float
    limit: int | None
    """The queue may use no more than this. It is None if we know no limit."""
    overuse: float
    """This is its scheduler's own measure. The queue with the highest gives up workers first."""

    @property
    def excess(self) -> float:
        return self.used - self.deserved


class Shares:
    def __init__(self, snapshot: Snapshot, device: str) -> None:
        self._snapshot, self._device = snapshot, device

    def of(self, pod: Pod, ids: Collection[str]) -> Share | None:
        """`ids` are those of the pod's gang. Returns None if no queue that we can read has it."""
        if workload := next((self._workloads[uid] for uid in sorted(ids) if uid in self._workloads), None):
            queue = Queues(self._snapshot).cluster_queue(workload)
            return self._in_kueue(queue) if queue else None
        queue_of_pod = self._snapshot.get(Queue, volcano.queue_of(pod, self._snapshot))
        return self._in_volcano(queue_of_pod) if queue_of_pod else None

    def _in_kueue(self, queue: ClusterQueue) -> Share:
        """Kueue's fair sharing ranks queues by what they borrow, over their weight."""
        device = self._device
        flavors = (flavor for group in queue.spec.resource_groups for flavor in group.flavors)
        quotas = [each for flavor in flavors for each in flavor.resources if each.name == device]
        reserved = (each for flavor in queue.status.flavors_reservation for each in flavor.resources)
        used = amount(device, sum(each.total or 0 for each in reserved if each.name == device))
        nominal = amount(device, sum(each.nominal_quota or 0 for each in quotas))
        limit = nominal + amount(device, sum(each.borrowing_limit or 0 for each in quotas))
        unlimited = queue.cohort and any(each.borrowing_limit is None for each in quotas)
        weight = 1000 if (given := queue.spec.fair_sharing.weight) is None else max(given, 1)
        overuse = (used - nominal) * 1000 / weight
        return Share(f"ClusterQueue {queue.name}", used, nominal, None if unlimited else limit, overuse)

    def _in_volcano(self, queue: Queue) -> Share:
        """Volcano ranks queues by what they use over what they deserve."""
        device, spec = self._device, queue.spec
        used = sum(pod.requests[device] for pod in self._volcano_pods.get(queue.name, ()) if pod.node)
        limit = queue.capability.get(device)
        deserved = amounts(spec.deserved).get(device, self._weighted.get(queue.name, 0))
        deserved = deserved if limit is None else min(deserved, limit)
        deserved = max(deserved, queue.guarantee.get(device, 0))
        return Share(f"Queue {queue.name}", used, deserved, limit, used / max(deserved, 1) - 1)

    @cached_property
    def _weighted(self) -> Mapping[str, float]:
        device, queues, wanted = self._device, self._snapshot.all(Queue), dict[str, int]()
        for queue in queues:
            asked = sum(pod.requests[device] for pod in self._volcano_pods.get(queue.name, ()))
            wanted[queue.name] = min(asked, queue.capability.get(device, asked))
        return divide(
            sum(node.allocatable.get(device, 0) for node in self._snapshot.all(Node)), wanted, queues
        )

    @cached_property
    def _volcano_pods(self) -> Mapping[str, Sequence[Pod]]:
        """Maps each queue to its pods that have the device or wait for it."""
        pods = defaultdict[str, list[Pod]](list)
        for pod in self._snapshot.all(Pod):
            if pod.live and self._device in pod.requests:
                pods[volcano.queue_of(pod, self._snapshot)].append(pod)
        return pods

    @cached_property
    def _workloads(self) -> Mapping[str, Workload]:
        return {each.uid: each for each in self._snapshot.all(Workload)}
