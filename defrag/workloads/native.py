"""Kubernetes' own gang is a part of a Workload in 1.35, and a PodGroup from 1.36."""

from collections.abc import Iterator

from msgspec.structs import replace

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod, Present, WorkloadRef
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Confinement, Gang, grouped
from defrag.workloads.groups import absent, binds_its_pods, malformed
from defrag.workloads.jobs import Domains, domains
from defrag.workloads.vocabulary import Vocabulary


class GangPolicy(Struct):
    min_count: int = 1


class Policy(Struct):
    gang: GangPolicy = GangPolicy()
    """This is absent under the `basic` policy."""


class WorkloadGroup(Struct):
    name: str = ""
    policy: Policy = Policy()


class WorkloadSpec(Struct):
    pod_groups: tuple[WorkloadGroup, ...] = ()


class Workload(Resource):
    KIND = Kind("scheduling.k8s.io", "Workload", "workloads", ("v1alpha1",), optional=True)

    spec: WorkloadSpec = WorkloadSpec()


class TopologyConstraint(Struct):
    key: str = ""


class Constraints(Struct):
    topology: tuple[TopologyConstraint, ...] = ()


class DisruptionMode(Struct):
    all: Present | None = None


class PodGroupSpec(Struct):
    scheduling_policy: Policy = Policy()
    scheduling_constraints: Constraints = Constraints()
    disruption_mode: str | DisruptionMode = "Pod"
    """This is a string in 1.36."""
    parent_composite_pod_group_name: str = ""


class PodGroup(Resource):
    KIND = Kind(
        "scheduling.k8s.io", "PodGroup", "podgroups", ("v1beta1", "v1alpha3", "v1alpha2"), optional=True
    )

    spec: PodGroupSpec = PodGroupSpec()


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    pods = [pod for pod in snapshot.all(Pod) if pod.spec.scheduling_group or pod.spec.workload_ref]
    domains_for = domains(snapshot)
    for (namespace, name), members in grouped(pods, _group_name).items():
        if not (group := snapshot.get(PodGroup, name, namespace)):
            yield absent(PodGroup.KIND, namespace, name, members)
        elif binds_its_pods(gang := _of_pod_group(group, members, domains_for)):
            yield gang
    replicas: dict[tuple[str, WorkloadRef], list[Pod]] = {}
    for pod in pods:
        if pod.spec.workload_ref:
            replicas.setdefault((pod.namespace, pod.spec.workload_ref), []).append(pod)
    for (namespace, part), replica in replicas.items():
        if not (workload := snapshot.get(Workload, part.name, namespace)):
            yield absent(Workload.KIND, namespace, part.name, tuple(replica))
        elif binds_its_pods(gang := _of_workload(workload, part, tuple(replica))):
            yield gang


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    group = snapshot.get(PodGroup, name, pod.namespace) if (name := _group_name(pod)) else None
    if group and group.spec.disruption_mode in ("PodGroup", DisruptionMode(all=Present())):
        return Refusal(Reason.GANG_MEMBER, f"{group.ref} may be disrupted only as a whole")
    return None


def _group_name(pod: Pod) -> str | None:
    return group.pod_group_name if (group := pod.spec.scheduling_group) else None


def _of_pod_group(group: PodGroup, members: tuple[Pod, ...], domains_for: Domains) -> Gang:
    spec, hold = group.spec, None
    if parent := spec.parent_composite_pod_group_name:
        hold = Refusal(Reason.UNMODELLED_RULE, f"it is part of CompositePodGroup {parent}")
    confinements = tuple(Confinement(domains_for(each.key)) for each in spec.scheduling_constraints.topology)
    return Gang(
        group.ref, spec.scheduling_policy.gang.min_count, members, confinements=confinements, hold=hold
    )


def _of_workload(workload: Workload, part: WorkloadRef, members: tuple[Pod, ...]) -> Gang:
    """Each replica of each of its groups is a gang, and needs a name of its own."""
    name = ".".join(filter(None, (part.name, part.pod_group, part.pod_group_replica_key)))
    ref = replace(workload.ref, name=name)
    for group in workload.spec.pod_groups:
        if group.name == part.pod_group:
            return Gang(ref, group.policy.gang.min_count, members)
    return malformed(ref, members, f"{workload.ref} has no pod group {part.pod_group}")


ADAPTER = Adapter(
    kinds=(Workload, PodGroup),
    gangs=gangs,
    refuse_move=refuse_move,
    vocabulary=Vocabulary(enums=("disruption_mode",)),
)
