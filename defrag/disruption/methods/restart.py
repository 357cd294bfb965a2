"""Moves a running gang whole: it is suspended, and resumed once its old pods are gone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from defrag import keys
from defrag.disruption.candidate import Candidate, Verdicts
from defrag.disruption.eligibility import Eligibility, released
from defrag.disruption.kinds import Restart, changed_by
from defrag.disruption.methods.framework import JOB_CHANGED, as_planned, assess_suspension
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.state.demand import Demand
from defrag.workloads import kueue
from defrag.workloads.adapter import Confinement, Gang
from defrag.workloads.kueue.objects import Workload


@dataclass(frozen=True, eq=False)
class RestartableGang:
    members: Sequence[Candidate]
    confinements: Sequence[Confinement]
    """They cover the members' present pods."""


def assess_restart(gang: Gang, priority: int, eligibility: Eligibility) -> RestartableGang | Refusal:
    if gang not in eligibility.context.state.restartable:
        return Refusal(Reason.GANG_MEMBER, f"it is not marked {keys.MOVE}=restart")
    present = [pod for pod in gang.members if pod.status.phase != "Failed"]
    if gang.hold or gang.still_needed > 0 or not all(pod.live and pod.node for pod in present):
        return Refusal(Reason.GANG_MEMBER, "not all of its pods are running")
    if isinstance(members := assess_suspension(gang, priority, eligibility), Refusal):
        return members
    confinements, requeue = gang.confinements, None
    through = changed_by(members[0].disruption)
    assert through is not None
    if isinstance(workload := eligibility.context.snapshot.find(through), Workload):
        if isinstance(again := kueue.readmission(workload, eligibility.context.snapshot), Refusal):
            return again
        requeue, confinements = again[0], (*confinements, *again[1])
    for position, member in enumerate(members):
        new = _unpinned(member, confinements)
        new = released(new, member.pod, requeue) if requeue else new
        if isinstance(terms := eligibility.homing(member.pod, new, requeue), Refusal):
            return terms.about(f"pod {member.pod.key}")
        members[position] = replace(
            member, terms=replace(terms, limits=member.terms.limits), disruption=Restart(through)
        )
    return RestartableGang(members, confinements)


def _unpinned(member: Candidate, confinements: Sequence[Confinement]) -> Pod:
    """Returns its replacement, without the selector that tied it to the domain of the gang's old pods."""
    new, own = member.terms.replacement, member.successor.template.spec.node_selector
    stale = {each.selected_by for each in confinements if each.covers(member.pod)} - own.keys()
    return new.with_spec(node_selector={k: v for k, v in new.spec.node_selector.items() if k not in stale})


class RestartCandidates:
    """These gangs could be restarted for one waiting gang."""

    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str] = ()) -> None:
        self.possible: list[RestartableGang] = []
        self.refusals: dict[str, Refusal] = {}
        for gang in () if demand.gang.moves_only else eligibility.context.state.restartable:
            if gang.key != demand.gang.key:
                if isinstance(verdict := assess_restart(gang, demand.priority, eligibility), Refusal):
                    self.refusals[str(gang.ref)] = verdict
                elif not any(pod.uid in gone for pod in gang.members):
                    self.possible.append(verdict)
        self.possible.sort(key=lambda each: (len(each.members), sum(member.cost for member in each.members)))


def validate(disruption: Restart, pods: Sequence[Pod], demand: Demand, eligibility: Eligibility) -> Verdicts:
    gang = eligibility.context.state.gang_of.get(pods[0].uid)
    verdict = assess_restart(gang, demand.priority, eligibility) if gang else JOB_CHANGED
    return as_planned(verdict if isinstance(verdict, Refusal) else verdict.members, disruption, pods)
