"""The KAI scheduler makes a PodGroup for every pod that it schedules."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain

import msgspec

from defrag.kube.objects import Kind, Ref, Resource, Struct
from defrag.kube.pods import Pod, PodSpec
from defrag.kube.policies import PriorityClass
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Confinement, Gang, grouped
from defrag.workloads.groups import Part, TopologySpec, absent, binds_its_pods, domains, malformed, of_parts
from defrag.workloads.vocabulary import Renamer, Vocabulary, as_key

_GROUP = "pod-group-name"
_SUBGROUP = "kai.scheduler/subgroup-name"
_DEFAULT_SUBGROUP = "default"
_HELPERS = "kai-resource-reservation"
_NON_PREEMPTIBLE_FROM = 100
_NUMA_ZONES = "kai.scheduler/numa-placement-predicted"
_OVER_LIMIT = "OverLimit"
_NO_CONFIG_MAP = "Missing required configmaps"
"""KAI tries no node for such a pod, and only its message says so."""
_HOLDS = {
    **dict.fromkeys((_OVER_LIMIT, "NonPreemptibleOverQuota", "QueueDoesNotExist"), Reason.QUOTA),
    "PreemptionDelayNotElapsed": Reason.PENDING_BRIEFLY,
}


class Topology(Resource):
    KIND = Kind("kai.scheduler", "Topology", "topologies", ("v1alpha1",), namespaced=False, optional=True)

    spec: TopologySpec = TopologySpec()


class Constraint(Struct):
    topology: str = ""
    required_topology_level: str = ""


class SubGroup(Struct):
    name: str = ""
    min_member: int = 1
    min_sub_group: int | None = None
    parent: str = ""
    topology_constraint: Constraint = Constraint()


class PodGroupSpec(Struct):
    min_member: int = 1
    min_sub_group: int | None = None
    sub_groups: tuple[SubGroup, ...] = ()
    topology_constraint: Constraint = Constraint()
    preemptibility: str = ""
    priority_class_name: str = ""
    queue: str = ""

    def minimums(self) -> dict[str, int]:
        """Only subgroups without children hold pods, and their minimums replace the group's own minimum."""
        parents = {each.parent for each in self.sub_groups}
        leaves = {each.name: each.min_member for each in self.sub_groups if each.name not in parents}
        return leaves or {_DEFAULT_SUBGROUP: self.min_member}

    def is_within(self, subgroup: str, pod: Pod) -> bool:
        """The empty name stands for the whole group."""
        parent_of, name = {each.name: each.parent for each in self.sub_groups}, _subgroup(pod)
        while name and name != subgroup:
            name = parent_of.pop(name, "")  # Popped, so that a cycle ends.
        return name == subgroup


class Explanation(Struct):
    reason: str = ""
    message: str = ""


class SchedulingCondition(Struct):
    reasons: tuple[Explanation, ...] = ()


class PodGroupStatus(Struct):
    scheduling_conditions: tuple[SchedulingCondition, ...] = ()
    """The latest is last."""


class PodGroup(Resource):
    KIND = Kind("scheduling.run.ai", "PodGroup", "podgroups", ("v2alpha2",), optional=True)

    spec: PodGroupSpec = PodGroupSpec()
    status: PodGroupStatus = PodGroupStatus()


class _Tree:
    """KAI starts a group's subgroups in a fixed order. The empty name stands for the group."""

    def __init__(self, spec: PodGroupSpec, pods: Mapping[str, Sequence[Pod]]) -> None:
        self._pods = pods
        named = {each.name: each for each in spec.sub_groups if each.name}
        self._children: dict[str, list[str]] = {} if named else {"": [_DEFAULT_SUBGROUP]}
        for name in sorted(named):
            self._children.setdefault(named[name].parent, []).append(name)
        self._asked = {"": spec.min_sub_group, **{name: each.min_sub_group for name, each in named.items()}}
        self.missing = {
            name: n - sum(pod.placed for pod in pods[name]) for name, n in spec.minimums().items()
        }
        """This is how many pods each leaf lacks for its minimum."""

    @property
    def asks_too_much(self) -> bool:
        return any(self._needed(name) > len(children) for name, children in self._children.items())

    def required(self, name: str = "") -> list[str]:
        """Returns the leaves that KAI starts together to meet this subgroup's minimum, if it is not met."""
        if name not in self._children:
            return [name] if self.missing.get(name, 0) > 0 else []
        children, needed = self._children[name], self._needed(name)
        unmet = list(filter(None, map(self.required, children)))
        if len(children) - len(unmet) >= needed:
            return []
        # KAI takes the first by name, and tries no others if those do not fit.
        return [leaf for leaves in unmet[:needed] for leaf in leaves]

    def following(self, name: str = "") -> list[str]:
        """Returns the leaves that KAI starts next, once this subgroup's minimum is met."""
        children = self._children.get(name, [])
        for leaves in chain(map(self.required, children), map(self.following, children)):
            if any(pod.pending for leaf in leaves for pod in self._pods[leaf]):
                return leaves
        return []

    def _needed(self, name: str) -> int:
        return len(self._children[name]) if (asked := self._asked.get(name)) is None else asked


_Domains = Callable[[Constraint], Mapping[str, str] | None]


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    domains_for = cache(partial(_domains, snapshot))
    found = [
        (namespace, name, snapshot.get(PodGroup, name, namespace), members)
        for (namespace, name), members in grouped(snapshot.all(Pod), _group_name).items()
    ]
    full_queues = {
        group.spec.queue: Refusal(Reason.QUOTA, f"{group.ref} waits for the quota that it would give up")
        for _, _, group, members in found
        if group and any(each.reason == _OVER_LIMIT for each in _explanations(group, members))
    }
    for namespace, name, group, members in found:
        if not group:
            yield absent(PodGroup.KIND, namespace, name, members)
        else:
            try:
                stages = _stages(group, members, domains_for)
            except RecursionError:
                stages = [malformed(group.ref, members, "its subgroups are nested too deeply")]
            if (full := full_queues.get(group.spec.queue)) and any(pod.placed for pod in members):
                yield from (replace(gang, requeue=full) for gang in stages)
            else:
                yield from stages if len(stages) > 1 else filter(binds_its_pods, stages)


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    if pod.namespace == _HELPERS:
        return Refusal(Reason.SHARED_GPUS, "it holds a GPU for the pods that share it")
    if not (name := _group_name(pod)) or not (group := snapshot.get(PodGroup, name, pod.namespace)):
        return None
    if sum(group.spec.minimums().values()) > 1:
        return Refusal(Reason.GANG_MEMBER, f"KAI evicts all of {group.ref} if it stays below its minimum")
    if not _is_preemptible(group.spec, snapshot):
        return Refusal(Reason.OPTED_OUT, f"{group.ref} is non-preemptible")
    if _NUMA_ZONES in pod.metadata.annotations:
        return Refusal(Reason.UNMODELLED_RULE, "KAI has placed it by NUMA zones")
    return None


def priority(snapshot: Snapshot, pod: Pod) -> int | None:
    """A group takes its class from a label or from its owner's kind, while its pods may have none."""
    name = _group_name(pod)
    group = snapshot.get(PodGroup, name, pod.namespace) if name else None
    named = snapshot.get(PriorityClass, group.spec.priority_class_name) if group else None
    return named.value if named else None


def _group_name(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(_GROUP)


def _subgroup(pod: Pod) -> str:
    return pod.labels.get(_SUBGROUP) or _DEFAULT_SUBGROUP


def _stages(group: PodGroup, members: tuple[Pod, ...], domains_for: _Domains) -> Sequence[Gang]:
    """The first gang is the group at its minimum. Subgroups beyond that wait as gangs of their own."""
    spec, minimums = group.spec, group.spec.minimums()
    pods: dict[str, list[Pod]] = {name: [] for name in minimums}
    for pod in members:
        if _subgroup(pod) in pods:
            pods[_subgroup(pod)].append(pod)
        elif pod.live:
            return [malformed(group.ref, members, f"pod {pod.key} is in none of its subgroups")]
    confinements = []
    constraints = {each.name: each.topology_constraint for each in spec.sub_groups}
    for subgroup, constraint in {"": spec.topology_constraint, **constraints}.items():
        if level := constraint.required_topology_level:
            if (domain_of := domains_for(constraint)) is None:
                return [malformed(group.ref, members, f"no Topology {constraint.topology} has level {level}")]
            confinements.append(Confinement(domain_of, partial(spec.is_within, subgroup)))
    if (tree := _Tree(spec, pods)).asks_too_much:
        return [malformed(group.ref, members, "a minSubGroup is above the number of subgroups")]
    required, hold = tree.required(), _reported_hold(group, members)
    optional = {
        name: Part(f"subgroup {name}", missing, [pod for pod in pods[name] if pod.pending])
        for name, missing in tree.missing.items()
        if missing > 0 and name not in required
    }
    parts = [
        Part(f"subgroup {name}", 0, [pod for pod in pods[name] if not pod.pending])
        if name in optional
        else Part(f"subgroup {name}", minimums[name], pods[name])
        for name in pods
    ]
    stages = [replace(of_parts(group.ref, parts), confinements=tuple(confinements))]
    if following := [] if required else tree.following():
        gang = of_parts(_ref_of(group, following[0]), [optional.pop(name) for name in following])
        stages.append(replace(gang, confinements=tuple(_beside(members, each) for each in confinements)))
    later = Refusal(Reason.GATED, f"KAI starts other subgroups of {group.ref} first")
    for name, part in optional.items():
        if part.pods:
            stages.append(replace(of_parts(_ref_of(group, name), [part]), hold=later))
    return [replace(gang, hold=gang.hold or hold) for gang in stages]


def _ref_of(group: PodGroup, subgroup: str) -> Ref:
    return msgspec.structs.replace(group.ref, name=f"{group.name}.{subgroup}")


def _beside(members: Sequence[Pod], confinement: Confinement) -> Confinement:
    """Narrows it to the domain that the running members have chosen, if any have."""
    domain_of = confinement.domain_of
    taken = {domain_of.get(pod.node) for pod in members if pod.node and pod.live and confinement.covers(pod)}
    narrowed = {node: domain for node, domain in domain_of.items() if not taken or domain in taken}
    return replace(confinement, domain_of=narrowed)


def _domains(snapshot: Snapshot, constraint: Constraint) -> Mapping[str, str] | None:
    topology, level = snapshot.get(Topology, constraint.topology), constraint.required_topology_level
    labels = topology.spec.labels if topology else []
    return domains(snapshot, labels, labels.index(level) + 1) if level in labels else None


def _explanations(group: PodGroup, members: Sequence[Pod]) -> Sequence[Explanation]:
    conditions = group.status.scheduling_conditions
    return conditions[-1].reasons if conditions and any(pod.pending for pod in members) else ()


def _reported_hold(group: PodGroup, members: Sequence[Pod]) -> Refusal | None:
    for each in _explanations(group, members):
        if reason := _HOLDS.get(each.reason):
            return Refusal(reason, f"KAI reports {each.reason}: {each.message}")
        if _NO_CONFIG_MAP in each.message:
            return Refusal(Reason.GATED, "KAI reports that a ConfigMap of its pods is missing")
    return None


def _is_preemptible(spec: PodGroupSpec, snapshot: Snapshot) -> bool:
    if spec.preemptibility:
        return spec.preemptibility == "preemptible"
    of_its_class = Pod(spec=PodSpec(priority_class_name=spec.priority_class_name))
    return snapshot.priority(of_its_class) < _NON_PREEMPTIBLE_FROM


def _rename_subgroup(renamer: Renamer, name: str) -> str:
    return renamer.value(_SUBGROUP, name)


ADAPTER = Adapter(
    kinds=(PodGroup, Topology),
    gangs=gangs,
    refuse_move=refuse_move,
    priority=priority,
    vocabulary=Vocabulary(
        keys=(_GROUP, _NUMA_ZONES),
        words={_SUBGROUP: _DEFAULT_SUBGROUP},
        terms=tuple(_HOLDS),
        phrases=(_NO_CONFIG_MAP,),
        namespaces=(_HELPERS,),
        enums=("preemptibility",),
        fields={
            "node_label": as_key,
            "required_topology_level": as_key,
            (SubGroup, "name"): _rename_subgroup,
            (SubGroup, "parent"): _rename_subgroup,
        },
    ),
)
