"""Says whether ResourceQuotas would let a replacement, or a gang's later pods, be created."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from defrag.kube.pods import Container, Pod, PodSpec, Resources
from defrag.kube.policies import Quota, Scope
from defrag.kube.quantities import Amounts, amounts, printed
from defrag.kube.snapshot import Snapshot
from defrag.kube.unreadable import Unreadable
from defrag.reasons import Reason, Refusal
from defrag.scheduling.dra.claims import Claims
from defrag.workloads import elastic_quotas
from planner import Limit


def quota_limits(snapshot: Snapshot, victim: Pod, replacement: Pod) -> Iterator[Limit | Refusal]:
    """The victim gives its share back as it ends, so only growth, or a quota since lowered, is in the way."""
    for quota in snapshot.within(Quota, victim.namespace):
        if not _covers(quota, replacement):
            continue
        returned = _usage(victim) if _covers(quota, victim) else Counter()
        taken, (used, hard) = _usage(replacement), _account(quota)
        for name, allowed in hard.items():
            growth, headroom = taken[name] - returned[name], allowed - used.get(name, 0)
            if _omits(replacement, name):
                yield Refusal(Reason.RESOURCE_QUOTA, f"{quota.ref} wants every container to state its {name}")
            elif taken[name] and growth > headroom:
                total = printed(name, used.get(name, 0) + growth)
                yield Refusal(
                    Reason.RESOURCE_QUOTA, f"its replacement would bring {quota.ref} to {total} {name}"
                )
            elif growth > 0:
                yield Limit(f"{quota.ref} {name}", headroom // growth, per_wave=False)


def surge_limits(snapshot: Snapshot, replacement: Pod, detached: Sequence[Pod]) -> Iterator[Limit | Refusal]:
    """Both copies count for a while. The share of the pods that are already `detached` will come back."""
    if elastic := elastic_quotas.unclaimed(snapshot, replacement):
        for name, left in elastic.left.items():
            yield _second_copies(elastic.name, name, left // replacement.requests[name])
    for quota in snapshot.within(Quota, replacement.namespace):
        if not _covers(quota, replacement):
            continue
        returned = sum(
            (_with_claims(pod, snapshot) for pod in detached if _covers(quota, pod)), Counter[str]()
        )
        taken, (used, hard) = _with_claims(replacement, snapshot), _account(quota)
        for name in (name for name in hard if taken[name]):
            left = hard[name] - used.get(name, 0) + returned[name]
            yield _second_copies(str(quota.ref), name, left // taken[name])


def _second_copies(quota: str, resource: str, copies: int) -> Limit | Refusal:
    if copies < 1:
        return Refusal(Reason.NO_SURGE, f"{quota} has too little {resource} left for a second copy")
    return Limit(f"second copies within {quota} {resource}", copies)


def refuse_over_quota(snapshot: Snapshot, pods: Sequence[Pod]) -> Refusal | None:
    """Pods that do not exist yet have still to get past the quotas."""
    for odd in snapshot.within(Unreadable, pods[0].namespace) if pods else ():
        if odd.is_a(Quota):
            return odd.refusal
    for quota in snapshot.within(Quota, pods[0].namespace) if pods else ():
        taken = sum((_with_claims(pod, snapshot) for pod in pods if _covers(quota, pod)), Counter[str]())
        used, hard = _account(quota)
        for name, allowed in hard.items():
            if taken[name] and used.get(name, 0) + taken[name] > allowed:
                return Refusal(Reason.RESOURCE_QUOTA, f"{quota.ref} has too little {name} left for its pods")
    return None


def _account(quota: Quota) -> tuple[Amounts, Amounts]:
    """Returns what is used, and what is allowed."""
    used, hard = quota.status.used, quota.status.hard | quota.spec.hard
    return amounts({_canonical(k): v for k, v in used.items()}), amounts(
        {_canonical(k): v for k, v in hard.items()}
    )


def _canonical(name: str) -> str:
    return "pods" if name == "count/pods" else name.removeprefix("requests.")


def _with_claims(pod: Pod, snapshot: Snapshot) -> Counter[str]:
    return _usage(pod) + Claims(snapshot).quota_usage(pod)


def _usage(pod: Pod) -> Counter[str]:
    """Limits add up over a pod's containers just as requests do."""

    def at_limit(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=Resources(each.resources.limits)) for each in containers)

    spec = PodSpec(
        containers=at_limit(pod.spec.containers),
        init_containers=at_limit(pod.spec.init_containers),
        resources=pod.spec.resources and Resources(pod.spec.resources.limits),
        overhead=pod.spec.overhead,
    )
    return Counter(
        {**pod.stated_requests, **{f"limits.{name}": n for name, n in Pod(spec=spec).requests.items()}}
    )


def _omits(pod: Pod, name: str) -> bool:
    """A quota on CPU or memory admits only pods whose every container states that figure."""
    resource = name.removeprefix("limits.")
    if resource not in ("cpu", "memory") or pod.spec.resources:
        return False
    return any(
        resource not in each.resources.limits and name not in each.resources.requests
        for each in (*pod.spec.containers, *pod.spec.init_containers)
    )


def _covers(quota: Quota, pod: Pod) -> bool:
    best_effort = not {"cpu", "memory"} & pod.requests.keys()
    terms = (*pod.spec.affinity.pod_affinity.required, *pod.spec.affinity.pod_anti_affinity.required)
    traits = {
        "BestEffort" if best_effort else "NotBestEffort": "",
        "NotTerminating" if pod.spec.active_deadline_seconds is None else "Terminating": "",
    }
    if pod.spec.priority_class_name:
        traits["PriorityClass"] = pod.spec.priority_class_name
    if any(term.namespaces or term.namespace_selector for term in terms):
        traits["CrossNamespacePodAffinity"] = ""
    scopes = (*map(Scope, quota.spec.scopes), *quota.spec.scope_selector.match_expressions)
    return all(scope.requirement().matches(traits) for scope in scopes)
