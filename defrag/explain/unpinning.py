"""Proposes the changes that would let more pods move."""

from collections import defaultdict
from collections.abc import Iterator

from defrag.disruption import marks
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.loss import spoken_loss
from defrag.explain.lifts import ANY_NODE, accepting, lifts, setting
from defrag.explain.trial import Change, Draft, Remedy, Trial, by_degrees
from defrag.kube.pods import Pod
from defrag.kube.selectors import Selector
from defrag.planning.diagnosis import refuse_homes
from defrag.reasons import Reason, Refusal

_MOST_EVICTIONS = 1024
_LIFTED_AT_A_LOSS = (
    *(Reason.LOCAL_DATA, Reason.JOB_WOULD_FAIL, Reason.GANG_MEMBER),
    *(Reason.LAST_READY_REPLICA, Reason.ONLY_REPLICA),
)


def unpinning(trial: Trial, *, may_destroy: bool) -> Iterator[Change]:
    """Each change lifts a pod's first reason to stay. The next one shows in the next trial.

    Unless it may destroy, no change gives up data, work or uptime, or lets the scheduler preempt.
    """
    context, priority = trial.context, trial.decision.demand.priority
    eligibility, pinned = Eligibility(context), defaultdict[Reason, list[Pod]](list)
    pods = [pod for pod in context.settled.pods() if pod.node]
    needing_other_hardware = []
    for pod in pods:
        if isinstance(verdict := eligibility.for_gang(pod, priority), Refusal):
            pinned[verdict.reason].append(pod)
        elif (why := refuse_homes(pod, context.settled, eligibility)) and why.reason is not Reason.NODE_LOAD:
            needing_other_hardware.append(pod)
    for reason, alike in pinned.items():
        if may_destroy or reason not in _LIFTED_AT_A_LOSS:
            yield from (change for change, _ in lifts(reason, alike, context))
    concession, warning = marks.Concession.OTHER_HARDWARE, ", if it runs on that too"
    yield from (c for c, _ in accepting(needing_other_hardware, concession, warning, context.snapshot))
    if context.settings.node_selector != Selector():
        yield ANY_NODE
    if may_destroy and (unaffordable := trial.decision.unaffordable):
        loss = spoken_loss(unaffordable.gpu_minutes)
        message = f"raise --loss-ratio to {unaffordable.ratio:.10g}, which gives up {loss} of work"
        yield setting("loss_ratio", unaffordable.ratio, message)
    more = range(context.settings.max_evictions + 1, min(len(pods), _MOST_EVICTIONS) + 1)
    yield from by_degrees(setting("max_evictions", n, f"raise --max-evictions to {n}") for n in more)
    if not may_destroy:
        return
    verdicts = (eligibility.verdict(pod) for pod in pinned[Reason.HIGHER_PRIORITY])
    above = {verdict.terms.priority for verdict in verdicts if not isinstance(verdict, Refusal)}
    ahead = {each.demand.priority + 1 for each in trial.ahead if each.placements}
    yield from by_degrees(map(_priority, sorted(above | ahead)))


def _priority(value: int) -> Change:
    def apply(draft: Draft) -> None:
        draft.priority = value

    return Change(Remedy.RAISE_PRIORITY, f"raise the gang's priority to {value}", apply)
