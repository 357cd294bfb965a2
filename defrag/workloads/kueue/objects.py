"""These types read Kueue's objects in both v1beta1 and v1beta2."""

from collections.abc import Iterator

from msgspec import field

from defrag.kube.nodes import Taint, Toleration
from defrag.kube.objects import Kind, Resource, Status, Struct, Time
from defrag.kube.pods import Present, Template
from defrag.kube.quantities import Quantity, amount
from defrag.kube.selectors import Selector
from defrag.kube.snapshot import Snapshot
from defrag.workloads.adapter import capped
from defrag.workloads.groups import TopologySpec
from defrag.workloads.vocabulary import Renamer

GROUP = "kueue.x-k8s.io"
POD_SET = f"{GROUP}/podset"
ROLE_HASH = f"{GROUP}/role-hash"


def _kind(name: str, plural: str, *, namespaced: bool = False) -> Kind:
    return Kind(GROUP, name, plural, ("v1beta2", "v1beta1", "v1alpha1"), namespaced, optional=True)


class Slicing(Struct):
    topology: str = ""
    size: int = 1


class TopologyRequest(Struct):
    required: str = ""
    preferred: str = ""
    unconstrained: bool | None = None
    pod_set_group_name: str = ""
    pod_set_slice_required_topology: str = ""
    pod_set_slice_size: int = 1
    slicings: tuple[Slicing, ...] = field(default=(), name="podsetSliceRequiredTopologyConstraints")

    @property
    def is_made(self) -> bool:
        """True if the pod set asks for topology-aware scheduling."""
        return bool(self.required or self.preferred or self.slices()) or self.unconstrained is not None

    def slices(self) -> tuple[Slicing, ...]:
        single = Slicing(self.pod_set_slice_required_topology, self.pod_set_slice_size)
        return self.slicings or ((single,) if single.topology else ())


class PodSet(Struct):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    template: Template = Template()
    topology_request: TopologyRequest = TopologyRequest()


class WorkloadSpec(Struct):
    pod_sets: tuple[PodSet, ...] = ()
    queue_name: str = ""
    priority: int | None = None
    active: bool = True


class Domain(Struct):
    values: tuple[str, ...] = ()
    count: int = 0


class Individual(Struct):
    prefix: str = ""
    suffix: str = ""
    roots: tuple[str, ...] = ()

    def renamed(self, renamer: Renamer, snapshot: Snapshot) -> "Individual":
        return Individual(roots=tuple(renamer.name(self.prefix + root + self.suffix) for root in self.roots))


class LevelValues(Struct):
    universal: str | None = None
    individual: Individual = Individual()

    def at(self, index: int) -> str:
        each = self.individual
        return self.universal if self.universal is not None else each.prefix + each.roots[index] + each.suffix


class PodCounts(Struct):
    universal: int | None = None
    individual: tuple[int, ...] = ()


class Slice(Struct):
    domain_count: int = 0
    values_per_level: tuple[LevelValues, ...] = ()
    pod_counts: PodCounts = PodCounts()

    def __post_init__(self) -> None:
        lists = [each.individual.roots for each in self.values_per_level if each.universal is None]
        counts = [self.pod_counts.individual] if self.pod_counts.universal is None else []
        if any(len(each) != self.domain_count for each in (*lists, *counts)):
            raise ValueError("its lists do not have domainCount entries")


class TopologyAssignment(Struct):
    levels: tuple[str, ...] = ()
    domains: tuple[Domain, ...] = ()
    """Only v1beta1 has this list."""
    slices: tuple[Slice, ...] = ()
    """In v1beta2 this holds the domains, by column."""

    def decoded(self) -> Iterator[Domain]:
        yield from self.domains
        for part in self.slices:
            counts = part.pod_counts
            for index in range(capped(part.domain_count)):
                count = counts.individual[index] if counts.universal is None else counts.universal
                yield Domain(tuple(level.at(index) for level in part.values_per_level), count)


class PodSetAssignment(Struct):
    name: str = "main"
    count: int | None = None
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    topology_assignment: TopologyAssignment | None = None


class Admission(Struct):
    cluster_queue: str = ""
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class Reclaimable(Struct):
    name: str = ""
    count: int = 0


class RequeueState(Struct):
    requeue_at: Time | None = None


class WorkloadStatus(Status):
    requeue_state: RequeueState = RequeueState()
    admission: Admission | None = None
    reclaimable_pods: tuple[Reclaimable, ...] = ()
    admission_checks: tuple[Present, ...] = ()


class Workload(Resource):
    KIND = _kind("Workload", "workloads", namespaced=True)

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def over(self) -> bool:
        return self.status.holds("Finished")

    def finished_pods(self, pod_set: str) -> int:
        """Returns how many of that set have succeeded, and will not be made again."""
        return sum(each.count for each in self.status.reclaimable_pods if each.name == pod_set)

    @property
    def assignments(self) -> tuple[PodSetAssignment, ...]:
        return self.status.admission.pod_set_assignments if self.status.admission else ()

    @property
    def flavors(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.assignments for name in each.flavors.values()))

    @property
    def placed_by_topology(self) -> bool:
        return any(each.topology_assignment for each in self.assignments)


class LocalQueueSpec(Struct):
    cluster_queue: str = ""
    stop_policy: str = "None"


class LocalQueue(Resource):
    KIND = _kind("LocalQueue", "localqueues", namespaced=True)

    spec: LocalQueueSpec = LocalQueueSpec()
    status: Status = Status()


class ResourceQuota(Struct):
    """This is a quota in the spec, and its use in the status."""

    name: str = ""
    nominal_quota: Quantity | None = None
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None
    total: Quantity | None = None


class FlavorQuotas(Struct):
    name: str = ""
    resources: tuple[ResourceQuota, ...] = ()


class ResourceGroup(Struct):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class FairSharing(Struct):
    weight: Quantity | None = None


class CheckRule(Struct):
    on_flavors: tuple[str, ...] = ()
    """The check applies to every flavor if this names none."""


class ChecksStrategy(Struct):
    admission_checks: tuple[CheckRule, ...] = ()


class Fungibility(Struct):
    when_can_borrow: str = "MayStopSearch"
    when_can_preempt: str = "TryNextFlavor"
    preference: str = ""


class ClusterQueueSpec(Struct):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort: str = ""
    cohort_name: str = ""
    queueing_strategy: str = "BestEffortFIFO"
    stop_policy: str = "None"
    fair_sharing: FairSharing = FairSharing()
    namespace_selector: Selector | None = None
    flavor_fungibility: Fungibility = Fungibility()
    admission_checks: tuple[str, ...] = ()
    """Only v1beta1 has this list."""
    admission_checks_strategy: ChecksStrategy = ChecksStrategy()


class ClusterQueueStatus(Status):
    flavors_reservation: tuple[FlavorQuotas, ...] = ()


class ClusterQueue(Resource):
    KIND = _kind("ClusterQueue", "clusterqueues")

    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus = ClusterQueueStatus()

    @property
    def cohort(self) -> str:
        return self.spec.cohort_name or self.spec.cohort

    @property
    def strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    def reserved(self, flavor: str, resource: str) -> int:
        uses = (
            use for each in self.status.flavors_reservation if each.name == flavor for use in each.resources
        )
        return amount(resource, sum(use.total or 0 for use in uses if use.name == resource))


class CohortSpec(Struct):
    resource_groups: tuple[ResourceGroup, ...] = ()
    parent_name: str = ""
    parent: str = ""
    """This is the field's name in v1alpha1."""


class Cohort(Resource):
    KIND = _kind("Cohort", "cohorts")

    spec: CohortSpec = CohortSpec()

    @property
    def cohort(self) -> str:
        """This names the cohort above it."""
        return self.spec.parent_name or self.spec.parent


class FlavorSpec(Struct):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class Flavor(Resource):
    KIND = _kind("ResourceFlavor", "resourceflavors")

    spec: FlavorSpec = FlavorSpec()


class Topology(Resource):
    KIND = _kind("Topology", "topologies")

    spec: TopologySpec = TopologySpec()
