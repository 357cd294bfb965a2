"""A MigrationPlan is the journal from which any process can finish or undo a migration."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from msgspec import field
from msgspec.structs import force_setattr, replace

from defrag import keys
from defrag.disruption.kinds import Disruption, Eviction, Method, Restart, Shrink, Surge, Suspension
from defrag.kube.codec import YEARS
from defrag.kube.objects import LONG_AGO, Kind, Ref, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.demand import Headroom
from defrag.workloads import registry

TIME_TO_RESERVE = timedelta(seconds=30)


class Phase(StrEnum):
    PROPOSED = "Proposed"
    """The plan waits for an answer, and holds nothing."""
    RESERVING = "Reserving"
    MOVING = "Moving"
    ADMITTING = "Admitting"
    UNWINDING = "Unwinding"
    """The plan is over, but still holds the homes of pods that were already evicted."""
    RELEASING = "Releasing"
    SUCCEEDED = "Succeeded"
    ABORTED = "Aborted"


class Answer(StrEnum):
    APPROVED = "Approved"
    REJECTED = "Rejected"


class Review(StrEnum):
    """Before a wave's evictions, planning compares the plan with the present queue and cluster."""

    NONE = ""
    REQUESTED = "Requested"
    CLEARED = "Cleared"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    NEEDLESS = "needless"
    """The cluster overtook the plan, or its window closed."""


@dataclass(frozen=True)
class Success:
    detail: str
    unused: tuple[str, ...] = ()
    """The gang took none of the room on these nodes of its slot."""


_NEEDLESS = (
    *(Reason.NOT_NEEDED, Reason.GANG_GONE, Reason.OUTRANKED),
    *(Reason.OUTSIDE_WINDOW, Reason.SCALING_UP, Reason.NOT_WORTH_IT),
)
_FAULTS = (Reason.API_REFUSED, Reason.INTERNAL_ERROR, Reason.TIMED_OUT)
"""Any other obstacle before the first eviction is a lost race, which the next plan will see."""


class Move(Struct):
    pod: Ref
    owner: Ref
    source: str = field(name="from")
    destination: str = field(name="to")
    wave: int
    requests: dict[str, int]
    """The replacement asks for these `Amounts`."""
    grace_seconds: int
    workload: Ref = Ref()
    """It is the owner's topmost owner."""
    notice_seconds: int = 0
    replacement_labels: dict[str, str] = {}
    was_ready: bool = True
    queue_chooses_node: bool = False
    lost_gpu_minutes: int | None = None
    """The victim stood to lose this much work when the plan was made. Not every record says."""
    method: Method | None = None
    through: Ref | None = None
    group: str = ""
    """These three fields spell out the `disruption`."""
    limits: tuple[str, ...] = ()
    """It counts against the budgets and other limits of these names."""
    back_off_seconds: int = 0
    """Its owner may wait this long before it makes the replacement."""
    startup_seconds: int = 0
    """The replacement may take this long to be Ready, on top of `startup-allowance`."""
    name_stem: str = ""
    """The fence knows the replacement by this start of its name. Without one it is not steered."""
    min_ready_seconds: int = 0
    """In a surge, the replacement must have been Ready for this long."""
    is_outage: bool = False
    """The victim is its workload's only Ready replica, and is down until it is replaced."""

    def __post_init__(self) -> None:
        """A record of version 0.1.0 names no method, so that is worked out as it is read."""
        if self.method is None:
            whole = Method.RESTART if self.destination else Method.SUSPEND
            force_setattr(
                self, "method", Method.SHRINK if self.group else whole if self.through else Method.EVICT
            )

    @property
    def disruption(self) -> Disruption:
        match self.method, self.through:
            case Method.SURGE, _:
                return Surge()
            case Method.RESTART, Ref() as through:
                return Restart(through)
            case Method.SHRINK, Ref() as through:
                return Shrink(through, self.group)
            case Method.SUSPEND, Ref() as through:
                return Suspension(through)
        return Eviction()

    @property
    def outlook(self) -> str:
        """The pod's owner is told this of what becomes of it."""
        return self.disruption.WORDS.outlook.format(self.destination)


class Placement(Struct):
    pod: str
    node: str


class Spec(Struct):
    gang: Ref
    gang_key: str
    moves: tuple[Move, ...]
    placements: tuple[Placement, ...]
    lower_bound: int
    fenced: bool = True
    """The fence was installed when the plan was made."""
    lone_owner: Ref | None = None
    gang_identity: str = ""
    first_member: Ref | None = None
    """It gets the Events of a gang that has no object of its own."""
    gang_gpus: int | None = None
    """The loss allowance rests on this many GPUs."""
    queued: bool = False
    """A queue, such as Kueue, will choose the gang's nodes."""
    answer: Answer | None = None
    """A person has answered the plan while it was proposed."""
    most_lost_gpu_minutes: int = 0
    """A proposal shows this loss, and once approved it stops short of losing more."""


class Siblings(Struct):
    """Tells an owner's present pods from later ones, by the API server's clock, in a few bytes."""

    newest: datetime = LONG_AGO
    uids: tuple[str, ...] = ()
    """These pods were made in that same second."""

    @classmethod
    def of(cls, pods: Iterable[Pod]) -> "Siblings":
        pods = list(pods)
        newest = max((pod.created for pod in pods), default=LONG_AGO)
        return cls(newest, tuple(pod.uid for pod in pods if pod.created == newest))

    def predate(self, pod: Pod) -> bool:
        return pod.created >= self.newest and pod.uid not in self.uids


class Progress(Struct):
    siblings: Siblings = Siblings()
    detaching: bool = False
    """It is stored before a surge's victim is taken from its ReplicaSet."""
    detached: bool = False
    """That was seen to be so, and the plan has not given the victim back."""
    ready_since: datetime | None = None
    """The replacement of a detached victim has been Ready since this time, by our clock."""
    requested: bool = False
    """It is stored before the eviction is sent."""
    stopped: bool = False
    """The victim was seen terminating or gone."""
    replacement: str = ""
    housed: bool = False
    """The replacement is bound, or its owner wants none."""
    done: bool = False
    steered: bool = False
    """The fence holds the owner's new pods. It is set just before the eviction, so as to hold few others."""
    landed_on: str = ""
    """The replacement is bound to this node."""
    landed_at: datetime | None = None
    """A replacement was first seen to be bound at this time."""
    lost_gpu_minutes: int | None = None
    """The victim stood to lose this much work when it was stopped."""

    @property
    def evicted(self) -> bool:
        return self.requested and self.stopped

    @property
    def awaits_home(self) -> bool:
        """True if the owner misses the victim, and its replacement has no node yet."""
        return (self.stopped or self.detached) and not self.housed


class Status(Struct):
    phase: Phase
    evictions: int
    deadline: datetime
    started_at: datetime
    holder: str = ""
    """This process last took the plan up."""
    wave: int = 1
    not_before: datetime = LONG_AGO
    progress: dict[str, Progress] = {}
    """It is keyed by the victim's UID."""
    admitted: dict[str, str] = {}
    """The gang's pods with these namespaces and names may now go to these nodes."""
    untainted: tuple[str, ...] = ()
    """The fence alone reserves these nodes."""
    released: tuple[str, ...] = ()
    """These nodes were freed early, once their replacements were bound."""
    barred: tuple[str, ...] = ()
    """These nodes are reserved so that their free room does not draw the gang out of its domain."""
    opened: bool = False
    """The taints are off, for a queue to choose the gang's nodes."""
    fence: dict[str, tuple[str, ...]] = {}
    steered: dict[str, tuple[str, ...]] = {}
    """The pods whose namespace/name has one of these stems bind only to reserved nodes, bar those listed."""
    steered_until: datetime | None = None
    """After this the fence steers nobody, so that a process that has died keeps no pod from starting."""
    filled_at: datetime | None = None
    """The gang and every replacement were then first seen to be bound. Only a wait for rivals notes it."""
    fence_down_since: datetime | None = None
    review: Review = Review.NONE
    unused: tuple[str, ...] = ()
    """The gang started without the room on these nodes of its slot."""
    reason: str = ""
    message: str = ""
    finished_at: datetime | None = None


class MigrationPlan(Resource, kw_only=True):
    KIND = Kind(keys.GROUP, "MigrationPlan", "migrationplans", ("v1alpha1",), namespaced=False, optional=True)

    spec: Spec
    status: Status

    def check(self) -> None:
        if any(move.pod.uid not in self.status.progress for move in self.spec.moves):
            raise ValueError("its status does not match its spec")
        times = (self.status.started_at, self.status.deadline, self.status.finished_at)
        if any(each and not (each.tzinfo and each.year in YEARS) for each in times):
            raise ValueError("one of its times is absurd, or has no zone")

    @property
    def finished(self) -> bool:
        return self.status.phase in (Phase.SUCCEEDED, Phase.ABORTED)

    @property
    def is_proposed(self) -> bool:
        return self.status.phase is Phase.PROPOSED

    @property
    def is_for_headroom(self) -> bool:
        return self.spec.gang.kind == Headroom.KIND

    @property
    def began_evicting(self) -> bool:
        return any(progress.requested for progress in self.status.progress.values())

    @property
    def goes_on(self) -> bool:
        """True until it has given up, or its gang has started."""
        return self.status.phase in (Phase.RESERVING, Phase.MOVING, Phase.ADMITTING)

    @property
    def may_evict(self) -> bool:
        return self.status.phase in (Phase.RESERVING, Phase.MOVING)

    @property
    def surged_in_vain(self) -> bool:
        """True if the plan was given up for a reason that may lie with the workloads that it had detached."""
        return self.status.reason not in ("", Reason.GANG_STARTED, Reason.DETACH_REFUSED, *_NEEDLESS)

    @property
    def seniority(self) -> tuple[datetime, str]:
        return self.status.started_at, self.name

    @property
    def outcome(self) -> Outcome | None:
        reason = self.status.reason
        if self.status.phase is not Phase.ABORTED:
            return Outcome.SUCCEEDED if self.finished else None
        if reason in (Reason.CANCELLED, Reason.REJECTED):
            return Outcome.CANCELLED
        lost_race = not self.began_evicting and reason not in _FAULTS
        return Outcome.NEEDLESS if reason in _NEEDLESS or lost_race else Outcome.FAILED

    @property
    def evictions_in_vain(self) -> int:
        """Counts the evictions of a finished plan whose room its gang did not use."""
        if self.status.phase is not Phase.SUCCEEDED:
            return self.status.evictions
        return sum(self.progress(m).evicted and m.source in self.status.unused for m in self.spec.moves)

    @property
    def slot(self) -> list[str]:
        return list(dict.fromkeys(placement.node for placement in self.spec.placements))

    @property
    def nodes(self) -> list[str]:
        """The plan still needs these."""
        released = set(self.status.released).difference(self.status.barred)
        return [node for node in self.all_nodes if node not in released]

    @property
    def all_nodes(self) -> list[str]:
        """The plan empties, fills or bars these."""
        moved = (node for move in self.spec.moves for node in (move.source, move.destination))
        return list(dict.fromkeys(filter(None, (*self.slot, *moved, *self.status.barred))))

    def progress(self, move: Move) -> Progress:
        return self.status.progress[move.pod.uid]

    def lost_gpu_minutes(self, move: Move) -> int | None:
        stopped = self.progress(move).lost_gpu_minutes
        return move.lost_gpu_minutes if stopped is None else stopped

    def with_progress(self, moves: Iterable[Move], **changes: Any) -> "MigrationPlan":
        changed = {move.pod.uid: replace(self.progress(move), **changes) for move in moves}
        return self.with_status(progress=self.status.progress | changed)

    def unhoused(self) -> list[Move]:
        return [m for m in self.spec.moves if m.wave <= self.status.wave and self.progress(m).awaits_home]

    def with_status(self, **changes: Any) -> "MigrationPlan":
        return replace(self, status=replace(self.status, **changes))

    def unwinding(self, why: Refusal | Success) -> "MigrationPlan":
        """While no eviction is to come, the fence holds no pod of the victims' owners."""
        plan = self.sparing(Phase.UNWINDING).with_status(message=why.detail)
        if isinstance(why, Success):
            return plan.with_status(reason=Reason.GANG_STARTED, unused=why.unused)
        return plan.with_status(reason=why.reason)

    def standing_down(self) -> "MigrationPlan":
        """Takes back the preparations for evictions that are not about to be sent after all."""
        untouched = [
            m for m in self.spec.moves if not (self.progress(m).stopped or self.progress(m).detaching)
        ]
        return self.with_progress(untouched, steered=False).with_status(review=Review.NONE)

    def sparing(self, phase: Phase) -> "MigrationPlan":
        """Goes on to this phase without the evictions that are left, and undoes their surges."""
        running = [move for move in self.spec.moves if not self.progress(move).stopped]
        plan = self.with_progress(running, steered=False, detached=False)
        return plan.with_status(phase=phase, review=Review.NONE)

    def releasing(self, why: Refusal) -> "MigrationPlan":
        """The first reason to stop is the one that is kept."""
        plan = self if self.status.reason else self.with_status(reason=why.reason, message=why.detail)
        return plan.with_status(phase=Phase.RELEASING, fence={}, steered={}, review=Review.NONE)

    def deleted(self, now: datetime) -> "MigrationPlan":
        """Returns how the plan counts once its record has gone."""
        why = Refusal(Reason.CANCELLED, "the MigrationPlan was deleted")
        return self if self.finished else self.releasing(why).closed(now)

    def closed(self, now: datetime) -> "MigrationPlan":
        phase = Phase.SUCCEEDED if self.status.reason == Reason.GANG_STARTED else Phase.ABORTED
        labels = {key: value for key, value in self.metadata.labels.items() if key != keys.ACTIVE}
        return replace(
            self.with_status(phase=phase, finished_at=now), metadata=replace(self.metadata, labels=labels)
        )


KINDS: tuple[type[Resource], ...] = (*registry.KINDS, MigrationPlan)
"""A decision needs all of these."""


def resumed(plan: MigrationPlan, holder: str, now: datetime) -> MigrationPlan:
    """Returns it as taken up by a process, which gets a moment to act before a deadline is judged."""
    notice = timedelta(seconds=max((move.notice_seconds for move in plan.spec.moves), default=0))
    deadline = max(plan.status.deadline, now + TIME_TO_RESERVE + notice)
    return plan.with_status(holder=holder, deadline=deadline, review=Review.NONE)


def victim_of(move: Move, snapshot: Snapshot) -> Pod | None:
    """It goes by UID, because a StatefulSet reuses the name. A pod in a terminal phase is gone."""
    pod = snapshot.get(Pod, move.pod.name, move.pod.namespace)
    return pod if pod and pod.uid == move.pod.uid and not pod.finished else None


def wave_deadline(moves: Iterable[Move], wave: int, now: datetime, settings: Settings) -> datetime:
    seconds = max(m.notice_seconds + m.grace_seconds + m.back_off_seconds for m in moves if m.wave == wave)
    return now + timedelta(seconds=seconds) + settings.startup_allowance
