"""Who waits for GPUs, and whether it is room that they wait for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import msgspec

from defrag.disruption import scope
from defrag.disruption.quotas import refuse_over_quota
from defrag.errors import InputError
from defrag.kube.objects import Ref, key
from defrag.kube.pods import Pod
from defrag.planning import scale_ups
from defrag.reasons import Reason, Refusal
from defrag.scheduling.schedulers import scheduler_of
from defrag.settings import spoken
from defrag.state.context import Context
from defrag.workloads.adapter import MAX_GANG, Gang, is_winding_down
from defrag.workloads.batch import INDEX, Job
from defrag.workloads.registry import KINDS

HEADROOM = "Headroom"
"""The kind of the gang that stands for the slots to keep free."""
_FRAMEWORKS = [kind for kind in KINDS if kind.KIND.optional]


@dataclass(frozen=True, eq=False)
class Demand:
    """A gang, or a pod that waits alone, and the pods that it needs nodes for."""

    key: str
    """Finds it again in a later snapshot."""
    gang: Gang
    pods: tuple[Pod, ...]
    device: str
    priority: int
    missing: int = 0
    only_choice: bool = True
    """False when other pods of the gang would do instead, and might need less: then nothing is proven."""
    gpus_in_hand: int = 0
    """So many of the GPUs of headroom are in slots that are free already."""

    @property
    def lone_owner(self) -> Ref | None:
        """The controller of a pod that waits alone. Should it make the pod anew, the new one inherits."""
        owner = self.pods[0].controller
        return (
            msgspec.structs.replace(owner, namespace=self.pods[0].namespace) if owner and self.alone else None
        )

    @property
    def identity(self) -> str:
        """Stays the same when it is submitted again, or its lone pod is made anew."""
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
    def has_scheduler(self) -> bool:
        return any(
            scheduler_of(pod).known or pod.status.condition("PodScheduled").status for pod in self.pods
        )

    def is_called(self, name: str) -> bool:
        return name == key(self.gang.ref.namespace, self.gang.ref.name) or any(
            p.key == name for p in self.pods
        )


def find_demands(context: Context) -> list[Demand]:
    """By priority, then by age."""
    found = [demand for gang in context.gangs for demand in _waiting_in(gang, context)]
    for pod in context.snapshot.all(Pod):
        if pod.pending and pod.uid not in context.gang_of:
            owner = context.snapshot.owner(pod)
            found += _alone(pod, Gang(owner.ref if isinstance(owner, Job) else pod.ref, 1, (pod,)), context)
    return sorted(found, key=lambda demand: (-demand.priority, demand.since))


def select(context: Context, name: str | None) -> list[Demand]:
    """All that wait, or the gang with this NS/NAME, or the gang of the pod with it."""
    found = [demand for demand in find_demands(context) if name is None or demand.is_called(name)]
    if name is not None and not found:
        known = any(name in objects for objects in context.snapshot.objects.values())
        if not known and all(name != key(gang.ref.namespace, gang.ref.name) for gang in context.gangs):
            raise InputError(f"there is no gang, job or pod called {name}")
    return found


def _waiting_in(gang: Gang, context: Context) -> Iterator[Demand]:
    # The gated pods of a queued gang are among its unborn, as the queue will release them.
    pending, needed = [pod for pod in gang.members if pod.pending and not gang.queued], gang.still_needed
    if needed <= 0 or (gang.size == 1 and not gang.not_created):
        for pod in pending:
            yield from _alone(pod, replace(gang, size=1), context)
        return
    by_need = sorted(
        (*pending, *gang.not_created),
        key=lambda pod: (pod.uid not in gang.essential, context.gpus(pod), _size(pod)),
    )
    pods, surplus = tuple(by_need[:needed]), by_need[needed:]
    if pods and (device := context.device(*pods, *gang.members)):
        optional = {_demands(pod): pod for pod in pods if pod.uid not in gang.essential}.values()
        others = {_demands(pod): pod for pod in surplus}.values()
        only_choice = all(_asks_no_more(pod, other) for pod in optional for other in others)
        priority = context.priority(gang, pods)
        yield Demand(gang.key, gang, pods, device, priority, needed - len(pods), only_choice)


def _size(pod: Pod) -> tuple[int, int]:
    return pod.requests.get("cpu", 0), pod.requests.get("memory", 0)


def _demands(pod: Pod) -> str:
    return repr((pod.requests, _rules(pod)))


def _rules(pod: Pod) -> object:
    spec = pod.spec
    return (
        spec.node_selector,
        spec.affinity,
        spec.tolerations,
        spec.topology_spread_constraints,
        [*pod.claims()],
    )


def _asks_no_more(pod: Pod, other: Pod) -> bool:
    smaller = all(amount <= other.requests.get(name, 0) for name, amount in pod.requests.items())
    return smaller and _rules(pod) == _rules(other)


def _alone(pod: Pod, gang: Gang, context: Context) -> Iterator[Demand]:
    if device := context.device(pod):
        yield Demand(pod.uid, gang, (pod,), device, context.priority(gang, [pod]))


def refuse_brief(demand: Demand, context: Context) -> Refusal | None:
    waited, patience = context.snapshot.now - demand.since, context.settings.min_pending
    if patience and waited < patience:
        return Refusal(Reason.PENDING_BRIEFLY, f"it has waited {spoken(waited)} of {spoken(patience)}")
    return None


def refuse_held(demand: Demand, context: Context) -> Refusal | None:
    """Why making room would not start it, or is not needed."""
    if demand.gang.ref.kind == HEADROOM:
        return scale_ups.refuse_growing_headroom(context)
    return _refuse_unready(demand, context) or scale_ups.refuse_growing(
        demand.key, demand.gang, demand.pods, context
    )


def _refuse_unready(demand: Demand, context: Context) -> Refusal | None:
    if refusal := scope.refuse_member(demand.pods[0], context):
        return refusal
    if demand.gang.size > MAX_GANG:
        return Refusal(Reason.BAD_GANG, f"it has more than the limit of {MAX_GANG:,} pods")
    if demand.gang.hold:
        return demand.gang.hold
    if demand.missing:
        size = demand.gang.size
        return Refusal(Reason.MISSING_MEMBERS, f"only {size - demand.missing} of its {size} pods exist")
    for pod in demand.pods:
        if refusal := _refuse_pod(pod, context):
            return refusal.about(f"pod {pod.key}")
    existing = {pod.name for pod in demand.gang.members}
    # A Reservation, which has no namespace, makes no pod for a quota to refuse.
    not_created = [pod for pod in demand.pods if pod.name not in existing and demand.gang.ref.namespace]
    if refusal := refuse_over_quota(context.snapshot, not_created):
        return refusal
    if not demand.has_scheduler:
        name = demand.pods[0].spec.scheduler_name
        return Refusal(Reason.NO_SCHEDULER, f"scheduler {name} has not looked at it; is it running?")
    return None


def _refuse_pod(pod: Pod, context: Context) -> Refusal | None:
    if gates := pod.spec.scheduling_gates:
        return Refusal(Reason.GATED, f"scheduling gate {gates[0].name} holds it")
    if node := pod.status.nominated_node_name:
        return Refusal(Reason.PREEMPTING, f"the scheduler is making room for it on {node}")
    owner, ref = context.snapshot.owner(pod), pod.controller
    if (
        ref
        and not owner
        and (INDEX in pod.metadata.annotations or any(ref.is_a(k.KIND) for k in _FRAMEWORKS))
    ):
        return Refusal(Reason.OWNER_ABSENT, f"{ref} is absent, so the size of its gang is unknown")
    if owner and is_winding_down(owner, context.snapshot):
        return Refusal(Reason.NOT_REPLACED, f"{owner.ref} is winding down, and no longer wants it")
    return context.fit.refuse_unmodelled(pod)
