"""Decides which pods may be stopped through their framework. Most checks are those of an eviction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from defrag.disruption import checks, marks
from defrag.disruption.candidate import Candidate, Terms, Verdicts
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.kinds import Disruption, Suspension
from defrag.disruption.replacement import predict
from defrag.kube.pods import Pod, Template
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Controller, Gang, Successor, is_winding_down
from defrag.workloads.owners import refuse_unseen
from defrag.workloads.registry import EXCUSED_BY_SUSPENSION, IDENTITY_LABELS, priority_of
from defrag.workloads.switches import switch_of


def assess_stop(
    pod: Pod, disruption: Disruption, priority: int, eligibility: Eligibility, excused: Sequence[Reason] = ()
) -> Candidate | Refusal:
    """`priority` is the waiting gang's. No disruption budget can refuse what a framework does, so we do."""
    context = eligibility.context
    snapshot, gang = context.snapshot, context.state.gang_of.get(pod.uid)
    for check in checks.CHECKS:
        if (refusal := check(pod, context)) and refusal.reason not in (Reason.GANG_MEMBER, *excused):
            return refusal
    owner = snapshot.owner(pod)
    if not isinstance(owner, Controller) or is_winding_down(owner, snapshot):
        return Refusal(Reason.NOT_REPLACED, "its owner is absent, or winding down")
    if refusal := refuse_unseen(pod, snapshot, context.settings.assume_unmarked):
        return refusal
    if closed := context.fit.left_out.get(pod.node):
        return closed.about(f"node {pod.node}")
    own = priority_of(snapshot, pod)
    own = max(own, context.state.priority(gang, [pod])) if gang else own
    if refusal := eligibility.refuse_outranking(pod, own, priority):
        return refusal
    if isinstance(harm := eligibility.harm(pod, owner), Refusal):
        return harm
    (work, dip), limits = harm, []
    for limit in (*eligibility.budgets.limits(pod), *dip.limits):
        if isinstance(limit, Refusal):
            return limit
        limits.append(replace(limit, per_wave=False))
    labels = {key: pod.labels[key] for key in IDENTITY_LABELS if key in pod.labels}
    template = owner.template_of(pod) or Template(pod.metadata, pod.with_spec(node_name="").spec)
    replacement = context.state.devices.counted(predict(pod, template.metadata, template.spec))
    terms = Terms(replacement, tuple(limits), False, False, own)
    cost = marks.cost(pod, snapshot)
    return Candidate(pod, owner, Successor(template, labels), terms, cost, work, dip, disruption)


def assess_suspension(gang: Gang, priority: int, eligibility: Eligibility) -> list[Candidate] | Refusal:
    """Returns its members that have a node, if all may stop at once."""
    if isinstance(switch := switch_of(gang, eligibility.context.snapshot), Refusal):
        return switch
    victims, suspension = [], Suspension(switch.ref)
    for pod in (pod for pod in gang.members if pod.live and pod.node):
        verdict = assess_stop(pod, suspension, priority, eligibility, EXCUSED_BY_SUSPENSION)
        if isinstance(verdict, Refusal):
            return verdict.about(f"pod {pod.key}")
        victims.append(verdict)
    return refuse_over_budget(victims) or victims


def refuse_over_budget(victims: Sequence[Candidate]) -> Refusal | None:
    for limit, count in Counter(limit for victim in victims for limit in victim.terms.limits).items():
        if count > limit.evictions:
            return Refusal(Reason.BUDGET_EXHAUSTED, f"{limit.name}: {count} pods are more than may stop")
    return None


JOB_CHANGED = Refusal(Reason.NOT_NEEDED, "its job has changed since the plan was made")


def as_planned(
    members: Sequence[Candidate] | Refusal, disruption: Disruption, pods: Sequence[Pod]
) -> Verdicts:
    """A gang is stopped only if that would still stop just these pods, through the same object."""
    if isinstance(members, Refusal):
        return {pods[0].uid: members}
    if {(each.pod.uid, each.disruption) for each in members} != {(pod.uid, disruption) for pod in pods}:
        return {pods[0].uid: JOB_CHANGED}
    return {each.pod.uid: each for each in members}
