"""Performs effects, and probes the fence, on the API server."""

from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus

import structlog

from defrag import keys
from defrag.disruption.effects import (
    PROBE,
    Amend,
    Bind,
    Dismiss,
    Effect,
    Evict,
    MarkNode,
    MarkPod,
    Rehearse,
    Tolerate,
)
from defrag.kube.api import Api, ApiError, path
from defrag.kube.codec import decode
from defrag.kube.objects import Kind, Resource
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal

log = structlog.get_logger()

FENCE = "gpu-defrag-fence"
_DRY_RUN = {"dryRun": "All"}


class FenceBinding(Resource):
    KIND = Kind(
        "admissionregistration.k8s.io",
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
        namespaced=False,
    )


def fence_is_installed(api: Api) -> bool:
    return api.get(FenceBinding, FENCE) is not None


def fence_works(api: Api, plan: str, node: str, pod: str = f"default/{PROBE}") -> bool:
    """Tries to bind a pod that does not exist. The fence answers before anyone looks for the pod."""
    namespace, _, name = pod.partition("/")
    try:
        api.send(
            "POST", f"{path(Pod.KIND, namespace, name)}/binding", _binding(name, "", node), query=_DRY_RUN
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
        stops_pods = isinstance(effect, Evict | Rehearse)
        if stops_pods and not evicting:
            continue
        check()
        try:
            _perform(api, effect, check)
        except ApiError as error:
            if not (error.transient or _is_overtaken(effect, error.status)):
                return Refusal(Reason.API_REFUSED, str(error))
            log.debug("effect_deferred", effect=type(effect).__name__, error=str(error))
            if stops_pods:
                log.info("eviction_deferred", error=str(error))
            # The rest of the wave was judged on a cluster in which this eviction would succeed.
            evicting &= not stops_pods
    return None


def _is_overtaken(effect: Effect, status: int) -> bool:
    """The object changed or went, or the fence has not caught up: the next step sees what to do."""
    if status == HTTPStatus.UNPROCESSABLE_ENTITY:
        return not isinstance(effect, Evict | Amend | Rehearse)
    return status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


def _perform(api: Api, effect: Effect, check: Callable[[], None]) -> None:
    match effect:
        case Rehearse(Bind() as bind):
            try:
                _send(api, bind, _DRY_RUN)
            except ApiError as error:
                # Admission comes first, so a binding that gets as far as looking for its pod has passed.
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
        case Rehearse(rehearsed):
            if isinstance(rehearsed, Evict) and rehearsed.first:
                _send(api, rehearsed.first, _DRY_RUN)
            _send(api, rehearsed, _DRY_RUN)
        case Dismiss(change=change):
            _send(api, effect)
            log.info("workload_stopped", workload=str(change.target.ref))
        case Evict(pod, first):
            if first:
                pod = decode(api.patch(first.target, first.patch), Pod)
                check()
            _send(api, Evict(pod))
            log.info("pod_evicted", pod=pod.key, node=pod.node)
        case Bind(pod, node):
            _send(api, effect)
            log.info("pod_bound", pod=pod.key, node=node)
        case Amend(target):
            _send(api, effect)
            log.info(
                "pod_retracked" if isinstance(target, Pod) else "workload_given_back",
                workload=str(target.ref),
            )
        case _:
            _send(api, effect)


def _send(api: Api, effect: Effect, query: Mapping[str, str] | None = None) -> None:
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
            api.patch(
                pod, [same_pod, {"op": "add", "path": "/spec/tolerations", "value": value}], query=query
            )
        case Bind(pod, node):
            url = f"{path(Pod.KIND, pod.namespace, pod.name)}/binding"
            api.send("POST", url, _binding(pod.name, pod.uid, node), query=query)
        case Amend(target, patch) | Dismiss(change=Amend(target, patch)):
            api.patch(target, patch, query=query)
        case Evict(pod):
            preconditions = {"uid": pod.uid}
            if keys.UNTRACKED_BY in pod.labels:
                # It may have finished since, or have its finalizer back.
                preconditions["resourceVersion"] = pod.metadata.resource_version
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.name},
                "deleteOptions": {"preconditions": preconditions},
            }
            api.send("POST", f"{path(Pod.KIND, pod.namespace, pod.name)}/eviction", eviction, query=query)


def _binding(name: str, uid: str, node: str) -> dict[str, object]:
    target = {"apiVersion": "v1", "kind": "Node", "name": node}
    return {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name, "uid": uid}, "target": target}
