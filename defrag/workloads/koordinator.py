"""Under Koordinator, a PodGroup or the pods themselves declare a gang. A group of gangs is one gang."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from defrag.kube.objects import Kind, Ref, Resource, Struct, key
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.union_find import UnionFind
from defrag.workloads import elastic_quotas, node_load, reserved_room
from defrag.workloads.adapter import Adapter, Gang, grouped
from defrag.workloads.coscheduling import PodGroupSpec
from defrag.workloads.groups import Part, absent, binds_its_pods, malformed, of_parts
from defrag.workloads.reservations import AFFINITY, IGNORED, Reservation, ReservationAffinity
from defrag.workloads.values import parse_count, parse_json
from defrag.workloads.vocabulary import Vocabulary, as_term

_GROUP_LABEL = "pod-group.scheduling.sigs.k8s.io"
_NAME_LABEL = "pod-group.scheduling.sigs.k8s.io/name"
_MINIMUM_LABEL = "pod-group.scheduling.sigs.k8s.io/min-available"
_NAME = "gang.scheduling.koordinator.sh/name"
_MINIMUM = "gang.scheduling.koordinator.sh/min-available"
_GROUPS = "gang.scheduling.koordinator.sh/groups"
_TOPOLOGY = "gang.scheduling.koordinator.sh/network-topology-spec"
_POLICIES = ("gang.scheduling.koordinator.sh/match-policy", "pod-group.scheduling.sigs.k8s.io/match-policy")
_ONLY_WAITING = "only-waiting"


class PodGroup(Resource):
    KIND = Kind("scheduling.sigs.k8s.io", "PodGroup", "podgroups", ("v1alpha1",), optional=True)

    spec: PodGroupSpec = PodGroupSpec()


class GatherRule(Struct):
    strategy: str = ""
    pod_count_multiple: int = 0


class NetworkTopology(Struct):
    gather_strategy: tuple[GatherRule, ...] = ()


@dataclass(frozen=True)
class _Declared:
    gang: Gang
    partners: tuple[str, ...] = ()
    """These gangs, each as NAMESPACE/NAME, start with it or not at all."""


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    declared = {
        key(namespace, name): _declared(snapshot, namespace, name, members)
        for (namespace, name), members in grouped(snapshot.all(Pod), _gang_name).items()
    }
    together = UnionFind(declared)
    for name, each in declared.items():
        together.union(name, *each.partners)
    for names in sorted(map(sorted, together.to_sets())):
        present = [declared[name].gang for name in names if name in declared]
        gang = _joined(present, missing=[name for name in names if name not in declared])
        if binds_its_pods(gang):
            yield gang
    yield from map(_unless_in_a_gang, reserved_room.gangs(snapshot))


def _unless_in_a_gang(reservation: Gang) -> Gang:
    """Room for one of a gang of Reservations is of no use without room for the rest."""
    if reservation.hold or not any(map(_gang_name, reservation.not_created)):
        return reservation
    return replace(reservation, hold=Refusal(Reason.UNMODELLED_RULE, "it is one of a gang of Reservations"))


def _gang_name(pod: Pod) -> str | None:
    labels = pod.labels
    return labels.get(_GROUP_LABEL) or labels.get(_NAME_LABEL) or pod.metadata.annotations.get(_NAME)


def _declared(snapshot: Snapshot, namespace: str, name: str, members: tuple[Pod, ...]) -> _Declared:
    if group := snapshot.get(PodGroup, name, namespace):
        return _annotated(Gang(group.ref, group.spec.min_member, members), group)
    ref = Ref(kind="Gang", name=name, namespace=namespace)
    for pod in sorted(members, key=lambda pod: pod.created):
        minimum = pod.labels.get(_MINIMUM_LABEL) or pod.metadata.annotations.get(_MINIMUM, "")
        if (size := parse_count(minimum)) is not None and not pod.labels.get(_GROUP_LABEL):
            return _annotated(Gang(ref, size, members), pod)
    if any(pod.labels.get(_GROUP_LABEL) for pod in members):
        return _Declared(absent(PodGroup.KIND, namespace, name, members))
    return _Declared(malformed(ref, members, f"none of its pods has a number in {_MINIMUM}"))


def _annotated(gang: Gang, source: Resource) -> _Declared:
    annotations = source.metadata.annotations
    try:
        partners = parse_json(annotations.get(_GROUPS) or "[]", tuple[str, ...])
        rules = parse_json(annotations.get(_TOPOLOGY) or "{}", NetworkTopology).gather_strategy
    except ValueError as error:
        fault = f"{_GROUPS} or {_TOPOLOGY} of {source.ref} is malformed: {error}"
        return _Declared(malformed(gang.ref, gang.members, fault))
    policy = next(filter(None, map(annotations.get, _POLICIES)), "")
    if policy == _ONLY_WAITING and gang.size > 1 and any(pod.pending for pod in gang.members):
        # The members that run do not count towards the minimum.
        gang = replace(gang, size=gang.size + sum(pod.placed for pod in gang.members))
    if any(rule.strategy == "MustGather" or rule.pod_count_multiple > 1 for rule in rules):
        hold = Refusal(Reason.UNMODELLED_RULE, "it must gather in Koordinator's network topology")
        gang = replace(gang, hold=hold)
    return _Declared(gang, partners)


def _joined(present: Sequence[Gang], missing: Sequence[str]) -> Gang:
    whole = of_parts(present[0].ref, [Part(str(gang.ref), gang.size, gang.members) for gang in present])
    holds = [
        *(gang.hold for gang in present if gang.hold),
        *(Refusal(Reason.MISSING_MEMBERS, f"gang {name} of its group has no pods") for name in missing),
    ]
    return replace(whole, hold=holds[0]) if holds else whole


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    return reserved_room.refuse_move(snapshot, pod) or elastic_quotas.refuse_move(snapshot, pod)


ADAPTER = Adapter(
    kinds=(PodGroup, Reservation, elastic_quotas.ElasticQuota, node_load.NodeMetric),
    gangs=gangs,
    refuse_move=refuse_move,
    vocabulary=elastic_quotas.VOCABULARY
    | node_load.VOCABULARY
    | Vocabulary(
        keys=(_GROUP_LABEL, _NAME_LABEL, _NAME),
        settings=(_MINIMUM_LABEL, _MINIMUM, IGNORED),
        words={reserved_room.CREATED_BY: reserved_room.DESCHEDULER} | dict.fromkeys(_POLICIES, _ONLY_WAITING),
        documents={_GROUPS: tuple[str, ...], _TOPOLOGY: NetworkTopology, AFFINITY: ReservationAffinity},
        terms=("MustGather", "Scheduled"),
        enums=("allocate_policy", "ttl"),
        label_fields=("reservation_selector",),
        fields={"strategy": as_term},
    ),
)
