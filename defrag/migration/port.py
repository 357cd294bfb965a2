"""Planning and the reconciler reach a cluster only through this port, so a simulated one can stand in."""

from collections.abc import Sequence
from typing import Protocol

from defrag.disruption.effects import Write
from defrag.kube.api import OVERTAKEN, Api, ApiError
from defrag.kube.cache import Cache
from defrag.kube.live import list_all
from defrag.kube.objects import Resource
from defrag.kube.snapshot import Snapshot
from defrag.kube.unreadable import Unreadable
from defrag.migration import events, fence, writes
from defrag.migration.record import MigrationPlan
from defrag.migration.reread import Query


class Cluster(Protocol):
    """Every method but the first three sends a request, and may raise `ApiError`."""

    def snapshot(self) -> Snapshot:
        """Returns the cache, which may lag, but has our own writes."""

    def plans(self) -> Sequence[MigrationPlan]:
        """Returns the cached plans, which is cheaper than a snapshot."""

    def require_current(self) -> None:
        """Raises `ApiError` if a watch is known to be broken."""

    def read(self, query: Query) -> Sequence[Resource]: ...

    def store(self, plan: MigrationPlan) -> MigrationPlan:
        """Creates the record, or updates it if nobody has changed it since it was read."""

    def send(self, write: Write, *, dry_run: bool = False) -> Resource | None:
        """Returns the object as a patch has left it."""

    def has_fence(self) -> bool: ...

    def fence_works(self, plan: MigrationPlan) -> bool:
        """True if the fence is seen to enforce the record as it is now."""

    def announce(self, before: MigrationPlan | None, after: MigrationPlan) -> None:
        """Tells the workloads what has happened between the two, and never raises."""


class LiveCluster:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache

    def snapshot(self) -> Snapshot:
        return self._cache.snapshot()

    def plans(self) -> Sequence[MigrationPlan]:
        return list(self._cache.snapshot([MigrationPlan]).all(MigrationPlan))

    def require_current(self) -> None:
        self._cache.require_current()

    def read(self, query: Query) -> Sequence[Resource]:
        if not (version := self._cache.api_version(query.kind)):
            return ()
        fields = {"metadata.name": query.name, "spec.nodeName": query.node}
        selectors = {
            "fieldSelector": ",".join(f"{name}={value}" for name, value in fields.items() if value),
            "labelSelector": ",".join(f"{name}={value}" for name, value in sorted(query.labels)),
        }
        return list_all(self._api, query.kind, selectors, version, query.namespace).everything

    def store(self, plan: MigrationPlan) -> MigrationPlan:
        try:
            stored = self._api.update(plan) if plan.metadata.resource_version else self._api.create(plan)
        except ApiError as error:
            # The watch may be slow to tell us who was first, and it may be we, if a reply was lost.
            if error.status in OVERTAKEN:
                current = self.read(Query(MigrationPlan, name=plan.name))
                self._cache.put(MigrationPlan, current[0] if current else plan, deleted=not current)
            raise
        self._cache.put(MigrationPlan, stored)
        return stored

    def send(self, write: Write, *, dry_run: bool = False) -> Resource | None:
        patched = writes.send(self._api, write, dry_run=dry_run)
        if patched and not dry_run and not isinstance(patched, Unreadable):
            self._cache.put(type(patched), patched)
        return patched

    def has_fence(self) -> bool:
        return fence.is_installed(self._api)

    def fence_works(self, plan: MigrationPlan) -> bool:
        return fence.enforces(self._api, plan)

    def announce(self, before: MigrationPlan | None, after: MigrationPlan) -> None:
        events.announce(self._api, before, after)
