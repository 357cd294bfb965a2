"""Tracks which pods hold room on which nodes, in a snapshot or as a plan would leave it."""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from defrag import keys
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.quantities import Amounts
from defrag.scheduling import volumes
from defrag.scheduling.dra.devices import Devices
from defrag.scheduling.pod_selectors import PodIndex, PodSelector

_NO_LIMIT = 1_000_000


class Occupancy:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self.snapshot = snapshot = devices.snapshot
        self.nodes: Mapping[str, Node] = {node.name: node for node in snapshot.all(Node)}
        self.index = PodIndex(snapshot)
        self._residents: dict[str, dict[str, Pod]] = {name: {} for name in self.nodes}
        self._node_of: dict[str, str] = {}
        self._room: dict[str, Amounts] = {}
        for pod in (*snapshot.all(Pod), *devices.stand_ins):
            if not pod.finished:
                self.add(pod, pod.node or self._nomination(pod))

    def _nomination(self, pod: Pod) -> str:
        """From 1.35, a scheduler also nominates a pod that it is about to bind.

        On a node that we have reserved that holds no room: the fence refuses it, or a plan counts it already.
        """
        name = pod.status.nominated_node_name
        node = self.nodes.get(name)
        if not node or keys.RESERVATION not in node.metadata.annotations or pod.uid in self.devices.holdings:
            return name
        could_be_bound = all(pod.tolerates(taint) for taint in node.spec.taints if taint.key == keys.TAINT)
        return "" if could_be_bound else name

    def copy(self) -> "Occupancy":
        twin = copy.copy(self)
        twin._residents = {name: dict(pods) for name, pods in self._residents.items()}
        twin._node_of, twin._room = dict(self._node_of), dict(self._room)
        return twin

    def add(self, pod: Pod, node: str) -> None:
        """A pod is on one node only, so a seat takes the place of its nomination."""
        if node in self._residents:
            self.remove(pod)
            self.index.add(pod)
            self._residents[node][pod.uid] = pod
            self._node_of[pod.uid] = node
            self._room.pop(node, None)

    def remove(self, pod: Pod) -> None:
        if node := self._node_of.pop(pod.uid, None):
            del self._residents[node][pod.uid]
            self._room.pop(node, None)

    def pods(self) -> Iterator[Pod]:
        return (pod for residents in self._residents.values() for pod in residents.values())

    def residents(self, node: str) -> Collection[Pod]:
        return self._residents[node].values()

    def node_of(self, pod: Pod) -> str | None:
        return self._node_of.get(pod.uid)

    def present(self, selector: PodSelector) -> list[tuple[Pod, str]]:
        return [(pod, node) for pod in self.index.members(selector) if (node := self.node_of(pod))]

    def needs(self, pod: Pod) -> Amounts:
        """A pod needs its requests, and a place under an attach limit for each volume."""
        attached = volumes.attachments(self.snapshot, pod)
        return {**pod.requests, **Counter(attached.values())} if attached else pod.requests

    def released(self, pod: Pod) -> Amounts:
        """Returns what comes free when it leaves, which excludes the volumes that a neighbour uses too."""
        if not (attached := volumes.attachments(self.snapshot, pod)):
            return pod.requests
        neighbours = (each for each in self.residents(pod.node) if each.uid != pod.uid)
        shared = {name for each in neighbours for name in volumes.attachments(self.snapshot, each)}
        return {**pod.requests, **Counter(limit for name, limit in attached.items() if name not in shared)}

    def free(self, node: str, resource: str) -> int:
        """The amount is negative when the node has less than its pods hold, as after a GPU has failed."""
        if (room := self._room.get(node)) is None:
            room = self._room[node] = self._measure(node)
        return room.get(resource, _NO_LIMIT if resource.startswith(volumes.ATTACHMENTS) else 0)

    def _measure(self, node: str) -> Amounts:
        limits = volumes.attach_limits(self.snapshot, node)
        room = {
            r: n for r, n in self.nodes[node].allocatable.items() if not r.startswith(volumes.ATTACHMENTS)
        }
        attached: dict[str, str] = {}
        for pod in self.residents(node):
            for resource, amount in pod.requests.items():
                room[resource] = room.get(resource, 0) - amount
            if limits:
                attached |= volumes.attachments(self.snapshot, pod)
        in_use = list(attached.values())
        return room | {resource: limit - in_use.count(resource) for resource, limit in limits.items()}


def places(requests: Amounts, node: str, occupancy: Occupancy) -> int:
    """Returns how many such pods the node has room for."""
    return max(min(occupancy.free(node, name) // amount for name, amount in requests.items()), 0)


def nominated_node(pod: Pod) -> str:
    """The scheduler keeps room there for a pending pod, while it preempts or waits for the rest of a gang."""
    return pod.status.nominated_node_name if pod.pending else ""
