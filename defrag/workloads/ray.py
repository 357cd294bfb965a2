"""KubeRay's clusters outlive a worker, though not their head. The work that runs on them may not."""

from collections import defaultdict
from collections.abc import Iterator

from defrag import keys
from defrag.kube.objects import Kind, Resource, Status, Struct
from defrag.kube.pods import Pod, Template, without_random_part
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import (
    Adapter,
    Controller,
    Gang,
    Owner,
    Replicas,
    Successor,
    Switch,
    refuse_deadline,
)
from defrag.workloads.batch import Deadline, may_be_lost
from defrag.workloads.elastic import Workers
from defrag.workloads.jobs import hold_of
from defrag.workloads.kueue.elastic import refuse_resizing
from defrag.workloads.vocabulary import Vocabulary

_GROUP = "ray.io/group"
_NODE_TYPE = "ray.io/node-type"
_PROVISIONED = "RayClusterProvisioned"
"""This condition holds from when all of a cluster's pods are first Ready until it is suspended."""


class ScaleStrategy(Struct):
    workers_to_delete: tuple[str, ...] = ()


class WorkerGroup(Struct):
    group_name: str = ""
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False
    scale_strategy: ScaleStrategy = ScaleStrategy()
    template: Template = Template()

    def wanted_pods(self) -> int:
        replicas = min(max(self.replicas, self.min_replicas), self.max_replicas)
        return 0 if self.suspend else replicas * self.num_of_hosts

    def has(self, pod: Pod) -> bool:
        return pod.labels.get(_NODE_TYPE) == "worker" and pod.labels.get(_GROUP) == self.group_name


class HeadGroup(Struct):
    template: Template = Template()


class RayClusterSpec(Struct):
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    suspend: bool = False
    head_group_spec: HeadGroup = HeadGroup()


class RayCluster(Controller):
    KIND = Kind("ray.io", "RayCluster", "rayclusters", optional=True)

    spec: RayClusterSpec = RayClusterSpec()
    status: Status = Status()

    @property
    def fails_to_make_pods(self) -> bool:
        return self.status.holds("ReplicaFailure")

    def wanted_pods(self) -> int:
        return 0 if self.spec.suspend else 1 + sum(g.wanted_pods() for g in self.spec.worker_group_specs)

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        group = next((each for each in self.spec.worker_group_specs if each.has(pod)), None)
        if group and group.num_of_hosts > 1:
            return Refusal(Reason.GANG_MEMBER, "the other hosts of its Ray replica would be deleted with it")
        if (
            not group
            or pod.name in group.scale_strategy.workers_to_delete
            or sum(each.live and group.has(each) for each in snapshot.pods_of(self.uid)) > group.wanted_pods()
        ):
            return Refusal(Reason.NOT_REPLACED, f"{self.ref} wants no worker in its place")
        if refusal := refuse_deadline(self, snapshot):
            return refusal
        if not (self.replicas(pod) or may_be_lost(pod, snapshot)):
            # Ray Train, for one, allows no failures by default.
            detail = f"the work on {self.ref} could end with it, and it is not marked {keys.MOVE}=allow"
            return Refusal(Reason.JOB_WOULD_FAIL, detail)
        return Successor(group.template, {_NODE_TYPE: "worker", _GROUP: group.group_name})

    def replicas(self, pod: Pod) -> Replicas | None:
        """Each of a RayService's groups of workers may host a model of its own."""
        group = next((each for each in self.spec.worker_group_specs if each.has(pod)), None)
        if group and self.controller and self.controller.is_a(RayService.KIND):
            return Replicas(f"group {group.group_name} of {self.ref}", group.wanted_pods(), serves=True)
        return None

    def name_stem(self, pod: Pod) -> str:
        return without_random_part(pod.name)

    def template_of(self, pod: Pod) -> Template | None:
        if pod.labels.get(_NODE_TYPE) == "head":
            return self.spec.head_group_spec.template
        return next((each.template for each in self.spec.worker_group_specs if each.has(pod)), None)


class RayJob(Owner):
    KIND = Kind("ray.io", "RayJob", "rayjobs", optional=True)

    spec: Deadline = Deadline()

    @property
    def has_deadline(self) -> bool:
        return self.spec.active_deadline_seconds is not None


class RayService(Resource):
    KIND = Kind("ray.io", "RayService", "rayservices", optional=True)


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    clusters_of = defaultdict(list)
    for cluster in snapshot.all(RayCluster):
        if ref := cluster.controller:
            clusters_of[ref.uid].append(cluster.uid)
    for owner in (*snapshot.all(RayJob), *snapshot.all(RayService)):
        # It only lends its name. During an upgrade a service has two clusters, which keep their own.
        if len(clusters := clusters_of[owner.uid]) <= 1:
            yield Gang(owner.ref, 0, ids=frozenset({owner.uid, *clusters}))
    for cluster in snapshot.all(RayCluster):
        yield _gang(cluster, tuple(snapshot.pods_of(cluster.uid)))


def _gang(cluster: RayCluster, members: tuple[Pod, ...]) -> Gang:
    size, survivors = 1, set[str]()
    essential = {pod.uid for pod in members if pod.labels.get(_NODE_TYPE) == "head"}
    for group in cluster.spec.worker_group_specs:
        workers = sorted((pod for pod in members if pod.live and group.has(pod)), key=lambda pod: pod.pending)
        needed = group.wanted_pods()
        if group.num_of_hosts == 1:
            survivors.update(pod.uid for pod in workers)
            if cluster.spec.enable_in_tree_autoscaling:
                # Above the minimum each worker is of use alone. Those that run stand in for no other group's.
                needed = min(needed, max(group.min_replicas, sum(not pod.pending for pod in workers)))
        size += needed
        essential.update(pod.uid for pod in workers[:needed])
    return Gang(
        cluster.ref,
        size,
        members,
        essential=frozenset(essential),
        ids=frozenset({cluster.uid}),
        hold=hold_of(cluster, cluster.spec.suspend or cluster.deleting, members, ()),
        survives_losing=frozenset(survivors),
        spare=max(len(survivors), 1),
        at_work=cluster.status.holds(_PROVISIONED),
    )


def workers(cluster: RayCluster, snapshot: Snapshot) -> Iterator[Workers]:
    spec = cluster.spec
    refusal = refuse_deadline(cluster, snapshot) or refuse_resizing(
        cluster, snapshot, follows=spec.enable_in_tree_autoscaling
    )
    for position, group in enumerate(spec.worker_group_specs):
        pods = [pod for pod in snapshot.pods_of(cluster.uid) if group.has(pod)]
        at = f"/spec/workerGroupSpecs/{position}"
        size_fields = {f"{at}/replicas": group.replicas}
        if spec.enable_in_tree_autoscaling:
            size_fields[f"{at}/maxReplicas"] = group.max_replicas
        # KubeRay counts a terminating worker unless it is named, and deletes any surplus at random.
        settled = all(pod.live and pod.name not in group.scale_strategy.workers_to_delete for pod in pods)
        if group.num_of_hosts == 1:
            yield Workers(
                *(cluster, group.group_name, group.template),
                pods=pods if settled and not group.suspend else (),
                minimum=group.min_replicas,
                size_fields=size_fields,
                named_in=(f"{at}/scaleStrategy", "workersToDelete"),
                refusal=refusal,
            )


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    if pod.labels.get(_NODE_TYPE) == "head":
        return Refusal(Reason.RAY_HEAD, "its Ray cluster's state would go with it")
    owner = snapshot.owner(pod)
    if owner and not isinstance(owner, RayCluster) and (job := owner.controller) and job.is_a(RayJob.KIND):
        return Refusal(Reason.JOB_WOULD_FAIL, f"it submits and follows {job}")
    return None


ADAPTER = Adapter(
    kinds=(RayCluster, RayJob, RayService),
    gangs=gangs,
    refuse_move=refuse_move,
    switches={RayCluster: Switch()},  # A resumed RayJob would submit its job again.
    excused_by_suspension=(Reason.RAY_HEAD,),
    workers={RayCluster: workers},
    identity_labels=(_NODE_TYPE, _GROUP),
    vocabulary=Vocabulary(
        keys=(_GROUP,), words={_NODE_TYPE: "head|worker"}, terms=("ReplicaFailure", _PROVISIONED)
    ),
)
