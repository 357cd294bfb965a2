"""Decides which pods may move, on what terms, and at what harm."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from msgspec.structs import replace

from defrag.disruption import checks, marks
from defrag.disruption.availability import Availability, Dip
from defrag.disruption.budgets import Budgets
from defrag.disruption.candidate import Candidate, Terms
from defrag.disruption.homes import Homes
from defrag.disruption.kinds import Eviction, Surge
from defrag.disruption.loss import NO_WORK, UnsavedWork, unsaved_work
from defrag.disruption.overlap import Overlap
from defrag.disruption.quotas import quota_limits
from defrag.disruption.replacement import predict, refuse_creation
from defrag.kube.objects import Ref
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.scheduling.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.state.context import Context
from defrag.workloads.adapter import Controller, Requeue, Successor, is_winding_down
from defrag.workloads.apps import deployment_of
from defrag.workloads.owners import refuse_unseen
from defrag.workloads.registry import KINDS, priority_of, replicas_of
from planner import Limit

_EXEMPT_FROM_FENCE = "kube-system"


class Eligibility:
    def __init__(self, context: Context) -> None:
        self.context, self._snapshot = context, context.snapshot
        self.budgets = Budgets(context.snapshot)
        self.homes, self._availability = Homes(context), Availability(context)
        self._overlap = Overlap(context)
        self._verdicts: dict[str, Candidate | Refusal] = {}
        self._owners: dict[tuple[str, Ref], Controller | Refusal] = {}
        self._last_of_owner: dict[object, tuple[object, Terms | Refusal]] = {}

    def verdict(self, pod: Pod) -> Candidate | Refusal:
        """Judges the pod by the gentlest method that it allows."""
        if (verdict := self._verdicts.get(pod.uid)) is None:
            verdict = self._verdicts[pod.uid] = self._gentlest(pod)
        return verdict

    def for_gang(
        self, pod: Pod, gang_priority: int, method: Eviction | Surge | None = None
    ) -> Candidate | Refusal:
        verdict = self._assess(pod, method) if method else self.verdict(pod)
        if isinstance(verdict, Candidate):
            return self.refuse_outranking(pod, verdict.terms.priority, gang_priority) or verdict
        return verdict

    def refuse_outranking(self, pod: Pod, priority: int, gang_priority: int) -> Refusal | None:
        if priority > gang_priority and not marks.accepts(pod, self._snapshot, marks.Concession.ANY_PRIORITY):
            return Refusal(Reason.HIGHER_PRIORITY, f"its priority {priority} is above the gang's")
        return None

    def harm(
        self, pod: Pod, owner: Controller, *, replaced_first: bool = False
    ) -> tuple[UnsavedWork, Dip] | Refusal:
        """A replica is missed while it is down, and any other pod loses its work."""
        if (replicas := replicas_of(self._snapshot, pod, owner)) is None:
            return unsaved_work(pod, self.context), Dip()
        dip = self._availability.dip(pod, replicas, replaced_first=replaced_first)
        return dip if isinstance(dip, Refusal) else (NO_WORK, dip)

    def _gentlest(self, pod: Pod) -> Candidate | Refusal:
        if pod.detached_by and pod.live:
            return Refusal(Reason.IN_PROGRESS, f"plan {pod.detached_by} has begun to move it")
        if not (pod.ready and deployment_of(pod, self._snapshot)):
            return self._assess(pod, Eviction())
        surge = self._assess(pod, Surge())
        if not (isinstance(surge, Refusal) and surge.reason is Reason.NO_SURGE):
            return surge
        if isinstance(eviction := self._assess(pod, Eviction()), Candidate):
            return dataclasses.replace(eviction, why_not_surge=surge)
        if eviction.reason in (Reason.LAST_READY_REPLICA, Reason.BUDGET_EXHAUSTED):
            return Refusal(
                eviction.reason, f"{eviction.detail}; it cannot be replaced first, as {surge.detail}"
            )
        return eviction

    def _assess(self, pod: Pod, method: Eviction | Surge) -> Candidate | Refusal:
        if not pod.live:
            return Refusal(Reason.PODS_TERMINATING, "it is stuck terminating")
        for check in checks.CHECKS:
            if refusal := check(pod, self.context):
                return refusal
        assert pod.controller is not None
        if (key := (pod.namespace, pod.controller)) not in self._owners:
            self._owners[key] = self._owner(pod)
        if isinstance(owner := self._owners[key], Refusal):
            return owner
        if isinstance(successor := owner.successor(pod, self._snapshot), Refusal):
            return successor
        if isinstance(harm := self.harm(pod, owner, replaced_first=isinstance(method, Surge)), Refusal):
            return harm
        work, dip = harm
        traits = (self._traits(pod, successor), self.homes.traits(pod), dip)
        if (last := self._last_of_owner.get((owner.uid, method))) is None or last[0] != traits:
            last = (traits, self._terms(pod, owner, successor, dip, method))
            self._last_of_owner[owner.uid, method] = last
        if isinstance(terms := last[1], Refusal):
            return terms
        return Candidate(pod, owner, successor, terms, marks.cost(pod, self._snapshot), work, dip, method)

    def _traits(self, pod: Pod, successor: Successor) -> object:
        """Returns all that `_terms` reads of a pod."""
        volumes = tuple([each for each in pod.spec.volumes if each.binds_to_a_node])
        spec, gang = replace(pod.spec, node_name="", volumes=volumes), self.context.state.gang_of.get(pod.uid)
        metadata = pod.labels, pod.metadata.annotations.keys(), pod.metadata.owner_references
        return spec, metadata, pod.requests, pod.status.phase, pod.ready, gang, successor

    def _terms(
        self, pod: Pod, owner: Controller, successor: Successor, dip: Dip, method: Eviction | Surge
    ) -> Terms | Refusal:
        replacement = self.context.state.devices.counted(
            predict(pod, successor.template.metadata, successor.template.spec)
        )
        gang = self.context.state.gang_of.get(pod.uid)
        if isinstance(requeue := gang.requeue if gang else None, Refusal):
            return requeue
        if requeue:
            replacement = released(replacement, pod, requeue)
        if isinstance(terms := self.homing(pod, replacement, requeue), Refusal):
            return terms
        # The queue may give one replacement another's home. One at a time, the next wave's replay notices.
        limits = [Limit("pods that a queue places", 1)] if requeue and requeue.one_at_a_time else []
        for limit in chain(
            self._limits(pod, owner, successor, replacement), self._limits_of(method, pod, terms)
        ):
            if isinstance(limit, Refusal):
                return limit
            limits.append(limit)
        return dataclasses.replace(terms, limits=(*limits, *dip.limits))

    def homing(self, pod: Pod, replacement: Pod, requeue: Requeue | None) -> Terms | Refusal:
        """Says whether and how the replacement can be sent to a node of our choice, leaving limits out."""
        queued = bool(requeue and requeue.chooses_node)
        untainted = queued or self._would_displace(replacement)
        refusal = self._refuse_replacement(replacement) or self._refuse_unsteerable(
            pod, replacement, untainted
        )
        if refusal := refusal or refuse_creation(pod, replacement, self._snapshot):
            return refusal
        if refusal := self.homes.refuse_more_shares(pod, replacement):
            return refusal
        if queued and ignores_our_taint(replacement):
            return Refusal(Reason.UNSTEERABLE, "it tolerates our taint, so its queue could send it back")
        if queued and pod.node in self.context.always_untainted:
            return Refusal(Reason.UNSTEERABLE, "its node may not be tainted, so its queue could send it back")
        homes = self.homes.suitable(pod, replacement)
        is_fenced = self.context.fenced and pod.namespace != _EXEMPT_FROM_FENCE
        is_steered = is_fenced and may_bind(replacement) and not queued
        traps = frozenset[str]() if is_steered else self.homes.traps(replacement, homes)
        if isinstance(traps, Refusal):
            return traps
        homes = self.homes.not_too_busy(homes, replacement)  # A busy node is no trap.
        priority = priority_of(self._snapshot, pod)
        if gang := self.context.state.gang_of.get(pod.uid):
            priority = max(priority, self.context.state.priority(gang, [pod]))
        return Terms(replacement, (), untainted, queued, priority, homes, is_steered, traps)

    def _would_displace(self, replacement: Pod) -> bool:
        """True if its scheduler would stop other pods for it while a taint hides its home."""
        if scheduler_of(replacement).stops_pods_for_any and may_bind(replacement):
            return True
        outranks = self._snapshot.priority(replacement) > self._lowest_priority
        return outranks and replacement.spec.preemption_policy != "Never"

    def _owner(self, pod: Pod) -> Controller | Refusal:
        owner, ref = self._snapshot.owner(pod), pod.controller
        assert ref is not None
        settings = self.context.settings
        if owner is None and any(ref.is_a(kind.KIND) for kind in KINDS):
            return Refusal(Reason.OWNER_ABSENT, f"its owner, {ref}, is absent")
        if owner is None and (ref.group, ref.kind) in settings.owner_kinds:
            return Refusal(Reason.OWNER_ABSENT, f"its owner, {ref}, is absent, or we may not list its kind")
        if not isinstance(owner, Controller):
            return Refusal(Reason.UNKNOWN_OWNER, f"a {ref.kind} is not known to replace its pods")
        if is_winding_down(owner, self._snapshot):
            return Refusal(Reason.NOT_REPLACED, f"{owner.ref} is winding down, and would not replace it")
        return refuse_unseen(pod, self._snapshot, settings.assume_unmarked) or owner

    def _refuse_replacement(self, replacement: Pod) -> Refusal | None:
        if replacement.node:
            return Refusal(Reason.NODE_SELECTOR, f"its owner's template names node {replacement.node}")
        if gates := replacement.spec.scheduling_gates:
            return Refusal(Reason.GATED, f"scheduling gate {gates[0].name} would hold its replacement")
        return self.context.fit.refuse_unmodelled(replacement)

    def _refuse_unsteerable(self, pod: Pod, replacement: Pod, untainted: bool) -> Refusal | None:
        fenced = self.context.fenced and scheduler_of(replacement).retries_refused_binding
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
        if not pod.detached_by:  # Or else the quotas have already judged its replacement.
            yield from quota_limits(self._snapshot, pod, new)
        yield from self.homes.limits(pod)
        if (replicas := owner.replicas(pod)) and replicas.return_in_turn and replicas.wanted > 1:
            yield Limit(f"ordered pods of {owner.ref}", 1)
        if successor.retries is not None:
            yield Limit(f"retries of {owner.ref}", successor.retries, per_wave=False)
        if cap := self.context.settings.max_per_owner:
            yield Limit(f"pods of {owner.ref}", cap)
        if (gang := self.context.state.gang_of.get(pod.uid)) and gang.size > 1:
            yield Limit(f"members of {gang.ref}", gang.spare)

    def _limits_of(self, method: Eviction | Surge, pod: Pod, terms: Terms) -> Iterator[Limit | Refusal]:
        surges = isinstance(method, Surge)
        if surges and not pod.detached_by:
            deployment = deployment_of(pod, self._snapshot)
            absent = Refusal(Reason.OWNER_ABSENT, "its Deployment is absent")
            yield from self._overlap.limits(pod, deployment, terms) if deployment else [absent]
        # Budgets come last, because a running migration waits for a closed one to open.
        yield from self.budgets.limits(pod, replaced_first=surges)

    @cached_property
    def _lowest_priority(self) -> int:
        return min(map(self._snapshot.priority, self.context.actual.pods()))


def released(replacement: Pod, victim: Pod, requeue: Requeue) -> Pod:
    gates = replacement.spec.scheduling_gates
    return replacement.with_spec(
        node_selector=dict(requeue.node_selector),
        tolerations=victim.spec.tolerations,
        scheduling_gates=tuple(gate for gate in gates if not gate.name.startswith(requeue.gate_prefix)),
    )
