"""Schedulers differ in how a slot can be held and handed over."""

from dataclasses import dataclass

from defrag import keys
from defrag.kube.nodes import Taint
from defrag.kube.pods import Pod


@dataclass(frozen=True)
class Scheduler:
    known: bool = True
    accepts_our_binding: bool = False
    """It keeps no state of its own that a binding made by us would bypass."""
    retries_refused_binding: bool = True
    """If it does not, the fence exempts it, and only taints hold a slot."""
    filters_by_role: bool = False
    """A node that refuses one pod is ruled out for all pods of that role, so all need the same entries."""
    counts_refused_pods: bool = False
    """A rival that the fence keeps refusing still takes up its room in this scheduler's accounts."""
    binds_late: bool = False
    """A binding may still be sent seconds after it chose the node, whatever we have bound there since."""
    stops_pods_for_any: bool = False
    """For a pod that it finds no room for, it may stop running pods of any priority."""
    stops_partial_gangs: bool = False
    """It deletes the running pods of a gang that stays below its minimum."""


SCHEDULERS = {
    "default-scheduler": Scheduler(accepts_our_binding=True),
    # GKE gives pods this profile of kube-scheduler when its autoscaler is set to optimize utilization.
    "gke.io/optimize-utilization-scheduler": Scheduler(accepts_our_binding=True),
    "volcano": Scheduler(accepts_our_binding=True, filters_by_role=True, counts_refused_pods=True),
    "yunikorn": Scheduler(retries_refused_binding=False),
    "kai-scheduler": Scheduler(
        accepts_our_binding=True,
        counts_refused_pods=True,
        binds_late=True,
        stops_pods_for_any=True,
        stops_partial_gangs=True,
    ),
    # It picks a pod's cards as it binds it, and would give the cards of a pod that we bound to another.
    "koord-scheduler": Scheduler(),
    "scheduler-plugins-scheduler": Scheduler(),
}
_ANY_OTHER = Scheduler(known=False)

# These ask for NUMA and CPU pinning, which a scheduler settles as it binds.
NUMA_ANNOTATIONS = (
    "scheduling.koordinator.sh/numa-topology-spec",
    "scheduling.koordinator.sh/resource-spec",
    "volcano.sh/numa-topology-policy",
)


def scheduler_of(pod: Pod) -> Scheduler:
    return SCHEDULERS.get(pod.spec.scheduler_name, _ANY_OTHER)


def may_bind(pod: Pod) -> bool:
    """Only a scheduler allocates claims and has volumes made. No plan has a pod with a share of a GPU."""
    return (
        scheduler_of(pod).accepts_our_binding
        and not pod.spec.scheduling_gates
        and not pod.needs_new_volume
        and pod.spec.devices is None
        and not pod.spec.resource_claims
        and not any(key in pod.metadata.annotations for key in NUMA_ANNOTATIONS)
    )


def ignores_our_taint(pod: Pod) -> bool:
    return pod.tolerates(Taint(keys.TAINT, "any value", "NoSchedule"))
