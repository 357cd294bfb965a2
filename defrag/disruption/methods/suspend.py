"""Suspends a gang through its job or Workload, to break a deadlock or as the first half of a restart.

The write that suspends an object also labels it with the plan, so that none can be forgotten.
"""

from collections.abc import Collection, Iterator, Sequence

from defrag import keys
from defrag.disruption.candidate import Candidate, Verdicts
from defrag.disruption.effects import Amend, Dismiss, Evict
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.kinds import Suspension
from defrag.disruption.methods.framework import as_planned, assess_suspension
from defrag.kube.objects import Ref, Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context
from defrag.state.deadlock import refuse_deadlocked
from defrag.state.demand import Demand
from defrag.workloads.adapter import Gang
from defrag.workloads.registry import SWITCHES


class SuspensionCandidates:
    """These half-started gangs could be suspended for one of their number."""

    def __init__(self, demand: Demand, eligibility: Eligibility, gone: Collection[str] = ()) -> None:
        self.gangs: list[list[Candidate]] = []
        """The least deserving gang comes first."""
        self.refusals: dict[str, Refusal] = {}
        context, device = eligibility.context, demand.device
        if not (context.settings.break_deadlocks and refuse_deadlocked(demand, context)):
            return
        stalled = filter(context.state.is_stalled, context.state.gangs)
        merit = {gang: _merit(gang, device, context) for gang in stalled if _holds(gang, device)}
        for gang in sorted(merit, key=merit.__getitem__):
            if merit[gang] >= _merit(demand.gang, device, context):
                break
            if isinstance(verdict := assess_suspension(gang, demand.priority, eligibility), Refusal):
                self.refusals[str(gang.ref)] = verdict
            elif not any(pod.uid in gone for pod in gang.members):
                self.gangs.append(verdict)


def _holds(gang: Gang, device: str) -> bool:
    holds = any(pod.live and pod.node and device in pod.requests for pod in gang.members)
    return holds and not gang.queued


def _merit(gang: Gang, device: str, context: Context) -> tuple[bool, int, float, int, str]:
    """Ranks a gang by whether it could ever run, then by priority, age, and how near it is to starting."""
    live = [pod for pod in gang.members if pod.live]
    total = sum(node.allocatable.get(device, 0) for node in context.actual.nodes.values())
    could_run = sum(sorted(pod.requests.get(device, 0) for pod in live)[: gang.size]) <= total
    job = context.snapshot.find(gang.ref)
    born = job.created if job else min(pod.created for pod in live)
    return could_run, context.state.priority(gang, live), -born.timestamp(), -gang.still_needed, gang.key


def validate(
    disruption: Suspension, pods: Sequence[Pod], demand: Demand, eligibility: Eligibility
) -> Verdicts:
    candidates, gang = (
        SuspensionCandidates(demand, eligibility),
        eligibility.context.state.gang_of.get(pods[0].uid),
    )
    members = next((each for each in candidates.gangs if any(one.pod is pods[0] for one in each)), None)
    refusal = candidates.refusals.get(str(gang.ref)) if gang else None
    return as_planned(
        members or refusal or Refusal(Reason.NOT_NEEDED, "the deadlock is over"), disruption, pods
    )


def start(through: Ref, pods: Sequence[Pod], plan: str, snapshot: Snapshot) -> Iterator[Evict]:
    if target := snapshot.find(through):
        yield Dismiss(pods[0], change=_switch(target, plan))


def has_started(through: Ref, plan: str, snapshot: Snapshot) -> bool:
    return (target := snapshot.find(through)) is not None and suspended_by(target) == plan


def suspended_by(target: Resource) -> str | None:
    return target.metadata.labels.get(keys.SUSPENDED_BY)


def undo(target: Resource) -> Amend:
    return _switch(target, None)


def _switch(target: Resource, plan: str | None) -> Amend:
    metadata = {"resourceVersion": target.metadata.resource_version, "labels": {keys.SUSPENDED_BY: plan}}
    return Amend(target, {"metadata": metadata} | SWITCHES[type(target)].patch(suspend=plan is not None))
