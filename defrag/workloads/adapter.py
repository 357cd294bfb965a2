"""An adapter describes its framework in these terms."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from defrag.kube.objects import LONG_AGO, Ref, Resource
from defrag.kube.pods import Pod, Template
from defrag.kube.quantities import Amounts
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.elastic import Workers
from defrag.workloads.vocabulary import Vocabulary

MAX_GANG = 10_000


def capped(count: int) -> int:
    """Bounds a loop over a number that a user wrote. A gang that exceeds `MAX_GANG` is skipped anyway."""
    return min(count, MAX_GANG + 1)


@dataclass(frozen=True, eq=False)
class Confinement:
    """The members that it covers must share one domain: a rack, say."""

    domain_of: Mapping[str, str]
    """They may use only the nodes that this maps."""
    covers: Callable[[Pod], bool] = lambda pod: True
    only_ours: bool = False
    """The gang has not asked for this, so its scheduler would as soon start it across domains."""
    selected_by: str = ""
    """The framework gives members a node selector on this label, anew each time that the first has a node."""

    def only(self, uids: Collection[str]) -> "Confinement":
        """Returns the same confinement for just the pods with these UIDs."""
        return replace(self, covers=lambda pod: pod.uid in uids)


@dataclass(frozen=True)
class Promise:
    """A queue has set room aside for a pod that is not bound yet, on one of these nodes."""

    pod: Pod
    nodes: tuple[str, ...]
    firm: bool = False
    """A firm promise stands even if we taint its node."""
    owner: Pod | None = None
    """Only this member may use the room. With None, any member may."""

    @property
    def is_enough(self) -> bool:
        """True if its owner needs nothing more."""
        return self.owner is not None and self.owner.requests == self.pod.requests


@dataclass(frozen=True)
class QuotaLeft:
    """The gang shares this quota with others."""

    name: str
    left: Amounts

    def covers(self, pods: Iterable[Pod]) -> bool:
        asked = sum((Counter(pod.requests) for pod in pods), Counter[str]())
        return all(asked[resource] <= max(left, 0) for resource, left in self.left.items())


class OverTotals(Refusal):
    """The gang's scheduler holds it back by totals of the whole cluster, without trying a node."""


class Untried(OverTotals):
    """The scheduler does not say why. It may be a plan's surges, or the rivals that the fence refuses."""


@dataclass(frozen=True)
class Requeue:
    """An evicted member's replacement waits in a queue, which releases it with the member's tolerations."""

    node_selector: Mapping[str, str]
    gate_prefix: str
    chooses_node: bool
    """The queue picks its node, among those without our taint."""
    one_at_a_time: bool
    """The queue could give its replacement the node or the flavor that is meant for another's."""


@dataclass(frozen=True, eq=False)
class Gang:
    """A gang's pods are of no use until `size` of them run.

    Several adapters may each describe one gang (a job, its PodGroup, its Workload). Descriptions that share
    a member or an id are merged.
    """

    ref: Ref
    size: int
    members: tuple[Pod, ...] = ()
    """These are its existing pods, finished ones too."""
    not_created: tuple[Pod, ...] = ()
    """The framework holds these pods back on purpose, and will make them once there is room."""
    essential: frozenset[str] = frozenset()
    """It cannot do without the pods with these UIDs. The smallest of the others make up `size`."""
    ids: frozenset[str] = frozenset()
    """The objects with these UIDs stand for this gang and for no other."""
    confinements: tuple[Confinement, ...] = ()
    hold: Refusal | None = None
    """Something other than room keeps it waiting."""
    since: datetime = LONG_AGO
    survives_losing: frozenset[str] = frozenset()
    """The members with these UIDs may be moved alone while it runs, `spare` of them at a time."""
    spare: int = 1
    queued: bool = False
    """A queue, which our taint puts off and our fence does not reach, has yet to choose its nodes."""
    priority: int | None = None
    """Its queue gives it this priority, which may differ from its pods'."""
    quotas_left: tuple[QuotaLeft, ...] = ()
    promises: tuple[Promise, ...] = ()
    requeue: Requeue | Refusal | None = None
    """Its queue would treat the replacement of a member so."""
    moves_only: bool = False
    """No job is shrunk or suspended for it."""
    at_work: bool = False
    """It has started, and goes on working while some of its pods wait."""

    @property
    def key(self) -> str:
        """This finds the gang again in a later snapshot."""
        return f"{self.ref.kind}/{self.ref.namespace}/{self.ref.name}/{self.ref.uid}"

    @property
    def still_needed(self) -> int:
        if self.queued:
            return len(self.not_created)
        return self.size - sum(pod.placed for pod in self.members)


@dataclass(frozen=True)
class Successor:
    """An owner will make this pod when the present one is evicted."""

    template: Template
    labels: Mapping[str, str] = field(default_factory=dict)
    """They tell it from the owner's other new pods."""
    retries: int | None = None
    """So many of the owner's pods may be evicted before it gives up. None is any number."""


@dataclass(frozen=True, slots=True)
class Replicas:
    """These pods stand in for each other, and lose no work when they stop."""

    name: str
    """It names the workload for people, and no other workload has it."""
    wanted: int
    serves: bool = False
    """They have clients even if no Service selects them."""
    return_in_turn: bool = False
    """Their owner makes one at a time, each once the last is Ready."""
    group: str = ""
    """The pods with this name together are one replica, which is Ready if `group_size` of them are."""
    group_size: int = 1


class Owner(Resource):
    """An object of this kind controls pods, directly or through other objects."""

    @property
    def has_deadline(self) -> bool:
        return False


class Controller(Owner):
    """We know what this owner does when one of its pods is evicted. The pods of any other owner stay."""

    @property
    def fails_to_make_pods(self) -> bool:
        return False

    def wanted_pods(self) -> int:
        raise NotImplementedError

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        raise NotImplementedError

    def replicas(self, pod: Pod) -> Replicas | None:
        """Returns None for a pod that runs to completion."""
        return None

    def name_stem(self, pod: Pod) -> str:
        """Returns the name of the pod's replacement, less the five random characters if it gets any."""
        return pod.name

    def back_off_seconds(self) -> int:
        """The owner may wait this long before it makes a replacement."""
        return 0

    def template_of(self, pod: Pod) -> Template | None:
        """Returns what it makes the pod from again after a suspension."""
        return None


def generated(prefix: str) -> str:
    """Returns what the API server keeps of a `generateName`."""
    return prefix[:58]


def is_winding_down(owner: Resource, snapshot: Snapshot) -> bool:
    idle = isinstance(owner, Controller) and owner.wanted_pods() < 1
    return idle or any(each.deleting for each in snapshot.lineage(owner))


def refuse_deadline(owner: Resource, snapshot: Snapshot) -> Refusal | None:
    """A job's clock runs on while it lacks a pod, and we cannot know how much time it has to spare."""
    for job in snapshot.lineage(owner):
        if isinstance(job, Owner) and job.has_deadline:
            return Refusal(Reason.JOB_WOULD_FAIL, f"{job.ref} could miss its activeDeadlineSeconds")
    return None


@dataclass(frozen=True)
class Switch:
    """One boolean in an object stops all of its pods, and starts them again."""

    path: tuple[str, ...] = ("spec", "suspend")
    suspended: bool = True
    """The boolean has this value while the gang is stopped."""

    def patch(self, suspend: bool) -> dict[str, Any]:
        patch: dict[str, Any] = {self.path[-1]: self.suspended == suspend}
        for key in reversed(self.path[:-1]):
            patch = {key: patch}
        return patch


@dataclass(frozen=True)
class Adapter:
    """The rest of the program knows of a framework only what this declares."""

    kinds: tuple[type[Resource], ...] = ()
    """Every snapshot lists these, so the reader role must grant them."""
    gangs: Callable[[Snapshot], Iterable[Gang]] = lambda snapshot: ()
    refuse_move: Callable[[Snapshot, Pod], Refusal | None] = lambda snapshot, pod: None
    """This is asked about every pod, whoever owns it, so it should be quick."""
    replicas: Callable[[Snapshot, Pod], Replicas | None] | None = None
    """This overrules the pod's controller, which may see only a part of the workload."""
    priority: Callable[[Snapshot, Pod], int | None] = lambda snapshot, pod: None
    """Its scheduler ranks the pod by this, and not by the pod's own priority."""
    switches: Mapping[type[Resource], Switch] = field(default_factory=dict)
    """These kinds can be suspended and resumed without harm."""
    excused_by_suspension: Collection[Reason] = ()
    """These reasons of `refuse_move` do not hold when the pod's whole gang stops."""
    workers: Mapping[type[Resource], Callable[[Any, Snapshot], Iterable[Workers]]] = field(
        default_factory=dict
    )
    """These kinds can be scaled. The function yields an object's groups, marked as elastic or not."""
    identity_labels: Collection[str] = ()
    """These tell a gang's members apart, and so find each one's replacement after a restart."""
    vocabulary: Vocabulary = field(default_factory=Vocabulary)


def grouped(
    pods: Iterable[Pod], name_of: Callable[[Pod], str | None]
) -> dict[tuple[str, str], tuple[Pod, ...]]:
    """Groups the pods by namespace and name. A pod without a name is left out."""
    groups: dict[tuple[str, str], list[Pod]] = {}
    for pod in pods:
        if name := name_of(pod):
            groups.setdefault((pod.namespace, name), []).append(pod)
    return {key: tuple(members) for key, members in groups.items()}
