"""Each small check finds one reason for a pod to stay, in the pod or in its owners."""

from collections.abc import Callable

from defrag import keys
from defrag.disruption import marks, scope
from defrag.disruption.local_data import SAFE_TO_EVICT, refuse_local_data
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.settings import duration, spoken
from defrag.state.context import Context
from defrag.workloads.registry import refuse_move

_NOTEBOOK_LABELS = ("notebook-name", "hub.jupyter.org/username", "notebooks.kubeflow.org/workspace-name")
_OPT_OUTS: dict[str, Callable[[str], bool]] = {
    SAFE_TO_EVICT: lambda value: value in ("false", "on-completion"),
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": lambda value: True,
    "kai.scheduler/preemptibility": lambda value: value == "non-preemptible",
    "karpenter.sh/do-not-evict": lambda value: value == "true",
    "quota.scheduling.koordinator.sh/preemptible": lambda value: value == "false",
    "scheduling.koordinator.sh/disable-preemptible": lambda value: value == "true",
    "scheduling.koordinator.sh/eviction-cost": lambda value: value == "2147483647",
    "volcano.sh/preemptable": lambda value: value.lower() not in ("true", "t", "1"),
    "yunikorn.apache.org/allow-preemption": lambda value: value == "false",
}
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_MAX_EXECUTION_TIME = "kueue.x-k8s.io/max-exec-time-seconds"


def refuse_uncertain(pod: Pod, context: Context) -> Refusal | None:
    return context.state.uncertainty.refuse_victim(pod)


def refuse_absent_node(pod: Pod, context: Context) -> Refusal | None:
    """A gang or a group of workers may have a member on a node that the snapshot lacks."""
    if pod.node and pod.node not in context.actual.nodes:
        return Refusal(Reason.NODE_GONE, f"its node {pod.node} is absent")
    return None


def refuse_by_devices(pod: Pod, context: Context) -> Refusal | None:
    return context.state.devices.refuse_move(pod)


def refuse_own(pod: Pod, context: Context) -> Refusal | None:
    if (
        pod.namespace == context.settings.own_namespace
        or pod.labels.get("app.kubernetes.io/name") == "gpu-defrag"
    ):
        return Refusal(Reason.OWN_POD, "it is one of ours")
    return None


def refuse_unowned(pod: Pod, context: Context) -> Refusal | None:
    owner = pod.controller
    if "kubernetes.io/config.mirror" in pod.metadata.annotations or (owner and owner.kind == "Node"):
        return Refusal(Reason.STATIC_POD, "it is a static pod")
    if not owner:
        return Refusal(Reason.BARE_POD, "no controller would replace it")
    if owner.kind == "DaemonSet":
        return Refusal(Reason.DAEMON_SET, "a DaemonSet ties it to its node")
    return None


def refuse_marked(pod: Pod, context: Context) -> Refusal | None:
    snapshot = context.snapshot
    if "never" in (
        snapshot.nearest(pod, keys.MOVE),
        snapshot.namespace_annotations(pod.namespace).get(keys.MOVE),
    ):
        return Refusal(Reason.MARKED_NEVER, f"it is marked {keys.MOVE}=never")
    return next(iter(marks.unreadable(pod, snapshot).values()), None)


def refuse_opted_out(pod: Pod, context: Context) -> Refusal | None:
    own = pod.labels | pod.metadata.annotations
    for key in sorted(own.keys() & _OPT_OUTS.keys()):
        if _OPT_OUTS[key](own[key]):
            return Refusal(Reason.OPTED_OUT, f"it is marked {key}={own[key]}")
    if (value := own.get(_DO_NOT_DISRUPT, "false")) != "false":
        try:
            protected = context.snapshot.now < pod.started + duration(value)
        except ValueError:
            protected = True
        if protected:
            return Refusal(Reason.OPTED_OUT, f"it is marked {_DO_NOT_DISRUPT}={value}")
    return None


def refuse_notebook(pod: Pod, context: Context) -> Refusal | None:
    owners = (each.controller for each in context.snapshot.lineage(pod))
    if any(label in pod.labels for label in _NOTEBOOK_LABELS) or any(
        o and o.kind == "Notebook" for o in owners
    ):
        return Refusal(Reason.NOTEBOOK, "it is someone's notebook")
    return None


def refuse_by_framework(pod: Pod, context: Context) -> Refusal | None:
    return refuse_move(context.snapshot, pod)


def refuse_gang_member(pod: Pod, context: Context) -> Refusal | None:
    gang = context.state.gang_of.get(pod.uid)
    if gang and (gang.size > 1 or gang.hold) and pod.uid not in gang.survives_losing:
        return Refusal(Reason.GANG_MEMBER, f"{gang.ref} would not survive losing it")
    return None


def refuse_limited_time(pod: Pod, context: Context) -> Refusal | None:
    """Kueue adds up a job's time over all of its admissions, so not even a restart resets this clock."""
    if context.snapshot.nearest(pod, _MAX_EXECUTION_TIME, label=True):
        return Refusal(Reason.JOB_WOULD_FAIL, f"its job could exceed its {_MAX_EXECUTION_TIME}")
    return None


def refuse_young(pod: Pod, context: Context) -> Refusal | None:
    age, minimum = context.snapshot.now - pod.started, context.settings.min_age
    if minimum and age < minimum:
        return Refusal(Reason.TOO_YOUNG, f"it is {spoken(age)} old, under {spoken(minimum)}")
    return None


def seconds_to_stop(pod: Pod, context: Context) -> int:
    return pod.spec.termination_grace_period_seconds + int(
        marks.notice(pod, context.snapshot).total_seconds()
    )


def refuse_slow(pod: Pod, context: Context) -> Refusal | None:
    seconds = seconds_to_stop(pod, context)
    if seconds > (maximum := context.settings.max_grace).total_seconds():
        return Refusal(Reason.SLOW_TO_STOP, f"it may take {seconds}s to stop, over {spoken(maximum)}")
    return None


def refuse_cooling_down(pod: Pod, context: Context) -> Refusal | None:
    if not (cooling_down := context.rate_limits.cooling_down):
        return None
    return cooling_down.get(pod.key) or cooling_down.get(context.snapshot.lineage(pod)[-1].uid)


CHECKS = (
    *(
        refuse_own,
        refuse_uncertain,
        refuse_absent_node,
        refuse_by_devices,
        refuse_marked,
        refuse_opted_out,
        refuse_notebook,
        refuse_by_framework,
    ),
    *(
        refuse_gang_member,
        refuse_unowned,
        scope.refuse_victim,
        refuse_limited_time,
        refuse_local_data,
        refuse_slow,
        refuse_cooling_down,
        refuse_young,
    ),
)
