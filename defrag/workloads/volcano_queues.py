"""Works out what Volcano's queues have left to give."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache

from defrag.kube.nodes import Node
from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.quantities import Amounts, Quantity, amounts, printed
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import QuotaLeft, grouped
from defrag.workloads.volcano_groups import GROUP, PodGroup, is_implicit

_OVERCOMMIT = 1.2
"""By default Volcano admits groups until they and the running pods ask for this much of the cluster."""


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


class Queue(Resource, dict=True):
    KIND = Kind("scheduling.volcano.sh", "Queue", "queues", ("v1beta1",), namespaced=False, optional=True)

    spec: QueueSpec = QueueSpec()
    status: QueueStatus = QueueStatus()

    @cached_property
    def capability(self) -> Amounts:
        return amounts(self.spec.capability)

    @cached_property
    def guarantee(self) -> Amounts:
        return amounts(self.spec.guarantee.resource)


def refuse_closed(snapshot: Snapshot, name: str) -> Refusal | None:
    # Volcano always has a queue, so a snapshot with none was saved without them.
    if snapshot.all(Queue) and not snapshot.get(Queue, name):
        return Refusal(Reason.QUOTA, f"queue {name} is absent")
    for queue in _with_parents(snapshot, name):
        if queue.status.state != "Open":
            return Refusal(Reason.QUOTA, f"queue {queue.name} is {queue.status.state}")
    return None


def divide(whole: float, wanted: Mapping[str, float], queues: Collection[Queue]) -> dict[str, float]:
    """Divides a resource among the queues by weight. What one does not want goes to the others."""
    weights = {queue.name: max(queue.spec.weight, 1) for queue in queues}
    parts, weight_left = dict[str, float](), sum(weights.values())
    for name in sorted(weights, key=lambda name: wanted[name] / weights[name]):
        parts[name] = min(wanted[name], whole * weights[name] / weight_left)
        whole, weight_left = whole - parts[name], weight_left - weights[name]
    return parts


class QueueUsage:
    """Counts from the pods, because a queue's own status lags behind a move."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self.pods = grouped(snapshot.all(Pod), lambda pod: pod.metadata.annotations.get(GROUP))
        """They are keyed by the namespace and name of the group that they ask for."""
        self._quotas: dict[str, Sequence[QuotaLeft]] = {}
        self._used, self._wanted = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
        for group in snapshot.all(PodGroup):
            live = [pod for pod in self.members(group) if pod.live]
            self._wanted[group.spec.queue] += _requests(live)
            self._used[group.spec.queue] += _requests(pod for pod in live if pod.node)

    def members(self, group: PodGroup) -> tuple[Pod, ...]:
        return self.pods.get((group.namespace, group.name), ())

    def quotas_left(self, name: str) -> Sequence[QuotaLeft]:
        if name not in self._quotas:
            self._quotas[name] = [*self._capabilities_left(name, self._used), *self._share_left(name)]
        return self._quotas[name]

    def _capabilities_left(self, name: str, taken: Mapping[str, Counter[str]]) -> Iterator[QuotaLeft]:
        for queue in _with_parents(self._snapshot, name):
            if limits := queue.capability:
                below = (
                    each for each in taken if any(q is queue for q in _with_parents(self._snapshot, each))
                )
                used = sum((taken[each] for each in below), Counter[str]())
                yield QuotaLeft(f"queue {queue.name}", {r: limit - used[r] for r, limit in limits.items()})

    def _share_left(self, name: str) -> Iterator[QuotaLeft]:
        """Volcano's `proportion` keeps free room for other queues that want it, even if they cannot use it.

        Queues with `deserved`, or with a parent below the root, are for `capacity`, which lends such room.
        """
        queues = self._snapshot.all(Queue)
        parents = {each.spec.parent for each in queues}
        if any(each.spec.deserved or (each.spec.parent and each.name in parents) for each in queues):
            return
        if len(queues) > 1 and (queue := self._snapshot.get(Queue, name)):
            left = {r: self._share(queue, queues, r) - self._used[name][r] for r in self._total}
            # A share that covers all the free room limits nothing that the nodes do not.
            yield QuotaLeft(
                f"the share of queue {name}", {r: n for r, n in left.items() if n < self._free[r]}
            )

    def _share(self, ours: Queue, queues: Collection[Queue], resource: str) -> int:
        """Returns the most of the resource that the queue could get, however much it asked for."""
        whole, wanted = self._total[resource], dict[str, float]()
        guaranteed = {q.name: q.guarantee.get(resource, 0) for q in queues}
        for queue in queues:
            limit = queue.capability.get(resource, whole)
            asked = whole if queue is ours else min(self._wanted[queue.name][resource], limit)
            wanted[queue.name] = max(asked, guaranteed[queue.name])
        own = guaranteed.pop(ours.name)
        return max(own, min(int(divide(whole, wanted, queues)[ours.name]), whole - sum(guaranteed.values())))

    def is_too_full_for(self, pods: Sequence[Pod]) -> bool:
        """True if the cluster's totals could be why Volcano tries no node for these pods."""
        return not all(QuotaLeft("", self._free).covers([pod]) for pod in pods)

    def refuse_readmission(self, name: str, pod: Pod) -> Refusal | None:
        """Says why the pod's group might not be admitted to this queue again, once the pod has stopped."""
        if group := self._contenders.get(name) or self._contenders.get(None):
            return Refusal(Reason.QUOTA, f"{group.ref} could be admitted in its place")
        for quota in (*self._cluster_left(name, pod), *self._capabilities_left(name, self._admitted)):
            if short := sorted(r for r, asked in pod.requests.items() if asked and quota.left.get(r, 0) < 0):
                detail = f"Volcano might not admit its job again: {quota.name} is short of {short[0]}"
                return Refusal(Reason.QUOTA, detail)
        return None

    def _cluster_left(self, name: str, stopping: Pod) -> Iterator[QuotaLeft]:
        """These are the limits of Volcano's `overcommit` and `proportion`.

        The first counts a pod until it is gone. A group that had to wait for that could lose its place.
        """
        totals, admitted = self._total.items(), self._admitted.get(name, Counter())
        committed = self._committed + Counter(stopping.requests)
        yield QuotaLeft("the cluster", {r: int(n * _OVERCOMMIT) - committed[r] for r, n in totals})
        yield QuotaLeft("the cluster", {r: n - admitted[r] for r, n in totals})

    @cached_property
    def _contenders(self) -> Mapping[str | None, PodGroup]:
        """Maps each queue to a group that waits to be admitted, and None to one that its queue would take."""
        found: dict[str | None, PodGroup] = {}
        for group in (each for each in self._snapshot.all(PodGroup) if self._phase(each) == "Pending"):
            if not is_implicit(group.name) or any(pod.pending for pod in self.members(group)):
                found.setdefault(group.spec.queue, group)
                if not self._is_held_by_its_queue(group):
                    found.setdefault(None, group)
        return found

    def _phase(self, group: PodGroup) -> str:
        """A group whose pod is stopping is `Pending` only until it is admitted to that pod's room."""
        returns = group.unadmitted and any(pod.node and pod.deleting for pod in self.members(group))
        return "Inqueue" if returns else group.status.phase

    def _is_held_by_its_queue(self, group: PodGroup) -> bool:
        asked, quotas = (
            amounts(group.spec.min_resources),
            self._capabilities_left(group.spec.queue, self._admitted),
        )
        over = any(asked.get(r, 0) > max(left, 0) for quota in quotas for r, left in quota.left.items())
        return over or bool(refuse_closed(self._snapshot, group.spec.queue))

    @cached_property
    def _admitted(self) -> Mapping[str, Counter[str]]:
        """Maps each queue to the minimums of its admitted groups, which are all that admission counts."""
        found = defaultdict[str, Counter[str]](Counter)
        for group in self._snapshot.all(PodGroup):
            if self._phase(group) in ("Inqueue", "Running", "Unknown"):
                found[group.spec.queue].update(amounts(group.spec.min_resources))
        return found

    @cached_property
    def _committed(self) -> Counter[str]:
        """This is what any scheduler's pods use, and what the admitted groups that wait will use."""
        found = _requests(pod for pod in self._snapshot.all(Pod) if pod.node and pod.live)
        for group in self._snapshot.all(PodGroup):
            if self._phase(group) == "Inqueue":
                found.update(amounts(group.spec.min_resources))
        return found

    @cached_property
    def _total(self) -> Counter[str]:
        ready = (node for node in self._snapshot.all(Node) if node.status.holds("Ready"))
        return sum((Counter(node.allocatable) for node in ready), Counter[str]())

    @cached_property
    def _free(self) -> Mapping[str, int]:
        return {r: n - sum(used[r] for used in self._used.values()) for r, n in self._total.items()}

    def refuse(self, name: str, pods: Iterable[Pod]) -> Refusal | None:
        asked = _requests(pods)
        for quota in self.quotas_left(name):
            for resource, left in quota.left.items():
                if asked[resource] > max(left, 0):
                    has, needs = printed(resource, max(left, 0)), printed(resource, asked[resource])
                    return Refusal(
                        Reason.QUOTA, f"it needs {needs} {resource}, and {quota.name} has {has} left"
                    )
        return refuse_closed(self._snapshot, name)


@lru_cache(maxsize=2)
def usage_of(snapshot: Snapshot) -> QueueUsage:
    """Planning and the reconciler each ask about many pods of one snapshot."""
    return QueueUsage(snapshot)


def _requests(pods: Iterable[Pod]) -> Counter[str]:
    """The victim of a surge is left out, since its replacement stands for it."""
    found = Counter[str]()
    for pod in pods:
        if not pod.detached_by:
            found.update(pod.requests)
    return found


def _with_parents(snapshot: Snapshot, name: str) -> Iterator[Queue]:
    seen = set()
    while name not in seen and (queue := snapshot.get(Queue, name)):
        yield queue
        seen.add(name)
        name = queue.spec.parent
