"""Tells a Workload that waits for room from one that waits for quota."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from defrag.cluster.pods import Pod
from defrag.cluster.quantities import amount
from defrag.cluster.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.kueue.objects import ClusterQueue, Flavor, FlavorQuotas, LocalQueue, Workload

# The condition's reason is the same for quota and for topology, so only its message tells them apart.
_NO_FIT = re.compile(r'topology "([^"]*)" (?:allows to fit only|doesn\'t allow to fit)')
_NO_QUOTA = re.compile(r"insufficient (?:unused )?quota for \S+ in flavor ([^\s,;]+)")
_QUOTA_IN_USE = "insufficient unused quota"
_PREEMPTING = "Pending the preemption"


def _message(workload: Workload) -> str:
    return workload.status.condition("QuotaReserved").message


class Queues:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def cluster_queue(self, workload: Workload) -> ClusterQueue | None:
        if admission := workload.status.admission:
            return self._snapshot.get(ClusterQueue, admission.cluster_queue)
        local = self._snapshot.get(LocalQueue, workload.spec.queue_name, workload.namespace)
        return self._snapshot.get(ClusterQueue, local.spec.cluster_queue) if local else None

    def refuse_waiting(self, workload: Workload) -> Refusal | None:
        """Why Kueue would not admit it even if its nodes had room."""
        message, queue = _message(workload), self.cluster_queue(workload)
        local = self._snapshot.get(LocalQueue, workload.spec.queue_name, workload.namespace)
        if not workload.spec.active:
            return Refusal(Reason.GATED, "its Workload is deactivated")
        if any(each and each.spec.stop_policy != "None" for each in (local, queue)):
            return Refusal(Reason.GATED, "its queue is stopped")
        if _PREEMPTING in message:
            return Refusal(Reason.PREEMPTING, "Kueue is already making room for it")
        if not _NO_FIT.search(message):
            return Refusal(
                Reason.QUOTA, f"Kueue says: {message}" if message else "Kueue has not considered it"
            )
        if queue and queue.strict and (head := self._lines[queue.name][0]) is not workload:
            return Refusal(Reason.QUOTA, f"{head.ref} is ahead of it in the strict queue {queue.name}")
        return None

    def flavors(self, workload: Workload, pods: Sequence[Pod]) -> list[Flavor] | None:
        """Those in which these pods have quota and lack only room. None when its queue is absent."""
        if not (queue := self.cluster_queue(workload)):
            return None
        message, needs = _message(workload), sum((Counter(pod.requests) for pod in pods), Counter[str]())
        return [
            flavor
            for group in queue.spec.resource_groups
            if needs.keys() & set(group.covered_resources)
            for quotas in group.flavors
            if (flavor := self._snapshot.get(Flavor, quotas.name))
            and flavor.spec.topology_name
            and flavor.name not in _NO_QUOTA.findall(message)
            and all(_tolerates(pod, flavor) for pod in pods)
            # Kueue does not look at a waiting Workload again when others use up the quota.
            and _has_quota(queue, quotas, needs)
        ]

    def refuse_requeue(self, workload: Workload) -> Refusal | None:
        """A replacement joins the back of the queue, and may never get the quota that its victim gave up."""
        if not (queue := self.cluster_queue(workload)):
            return Refusal(Reason.QUOTA, "its ClusterQueue is absent")
        if queue.spec.stop_policy != "None":
            return Refusal(
                Reason.QUOTA, f"queue {queue.name} is stopped, and would not admit its replacement"
            )
        sharers = [
            q.name for q in self._snapshot.all(ClusterQueue) if queue.cohort and q.cohort == queue.cohort
        ]
        for name in sharers or [queue.name]:
            for other in self._lines.get(name, ()):
                if (queue.strict and name == queue.name) or _QUOTA_IN_USE in _message(other):
                    return Refusal(Reason.QUOTA, f"its replacement would queue behind {other.ref}")
        return None

    @cached_property
    def _lines(self) -> Mapping[str, list[Workload]]:
        """The waiting Workloads of each ClusterQueue, in Kueue's order."""
        lines: dict[str, list[Workload]] = {}
        waiting = (
            w for w in self._snapshot.all(Workload) if w.spec.active and not (w.over or w.status.admission)
        )
        for workload in sorted(waiting, key=lambda each: (-(each.spec.priority or 0), each.created)):
            if queue := self.cluster_queue(workload):
                lines.setdefault(queue.name, []).append(workload)
        return lines


def _tolerates(pod: Pod, flavor: Flavor) -> bool:
    admitted = pod.with_spec(tolerations=(*pod.spec.tolerations, *flavor.spec.tolerations))
    return all(
        admitted.tolerates(each) for each in flavor.spec.node_taints if each.effect != "PreferNoSchedule"
    )


def _has_quota(queue: ClusterQueue, quotas: FlavorQuotas, needs: Mapping[str, int]) -> bool:
    reserved = (each for each in queue.status.flavors_reservation if each.name == quotas.name)
    used = {resource.name: resource.total or 0 for each in reserved for resource in each.resources}
    for quota in quotas.resources:
        if queue.cohort and quota.borrowing_limit is None:
            continue  # What the cohort can lend is Kueue's to judge.
        left = (quota.nominal_quota or 0) + (quota.borrowing_limit or 0) - used.get(quota.name, 0)
        if needs.get(quota.name, 0) > max(amount(quota.name, left), 0):
            return False
    return True
