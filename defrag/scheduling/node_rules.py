"""The rules that depend on a node itself, whatever runs on it."""

from defrag import keys
from defrag.cluster.nodes import Node
from defrag.cluster.pods import Pod
from defrag.reasons import Reason, Refusal

_REMOVAL_TAINTS = (
    *("ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"),
    *("karpenter.sh/disrupted", "karpenter.sh/disruption"),
)


def refuse_unfit(node: Node) -> Refusal | None:
    """Stricter than the scheduler: a toleration does not make such a node a good home."""
    if node.status.condition("Ready").status not in ("True", ""):
        return Refusal(Reason.NODE_NOT_READY, "it is not Ready")
    if node.spec.unschedulable:
        return Refusal(Reason.NODE_CORDONED, "it is cordoned")
    if node.deleting or any(taint.key in _REMOVAL_TAINTS for taint in node.spec.taints):
        return Refusal(Reason.NODE_LEAVING, "it is marked for removal")
    return None


def refuse_reserved(node: Node) -> Refusal | None:
    if keys.RESERVATION in node.metadata.annotations or any(t.key == keys.TAINT for t in node.spec.taints):
        return Refusal(Reason.NODE_RESERVED, "a migration has reserved it")
    return None


def refuse_taints(pod: Pod, node: Node) -> Refusal | None:
    for taint in node.spec.taints:
        if taint.effect != "PreferNoSchedule" and taint.key != keys.TAINT and not pod.tolerates(taint):
            return Refusal(Reason.TAINT, f"taint {taint.key} is not tolerated")
    return None


def refuse_selector(pod: Pod, node: Node) -> Refusal | None:
    for key, value in pod.spec.node_selector.items():
        if node.metadata.labels.get(key) != value:
            return Refusal(Reason.NODE_SELECTOR, f"label {key}={value} is required")
    return None


def refuse_affinity(pod: Pod, node: Node) -> Refusal | None:
    required = pod.spec.affinity.node_affinity.required
    if required and not required.matches(node.name, node.metadata.labels):
        return Refusal(Reason.NODE_AFFINITY, "the required node affinity does not match")
    return None
