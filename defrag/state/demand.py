"""Finds who waits for GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import ClassVar

import msgspec

from defrag.errors import InputError
from defrag.kube.objects import Ref, key
from defrag.kube.pods import Pod
from defrag.scheduling import sharing
from defrag.scheduling.dra.drivers import UNKNOWN_CLAIM
from defrag.scheduling.occupancy import Occupancy, nominated_node
from defrag.scheduling.schedulers import scheduler_of
from defrag.scheduling.volumes import noting_unbound
from defrag.state.cluster_state import ClusterState, keep_promises
from defrag.workloads import elastic_quotas
from defrag.workloads.adapter import Gang
from defrag.workloads.batch import Job


@dataclass(frozen=True, eq=False)
class Demand:
    """A gang, or a pod that waits alone, needs nodes for these pods."""

    key: str
    """Finds it again in a later snapshot."""
    gang: Gang
    pods: tuple[Pod, ...]
    device: str
    priority: int
    missing: int = 0
    only_choice: bool = True
    """It is False if other pods of the gang, which might need less, would do. Then nothing is proven."""

    @property
    def lone_owner(self) -> Ref | None:
        """If this controller of a pod that waits alone makes the pod anew, the new one inherits the slot."""
        owner = self.pods[0].controller
        return (
            msgspec.structs.replace(owner, namespace=self.pods[0].namespace) if owner and self.alone else None
        )

    @property
    def identity(self) -> str:
        """It stays the same when the gang is submitted again, or its lone pod is made anew."""
        return str(self.gang.ref if self.gang.ref.kind != "Pod" else self.lone_owner or self.gang.ref)

    @property
    def alone(self) -> bool:
        return self.key == self.pods[0].uid

    @property
    def since(self) -> datetime:
        return max(self.gang.since, *(pod.created for pod in self.pods))

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.gang.members if pod.node and pod.live]

    @property
    def gpus(self) -> int:
        return sum(pod.requests.get(self.device, 0) for pod in self.pods)

    @property
    def is_fractional(self) -> bool:
        return any(map(sharing.fraction_of, self.pods))

    @property
    def wants(self) -> str:
        if self.device == UNKNOWN_CLAIM:
            return "the devices of a claim"
        return "a fraction of a GPU" if self.is_fractional else f"{self.gpus} {self.device}"

    @property
    def has_scheduler(self) -> bool:
        return any(
            scheduler_of(pod).known or pod.status.condition("PodScheduled").status for pod in self.pods
        )

    def lift_from(self, occupancy: Occupancy) -> None:
        """Frees the room that promises and nominations keep for it, since that is not in its own way."""
        for pod in (*(promise.pod for promise in self.gang.promises), *filter(nominated_node, self.pods)):
            occupancy.remove(pod)

    def put_back(self, occupancy: Occupancy) -> None:
        """Undoes `lift_from`."""
        for pod in self.pods:
            occupancy.add(pod, nominated_node(pod))
        keep_promises(self.gang, occupancy)

    def is_called(self, name: str) -> bool:
        return name == key(self.gang.ref.namespace, self.gang.ref.name) or any(
            p.key == name for p in self.pods
        )


@dataclass(frozen=True, eq=False)
class Headroom(Demand):
    """Slots that are to be kept free have a virtual pod each. They do not wait, and nobody starts in them."""

    KIND: ClassVar = "Headroom"
    """Plans and records call it by this kind."""

    missing_gpus: int = 0
    """So many of its GPUs are in slots that are not free yet."""


def find_demands(state: ClusterState) -> list[Demand]:
    """Returns them by priority, and then by age."""
    found = [demand for gang in state.gangs for demand in _demands_in(gang, state)]
    for pod in state.snapshot.all(Pod):
        if pod.pending and pod.uid not in state.gang_of:
            owner = state.snapshot.owner(pod)
            found += _alone(pod, Gang(owner.ref if isinstance(owner, Job) else pod.ref, 1, (pod,)), state)
    return sorted(found, key=lambda demand: (-demand.priority, demand.since))


def select(state: ClusterState, name: str | None) -> list[Demand]:
    """Returns all that wait, or the gang with this NS/NAME, or the gang of the pod with it."""
    found = [demand for demand in find_demands(state) if name is None or demand.is_called(name)]
    if name is not None and not found:
        known = any(name in objects for objects in state.snapshot.objects.values())
        if not known and all(name != key(gang.ref.namespace, gang.ref.name) for gang in state.gangs):
            raise InputError(f"there is no gang, job or pod called {name}")
    return found


def _demands_in(gang: Gang, state: ClusterState) -> Iterator[Demand]:
    # The gated pods of a queued gang are among its unborn, as the queue will release them.
    pending, needed = [pod for pod in gang.members if pod.pending and not gang.queued], gang.still_needed
    if needed <= 0 or (gang.size == 1 and not gang.not_created):
        for pod in pending:
            yield from _alone(pod, replace(gang, size=1), state)
        return
    by_need = sorted(
        (*pending, *gang.not_created),
        key=lambda pod: (pod.uid not in gang.essential, state.gpus(pod), _size(pod), not nominated_node(pod)),
    )
    pods, surplus = tuple(by_need[:needed]), by_need[needed:]
    if pods and (device := state.device(*pods, *gang.members) or _fraction(pods)):
        optional = {_needs(pod): pod for pod in pods if pod.uid not in gang.essential}.values()
        others = {_needs(pod): pod for pod in surplus}.values()
        only_choice = all(_asks_no_more(pod, other) for pod in optional for other in others)
        priority = state.priority(gang, pods)
        pods = tuple(_noted(pod, state) for pod in state.devices.counted_together(pods))
        yield Demand(
            gang.key,
            _with_holds(gang, pods, state),
            pods,
            device,
            priority,
            needed - len(pods),
            only_choice,
        )


def _size(pod: Pod) -> tuple[int, int]:
    return pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def _needs(pod: Pod) -> str:
    return repr((pod.requests, _rules(pod)))


def _rules(pod: Pod) -> object:
    spec = pod.spec
    return (
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
        [*pod.claims()],
        spec.resource_claims,
    )


def _asks_no_more(pod: Pod, other: Pod) -> bool:
    smaller = all(amount <= other.requests.get(name, 0) for name, amount in pod.requests.items())
    return smaller and _rules(pod) == _rules(other)


def _alone(pod: Pod, gang: Gang, state: ClusterState) -> Iterator[Demand]:
    if device := state.device(pod) or _fraction([pod]):
        pods = (_noted(pod, state),)
        yield Demand(pod.uid, _with_holds(gang, pods, state), pods, device, state.priority(gang, pods))


def _fraction(pods: Sequence[Pod]) -> str | None:
    return next(filter(None, map(sharing.fraction_of, pods)), None)


def _noted(pod: Pod, state: ClusterState) -> Pod:
    return state.fit.shared.noting_wait(noting_unbound(state.snapshot, pod))


def _with_holds(gang: Gang, pods: Sequence[Pod], state: ClusterState) -> Gang:
    """Nothing searches, asks for nodes or gives way for a gang that is held."""
    for pod in pods:
        if refusal := sharing.refuse_pod(pod):
            return replace(gang, hold=refusal.about(f"pod {pod.key}"))
    return elastic_quotas.charged(gang, pods, state.snapshot)
