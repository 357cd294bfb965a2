"""Each group of a LeaderWorkerSet is a gang: a leader pod, which owns a StatefulSet of workers."""

from collections.abc import Iterator

from msgspec.structs import replace

from defrag.kube.objects import Kind, Ref, Resource, Struct
from defrag.kube.pods import Pod, Template
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Confinement, Gang, Replicas, capped, grouped
from defrag.workloads.groups import malformed
from defrag.workloads.jobs import Domains, domains, hold_of, refuse_overdue
from defrag.workloads.values import parse_count
from defrag.workloads.vocabulary import Vocabulary

_NAME = "leaderworkerset.sigs.k8s.io/name"
_GROUP = "leaderworkerset.sigs.k8s.io/group-index"
_WORKER = "leaderworkerset.sigs.k8s.io/worker-index"
_SIZE = "leaderworkerset.sigs.k8s.io/size"
_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
_SUBGROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"


class GroupTemplate(Struct):
    size: int = 1
    restart_policy: str = "RecreateGroupOnPodRestart"
    worker_template: Template = Template()

    @property
    def replaces_one_worker(self) -> bool:
        return self.restart_policy in ("None", "Default")


class LeaderWorkerSetSpec(Struct):
    replicas: int = 1
    leader_worker_template: GroupTemplate = GroupTemplate()
    startup_policy: str = "LeaderCreated"


class LeaderWorkerSet(Resource):
    KIND = Kind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", optional=True)

    spec: LeaderWorkerSetSpec = LeaderWorkerSetSpec()

    @property
    def starts_in_stages(self) -> bool:
        return self.spec.startup_policy == "LeaderReady" or _EXCLUSIVE in self.metadata.annotations

    def size_of(self, member: Pod) -> int | None:
        """A group keeps the size that it was made with until a rollout reaches it."""
        stated = member.metadata.annotations.get(_SIZE, "")
        return parse_count(stated) if stated.isdecimal() else self.spec.leader_worker_template.size

    def holds_back_workers(self, leader: Pod) -> bool:
        if self.spec.startup_policy == "LeaderReady" and not leader.ready:
            return True
        return _EXCLUSIVE in self.metadata.annotations and not leader.node


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    domain_of = domains(snapshot)
    for (namespace, name), members in grouped(snapshot.all(Pod), _group_name).items():
        if owner := snapshot.get(LeaderWorkerSet, members[0].labels[_NAME], namespace):
            yield _gang(owner, name, members, domain_of)
        else:
            ref = Ref(LeaderWorkerSet.KIND.api_version(), LeaderWorkerSet.KIND.name, name, namespace)
            yield Gang(ref, len(members), members, hold=_absent(members[0].labels[_NAME]))


def _group_name(pod: Pod) -> str | None:
    """A group has the name of its leader."""
    labels = pod.labels
    return f"{labels[_NAME]}-{labels[_GROUP]}" if _NAME in labels and _GROUP in labels else None


def _gang(owner: LeaderWorkerSet, name: str, members: tuple[Pod, ...], domain_of: Domains) -> Gang:
    group, annotations = owner.spec.leader_worker_template, owner.metadata.annotations
    leader = next((pod for pod in members if pod.live and pod.labels.get(_WORKER) == "0"), None)
    workers = [pod for pod in members if pod.live and pod is not leader]
    ref, size = replace(owner.ref, name=name), owner.size_of(leader or members[0])
    if size is None:
        return malformed(ref, members, f"its {_SIZE} is too large")
    not_created, overdue = tuple[Pod, ...](), 0
    if leader and owner.starts_in_stages and not owner.deleting:
        made = {pod.labels.get(_WORKER) for pod in workers}
        missing = (index for index in range(1, capped(size)) if str(index) not in made)
        not_created = tuple(group.worker_template.pod(owner.namespace, f"{name}-{i}") for i in missing)
        overdue = len(not_created) if workers or not owner.holds_back_workers(leader) else 0
    hold = refuse_overdue(size, overdue) or hold_of(owner, owner.deleting, members, not_created)
    if not_created and _SUBGROUP_EXCLUSIVE in annotations:
        hold = Refusal(Reason.UNMODELLED_RULE, "workers that do not exist yet need a domain per subgroup")
    label = annotations.get(_EXCLUSIVE) if size > 1 else None  # A lone leader takes its domain with it.
    # Whatever the policy, the workers' StatefulSet is deleted with the leader.
    survivors = frozenset(pod.uid for pod in workers if group.replaces_one_worker)
    return Gang(
        ref,
        size,
        members,
        not_created,
        ids=frozenset({leader.uid} if leader else ()),
        # Other groups are kept out of the domain by the anti-affinity that the webhook gave the leader.
        confinements=(Confinement(domain_of(label)),) if label else (),
        hold=hold,
        survives_losing=survivors,
    )


def replicas(snapshot: Snapshot, pod: Pod) -> Replicas | None:
    """A group is one replica, and is down while it lacks any member."""
    if (group := _group_name(pod)) and (
        owner := snapshot.get(LeaderWorkerSet, pod.labels[_NAME], pod.namespace)
    ):
        return Replicas(str(owner.ref), owner.spec.replicas, group=group, group_size=owner.size_of(pod) or 1)
    return None


def _absent(name: str) -> Refusal:
    return Refusal(Reason.OWNER_ABSENT, f"its LeaderWorkerSet {name} is absent")


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    if name := pod.labels.get(_NAME):
        return None if snapshot.get(LeaderWorkerSet, name, pod.namespace) else _absent(name)
    # Without the labels, only the owner references tell of a group.
    above = owner.controller if (owner := snapshot.owner(pod)) else None
    if above and above.is_a(LeaderWorkerSet.KIND):
        return Refusal(Reason.GANG_MEMBER, f"it leads a group of {above}")
    return None


ADAPTER = Adapter(
    kinds=(LeaderWorkerSet,),
    gangs=gangs,
    refuse_move=refuse_move,
    replicas=replicas,
    vocabulary=Vocabulary(
        keys=(_NAME,),
        settings=(_GROUP, _WORKER, _SIZE),
        topology_keys=(_EXCLUSIVE, _SUBGROUP_EXCLUSIVE),
        enums=("startup_policy",),
    ),
)
