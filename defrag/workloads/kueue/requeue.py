"""Predicts whether Kueue would admit a running Workload again, to the flavors that it has now."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from defrag.kube.quantities import Amounts, amounts
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Requeue
from defrag.workloads.kueue.objects import (
    GROUP,
    ClusterQueue,
    Flavor,
    LocalQueue,
    PodSet,
    ResourceGroup,
    Topology,
    Workload,
)
from defrag.workloads.kueue.queues import Queues, suits
from defrag.workloads.kueue.quota import Quotas

_TRY_NEXT = "TryNextFlavor"
_Extra = Counter[tuple[str, str]]
"""This is a change to a queue's use, by flavor and resource."""


@dataclass(frozen=True)
class _Charge:
    """One pod set takes this much from one flavor. Kueue chooses a flavor for each charge."""

    pod_set: PodSet
    flavor: str
    usage: Amounts


class Readmissions:
    def __init__(self, snapshot: Snapshot, queues: Queues) -> None:
        self._snapshot, self._queues, self._quotas = snapshot, queues, Quotas(snapshot)

    def of(self, workload: Workload) -> Requeue | Refusal:
        if not (queue := self._queues.cluster_queue(workload)):
            return Refusal(Reason.QUOTA, "its ClusterQueue is absent")
        refusal = (
            _refuse_checks(workload, queue)
            or self._refuse_closed(workload, queue)
            or self._queues.refuse_overtaken(queue, self._quotas.sharers(queue))
            or self._refuse_charges(list(_charges(workload)), queue)
        )
        return refusal or self._requeue(workload, queue)

    def _requeue(self, workload: Workload, queue: ClusterQueue) -> Requeue:
        selector: dict[str, str] = {}
        for flavor in filter(None, (self._snapshot.get(Flavor, name) for name in workload.flavors)):
            selector |= flavor.spec.node_labels
        for pod_set in workload.spec.pod_sets:
            selector |= pod_set.template.spec.node_selector
        has_choice = any(len(group.flavors) > 1 for group in queue.spec.resource_groups)
        placed = workload.placed_by_topology
        return Requeue(selector, GROUP, chooses_node=placed, one_at_a_time=placed or has_choice)

    def _refuse_closed(self, workload: Workload, queue: ClusterQueue) -> Refusal | None:
        local = self._snapshot.get(LocalQueue, workload.spec.queue_name, workload.namespace)
        if not local:
            return Refusal(Reason.QUOTA, "its LocalQueue is absent")
        if local.spec.cluster_queue != queue.name:
            return Refusal(Reason.QUOTA, f"{local.ref} now leads to another ClusterQueue")
        for each in (local, queue):
            inactive = each.deleting or each.status.condition("Active").status == "False"
            if inactive or each.spec.stop_policy != "None":
                return Refusal(Reason.QUOTA, f"{each.ref} is stopped, and would not admit its replacement")
        selector = queue.spec.namespace_selector
        if not (selector and selector.matches(self._snapshot.namespace_labels(workload.namespace))):
            return Refusal(Reason.QUOTA, f"{queue.ref} no longer takes Workloads from its namespace")
        return None

    def _refuse_charges(self, charges: Sequence[_Charge], queue: ClusterQueue) -> Refusal | None:
        """Gives the Workload's quota back, and then charges it again, one pod set after another."""
        extra = _Extra()
        for charge in charges:
            extra.subtract(_in_flavor(charge.usage, charge.flavor))
        for key in extra:
            extra[key] = max(extra[key], -queue.reserved(*key))  # The queue's status may lag.
        for charge in charges:
            if refusal := self._refuse_charge(charge, queue, extra):
                return refusal
            extra.update(_in_flavor(charge.usage, charge.flavor))
        return None

    def _refuse_charge(self, charge: _Charge, queue: ClusterQueue, extra: _Extra) -> Refusal | None:
        group = next((each for each in queue.spec.resource_groups if _covers(each, charge.usage)), None)
        listed = [each.name for each in group.flavors] if group else []
        offered = [name for name in listed if self._is_offered(name, charge.pod_set, queue)]
        if charge.flavor not in offered:
            return Refusal(Reason.QUOTA, f"{queue.ref} no longer offers it flavor {charge.flavor}")

        def fits(flavor: str) -> bool:
            usage = charge.usage.items()
            return all(self._quotas.fits(queue, flavor, r, extra[flavor, r] + n) for r, n in usage)

        def borrows(flavor: str) -> bool:
            balances = {r: self._quotas.balance(queue, flavor, r) for r in charge.usage}
            return any(b.used + extra[flavor, r] + charge.usage[r] > b.quota for r, b in balances.items())

        if not fits(charge.flavor):
            detail = f"{queue.ref} is over its quota in flavor {charge.flavor}, and would not admit it again"
            return Refusal(Reason.QUOTA, detail)
        policy, position = queue.spec.flavor_fungibility, offered.index(charge.flavor)
        avoids_borrowing, preempts = policy.when_can_borrow == _TRY_NEXT, policy.when_can_preempt != _TRY_NEXT
        if avoids_borrowing and borrows(charge.flavor):
            # Kueue then weighs all flavors, and may prefer one that borrows from a nearer cohort.
            preempts = preempts or policy.preference == "PreemptionOverBorrowing"
            rivals = [name for name in offered if name != charge.flavor and (fits(name) or preempts)]
        else:
            rivals = [
                name
                for name in offered[:position]
                if (fits(name) or preempts) and not (avoids_borrowing and fits(name) and borrows(name))
            ]
        if rivals:
            detail = f"Kueue could admit it again to flavor {rivals[0]}, instead of {charge.flavor}"
            return Refusal(Reason.QUEUE_PLACED, detail)
        return None

    def _is_offered(self, name: str, pod_set: PodSet, queue: ClusterQueue) -> bool:
        """True if the flavor would take the pod set, given the quota."""
        if not (flavor := self._snapshot.get(Flavor, name)):
            return False
        request = pod_set.topology_request
        topology = self._snapshot.get(Topology, flavor.spec.topology_name)
        if topology and request.required and request.required not in topology.spec.labels:
            return False
        # A queue whose flavors all have a topology places every Workload by it.
        listed = (each.name for group in queue.spec.resource_groups for each in group.flavors)
        implied = all((each := self._snapshot.get(Flavor, n)) and each.spec.topology_name for n in listed)
        if bool(flavor.spec.topology_name) != (request.is_made or implied):
            return False
        return suits(pod_set.template.pod("", ""), flavor)


def _refuse_checks(workload: Workload, queue: ClusterQueue) -> Refusal | None:
    """A check may take any time, say no, or send the pods to nodes of its own."""
    rules = queue.spec.admission_checks_strategy.admission_checks
    applies = any(not rule.on_flavors or set(rule.on_flavors) & set(workload.flavors) for rule in rules)
    if applies or queue.spec.admission_checks or workload.status.admission_checks:
        return Refusal(Reason.QUEUE_PLACED, "it would have to pass Kueue's admission checks again")
    return None


def _charges(workload: Workload) -> Iterator[_Charge]:
    pod_sets = {each.name: each for each in workload.spec.pod_sets}
    for assignment in workload.assignments:
        pod_set = pod_sets.get(assignment.name, PodSet())
        asked = {r: n * pod_set.count for r, n in pod_set.template.pod("", "").requests.items()}
        # Kueue's own figures come first, since it can be set to rename and to ignore resources.
        usage = amounts(assignment.resource_usage) or asked
        for flavor in dict.fromkeys(assignment.flavors.values()):
            own = {r: usage.get(r, 0) for r, name in assignment.flavors.items() if name == flavor}
            yield _Charge(pod_set, flavor, own)


def _covers(group: ResourceGroup, usage: Amounts) -> bool:
    return usage.keys() <= set(group.covered_resources)


def _in_flavor(usage: Amounts, flavor: str) -> dict[tuple[str, str], int]:
    return {(flavor, resource): amount for resource, amount in usage.items()}
