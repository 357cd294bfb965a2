"""Says whether a Deployment's pod and its replacement can run side by side, as a surge needs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from defrag.disruption.candidate import Terms
from defrag.disruption.quotas import surge_limits
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.scheduling.neighbours import AffinityKind
from defrag.state.context import Context
from defrag.workloads.apps import Deployment
from planner import Limit


class Overlap:
    def __init__(self, context: Context) -> None:
        self._context, self._snapshot = context, context.snapshot

    def limits(self, pod: Pod, deployment: Deployment, terms: Terms) -> Iterator[Limit | Refusal]:
        for obstacle in self._obstacles(pod, deployment, terms):
            yield Refusal(Reason.NO_SURGE, obstacle)
        yield Limit(f"extra pods of {deployment.ref}", deployment.max_surge)
        yield from surge_limits(self._snapshot, terms.replacement, self._detached.get(pod.namespace, ()))

    def _obstacles(self, pod: Pod, deployment: Deployment, terms: Terms) -> Iterator[str]:
        if not deployment.max_surge:
            yield f"the strategy of {deployment.ref} allows no extra pod"
        if len(pod.metadata.owner_references) > 1:
            yield "it has a second owner"
        if refused := self._context.rate_limits.no_surge.get(pod.namespace):
            yield refused.detail
        if (gang := self._context.state.gang_of.get(pod.uid)) and gang.size > 1:
            yield f"a second copy would have to be admitted to {gang.ref}"
        elif gang and gang.requeue:
            yield "its queue would have to admit a second copy"
        for rule in self._context.fit.neighbours.constraints(terms.replacement):
            if not rule.selector.includes(pod, self._snapshot):
                continue
            if rule.refusal.reason is Reason.VOLUME_IN_USE:
                yield "it has a volume that only one node or pod may mount"
            elif rule.kind is AffinityKind.APART and rule.domains.span_nodes:
                yield "its anti-affinity would keep a second copy away"
            elif rule.kind is not AffinityKind.APART and not terms.is_steered:
                yield "its scheduler would count it in the spread or affinity of a second copy"

    @cached_property
    def _detached(self) -> Mapping[str, Sequence[Pod]]:
        """They are filed under their namespace."""
        found = defaultdict(list)
        for pod in self._snapshot.all(Pod):
            if pod.detached_by and not pod.finished:
                found[pod.namespace].append(pod)
        return found
