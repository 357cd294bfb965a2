"""Performs effects, and probes the fence, on the API server."""

from collections.abc import Callable, Iterable
from http import HTTPStatus

import structlog

from defrag.cluster.api import Api, ApiError, path
from defrag.cluster.objects import Kind, Resource
from defrag.cluster.pods import Pod
from defrag.migration.effects import Amend, Bind, Dismiss, Effect, Evict, MarkNode, MarkPod, Reread, Tolerate
from defrag.reasons import Reason, Refusal

log = structlog.get_logger()

FENCE = "gpu-defrag-fence"
_DRY_RUN = {"dryRun": "All"}
# The object changed or went, or the fence has not caught up: the next step sees what to do.
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)


class FenceBinding(Resource):
    KIND = Kind(
        "admissionregistration.k8s.io",
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
        namespaced=False,
    )


def fence_is_installed(api: Api) -> bool:
    return api.get(FenceBinding, FENCE) is not None


def fence_works(api: Api, plan: str, node: str) -> bool:
    """Tries to bind a pod that does not exist. The fence answers before anyone looks for the pod."""
    name = "gpu-defrag-probe"
    try:
        api.send(
            "POST", f"{path(Pod.KIND, 'default', name)}/binding", _binding(name, "", node), query=_DRY_RUN
        )
    except ApiError as error:
        if error.transient:
            raise
        return f"reserved by MigrationPlan {plan}" in str(error)
    return False


def perform(api: Api, effects: Iterable[Effect], check: Callable[[], None] = lambda: None) -> Refusal | None:
    """Calls `check` before each. Returns the first failure that trying again will not mend."""
    evicting = True
    for effect in effects:
        if isinstance(effect, Evict) and not evicting:
            continue
        check()
        try:
            _perform(api, effect)
        except ApiError as error:
            overtaken = error.status in (_OVERTAKEN[:2] if isinstance(effect, Evict | Amend) else _OVERTAKEN)
            if not (error.transient or overtaken):
                return Refusal(Reason.API_REFUSED, str(error))
            log.debug("effect_deferred", effect=type(effect).__name__, error=str(error))
            if isinstance(effect, Evict):
                # The rest of the wave was judged on a cluster in which this eviction would succeed.
                evicting = False
                log.info("eviction_deferred", pod=effect.pod.key, error=str(error))
    return None


def _perform(api: Api, effect: Effect) -> None:
    match effect:
        case MarkNode(node, taints, annotations):
            metadata = {"resourceVersion": node.metadata.resource_version, "annotations": annotations}
            api.patch(node, {"metadata": metadata, "spec": {"taints": taints}})
        case MarkPod(pod, annotations):
            api.patch(pod, {"metadata": {"uid": pod.uid, "annotations": annotations}})
        case Tolerate(pod, tolerations):
            # The whole list, so that a repeat adds nothing. The API refuses it if it drops someone else's.
            same_pod = {"op": "test", "path": "/metadata/uid", "value": pod.uid}
            value = (*pod.spec.tolerations, *tolerations)
            api.patch(pod, [same_pod, {"op": "add", "path": "/spec/tolerations", "value": value}])
        case Bind(pod, node):
            api.send(
                "POST",
                f"{path(Pod.KIND, pod.namespace, pod.name)}/binding",
                _binding(pod.name, pod.uid, node),
            )
            log.info("pod_bound", pod=pod.key, node=node)
        case Amend(target, patch):
            api.patch(target, patch)
            log.info("workload_given_back", workload=str(target.ref))
        case Dismiss(dry_run=dry_run, change=change):
            api.patch(change.target, change.patch, query=_DRY_RUN if dry_run else None)
            if not dry_run:
                log.info("workload_stopped", workload=str(change.target.ref))
        case Evict(pod, dry_run):
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            }
            url = f"{path(Pod.KIND, pod.namespace, pod.name)}/eviction"
            api.send("POST", url, eviction, query=_DRY_RUN if dry_run else None)
            if not dry_run:
                log.info("pod_evicted", pod=pod.key, node=pod.node)
        case Reread():
            pass


def _binding(name: str, uid: str, node: str) -> dict[str, object]:
    target = {"apiVersion": "v1", "kind": "Node", "name": node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name, "uid": uid}, "target": target}
