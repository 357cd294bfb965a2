"""A snapshot that watches keep current."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import structlog

from defrag.errors import ClusterError
from defrag.kube.api import Api, ApiError
from defrag.kube.codec import decode
from defrag.kube.live import Listing, list_all, list_kinds
from defrag.kube.objects import Resource, Struct
from defrag.kube.snapshot import Snapshot

log = structlog.get_logger()

_WATCH_SECONDS = 20  # Also how long an idle watch outlives `close`.


class _Event(Struct):
    type: str
    object: msgspec.Raw


class Cache:
    """May lag behind the cluster, so nothing is evicted on its word alone."""

    def __init__(
        self,
        api: Api,
        kinds: Iterable[type[Resource]],
        keep: Callable[[Resource], bool] = lambda _: True,
        longest_pause_seconds: float = 1,
    ) -> None:
        """A watch that keeps breaking waits twice as long each time, up to `longest_pause_seconds`."""
        self._api, self._kinds, self._keep = api, tuple(kinds), keep
        self._longest_pause = longest_pause_seconds
        self._closed = threading.Event()
        self._changed = threading.Event()
        self._lock = threading.Lock()
        self._objects: dict[type[Resource], dict[str, Resource]] = {}
        self._followed: dict[type[Resource], Listing[Resource]] = {}
        self._broken_since: dict[type[Resource], float] = {}
        self.discover()

    def discover(self) -> None:
        """Takes up the kinds that the cluster has begun to serve, and drops those that it has ceased to."""
        with self._lock:
            doubtful = [kind for kind in self._broken_since if kind.KIND.optional]
            kinds = [kind for kind in self._kinds if kind not in self._followed or kind in doubtful]
        listings = list_kinds(self._api, kinds) if kinds else []
        with self._lock:
            for kind in kinds:
                for by_kind in (self._objects, self._followed, self._broken_since):
                    by_kind.pop(kind, None)
            for listing in listings:
                self._store(listing)
                self._followed[listing.kind] = followed = replace(listing, items=[])
                threading.Thread(target=self._follow, args=(followed,), daemon=True).start()

    def snapshot(self) -> Snapshot:
        with self._lock:
            self._changed.clear()
            return Snapshot({kind: dict(items) for kind, items in self._objects.items()}, datetime.now(UTC))

    def behind(self, seconds: float) -> list[str]:
        """The kinds whose watch has been broken for longer than this."""
        with self._lock:
            now = time.monotonic()
            return [str(kind.KIND) for kind, since in self._broken_since.items() if now - since > seconds]

    def wait(self, seconds: float) -> None:
        """Until something has changed since the last snapshot."""
        self._changed.wait(seconds)

    def close(self) -> None:
        self._closed.set()

    def _follows(self, listing: Listing[Resource]) -> bool:
        return not self._closed.is_set() and self._followed.get(listing.kind) is listing

    def _follow(self, listing: Listing[Resource]) -> None:
        version, pause = listing.version, 1.0
        while self._follows(listing):
            try:
                version, pause = self._watch(listing, version or self._list_again(listing)), 1
            except (ClusterError, msgspec.DecodeError) as error:
                log.debug("watch_broken", kind=str(listing.kind.KIND), error=str(error))
                with self._lock:
                    if self._follows(listing):
                        self._broken_since.setdefault(listing.kind, time.monotonic())
                self._closed.wait(pause)
                version, pause = "", min(2 * pause, self._longest_pause)

    def _list_again(self, old: Listing[Resource]) -> str:
        listing = list_all(self._api, old.kind, version=old.url.split("/")[-2])
        with self._lock:
            if self._follows(old):
                self._store(listing)
                self._changed.set()
        return listing.version

    def _store(self, listing: Listing[Resource]) -> None:
        self._objects[listing.kind] = {item.key: item for item in listing.items if self._keep(item)}
        self._broken_since.pop(listing.kind, None)

    def _watch(self, listing: Listing[Resource], version: str) -> str:
        for line in self._api.watch(listing.url, version, _WATCH_SECONDS, listing.kind.KIND.fields):
            event = decode(line, _Event)
            if event.type == "ERROR":
                raise ApiError(410, "the watch expired")
            resource = decode(event.object, Resource if event.type == "BOOKMARK" else listing.kind)
            version = resource.metadata.resource_version
            with self._lock:
                if not self._follows(listing):
                    break
                if event.type == "BOOKMARK":
                    continue
                if event.type == "DELETED" or not self._keep(resource):
                    self._objects[listing.kind].pop(resource.key, None)
                else:
                    self._objects[listing.kind][resource.key] = resource
                self._changed.set()
        return version
