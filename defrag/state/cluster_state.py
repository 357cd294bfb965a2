"""Derives the facts of a snapshot, each at most once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from defrag import keys
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.scheduling import volumes
from defrag.scheduling.dra.devices import Devices
from defrag.scheduling.fit import Fit
from defrag.scheduling.occupancy import Occupancy, nominated_node
from defrag.state.cliques import Cliques
from defrag.state.seats import SeatedOccupancy, seated
from defrag.state.uncertainty import Uncertainty
from defrag.workloads import kueue
from defrag.workloads.adapter import Gang
from defrag.workloads.autoscaling import PodEvent
from defrag.workloads.elastic import Workers
from defrag.workloads.kueue.objects import Workload
from defrag.workloads.registry import find_gangs, find_workers, priority_of

_STUCK_AFTER = timedelta(minutes=5)


@dataclass(frozen=True, eq=False)
class ClusterState:
    """Nothing in it depends on a plan or a policy, so all that work on one snapshot share it."""

    source: Snapshot
    is_gpu: Callable[[str], bool]

    @cached_property
    def devices(self) -> Devices:
        return Devices(self.source, self.is_gpu)

    @cached_property
    def snapshot(self) -> Snapshot:
        """Its nodes and pods count their devices, whether a plugin or DRA hands those out."""
        return self.devices.snapshot

    @cached_property
    def actual(self) -> Occupancy:
        """The room that queues and Reservations have promised counts as taken."""
        seats = [promise for gang in self.gangs for promise in gang.promises if promise.owner]
        occupancy = SeatedOccupancy(self.devices, seats) if seats else Occupancy(self.devices)
        for gang in self.gangs:
            keep_promises(gang, occupancy)
        return occupancy

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.actual)

    @cached_property
    def settled(self) -> Occupancy:
        """Plans start from this, so that nobody is evicted for room that is about to come free."""
        later = self.actual.copy()
        for pod in self.leaving:
            later.remove(pod)
        return later

    @cached_property
    def leaving(self) -> Sequence[Pod]:
        """These pods are terminating, and are not stuck on a dead node or a finalizer."""
        return [
            pod
            for pod in self.actual.pods()
            if (due := pod.metadata.deletion_timestamp) and self.snapshot.now - due < _STUCK_AFTER
        ]

    @cached_property
    def stuck(self) -> Sequence[Pod]:
        return [pod for pod in self.settled.pods() if pod.deleting]

    @cached_property
    def nominees(self) -> Sequence[Pod]:
        return [pod for pod in self.snapshot.all(Pod) if nominated_node(pod)]

    @cached_property
    def gangs(self) -> Sequence[Gang]:
        gangs = map(self._counted, find_gangs(self.snapshot))
        return seated(list(map(Cliques(self.snapshot).confined, gangs)), self.snapshot)

    def _counted(self, gang: Gang) -> Gang:
        """The pods that frameworks and queues describe from templates get their devices too."""
        if self.snapshot is self.source or not (gang.not_created or gang.promises):
            return gang
        counted = self.devices.counted
        promises = tuple(replace(each, pod=counted(each.pod)) for each in gang.promises)
        return replace(gang, not_created=tuple(map(counted, gang.not_created)), promises=promises)

    @cached_property
    def gang_of(self) -> Mapping[str, Gang]:
        """The key is a member's UID."""
        return {pod.uid: gang for gang in self.gangs for pod in gang.members}

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.snapshot, self.gang_of)

    @cached_property
    def watched_nodes(self) -> Sequence[tuple[str, str]]:
        """Kueue would evict each of these Workloads, given by node and UID, if the node were tainted."""
        watched = list(kueue.watched_nodes(self.snapshot))
        if any(odd.is_a(Workload) for odd in self.snapshot.unreadable):
            # An unreadable Workload may be assigned to any node that its pods are on.
            doubted = (pod for pod in self.actual.pods() if pod.node and self.uncertainty.refuse_pod(pod))
            watched += ((pod.node, pod.uid) for pod in doubted)
        return watched

    @cached_property
    def pod_events(self) -> Mapping[str, Sequence[PodEvent]]:
        """The key is a pod's UID."""
        events = defaultdict(list)
        for event in self.snapshot.all(PodEvent):
            events[event.involved_object.uid].append(event)
        return dict(events)

    @cached_property
    def _workers(self) -> Sequence[Workers]:
        return list(find_workers(self.snapshot))

    @cached_property
    def elastic(self) -> Sequence[Workers]:
        """In these groups, some workers are marked to be given up."""
        nearest = self.snapshot.nearest
        groups = self._workers
        return [each for each in groups if any(nearest(pod, keys.ELASTIC) == "true" for pod in each.pods)]

    @cached_property
    def spare_workers(self) -> Collection[str]:
        """These UIDs are of pending pods that their jobs can work without, marked or not."""
        groups = (each for each in self._workers if each.has_minimum)
        return {pod.uid for each in groups for pod in each.pods if pod.pending}

    def is_stalled(self, gang: Gang) -> bool:
        """It has too few pods on nodes to do any work."""
        if gang.size <= 1 or gang.still_needed <= 0 or gang.at_work:
            return False
        return sum(pod.uid in self.spare_workers for pod in gang.members) < gang.still_needed

    @cached_property
    def restartable(self) -> Sequence[Gang]:
        """These gangs are marked to be moved whole. `allow` on a pod does not hide the mark on its job."""

        def is_marked(gang: Gang) -> bool:
            marks = {self.snapshot.nearest(pod, keys.MOVE) for pod in gang.members if pod.live}
            if "allow" in marks and (job := self.snapshot.find(gang.ref)):
                marks = marks - {"allow"} | {job.metadata.annotations.get(keys.MOVE)}
            return marks == {"restart"}

        return [gang for gang in self.gangs if is_marked(gang)]

    @cached_property
    def shares_limited_volumes(self) -> bool:
        limited = {each for node in self.actual.nodes for each in volumes.attach_limits(self.snapshot, node)}
        pods = (
            (*self.snapshot.all(Pod), *(pod for gang in self.gangs for pod in gang.not_created))
            if limited
            else ()
        )
        used = (
            each
            for pod in pods
            if not pod.finished
            for each in volumes.attachments(self.snapshot, pod).items()
        )
        return any(users > 1 for (_, limit), users in Counter(used).items() if limit in limited)

    def priority(self, gang: Gang, pods: Sequence[Pod]) -> int:
        return (
            min(priority_of(self.snapshot, pod) for pod in pods) if gang.priority is None else gang.priority
        )

    def device(self, *pods: Pod) -> str | None:
        """Returns the first GPU resource that any of the pods asks for."""
        return next((r for pod in pods for r in pod.requests if r in self._gpu_resources), None)

    def gpus(self, pod: Pod) -> int:
        return sum(amount for resource, amount in pod.requests.items() if resource in self._gpu_resources)

    @cached_property
    def _gpu_resources(self) -> Collection[str]:
        pods = (
            *self.snapshot.all(Pod),
            *self.devices.stand_ins,
            *(pod for gang in self.gangs for pod in gang.not_created),
        )
        return {r for r in {r for pod in pods for r in pod.requests} if self.is_gpu(r)}


def keep_promises(gang: Gang, occupancy: Occupancy) -> None:
    """A promise of a whole rack is put on the node that it fills best."""
    for promise in gang.promises:
        nodes = [node for node in promise.nodes if node in occupancy.nodes]
        if len(nodes) == 1:  # Measuring its room for each of many promises would take quadratic time.
            occupancy.add(promise.pod, nodes[0])
            continue
        # Devices, whose names have a vendor's prefix, matter most.
        needs = sorted(promise.pod.requests.items(), key=lambda need: "/" not in need[0])
        left = {node: [occupancy.free(node, name) - amount for name, amount in needs] for node in nodes}
        if left:
            occupancy.add(promise.pod, min((min(room) < 0, room, node) for node, room in left.items())[2])
