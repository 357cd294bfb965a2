"""Says why making room for a waiting gang would not start it, or is not called for yet."""

from defrag.disruption import scope
from defrag.disruption.quotas import refuse_over_quota
from defrag.kube.pods import Pod
from defrag.planning import scale_ups
from defrag.reasons import Reason, Refusal
from defrag.scheduling.occupancy import Occupancy, nominated_node
from defrag.settings import Settings, spoken
from defrag.state.cluster_state import ClusterState
from defrag.state.context import Context
from defrag.state.demand import Demand, Headroom
from defrag.workloads.adapter import MAX_GANG, is_winding_down
from defrag.workloads.batch import INDEX
from defrag.workloads.registry import KINDS

_FRAMEWORKS = [kind for kind in KINDS if kind.KIND.optional]


def refuse_brief(demand: Demand, context: Context) -> Refusal | None:
    waited, patience = context.snapshot.now - demand.since, context.settings.min_pending
    if patience and waited < patience:
        return Refusal(Reason.PENDING_BRIEFLY, f"it has waited {spoken(waited)} of {spoken(patience)}")
    return None


def refuse_held(demand: Demand, context: Context) -> Refusal | None:
    if isinstance(demand, Headroom):
        return scale_ups.refuse_growing_headroom(context)
    return _refuse_unready(demand, context) or scale_ups.refuse_growing(
        demand.key, demand.gang, demand.pods, context
    )


def _refuse_unready(demand: Demand, context: Context) -> Refusal | None:
    if refusal := scope.refuse_member(demand.pods[0], context):
        return refusal
    uncertainty = context.state.uncertainty
    if refusal := next(filter(None, map(uncertainty.refuse_pod, demand.pods)), None):
        return refusal
    if refusal := uncertainty.refuse_gang(demand.gang):
        return refusal
    if demand.gang.size > MAX_GANG:
        return Refusal(Reason.BAD_GANG, f"it has more than the limit of {MAX_GANG:,} pods")
    if demand.gang.hold:
        return demand.gang.hold
    if demand.missing:
        size = demand.gang.size
        return Refusal(Reason.MISSING_MEMBERS, f"only {size - demand.missing} of its {size} pods exist")
    for pod in demand.pods:
        if refusal := _refuse_pod(pod, context):
            return refusal.about(f"pod {pod.key}")
    if refusal := _refuse_nominated(demand, context.state):
        return refusal
    existing = {pod.name for pod in demand.gang.members}
    # A Reservation, which has no namespace, makes no pod for a quota to refuse.
    not_created = [pod for pod in demand.pods if pod.name not in existing and demand.gang.ref.namespace]
    if refusal := refuse_over_quota(context.snapshot, not_created):
        return refusal
    if not demand.has_scheduler:
        name = demand.pods[0].spec.scheduler_name
        return Refusal(Reason.NO_SCHEDULER, f"scheduler {name} has not looked at it; is it running?")
    return None


def _refuse_pod(pod: Pod, context: Context) -> Refusal | None:
    if gates := pod.spec.scheduling_gates:
        return Refusal(Reason.GATED, f"scheduling gate {gates[0].name} holds it")
    if pod.metadata.creation_timestamp and not pod.status.conditions and _lacks_a_claim(pod):
        return Refusal(Reason.GATED, "its ResourceClaim has not been made, so no scheduler looks at it")
    owner, ref = context.snapshot.owner(pod), pod.controller
    if (
        ref
        and not owner
        and (INDEX in pod.metadata.annotations or any(ref.is_a(k.KIND) for k in _FRAMEWORKS))
    ):
        return Refusal(Reason.OWNER_ABSENT, f"{ref} is absent, so the size of its gang is unknown")
    if owner and is_winding_down(owner, context.snapshot):
        return Refusal(Reason.NOT_REPLACED, f"{owner.ref} is winding down, and no longer wants it")
    return context.fit.refuse_unmodelled(pod)


def _lacks_a_claim(pod: Pod) -> bool:
    """A quota, for one, may refuse the claim that is made from a template."""
    wanted = {each.name for each in pod.spec.resource_claims if each.resource_claim_template_name}
    return not wanted <= {each.name for each in pod.status.resource_claim_statuses}


def _refuse_nominated(demand: Demand, state: ClusterState) -> Refusal | None:
    """A nomination leads nowhere if a pod hangs in its room, or if it serves only a part of the gang."""
    occupancy, with_room = state.actual, 0
    for pod in demand.pods:
        if not (node := nominated_node(pod)) or occupancy.node_of(pod) != node:
            continue
        is_draining = any(each.node == node for each in state.leaving)
        if all(occupancy.free(node, resource) >= 0 for resource in pod.requests):
            with_room += 1
        elif pod.uid in state.devices.holdings:
            continue  # Its claim ties it to the node, and nobody is making room there.
        elif not is_draining and _fits_without_the_rest(pod, node, demand, occupancy):
            continue  # A gang's pods are nominated for the same room in turn, while each waits for the rest.
        # The scheduler may nominate a pod before it has deleted the victims.
        elif is_draining or not any(each.node == node for each in state.stuck):
            return Refusal(Reason.PREEMPTING, f"pod {pod.key}: the scheduler is making room for it on {node}")
    if with_room == len(demand.pods):
        return Refusal(Reason.PREEMPTING, "the scheduler has found room for it, and has yet to bind it")
    return None


def _fits_without_the_rest(pod: Pod, node: str, demand: Demand, occupancy: Occupancy) -> bool:
    rest = [each for each in demand.pods if each is not pod and nominated_node(each) == node]
    return all(
        occupancy.free(node, resource) + sum(each.requests.get(resource, 0) for each in rest) >= 0
        for resource in pod.requests
    )


def most_evictions(demand: Demand, settings: Settings) -> tuple[int, str]:
    """Returns the cap on one plan for it, and the name of the setting that decides."""
    if isinstance(demand, Headroom) and settings.headroom_evictions <= settings.max_evictions:
        return settings.headroom_evictions, "headroom-evictions"
    return settings.max_evictions, "max-evictions"
