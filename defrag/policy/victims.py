"""Who may move, on what terms, and at what harm."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from msgspec.structs import replace

from defrag import keys
from defrag.cluster.objects import Ref, Resource
from defrag.cluster.pods import Pod
from defrag.policy import stays
from defrag.policy.budgets import Budgets
from defrag.policy.quotas import quota_limits
from defrag.policy.replacement import predict
from defrag.policy.situation import Situation
from defrag.reasons import Reason, Refusal
from defrag.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.workloads.adapter import Controller, Requeue, Successor, is_winding_down
from defrag.workloads.elastic import Workers
from defrag.workloads.registry import KINDS
from planner import Limit


@dataclass(frozen=True, eq=False)
class Terms:
    """On what a pod may move. Siblings that differ only in name, node and age share one of these."""

    replacement: Pod
    limits: tuple[Limit, ...]
    needs_untainted_home: bool
    """A taint would hide its home from its queue, or make its replacement preempt a pod elsewhere."""
    queue_chooses_node: bool
    priority: int


@dataclass(frozen=True, eq=False, slots=True)
class Victim:
    """A pod that may move."""

    pod: Pod
    owner: Controller
    successor: Successor
    terms: Terms
    cost: int
    lost_gpu_minutes: int
    through: Resource | None = None
    """The object that is changed to stop it, if it is not evicted."""
    workers: Workers | None = None
    """The elastic group that gives it up."""

    @property
    def replacement(self) -> Pod:
        """With an identity of its own, to be put on a node."""
        shared = self.terms.replacement
        return replace(
            shared, metadata=replace(shared.metadata, name=self.pod.name, uid=f"new:{self.pod.uid}")
        )


class Judge:
    def __init__(self, situation: Situation) -> None:
        self.situation, self._snapshot = situation, situation.snapshot
        self.budgets = Budgets(situation.snapshot)
        self._verdicts: dict[str, Victim | Refusal] = {}
        self._owners: dict[tuple[str, Ref], Controller | Refusal] = {}
        self._last_of_owner: dict[str, tuple[object, Terms | Refusal]] = {}

    def verdict(self, pod: Pod) -> Victim | Refusal:
        if (verdict := self._verdicts.get(pod.uid)) is None:
            verdict = self._verdicts[pod.uid] = self._judge(pod)
        return verdict

    def for_gang(self, pod: Pod, gang_priority: int) -> Victim | Refusal:
        verdict = self.verdict(pod)
        if isinstance(verdict, Victim) and verdict.terms.priority > gang_priority:
            return Refusal(
                Reason.HIGHER_PRIORITY, f"its priority {verdict.terms.priority} is above the gang's"
            )
        return verdict

    def _judge(self, pod: Pod) -> Victim | Refusal:
        if not pod.live:
            return Refusal(Reason.PODS_TERMINATING, "it is stuck terminating")
        for check in stays.CHECKS:
            if refusal := check(pod, self.situation):
                return refusal
        assert pod.controller is not None
        if (key := (pod.namespace, pod.controller)) not in self._owners:
            self._owners[key] = self._owner(pod)
        if isinstance(owner := self._owners[key], Refusal):
            return owner
        if isinstance(successor := owner.successor(pod, self._snapshot), Refusal):
            return successor
        if successor.only_replica and self.situation.settings.protect_only_replicas:
            return Refusal(Reason.ONLY_REPLICA, f"it is the only replica of {owner.ref}")
        traits = self._traits(pod, successor)
        if (last := self._last_of_owner.get(owner.uid)) is None or last[0] != traits:
            last = self._last_of_owner[owner.uid] = (traits, self._terms(pod, owner, successor))
        if isinstance(terms := last[1], Refusal):
            return terms
        lost = lost_gpu_minutes(pod, self.situation) if successor.loses_work else 0
        return Victim(pod, owner, successor, terms, int(self._snapshot.nearest(pod, keys.COST) or 0), lost)

    def _traits(self, pod: Pod, successor: Successor) -> object:
        """All that `_terms` reads of a pod."""
        volumes = tuple([each for each in pod.spec.volumes if each.binds_to_a_node])
        spec, gang = replace(pod.spec, node_name="", volumes=volumes), self.situation.gang_of.get(pod.uid)
        return spec, pod.labels, pod.metadata.annotations.keys(), pod.requests, gang, successor

    def _terms(self, pod: Pod, owner: Controller, successor: Successor) -> Terms | Refusal:
        replacement = predict(pod, successor.template.metadata, successor.template.spec)
        gang = self.situation.gang_of.get(pod.uid)
        if isinstance(requeue := gang.requeue if gang else None, Refusal):
            return requeue
        if requeue:
            replacement = released(replacement, pod, requeue)
        if isinstance(terms := self.homing(pod, replacement, requeue), Refusal):
            return terms
        # The queue may give one replacement another's home. One at a time, the next wave's replay notices.
        limits = [Limit("pods that a queue places", 1)] if requeue and requeue.one_at_a_time else []
        for limit in self._limits(pod, owner, successor, replacement):
            if isinstance(limit, Refusal):
                return limit
            limits.append(limit)
        return dataclasses.replace(terms, limits=tuple(limits))

    def homing(self, pod: Pod, replacement: Pod, requeue: Requeue | None) -> Terms | Refusal:
        """Can the replacement be sent to a node of our choice, and how? Without any limits."""
        queued = bool(requeue and requeue.chooses_node)
        outranks = self._snapshot.priority(replacement) > self._lowest_priority
        untainted = queued or (outranks and replacement.spec.preemption_policy != "Never")
        refusal = self._refuse_replacement(replacement) or self._refuse_unsteerable(
            pod, replacement, untainted
        )
        if refusal:
            return refusal
        if queued and ignores_our_taint(replacement):
            return Refusal(Reason.UNSTEERABLE, "it tolerates our taint, so its queue could send it back")
        if queued and pod.node in self.situation.always_untainted:
            return Refusal(Reason.UNSTEERABLE, "its node may not be tainted, so its queue could send it back")
        priority = self._snapshot.priority(pod)
        if gang := self.situation.gang_of.get(pod.uid):
            priority = max(priority, self.situation.priority(gang, [pod]))
        return Terms(replacement, (), untainted, queued, priority)

    def _owner(self, pod: Pod) -> Controller | Refusal:
        owner, ref = self._snapshot.owner(pod), pod.controller
        assert ref is not None
        if owner is None and any(ref.is_a(kind.KIND) for kind in KINDS):
            return Refusal(Reason.OWNER_ABSENT, f"its owner, {ref}, is absent")
        if not isinstance(owner, Controller):
            return Refusal(Reason.UNKNOWN_OWNER, f"we do not know whether a {ref.kind} replaces its pods")
        if is_winding_down(owner, self._snapshot):
            return Refusal(Reason.NOT_REPLACED, f"{owner.ref} is winding down, and would not replace it")
        return owner

    def _refuse_replacement(self, replacement: Pod) -> Refusal | None:
        if replacement.node:
            return Refusal(Reason.NODE_SELECTOR, f"its owner's template names node {replacement.node}")
        if gates := replacement.spec.scheduling_gates:
            return Refusal(Reason.GATED, f"scheduling gate {gates[0].name} would hold its replacement")
        return self.situation.fit.refuse_unmodelled(replacement)

    def _refuse_unsteerable(self, pod: Pod, replacement: Pod, untainted: bool) -> Refusal | None:
        fenced = self.situation.fenced and scheduler_of(replacement).retries_refused_binding
        if ignores_our_taint(pod) or ignores_our_taint(replacement):
            if not fenced:
                return Refusal(Reason.UNSTEERABLE, "it tolerates our taint, and no fence holds it back")
            if not may_bind(replacement):
                return Refusal(Reason.UNSTEERABLE, "it tolerates our taint, and we may not bind it")
        if untainted and not fenced:
            return Refusal(Reason.UNSTEERABLE, "its new home may not be tainted, and no fence could hold it")
        return None

    def _limits(
        self, pod: Pod, owner: Controller, successor: Successor, new: Pod
    ) -> Iterator[Limit | Refusal]:
        yield from quota_limits(self._snapshot, pod, new)
        if successor.retries is not None:
            yield Limit(f"retries of {owner.ref}", successor.retries, per_wave=False)
        if cap := self.situation.settings.max_per_owner:
            yield Limit(f"pods of {owner.ref}", cap)
        if (gang := self.situation.gang_of.get(pod.uid)) and gang.size > 1:
            yield Limit(f"members of {gang.ref}", gang.spare)
        # Last, because a closed budget is the one refusal that a running migration waits out.
        yield from self.budgets.limits(pod)

    @cached_property
    def _lowest_priority(self) -> int:
        return min(map(self._snapshot.priority, self.situation.actual.pods()))


def lost_gpu_minutes(pod: Pod, situation: Situation) -> int:
    """If it has no checkpoint."""
    minutes = max(situation.snapshot.now - pod.started, timedelta()) // timedelta(minutes=1)
    return minutes * max(situation.gpus(pod), 1)


def released(replacement: Pod, victim: Pod, requeue: Requeue) -> Pod:
    gates = replacement.spec.scheduling_gates
    return replacement.with_spec(
        node_selector=dict(requeue.node_selector),
        tolerations=victim.spec.tolerations,
        scheduling_gates=tuple(gate for gate in gates if not gate.name.startswith(requeue.gate_prefix)),
    )
