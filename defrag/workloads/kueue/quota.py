"""Computes, as Kueue does, what a ClusterQueue has of its own, and what its cohorts can lend it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from defrag.kube.objects import Metadata
from defrag.kube.quantities import amount
from defrag.kube.snapshot import Snapshot
from defrag.workloads.kueue.objects import ClusterQueue, Cohort, ResourceQuota

_Member = ClusterQueue | Cohort


@dataclass(frozen=True)
class Balance:
    """A balance is of one resource in one flavor, for a queue or for a cohort with all below it."""

    quota: int
    used: int
    guaranteed: int
    """It does not lend this part of its quota."""
    borrowing_limit: int | None


class Quotas:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._balances: dict[tuple[type, str, str, str], Balance] = {}

    def cohorts(self, member: _Member) -> Sequence[Cohort]:
        """Returns the cohorts above it, nearest first, or none in a cycle, where Kueue admits nothing."""
        chain: dict[str, Cohort] = {}
        while name := member.cohort:
            if name in chain:
                return []
            # A cohort exists as soon as something names it.
            member = chain[name] = self._snapshot.get(Cohort, name) or Cohort(metadata=Metadata(name=name))
        return list(chain.values())

    def sharers(self, queue: ClusterQueue) -> Sequence[ClusterQueue]:
        """Returns the queues that can draw on the same quota, this one included."""
        if not (cohorts := self.cohorts(queue)):
            return [queue]
        return self._queues_by_root[cohorts[-1].name]

    def fits(self, queue: ClusterQueue, flavor: str, resource: str, extra: int) -> bool:
        """True if the queue may use `extra` more than it does, which may be zero."""
        members: list[_Member] = [queue, *self.cohorts(queue)]
        for member in members:
            balance = self.balance(member, flavor, resource)
            used = balance.used + extra
            if used <= balance.guaranteed:
                return True
            if balance.borrowing_limit is not None and used > balance.quota + balance.borrowing_limit:
                return False
            extra = used - max(balance.used, balance.guaranteed)
        return used <= balance.quota and not member.cohort

    def balance(self, member: _Member, flavor: str, resource: str) -> Balance:
        if (key := (type(member), member.name, flavor, resource)) not in self._balances:
            self._balances[key] = self._add_up(member, flavor, resource)
        return self._balances[key]

    def _add_up(self, member: _Member, flavor: str, resource: str) -> Balance:
        listed = (each for group in member.spec.resource_groups for each in group.flavors)
        found = (quota for each in listed if each.name == flavor for quota in each.resources)
        own = next((each for each in found if each.name == resource), ResourceQuota())
        quota, used = amount(resource, own.nominal_quota or 0), 0
        if isinstance(member, ClusterQueue):
            used = member.reserved(flavor, resource)
        else:
            for child in self._children.get(member.name, ()):
                below = self.balance(child, flavor, resource)
                quota += below.quota - below.guaranteed
                used += max(below.used - below.guaranteed, 0)
        lent = quota if own.lending_limit is None else amount(resource, own.lending_limit)
        limit = None if own.borrowing_limit is None else amount(resource, own.borrowing_limit)
        return Balance(quota, used, max(quota - lent, 0), limit)

    @cached_property
    def _children(self) -> Mapping[str, Sequence[_Member]]:
        children = defaultdict[str, list[_Member]](list)
        members: list[_Member] = [*self._snapshot.all(ClusterQueue), *self._snapshot.all(Cohort)]
        for member in members:
            children[member.cohort].append(member)
        return children

    @cached_property
    def _queues_by_root(self) -> Mapping[str, Sequence[ClusterQueue]]:
        queues = defaultdict[str, list[ClusterQueue]](list)
        for queue in self._snapshot.all(ClusterQueue):
            if cohorts := self.cohorts(queue):
                queues[cohorts[-1].name].append(queue)
        return queues
