"""Every pod under Volcano has a PodGroup, so having one makes no gang."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from defrag.kube.objects import Kind, Ref, Struct
from defrag.kube.pods import Container, Pod, PodSpec, Present, Resources, Template
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import (
    Adapter,
    Confinement,
    Controller,
    Gang,
    OverTotals,
    Successor,
    Untried,
    capped,
)
from defrag.workloads.elastic import Workers, last_index_first
from defrag.workloads.groups import absent
from defrag.workloads.hypernodes import HyperNode, Network, Pattern
from defrag.workloads.vocabulary import Vocabulary
from defrag.workloads.volcano_groups import GROUP, Phase, PodGroup, PodGroupSpec, is_implicit
from defrag.workloads.volcano_queues import Queue, QueueUsage, refuse_closed, usage_of

_TASK = "volcano.sh/task-spec"
_INDEX = "volcano.sh/task-index"
_LEADING_TASKS = ("master", "mpimaster", "chief", "head", "launcher", "driver", "ps")
_NOT_READY, _NODES_TRIED = "pod group is not ready", "nodes are unavailable"


class Task(Struct):
    name: str = ""
    replicas: int = 0
    template: Template = Template()
    policies: tuple[Present, ...] = ()
    min_available: int | None = None
    partition_policy: Present | None = None
    depends_on: Present | None = None


class JobSpec(Struct):
    tasks: tuple[Task, ...] = ()
    policies: tuple[Present, ...] = ()
    queue: str = "default"
    min_available: int = 0
    min_success: int = 0


class JobStatus(Struct):
    state: Phase = Phase()
    succeeded: int = 0
    failed: int = 0


class Job(Controller):
    KIND = Kind("batch.volcano.sh", "Job", "jobs", ("v1alpha1",), optional=True)

    spec: JobSpec = JobSpec()
    status: JobStatus = JobStatus()

    def wanted_pods(self) -> int:
        if self.status.state.phase not in ("", "Pending", "Running", "Restarting"):
            return 0
        return sum(task.replicas for task in self.spec.tasks) - self.status.succeeded - self.status.failed

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        task = next((each for each in self.spec.tasks if each.name == _role(pod)), None)
        if task is None:
            return Refusal(Reason.NOT_REPLACED, f"{self.ref} has no task for it")
        if refusal := self.refuse_losing(task):
            return refusal
        if task.depends_on and (self.status.failed or any(p.pending for p in snapshot.pods_of(self.uid))):
            return Refusal(Reason.NOT_REPLACED, f"its task depends on others, and {self.ref} lacks a pod")
        # Without its pod the job's group must be admitted again, and until then no pod is made.
        if refusal := usage_of(snapshot).refuse_readmission(self.spec.queue, pod):
            return refusal
        labels = {key: pod.labels[key] for key in (_TASK, _INDEX) if key in pod.labels}
        return Successor(task.template, labels)

    def refuse_losing(self, task: Task) -> Refusal | None:
        """By how it ends, a pod can raise almost any event, even one that Volcano deletes to scale down."""
        if task.policies or self.spec.policies:
            return Refusal(Reason.JOB_WOULD_FAIL, f"a policy of {self.ref} could restart or end it")
        return None


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    groups = snapshot.all(PodGroup)
    usage, network = QueueUsage(snapshot), Network(snapshot)
    groups_of = Counter(group.controller.uid for group in groups if group.controller)
    for group in groups:
        owner = snapshot.owner(group)
        ids = {group.uid, *(ref.uid for ref in [group.controller] if ref and groups_of[ref.uid] == 1)}
        named = owner if isinstance(owner, Job) else group
        yield from _describe(group, named.ref, frozenset(ids - {""}), usage.members(group), usage, network)
    for (namespace, name), strays in usage.pods.items():
        if not (is_implicit(name) or snapshot.get(PodGroup, name, namespace)):
            yield absent(PodGroup.KIND, namespace, name, strays)


def workers(job: Job, snapshot: Snapshot) -> Iterator[Workers]:
    if job.status.state.phase in ("Completed", "Failed", "Terminated"):
        return
    spec, live = job.spec, [pod for pod in snapshot.pods_of(job.uid) if pod.live]
    # A job with fewer pods than its `minSuccess` is bound to fail.
    spare = sum(not pod.pending for pod in live) - max(spec.min_available or len(live), spec.min_success)
    for position, task in enumerate(spec.tasks):
        pods = [pod for pod in live if _role(pod) == task.name]
        order = last_index_first(pods, {pod.uid: pod.name.rpartition("-")[2] for pod in pods})
        if task.name.lower() not in _LEADING_TASKS:
            size_fields = {f"/spec/tasks/{position}/replicas": task.replicas}
            fixed = Refusal(Reason.GANG_MEMBER, f"the partitions of {job.ref} fix the size of its task")
            yield Workers(
                *(job, task.name, task.template, pods, task.min_available or 0, size_fields, order),
                shared_spare=spare,
                refusal=fixed if task.partition_policy else job.refuse_losing(task),
            )


def queue_of(pod: Pod, snapshot: Snapshot) -> str:
    name = pod.metadata.annotations.get(GROUP)
    return group.spec.queue if name and (group := snapshot.get(PodGroup, name, pod.namespace)) else ""


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    return refuse_closed(snapshot, queue) if (queue := queue_of(pod, snapshot)) else None


def _describe(
    group: PodGroup, ref: Ref, ids: frozenset[str], pods: tuple[Pod, ...], usage: QueueUsage, network: Network
) -> Iterator[Gang]:
    spec = group.spec

    def hold(starting: Sequence[Pod]) -> Refusal | None:
        unadmitted = OverTotals(Reason.QUOTA, f"Volcano has not admitted it to queue {spec.queue}")
        return usage.refuse(spec.queue, starting) or (unadmitted if group.unadmitted else None)

    if not pods:
        if group.unadmitted and not is_implicit(group.name):
            not_created = _stand_ins(group)
            yield Gang(ref, len(not_created), not_created=not_created, ids=ids, hold=hold(not_created[:1]))
        return
    placed = [pod for pod in pods if pod.placed]
    pending = sorted((pod for pod in pods if pod.pending), key=lambda pod: sorted(pod.requests.items()))
    parts = _sub_groups(spec, [*placed, *pending])
    confinements = tuple(_confinements(spec, parts, network))
    if spec.min_member <= 1 and not spec.sub_group_policy and not confinements:
        yield from (Gang(pod.ref, 1, (pod,), hold=refusal) for pod in pending if (refusal := hold([pod])))
        return
    essential, shortage = _essential(spec, [*placed, *pending], parts)
    first = sorted(pending, key=lambda pod: pod.uid not in essential)
    due = sum(pod.uid in essential for pod in pending)
    size = max(spec.min_member, len(placed) + due if due else len(essential), 1)
    # Volcano reports a failure among HyperNodes in other words.
    untried = None if confinements else _refuse_untried(pending, usage)
    refusal = (hold(first[: max(size - len(placed), 1)]) or shortage or untried) if pending else None
    yield Gang(
        ref,
        size,
        pods,
        essential=essential,
        ids=ids,
        confinements=confinements,
        hold=refusal,
        quotas_left=tuple(usage.quotas_left(spec.queue)),
    )


_SubGroups = Mapping[int, Mapping[tuple[str, ...], Sequence[Pod]]]
"""Sub-groups are keyed by the index of their policy, then by the values of its labels."""


def _refuse_untried(pending: Sequence[Pod], usage: QueueUsage) -> Refusal | None:
    """Volcano tries no node for a pod that is over its share, which its plugins may set lower than we do."""
    verdicts = [pod.status.condition("PodScheduled").message for pod in pending]
    untried = any(_NOT_READY in each for each in verdicts) and not any(_NODES_TRIED in v for v in verdicts)
    if untried and not usage.is_too_full_for(pending):
        return Untried(
            Reason.QUOTA, "Volcano refused it without trying a node, as it does beyond a queue's share"
        )
    return None


def _sub_groups(spec: PodGroupSpec, pods: Sequence[Pod]) -> _SubGroups:
    parts = defaultdict[int, dict[tuple[str, ...], list[Pod]]](dict)
    for pod in pods:
        for index, policy in enumerate(spec.sub_group_policy):
            if values := policy.sub_group_of(pod):
                parts[index].setdefault(values, []).append(pod)
                break
    return parts


def _confinements(spec: PodGroupSpec, parts: _SubGroups, network: Network) -> Iterator[Confinement]:
    if (domain_of := network.domains(spec.network_topology)) is not None:
        yield Confinement(domain_of)
    for index, policy in enumerate(spec.sub_group_policy):
        if (domain_of := network.domains(policy.network_topology)) is not None:
            yield from (_confine(part, domain_of) for part in parts[index].values())


def _confine(pods: Sequence[Pod], domain_of: Mapping[str, str]) -> Confinement:
    uids = {pod.uid for pod in pods}
    return Confinement(domain_of, lambda pod: pod.uid in uids)


def _essential(
    spec: PodGroupSpec, pods: Sequence[Pod], parts: _SubGroups
) -> tuple[frozenset[str], Refusal | None]:
    """Returns the first pods that meet the minimums of sub-groups and roles, and any that is unmet."""
    chosen, lacking = set[str](), ""
    for index, policy in enumerate(spec.sub_group_policy):
        # A sub-group starts whole or not at all.
        whole = [part for part in parts[index].values() if len(part) >= policy.sub_group_size]
        for taken, part in enumerate(whole):
            if taken < policy.min_sub_groups or len(chosen) + len(part) <= spec.min_member:
                chosen.update(pod.uid for pod in part[: policy.sub_group_size])
        if len(whole) < policy.min_sub_groups:
            lacking = f"only {len(whole)} of its {policy.min_sub_groups} sub-groups have all their pods"
    # Volcano ignores the roles' minimums if they add up to more than the group's.
    if sum(spec.min_task_member.values()) <= spec.min_member:
        for role, minimum in spec.min_task_member.items():
            players = sorted((p for p in pods if _role(p) == role), key=lambda p: p.uid not in chosen)
            chosen.update(pod.uid for pod in players[:minimum])
            if len(players) < minimum:
                lacking = f"only {len(players)} of its {minimum} {role} pods exist"
    return frozenset(chosen), Refusal(Reason.MISSING_MEMBERS, lacking) if lacking else None


def _stand_ins(group: PodGroup) -> tuple[Pod, ...]:
    """An unadmitted group has no pods and gives only their total, so the first asks for all of it."""
    total = {
        resource: amount
        for resource, amount in group.spec.min_resources.items()
        if not resource.startswith(("requests.", "limits.", "count/"))  # The same again, for ResourceQuotas.
    }
    first = Template(spec=PodSpec(containers=(Container(resources=Resources(total)),)))
    return tuple(
        (Template() if index else first).pod(group.namespace, f"{group.name}-{index}")
        for index in range(capped(max(group.spec.min_member, 1)))
    )


def _role(pod: Pod) -> str:
    return pod.metadata.annotations.get(_TASK) or pod.labels.get(_TASK, "")


# A Job has no switch, because Volcano counts a resumption as a retry.
ADAPTER = Adapter(
    kinds=(Job, PodGroup, Queue, HyperNode),
    gangs=gangs,
    refuse_move=refuse_move,
    workers={Job: workers},
    vocabulary=Vocabulary(
        keys=(GROUP, _TASK),
        settings=(_INDEX,),
        phrases=(_NOT_READY, _NODES_TRIED),
        enums=("mode", "state"),
        structs={Pattern: Pattern.renamed},
    ),
)
