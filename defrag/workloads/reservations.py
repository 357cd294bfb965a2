"""Decides which pods may use a Reservation of Koordinator's."""

from datetime import datetime

from defrag.kube.nodes import Taint, Toleration
from defrag.kube.objects import Kind, Ref, Resource, Status, Struct, Time
from defrag.kube.pods import Pod, Template
from defrag.kube.quantities import Quantity
from defrag.kube.selectors import NodeTerm, Selector
from defrag.settings import duration
from defrag.workloads.values import parse_json

SCHEDULER = "koord-scheduler"
AFFINITY = "scheduling.koordinator.sh/reservation-affinity"
IGNORED = "scheduling.koordinator.sh/reservation-ignored"
_UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")


class OwnerRule(Struct):
    """All that it states must match, so an empty one matches every pod."""

    object: Ref = Ref()
    controller: Ref | None = None
    label_selector: Selector = Selector()

    def matches(self, pod: Pod) -> bool:
        return (
            _agree(self.object, pod.ref, "uid", "name", "namespace")
            and self.label_selector.matches(pod.labels)
            and self._controls(pod)
        )

    def _controls(self, pod: Pod) -> bool:
        if (wanted := self.controller) is None:
            return True
        return _agree(wanted, pod.ref, "namespace") and any(
            _agree(wanted, each, "uid", "name", "kind", "api_version", "controller")
            for each in pod.metadata.owner_references
        )


def _agree(wanted: Ref, actual: Ref, *fields: str) -> bool:
    return all(getattr(wanted, name) == getattr(actual, name) for name in fields if getattr(wanted, name))


class ReservationSpec(Struct):
    template: Template = Template()
    owners: tuple[OwnerRule, ...] = ()
    ttl: str = ""
    expires: Time | None = None
    allocate_once: bool = True
    allocate_policy: str = ""
    pre_allocation: bool = False
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class ReservationStatus(Status):
    phase: str = ""
    node_name: str = ""
    allocatable: dict[str, Quantity] = {}
    current_owners: tuple[Ref, ...] = ()


class Reservation(Resource):
    KIND = Kind(
        *("scheduling.koordinator.sh", "Reservation", "reservations", ("v1alpha1",)),
        namespaced=False,
        optional=True,
    )

    spec: ReservationSpec = ReservationSpec()
    status: ReservationStatus = ReservationStatus()

    @property
    def node(self) -> str:
        """It holds room on this node. The name is empty if it holds none."""
        return self.status.node_name if self.status.phase in ("Available", "Waiting") else ""

    @property
    def available(self) -> bool:
        return bool(self.node) and self.status.phase == "Available"

    @property
    def pending(self) -> bool:
        return self.status.phase in ("", "Pending") and not self.deleting

    def has_expired(self, now: datetime) -> bool:
        """A `ttl` of zero overrides `expires`."""
        try:
            ttl = duration(self.spec.ttl)
        except ValueError:
            ttl = None
        due = self.spec.expires is not None and now > self.spec.expires
        return due if ttl is None else bool(ttl) and (due or now - self.created > ttl)

    def is_seen_by(self, pod: Pod) -> bool:
        """Its own scheduler is Koordinator's too, under whatever name."""
        return pod.spec.scheduler_name in (SCHEDULER, self.spec.template.spec.scheduler_name)

    def is_owned_by(self, pod: Pod) -> bool:
        return any(owner.matches(pod) for owner in self.spec.owners)


class Terms(Struct):
    reservation_selector_terms: tuple[NodeTerm, ...] = ()


class ReservationAffinity(Struct):
    """A pod that has one runs in a Reservation or not at all."""

    name: str = ""
    reservation_selector: dict[str, str] = {}
    required_during_scheduling_ignored_during_execution: Terms | None = None
    tolerations: tuple[Toleration, ...] = ()

    def accepts(self, reservation: Reservation, node_labels: dict[str, str]) -> bool:
        if self.name:
            return self.name == reservation.name
        taints = [each for each in reservation.spec.taints if each.effect != "PreferNoSchedule"]
        if reservation.spec.unschedulable or reservation.deleting:
            taints.append(_UNSCHEDULABLE)
        labels = node_labels | reservation.metadata.labels
        terms = self.required_during_scheduling_ignored_during_execution
        return (
            all(any(each.tolerates(taint) for each in self.tolerations) for taint in taints)
            and self.reservation_selector.items() <= labels.items()
            and (
                not terms
                or any(t.matches(reservation.name, labels) for t in terms.reservation_selector_terms)
            )
        )


def needs_reservation(pod: Pod) -> bool:
    return bool(pod.metadata.annotations.get(AFFINITY))


def ignores_reservations(pod: Pod) -> bool:
    """It may take any reserved room, and becomes no owner by that."""
    return pod.labels.get(IGNORED) == "true"


def may_use(pod: Pod, reservation: Reservation, node_labels: dict[str, str]) -> bool:
    if not reservation.is_seen_by(pod):
        return False
    if ignores_reservations(pod):
        return reservation.available
    if not reservation.is_owned_by(pod):
        return False
    if not needs_reservation(pod):
        # Koordinator holds a Reservation's taints only against pods with an affinity.
        return not (reservation.spec.unschedulable or reservation.deleting)
    try:
        affinity = parse_json(pod.metadata.annotations[AFFINITY], ReservationAffinity)
    except ValueError:
        return False
    return affinity.accepts(reservation, node_labels)
