"""Says what Koordinator's ElasticQuotas leave for a pod. koord-scheduler enforces them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar
from weakref import WeakKeyDictionary

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.quantities import Amounts, Quantity, amounts
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Gang, QuotaLeft
from defrag.workloads.reservations import SCHEDULER, Reservation
from defrag.workloads.values import parse_json
from defrag.workloads.vocabulary import Vocabulary

T = TypeVar("T")

_NAME, _NAMESPACES, _REQUEST, _RUNTIME, PREEMPTIBLE = (
    f"quota.scheduling.koordinator.sh/{key}"
    for key in ("name", "namespaces", "request", "runtime", "preemptible")
)
VOCABULARY = Vocabulary(
    keys=(_NAME,),
    settings=(PREEMPTIBLE,),
    documents={_NAMESPACES: tuple[str, ...], _REQUEST: dict[str, Quantity], _RUNTIME: dict[str, Quantity]},
)


class ElasticQuotaSpec(Struct):
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}


class ElasticQuota(Resource):
    KIND = Kind("scheduling.sigs.k8s.io", "ElasticQuota", "elasticquotas", ("v1alpha1",), optional=True)

    spec: ElasticQuotaSpec = ElasticQuotaSpec()

    @property
    def namespaces(self) -> tuple[str, ...]:
        return self._annotation(_NAMESPACES, tuple[str, ...]) or ()

    @property
    def runtime(self) -> Amounts:
        """Its pods may use so much for now. The scheduler lends it what they request, if it can."""
        lent = self._annotation(_RUNTIME, dict[str, Quantity]) or {}
        return amounts({name: min(most, lent.get(name, 0)) for name, most in self.spec.max.items()})

    @property
    def limit(self) -> Amounts:
        """The runtime is a limit only where it has fallen short of the request."""
        request = amounts(self._annotation(_REQUEST, dict[str, Quantity]) or {})
        short = {name: lent for name, lent in self.runtime.items() if lent < request.get(name, 0)}
        return amounts(self.spec.max) | short

    def _annotation(self, key: str, kind: type[T]) -> T | None:
        try:
            return parse_json(self.metadata.annotations.get(key, ""), kind)
        except ValueError:
            return None


@dataclass
class _Account:
    quota: ElasticQuota
    bound: Counter[str] = field(default_factory=Counter)
    waiting: Counter[str] = field(default_factory=Counter)
    not_preemptible: Counter[str] = field(default_factory=Counter)


class _Accounts:
    def __init__(self, snapshot: Snapshot) -> None:
        quotas = snapshot.all(ElasticQuota)
        self._named = {quota.name: _Account(quota) for quota in quotas}
        self._by_namespace = {namespace: quota.name for quota in quotas for namespace in quota.namespaces}
        self._by_namespace |= {quota.name: quota.name for quota in quotas if quota.name == quota.namespace}
        # A pod of any scheduler is charged. One that a surge has replaced is about to give its share back.
        for pod in snapshot.all(Pod) if quotas else ():
            if pod.live and not pod.detached_by and (account := self.of(pod)):
                (account.bound if pod.node else account.waiting).update(pod.requests)
                if pod.node and _is_guaranteed(pod):
                    account.not_preemptible.update(pod.requests)

    def of(self, pod: Pod) -> _Account | None:
        return self._named.get(pod.labels.get(_NAME) or self._by_namespace.get(pod.namespace, ""))


_accounts: WeakKeyDictionary[Snapshot, _Accounts] = WeakKeyDictionary()


def charged(gang: Gang, pods: Sequence[Pod], snapshot: Snapshot) -> Gang:
    """Returns the gang with the quotas of these waiting pods, and held if one of those is too small."""
    payers = defaultdict[str, list[Pod]](list)
    quotas = dict[str, QuotaLeft]()
    for pod in pods:
        for quota in _quotas_left(snapshot, pod, requested=not gang.ref.is_a(Reservation.KIND)):
            quotas[quota.name] = quota
            payers[quota.name].append(pod)
    if not quotas or gang.hold:
        return gang
    if short := next((name for name, quota in quotas.items() if not quota.covers(payers[name])), None):
        return replace(gang, hold=Refusal(Reason.QUOTA, f"{short} has too little left for it"))
    return replace(gang, quotas_left=(*gang.quotas_left, *quotas.values()))


def _quotas_left(snapshot: Snapshot, pod: Pod, *, requested: bool) -> Iterator[QuotaLeft]:
    """Yields what the bound pods leave. A Reservation is not `requested`, so no runtime grows for it."""
    if account := _account(snapshot, pod):
        quota = account.quota
        yield _left(str(quota.ref), quota.limit if requested else quota.runtime, account.bound)
        if _is_guaranteed(pod):
            yield _left(f"the min of {quota.ref}", amounts(quota.spec.min), account.not_preemptible)


def unclaimed(snapshot: Snapshot, pod: Pod) -> QuotaLeft | None:
    """Returns what the bound and the waiting pods leave of the pod's quota, which may be negative."""
    if not (account := _account(snapshot, pod)):
        return None
    limit = {resource: most for resource, most in account.quota.limit.items() if pod.requests.get(resource)}
    return _left(str(account.quota.ref), limit, account.bound + account.waiting)


def refuse_move(snapshot: Snapshot, pod: Pod) -> Refusal | None:
    """The share that a victim gives back may be lost, or go to a pod that has waited for longer."""
    if (quota := unclaimed(snapshot, pod)) and (short := [r for r, left in quota.left.items() if left < 0]):
        return Refusal(Reason.QUOTA, f"{quota.name} has too little {short[0]} for all of its pods")
    return None


def _account(snapshot: Snapshot, pod: Pod) -> _Account | None:
    if pod.spec.scheduler_name != SCHEDULER:
        return None
    if snapshot not in _accounts:
        _accounts[snapshot] = _Accounts(snapshot)
    return _accounts[snapshot].of(pod)


def _left(name: str, limit: Amounts, used: Counter[str]) -> QuotaLeft:
    return QuotaLeft(name, {resource: most - used[resource] for resource, most in limit.items()})


def _is_guaranteed(pod: Pod) -> bool:
    return pod.labels.get(PREEMPTIBLE) == "false"
