"""A scheduled Reservation is room that is taken. A pending one is a gang of one pod that is never made."""

from collections import Counter
from collections.abc import Iterator, Mapping
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from defrag.kube.objects import Condition, Metadata
from defrag.kube.pods import Container, NodeAffinity, Pod, PodSpec, PodStatus, Resources
from defrag.kube.quantities import Amounts, Quantity, amounts
from defrag.kube.selectors import NodeSelector, NodeTerm, Requirement, intersection
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Gang, Promise
from defrag.workloads.reservations import SCHEDULER, Reservation, needs_reservation

CREATED_BY, DESCHEDULER = "app.kubernetes.io/created-by", "koord-descheduler"
_NEVER_PREEMPTED = 2**31 - 1
_tenancies: WeakKeyDictionary[Snapshot, Mapping[str, Reservation]] = WeakKeyDictionary()


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    policies = {(each.node, bool(each.spec.allocate_policy)) for each in snapshot.all(Reservation)}
    for each in snapshot.all(Reservation):
        if each.pending:
            # The default allocatePolicy shares no node with the others.
            barred = sorted(n for n, named in policies if n and named != bool(each.spec.allocate_policy))
            pod = on_nodes(reserve_pod(each), "NotIn", *barred)
            hold = _refuse_pending(each, snapshot)
            # Like a queue, it is put off by our taint, and binds no pod that the fence could let in.
            yield Gang(each.ref, 1, not_created=(pod,), hold=hold, since=each.created, queued=True)
        elif each.node:
            yield Gang(each.ref, 0, promises=(Promise(_holder(each, snapshot), (each.node,), firm=True),))
        elif each.status.phase == "Succeeded":
            yield Gang(each.ref, 0)  # An owner may use it up before its migration has seen it Available.


def reserve_pod(reservation: Reservation) -> Pod:
    """Returns the pod that Koordinator schedules in the Reservation's place."""
    template, own = reservation.spec.template, reservation.metadata
    metadata = Metadata(
        name=own.name,
        namespace=template.metadata.namespace or "default",
        uid=f"reservation:{own.name}",
        labels=template.metadata.labels | own.labels,
        annotations=template.metadata.annotations | own.annotations,
    )
    scheduled = Condition("PodScheduled", reservation.status.condition("Scheduled").status)
    pod = Pod(metadata=metadata, spec=replace(template.spec, node_name=""), status=PodStatus((scheduled,)))
    return on_nodes(pod, "In", template.spec.node_name) if template.spec.node_name else pod


def on_nodes(pod: Pod, operator: str, *names: str) -> Pod:
    """Adds a required node affinity for each name, since the API takes one value in a rule on a field."""
    if not names:
        return pod
    affinity, rules = pod.spec.affinity, tuple(Requirement("metadata.name", operator, (n,)) for n in names)
    required = intersection(affinity.node_affinity.required, NodeSelector((NodeTerm(match_fields=rules),)))
    return pod.with_spec(affinity=replace(affinity, node_affinity=NodeAffinity(required)))


def stand_in(metadata: Metadata, room: Amounts, like: PodSpec | None = None) -> Pod:
    """The pod takes that much room, and keeps off whatever the ports and affinity of `like` would."""
    like = like or PodSpec()
    requests = {r: Quantity(n if r == "cpu" else n * 1000) for r, n in room.items() if r != "pods"}
    container = Container(resources=Resources(requests), ports=tuple(Pod(spec=like).host_ports()))
    spec = PodSpec((container,), affinity=like.affinity, priority=_NEVER_PREEMPTED)
    return Pod(metadata=metadata, spec=spec)


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    if needs_reservation(pod):
        return Refusal(Reason.UNMODELLED_RULE, "its replacement could run only in a Reservation")
    if snapshot not in _tenancies:
        reusable = (each for each in snapshot.all(Reservation) if each.node and not each.spec.allocate_once)
        _tenancies[snapshot] = {owner.uid: each for each in reusable for owner in _tenants(each, snapshot)}
    if reservation := _tenancies[snapshot].get(pod.uid):
        return Refusal(Reason.QUEUE_PLACED, f"its room would go back to {reservation.ref}")
    return None


def _holder(reservation: Reservation, snapshot: Snapshot) -> Pod:
    """The pod takes the room that no owner does. That of a terminating owner goes back to the Reservation."""
    pod = reserve_pod(reservation)
    room = Counter({**pod.requests, **amounts(reservation.status.allocatable)})
    if not (tenants := list(_tenants(reservation, snapshot))):
        return stand_in(pod.metadata, room, pod.spec)
    for tenant in tenants:
        room -= Counter(tenant.requests)
    return stand_in(replace(pod.metadata, labels={}), room)


def _tenants(reservation: Reservation, snapshot: Snapshot) -> Iterator[Pod]:
    for ref in reservation.status.current_owners:
        pod = snapshot.get(Pod, ref.name, ref.namespace)
        if pod and pod.live and pod.node == reservation.node and ref.uid in ("", pod.uid):
            yield pod


def _refuse_pending(reservation: Reservation, snapshot: Snapshot) -> Refusal | None:
    spec, status = reservation.spec, reservation.status
    if (name := spec.template.spec.scheduler_name) != SCHEDULER and not (status.phase or status.conditions):
        return Refusal(Reason.NO_SCHEDULER, f"its template names {name}, which has not looked at it")
    if reservation.metadata.labels.get(CREATED_BY) == DESCHEDULER:
        return Refusal(Reason.OUT_OF_SCOPE, "a PodMigrationJob made it, to move another pod")
    if reservation.has_expired(snapshot.now):
        return Refusal(Reason.BAD_GANG, "its time is up, so it would expire as soon as it had a node")
    if spec.pre_allocation:
        return Refusal(Reason.UNMODELLED_RULE, "it pre-allocates the room of pods that run")
    return None
