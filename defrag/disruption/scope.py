"""Keeps us to the part of the cluster that the operator has given us."""

from defrag import keys
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context


def refuse_namespace(pod: Pod, context: Context) -> Refusal | None:
    settings, name = context.settings, pod.namespace
    selector = settings.namespace_selector
    if (settings.namespaces and name not in settings.namespaces) or (
        selector.match_expressions and not selector.matches(context.snapshot.namespace_labels(name))
    ):
        return Refusal(Reason.OUT_OF_SCOPE, f"namespace {name} is out of scope")
    return None


def refuse_victim(pod: Pod, context: Context) -> Refusal | None:
    if not context.settings.pod_selector.matches(pod.labels):
        return Refusal(Reason.OUT_OF_SCOPE, "it does not match --pod-selector")
    if context.settings.opt_in and context.snapshot.nearest(pod, keys.OPT_IN) != "true":
        return Refusal(Reason.NOT_OPTED_IN, f"it is not marked {keys.OPT_IN}=true")
    return refuse_namespace(pod, context)


def refuse_member(pod: Pod, context: Context) -> Refusal | None:
    if not context.settings.gang_selector.matches(pod.labels):
        return Refusal(Reason.OUT_OF_SCOPE, "it does not match --gang-selector")
    return refuse_namespace(pod, context)
