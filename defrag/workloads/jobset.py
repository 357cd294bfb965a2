"""The Jobs of a JobSet that are meant to run at the same time are one gang."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from defrag.kube.nodes import Toleration
from defrag.kube.objects import Kind, Metadata, Resource, Status, Struct
from defrag.kube.pods import Pod, PodTerm, PodTerms
from defrag.kube.selectors import Requirement, Selector
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Confinement, Gang, Switch, capped
from defrag.workloads.batch import Job, JobSpec
from defrag.workloads.jobs import Domains, domains, hold_of, jobs_by_owner, refuse_overdue
from defrag.workloads.vocabulary import Vocabulary

_SET_NAME = "jobset.sigs.k8s.io/jobset-name"
_JOB_KEY = "jobset.sigs.k8s.io/job-key"
_PRIORITY = "jobset.sigs.k8s.io/priority"
_JOB_NAME = "batch.kubernetes.io/job-name"
_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
# With this annotation, someone has labelled and tainted nodes for each Job beforehand.
_OWN_NODES = "alpha.jobset.sigs.k8s.io/node-selector"
_OWN_NODES_LABEL = "alpha.jobset.sigs.k8s.io/namespaced-job"
_OWN_NODES_TAINT = "alpha.jobset.sigs.k8s.io/no-schedule"


class JobTemplate(Struct):
    metadata: Metadata = Metadata()
    spec: JobSpec = JobSpec()


class Dependency(Struct):
    name: str = ""
    status: str = "Ready"


class ReplicatedJob(Struct):
    name: str = ""
    replicas: int = 1
    template: JobTemplate = JobTemplate()
    depends_on: tuple[Dependency, ...] = ()


class StartupPolicy(Struct):
    startup_policy_order: str = "AnyOrder"


class JobSetSpec(Struct):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    startup_policy: StartupPolicy = StartupPolicy()
    suspend: bool = False


class JobSet(Resource):
    KIND = Kind("jobset.x-k8s.io", "JobSet", "jobsets", ("v1alpha2",), optional=True)

    spec: JobSetSpec = JobSetSpec()
    status: Status = Status()

    @property
    def stopped(self) -> bool:
        return self.spec.suspend or self.deleting or self.status.holds("Completed", "Failed")

    def stage(self, children: Iterable[Job]) -> Iterator[tuple[Job, bool]]:
        """Yields the Jobs that are to run now, made or not, and whether each starts after others."""
        made = {job.name: job for job in children}
        in_order = self.spec.startup_policy.startup_policy_order == "InOrder"
        complete, later = set[str](), set[str]()
        for position, role in enumerate(self.spec.replicated_jobs):
            if any(
                each.name in later or (each.status == "Complete" and each.name not in complete)
                for each in role.depends_on
            ):
                later.add(role.name)
                continue
            names = (f"{self.name}-{role.name}-{index}" for index in range(capped(role.replicas)))
            jobs = (made.get(name) or self._job(role, name) for name in names)
            unfinished = [job for job in jobs if not job.status.holds("Complete")]
            if not unfinished:
                complete.add(role.name)
            ordered = bool(role.depends_on) or (in_order and position > 0)
            yield from ((job, ordered) for job in unfinished)

    def _job(self, role: ReplicatedJob, name: str) -> Job:
        """A Job that has yet to be made is like one that has yet to be resumed."""
        metadata = Metadata(
            name=name,
            namespace=self.namespace,
            uid=f"not-created:{self.namespace}/{name}",
            annotations=self.metadata.annotations | role.template.metadata.annotations,
        )
        return Job(metadata=metadata, spec=replace(role.template.spec, suspend=True))


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    children, domain_of = jobs_by_owner(snapshot, JobSet.KIND), domains(snapshot)
    for jobset in snapshot.all(JobSet):
        yield _gang(jobset, children.get(jobset.uid, ()), snapshot, domain_of)
    for uid, jobs in children.items():
        if (owner := jobs[0].controller) and not snapshot.owner(jobs[0]):
            ref = replace(owner, namespace=jobs[0].namespace)
            members = tuple(pod for job in jobs for pod in snapshot.pods_of(job.uid))
            absent = Refusal(Reason.OWNER_ABSENT, f"{ref} is absent")
            yield Gang(ref, len(members), members, ids=frozenset({uid}), hold=absent)


def _gang(jobset: JobSet, children: Sequence[Job], snapshot: Snapshot, domain_of: Domains) -> Gang:
    size, ids, members, not_created, confinements = 0, {jobset.uid}, list[Pod](), list[Pod](), []
    overdue = 0
    for job, is_ordered in jobset.stage(children):
        pods, label = snapshot.pods_of(job.uid), _exclusive_label(job)
        wanted = replace(job, spec=replace(job.spec, suspend=False)).wanted_pods()
        size += wanted + sum(pod.status.phase == "Succeeded" for pod in pods)
        ids.add(job.uid)
        members += pods
        live = [pod for pod in pods if pod.live]
        if label and (wanted > 1 or len(live) != 1):  # A lone leader takes its domain with it.
            confinements.append(Confinement(domain_of(label), _made_by(job), selected_by=label))
        if (is_ordered or (label and live)) and not jobset.stopped:
            missing = range(len(live), capped(len(not_created) + wanted) - len(not_created))
            not_created += (_not_created(job, index, snapshot) for index in missing)
            # The webhook refuses a Job's other pods until its first has a node.
            awaits_leader = label and live and not any(pod.node for pod in live)
            if not (job.spec.suspend or awaits_leader):
                overdue += len(missing)
    return Gang(
        jobset.ref,
        size,
        tuple(members),
        tuple(not_created),
        ids=frozenset(ids),
        confinements=tuple(confinements),
        hold=refuse_overdue(size, overdue) or hold_of(jobset, jobset.stopped, members, not_created),
    )


def _exclusive_label(job: Job) -> str | None:
    return None if _OWN_NODES in job.metadata.annotations else job.metadata.annotations.get(_EXCLUSIVE)


def _made_by(job: Job) -> Callable[[Pod], bool]:
    return lambda pod: (owner.name if (owner := pod.controller) else pod.labels.get(_JOB_NAME)) == job.name


def _not_created(job: Job, index: int, snapshot: Snapshot) -> Pod:
    """The pod has what the controller and the webhook will add to keep Jobs apart."""
    template, name = job.spec.template, f"{job.name}-{index}"
    labels = {_JOB_NAME: job.name, _JOB_KEY: template.metadata.labels.get(_JOB_KEY, job.uid)}
    pod = template.pod(job.namespace, name, labels)
    if {_EXCLUSIVE, _OWN_NODES} <= job.metadata.annotations.keys():
        return pod.with_spec(
            node_selector=pod.spec.node_selector | {_OWN_NODES_LABEL: f"{job.namespace}_{job.name}"},
            tolerations=(*pod.spec.tolerations, Toleration(key=_OWN_NODES_TAINT, operator="Exists")),
        )
    pod = template.pod(job.namespace, name, labels | {_PRIORITY: str(snapshot.priority(pod))})
    if index == 0 and (label := _exclusive_label(job)):
        apart = PodTerms((*pod.spec.affinity.pod_anti_affinity.required, *_repulsions(pod, label)))
        return pod.with_spec(affinity=replace(pod.spec.affinity, pod_anti_affinity=apart))
    return pod


def _repulsions(leader: Pod, label: str) -> Iterator[PodTerm]:
    """It avoids the other Jobs of its priority. Older releases label no priority, and avoid them all."""
    others = (Requirement(_JOB_KEY, "Exists"), Requirement(_JOB_KEY, "NotIn", (leader.labels[_JOB_KEY],)))
    for rank in (
        Requirement(_PRIORITY, "In", (leader.labels[_PRIORITY],)),
        Requirement(_PRIORITY, "DoesNotExist"),
    ):
        yield PodTerm(label, Selector(match_expressions=(*others, rank)), namespace_selector=Selector())


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    name = pod.labels.get(_SET_NAME)
    if name and not any(isinstance(each, JobSet) for each in snapshot.lineage(pod)):
        return Refusal(Reason.OWNER_ABSENT, f"its JobSet {name} is absent, or its Job is")
    return None


ADAPTER = Adapter(
    kinds=(JobSet,),
    gangs=gangs,
    refuse_move=refuse_move,
    switches={JobSet: Switch()},
    vocabulary=Vocabulary(
        keys=(_SET_NAME, _JOB_KEY, _JOB_NAME, _OWN_NODES, _OWN_NODES_LABEL, _OWN_NODES_TAINT),
        settings=(_PRIORITY,),
        topology_keys=(_EXCLUSIVE,),
        terms=("Completed",),
        enums=("startup_policy_order",),
    ),
)
