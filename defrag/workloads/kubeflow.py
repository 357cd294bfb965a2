"""All of Kubeflow's training jobs but the TrainJob list their roles alike, each kind under its own key."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from msgspec import field
from msgspec.structs import fields

from defrag import keys
from defrag.kube.objects import Kind, Status, Struct
from defrag.kube.pods import Pod, Present, Template
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Controller, Gang, Owner, Successor, Switch, refuse_deadline
from defrag.workloads.batch import Deadline, Job, may_be_lost
from defrag.workloads.elastic import Workers, last_index_first
from defrag.workloads.jobs import hold_of, jobs_by_owner
from defrag.workloads.jobset import JobSet
from defrag.workloads.values import parse_count
from defrag.workloads.vocabulary import Renamer, Vocabulary

_TYPE = "training.kubeflow.org/replica-type"
_INDEX = "training.kubeflow.org/replica-index"
_ROLE = "training.kubeflow.org/job-role"


class Role(Struct):
    replicas: int = 1
    restart_policy: str = ""
    template: Template = Template()


class SchedulingPolicy(Struct):
    min_available: int | None = None


class RunPolicy(Deadline):
    suspend: bool = False
    backoff_limit: int | None = None
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()


class ElasticPolicy(Struct):
    min_replicas: int | None = None
    max_replicas: int | None = None
    metrics: tuple[Present, ...] = ()
    """With any, the operator keeps a HorizontalPodAutoscaler for the workers."""


class TrainingSpec(Struct):
    pytorch: dict[str, Role] = field(default={}, name="pytorchReplicaSpecs")
    tf: dict[str, Role] = field(default={}, name="tfReplicaSpecs")
    xgboost: dict[str, Role] = field(default={}, name="xgbReplicaSpecs")
    paddle: dict[str, Role] = field(default={}, name="paddleReplicaSpecs")
    jax: dict[str, Role] = field(default={}, name="jaxReplicaSpecs")
    mpi: dict[str, Role] = field(default={}, name="mpiReplicaSpecs")
    run_policy: RunPolicy = RunPolicy()
    elastic_policy: ElasticPolicy | None = None
    launcher_creation_policy: str = "AtStartup"

    @property
    def roles(self) -> Mapping[str, Role]:
        """The keys are the names that their pods are labelled with."""
        roles = self.pytorch or self.tf or self.xgboost or self.paddle or self.jax or self.mpi
        return {name.lower(): role for name, role in roles.items()}

    @property
    def replicas(self) -> int:
        return sum(role.replicas for role in self.roles.values())

    @property
    def optional_workers(self) -> int:
        """So many of an elastic PyTorchJob's workers are above its minimum."""
        workers = self.roles.get("worker")
        if not (self.pytorch and self.elastic_policy and workers):
            return 0
        least = self.elastic_policy.min_replicas or self.elastic_policy.max_replicas or workers.replicas
        return max(workers.replicas - least, 0)


class TrainingJob(Controller):
    RECREATES: ClassVar[tuple[str, ...]] = ("OnFailure", "Always")
    """Under these restart policies any failed pod is made anew. An empty one is the kind's default."""

    spec: TrainingSpec = TrainingSpec()
    status: Status = Status()

    @property
    def over(self) -> bool:
        return self.deleting or self.status.holds("Succeeded", "Failed")

    @property
    def stopped(self) -> bool:
        return self.spec.run_policy.suspend or self.over

    @property
    def has_deadline(self) -> bool:
        return self.spec.run_policy.active_deadline_seconds is not None

    def wanted_pods(self) -> int:
        return 0 if self.stopped else self.spec.replicas

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        if self.spec.replicas > 1 and not (self.spec.optional_workers and _is_plain_worker(pod)):
            return Refusal(Reason.GANG_MEMBER, f"{self.ref} would not survive losing it")
        role, index = self.spec.roles.get(_role(pod)), pod.labels.get(_INDEX, "")
        if not role or (position := parse_count(index)) is None or position >= role.replicas:
            return Refusal(Reason.NOT_REPLACED, f"{self.ref} wants no pod in its place")
        if refusal := self.refuse_losing(role, snapshot):
            return refusal
        if not may_be_lost(pod, snapshot):
            # The operator counts a Succeeded pod even while that pod is being deleted.
            detail = (
                f"{self.ref} would end as a success if it exits 0, and it is not marked {keys.MOVE}=allow"
            )
            return Refusal(Reason.JOB_WOULD_FAIL, detail)
        return Successor(role.template, {_TYPE: _role(pod), _INDEX: index})

    def refuse_losing(self, role: Role, snapshot: Snapshot) -> Refusal | None:
        """The operator looks at how a pod ends even if it deleted that pod itself, to scale down."""
        if role.restart_policy not in self.RECREATES:
            why = ", under its restart policy" if self.RECREATES else ""
            return Refusal(Reason.JOB_WOULD_FAIL, f"{self.ref} could fail with it{why}")
        if self.spec.run_policy.backoff_limit is not None:
            # What counts against it is the operator's own retries and the peers' restarts.
            return Refusal(Reason.JOB_WOULD_FAIL, f"{self.ref} could exceed its backoff limit")
        return refuse_deadline(self, snapshot)

    def template_of(self, pod: Pod) -> Template | None:
        return role.template if (role := self.spec.roles.get(_role(pod))) else None


def _kind(name: str, *versions: str) -> Kind:
    return Kind("kubeflow.org", name, f"{name.lower()}s", (*versions, "v1"), optional=True)


class PyTorchJob(TrainingJob):
    KIND = _kind("PyTorchJob")
    RECREATES = ("", "OnFailure", "Always")


class TFJob(TrainingJob):
    """Under any restart policy, the operator fails it on seeing a pod that is terminating and still runs."""

    KIND = _kind("TFJob")
    RECREATES = ()


class XGBoostJob(TrainingJob):
    KIND = _kind("XGBoostJob")
    RECREATES = ()


class PaddleJob(TrainingJob):
    KIND = _kind("PaddleJob")
    RECREATES = ("", "OnFailure", "Always")


class JAXJob(TrainingJob):
    KIND = _kind("JAXJob")


class MPIJob(TrainingJob):
    """In v2beta1 the launcher is the pod of a batch Job."""

    KIND = _kind("MPIJob", "v2beta1")
    RECREATES = ()


class TrainJob(Owner):
    """It runs as a JobSet of the same name, which says the rest."""

    KIND = Kind("trainer.kubeflow.org", "TrainJob", "trainjobs", ("v1alpha1",), optional=True)

    spec: Deadline = Deadline()

    @property
    def has_deadline(self) -> bool:
        return bool(self.spec.active_deadline_seconds)


TRAINING_JOBS: tuple[type[TrainingJob], ...] = (PyTorchJob, TFJob, XGBoostJob, PaddleJob, JAXJob, MPIJob)


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    launchers = jobs_by_owner(snapshot, MPIJob.KIND)
    for kind in TRAINING_JOBS:
        for job in snapshot.all(kind):
            yield _gang(job, launchers.get(job.uid, ()), snapshot)
    for train in snapshot.all(TrainJob):
        jobset = snapshot.get(JobSet, train.name, train.namespace)
        owned = [jobset.uid] if jobset and snapshot.owner(jobset) is train else []
        yield Gang(train.ref, 0, ids=frozenset({train.uid, *owned}))


def _gang(job: TrainingJob, launchers: Sequence[Job], snapshot: Snapshot) -> Gang:
    spec, owners = job.spec, (job, *launchers)
    members = tuple(pod for owner in owners for pod in snapshot.pods_of(owner.uid))
    size = spec.run_policy.scheduling_policy.min_available or spec.replicas - spec.optional_workers
    not_created: tuple[Pod, ...] = ()
    launcher_waits = spec.launcher_creation_policy == "WaitForWorkersReady" and not launchers
    if launcher_waits and members and not job.stopped and (launcher := spec.roles.get("launcher")):
        not_created = (launcher.template.pod(job.namespace, f"{job.name}-launcher"),)
    workers = [pod for pod in members if pod.live and pod.ready and _role(pod) == "worker"]
    absent_workers = spec.roles.get("worker", Role()).replicas - len(workers)
    spare = spec.optional_workers - max(absent_workers, 0)
    return Gang(
        job.ref,
        size,
        members,
        not_created,
        essential=frozenset(pod.uid for pod in (*members, *not_created) if not _is_plain_worker(pod)),
        ids=frozenset(owner.uid for owner in owners),
        hold=hold_of(job, job.stopped, members, not_created),
        survives_losing=frozenset(pod.uid for pod in workers if spare > 0 and _is_plain_worker(pod)),
        spare=max(spare, 1),
    )


def workers(job: PyTorchJob, snapshot: Snapshot) -> Iterator[Workers]:
    spec = job.spec
    name = next((each for each in spec.pytorch if each.lower() == "worker"), None)
    if job.over or not (name and (policy := spec.elastic_policy)):
        return
    role = spec.pytorch[name]
    pods = [pod for pod in snapshot.pods_of(job.uid) if pod.live and _role(pod) == "worker"]
    size_fields = {f"/spec/pytorchReplicaSpecs/{name}/replicas": role.replicas}
    if policy.metrics and policy.max_replicas:
        size_fields["/spec/elasticPolicy/maxReplicas"] = policy.max_replicas
    gang = (spec.run_policy.scheduling_policy.min_available or 0) - (spec.replicas - role.replicas)
    minimum = max(role.replicas - spec.optional_workers, gang)
    order = last_index_first(pods, {pod.uid: pod.labels.get(_INDEX, "") for pod in pods})
    yield Workers(
        job,
        "worker",
        role.template,
        pods,
        minimum,
        size_fields,
        order,
        refusal=job.refuse_losing(role, snapshot),
    )


def _role(pod: Pod) -> str:
    return pod.labels.get(_TYPE) or pod.labels.get(_ROLE, "")


def _is_plain_worker(pod: Pod) -> bool:
    """The first worker is more than that: by default the others meet at its address."""
    return _role(pod) == "worker" and pod.labels.get(_INDEX) != "0"


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    owner = snapshot.owner(pod)
    if isinstance(owner, Job) and (job := owner.controller) and job.is_a(MPIJob.KIND):
        return Refusal(Reason.GANG_MEMBER, f"it is the launcher of {job}")
    return None


def _rename_role(renamer: Renamer, name: str) -> str:
    return renamer.value(_TYPE, name.lower())


ADAPTER = Adapter(
    kinds=(*TRAINING_JOBS, TrainJob),
    gangs=gangs,
    refuse_move=refuse_move,
    switches={TrainJob: Switch(), **dict.fromkeys(TRAINING_JOBS, Switch(("spec", "runPolicy", "suspend")))},
    workers={PyTorchJob: workers},
    identity_labels=(_TYPE, _INDEX),
    vocabulary=Vocabulary(
        settings=(_INDEX,),
        words=dict.fromkeys((_TYPE, _ROLE), "worker|launcher"),
        enums=("launcher_creation_policy",),
        fields={
            (TrainingSpec, each.name): _rename_role
            for each in fields(TrainingSpec)
            if each.encode_name.endswith("ReplicaSpecs")
        },
    ),
)
