"""GPUs that requests do not account for: those that are shared, or handed out by DRA."""

from collections.abc import Iterable

from defrag.cluster.nodes import Node
from defrag.cluster.pods import Pod
from defrag.reasons import Reason, Refusal

_SHARE_RESOURCES = (
    *("nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/gpu.shared"),
    *("volcano.sh/vgpu-", "volcano.sh/gpu-", "koordinator.sh/gpu", "aliyun.com/gpu-mem"),
)
_SHARE_ANNOTATIONS = (
    "gpu-fraction",
    "gpu-memory",
    "hami.io/vgpu-devices-allocated",
    "volcano.sh/vgpu-ids-new",
)
_SHARED_NODE_ANNOTATIONS = ("hami.io/node-nvidia-register", "volcano.sh/node-vgpu-register")


def refuse_uncounted_pod(pod: Pod) -> Refusal | None:
    if pod.spec.resource_claims or pod.status.extended_resource_claim_status:
        return Refusal(Reason.DYNAMIC_RESOURCES, "it gets devices through DRA, which requests do not show")
    annotations = pod.metadata.annotations
    if any(key in annotations for key in _SHARE_ANNOTATIONS) or any(
        resource.startswith(_SHARE_RESOURCES) for resource in pod.requests
    ):
        return Refusal(Reason.SHARED_GPUS, "it uses a share of a GPU")
    return None


def refuse_uncounted_node(node: Node, residents: Iterable[Pod]) -> Refusal | None:
    labels = node.metadata.labels
    if (
        any(key in node.metadata.annotations for key in _SHARED_NODE_ANNOTATIONS)
        or labels.get("nvidia.com/gpu.sharing-strategy", "none") != "none"
        or labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1")
    ):
        return Refusal(Reason.SHARED_GPUS, "its GPUs are shared between pods")
    for pod in residents:
        if refusal := refuse_uncounted_pod(pod):
            return refusal.about(f"pod {pod.key}")
    return None
