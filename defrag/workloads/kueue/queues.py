"""Tells a Workload that waits for room from one that waits for quota."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from defrag.kube.pods import Pod
from defrag.kube.quantities import amount
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import QuotaLeft
from defrag.workloads.kueue.objects import ClusterQueue, Flavor, FlavorQuotas, LocalQueue, Workload

# The condition's reason is the same for quota and for topology, so only its message tells them apart.
_NO_FIT = re.compile(r'topology "([^"]*)" (?:allows to fit only|doesn\'t allow to fit)')
_NO_QUOTA = re.compile(r"insufficient (?:unused )?quota for (?P<resource>\S+) in flavor ([^\s,;]+)")
_QUOTA_IN_USE = "insufficient unused quota"
_PREEMPTING = "Pending the preemption"
PHRASES = (_NO_FIT.pattern, _NO_QUOTA.pattern, _QUOTA_IN_USE, _PREEMPTING)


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

    def refuse_leaving(self, workload: Workload) -> Refusal | None:
        ref, owner = workload.controller, self._snapshot.owner(workload)
        if not workload.spec.active or (workload.status.admission and workload.status.holds("Evicted")):
            return Refusal(Reason.GATED, "its Workload is deactivated or evicted")
        if any(each.deleting for each in self._snapshot.lineage(workload)):
            return Refusal(Reason.NOT_REPLACED, "it is being deleted")
        # Only where others of that kind are there: a file may leave out all of them.
        if ref and not owner and self._snapshot.has_any(ref):
            return Refusal(Reason.OWNER_ABSENT, f"{ref} is absent")
        return None

    def refuse_waiting(self, workload: Workload) -> Refusal | None:
        """Returns why Kueue would not admit it even if its nodes had room."""
        message, queue = _message(workload), self.cluster_queue(workload)
        local = self._snapshot.get(LocalQueue, workload.spec.queue_name, workload.namespace)
        if refusal := self.refuse_leaving(workload):
            return refusal
        if (retry := workload.status.requeue_state.requeue_at) and retry > self._snapshot.now:
            return Refusal(Reason.GATED, f"Kueue will not try it again before {retry:%Y-%m-%d %H:%M %Z}")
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

    def flavors(
        self, workload: Workload, pods: Sequence[Pod], by_topology: bool
    ) -> list[tuple[Flavor, QuotaLeft]]:
        """Returns the flavors that would take these pods, with the quota that is left in each."""
        if not (queue := self.cluster_queue(workload)):
            return []
        exhausted = {flavor for _, flavor in _NO_QUOTA.findall(_message(workload))}
        wanted = {r for pod in pods for r in pod.requests}
        return [
            (flavor, _quota_left(queue, quotas))
            for group in queue.spec.resource_groups
            if wanted.intersection(group.covered_resources)
            for quotas in group.flavors
            if (flavor := self._snapshot.get(Flavor, quotas.name))
            and (flavor.spec.topology_name or not by_topology)
            and flavor.name not in exhausted
            and all(suits(pod, flavor) for pod in pods)
        ]

    def refuse_overtaken(self, queue: ClusterQueue, sharers: Sequence[ClusterQueue]) -> Refusal | None:
        """A replacement joins the back of the queue, and may never get the quota that its victim gave up."""
        for sharer in sharers:
            for other in self._lines.get(sharer.name, ()):
                if (queue.strict and sharer is queue) or _QUOTA_IN_USE in _message(other):
                    return Refusal(Reason.QUOTA, f"its replacement would queue behind {other.ref}")
        return None

    @cached_property
    def _lines(self) -> Mapping[str, list[Workload]]:
        """Maps each ClusterQueue to its waiting Workloads, in Kueue's order."""
        lines: dict[str, list[Workload]] = {}
        waiting = (
            w for w in self._snapshot.all(Workload) if w.spec.active and not (w.over or w.status.admission)
        )
        for workload in sorted(waiting, key=lambda each: (-(each.spec.priority or 0), each.created)):
            if queue := self.cluster_queue(workload):
                lines.setdefault(queue.name, []).append(workload)
        return lines


def suits(pod: Pod, flavor: Flavor) -> bool:
    """True if the pod's rules allow the flavor. Kueue ignores those about labels that the flavor lacks."""
    admitted = pod.with_spec(tolerations=(*pod.spec.tolerations, *flavor.spec.tolerations))
    taints = (each for each in flavor.spec.node_taints if each.effect != "PreferNoSchedule")
    labels, affinity = flavor.spec.node_labels, pod.spec.affinity.node_affinity.required
    terms = [
        all(rule.matches(labels) for rule in term.match_expressions if rule.key in labels)
        for term in (affinity.node_selector_terms if affinity else ())
    ]
    return (
        all(map(admitted.tolerates, taints))
        and all(pod.spec.node_selector.get(key, value) == value for key, value in labels.items())
        and (not terms or any(terms))
    )


def _quota_left(queue: ClusterQueue, quotas: FlavorQuotas) -> QuotaLeft:
    left = {
        each.name: amount(each.name, (each.nominal_quota or 0) + (each.borrowing_limit or 0))
        - queue.reserved(quotas.name, each.name)
        for each in quotas.resources
        # What a cohort can lend is Kueue's to decide.
        if not (queue.cohort and each.borrowing_limit is None)
    }
    return QuotaLeft(f"flavor {quotas.name} of queue {queue.name}", left)
