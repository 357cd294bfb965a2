"""The part of the cluster that the operator has given us."""

from defrag import keys
from defrag.cluster.pods import Pod
from defrag.policy.situation import Situation
from defrag.reasons import Reason, Refusal


def refuse_namespace(pod: Pod, situation: Situation) -> Refusal | None:
    settings, name = situation.settings, pod.namespace
    selector = settings.namespace_selector
    if (settings.namespaces and name not in settings.namespaces) or (
        selector.match_expressions and not selector.matches(situation.snapshot.namespace_labels(name))
    ):
        return Refusal(Reason.OUT_OF_SCOPE, f"namespace {name} is out of scope")
    return None


def refuse_victim(pod: Pod, situation: Situation) -> Refusal | None:
    if not situation.settings.pod_selector.matches(pod.labels):
        return Refusal(Reason.OUT_OF_SCOPE, "it does not match --pod-selector")
    if situation.settings.opt_in and situation.snapshot.nearest(pod, keys.OPT_IN) != "true":
        return Refusal(Reason.NOT_OPTED_IN, f"it is not marked {keys.OPT_IN}=true")
    return refuse_namespace(pod, situation)


def refuse_member(pod: Pod, situation: Situation) -> Refusal | None:
    if not situation.settings.gang_selector.matches(pod.labels):
        return Refusal(Reason.OUT_OF_SCOPE, "it does not match --gang-selector")
    return refuse_namespace(pod, situation)
