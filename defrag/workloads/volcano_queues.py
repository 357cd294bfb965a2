"""Works out what Volcano's queues have left to give."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.quantities import Quantity, amounts, printed
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import QuotaLeft


class Guarantee(Struct):
    resource: dict[str, Quantity] = {}


class QueueSpec(Struct):
    capability: dict[str, Quantity] = {}
    parent: str = ""
    weight: int = 1
    deserved: dict[str, Quantity] = {}
    guarantee: Guarantee = Guarantee()


class QueueStatus(Struct):
    state: str = "Open"


class Queue(Resource):
    KIND = Kind("scheduling.volcano.sh", "Queue", "queues", ("v1beta1",), namespaced=False, optional=True)

    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()


def refuse_closed(snapshot: Snapshot, name: str) -> Refusal | None:
    # Volcano always has a queue, so a snapshot with none was saved without them.
    if snapshot.all(Queue) and not snapshot.get(Queue, name):
        return Refusal(Reason.QUOTA, f"queue {name} is absent")
    for queue in _with_parents(snapshot, name):
        if queue.status.state != "Open":
            return Refusal(Reason.QUOTA, f"queue {queue.name} is {queue.status.state}")
    return None


class QueueUsage:
    """Counts from the pods, because a queue's own status lags behind a move."""

    def __init__(self, snapshot: Snapshot, pods_by_queue: Iterable[tuple[str, Iterable[Pod]]]) -> None:
        self._snapshot = snapshot
        self._used = defaultdict[str, Counter[str]](Counter)
        for name, pods in pods_by_queue:
            for queue in _with_parents(snapshot, name):
                for pod in pods if queue.spec.capability else ():
                    if pod.node and pod.live:
                        self._used[queue.name].update(pod.requests)

    def quotas_left(self, name: str) -> Iterator[QuotaLeft]:
        for queue in _with_parents(self._snapshot, name):
            used, limits = self._used[queue.name], amounts(queue.spec.capability)
            yield QuotaLeft(f"queue {queue.name}", {r: limit - used[r] for r, limit in limits.items()})

    def refuse(self, name: str, pods: Iterable[Pod]) -> Refusal | None:
        asked = sum((Counter(pod.requests) for pod in pods), Counter[str]())
        for quota in self.quotas_left(name):
            for resource, left in quota.left.items():
                if asked[resource] > max(left, 0):
                    has, needs = printed(resource, max(left, 0)), printed(resource, asked[resource])
                    return Refusal(
                        Reason.QUOTA, f"it needs {needs} {resource}, and {quota.name} has {has} left"
                    )
        return refuse_closed(self._snapshot, name)


def _with_parents(snapshot: Snapshot, name: str) -> Iterator[Queue]:
    seen = set()
    while name not in seen and (queue := snapshot.get(Queue, name)):
        yield queue
        seen.add(name)
        name = queue.spec.parent
