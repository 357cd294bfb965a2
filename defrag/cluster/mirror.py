"""A snapshot that watches keep current, for as long as a migration runs."""

import threading
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec
import structlog

from defrag.cluster.api import Api, ApiError
from defrag.cluster.codec import decode
from defrag.cluster.live import Listing, list_all, list_kinds
from defrag.cluster.objects import Resource, Struct
from defrag.cluster.snapshot import Snapshot
from defrag.errors import ClusterError

log = structlog.get_logger()

_WATCH_SECONDS = 20  # Also how long an idle watch outlives `close`.


class _Event(Struct):
    type: str
    object: msgspec.Raw


class Mirror:
    """May lag behind the cluster, so nothing is evicted on its word alone."""

    def __init__(self, api: Api, kinds: Iterable[type[Resource]]) -> None:
        self._api = api
        self._closed = threading.Event()
        self._changed = threading.Event()
        self._lock = threading.Lock()
        listings = list_kinds(api, kinds)
        self._objects = {each.kind: {item.key: item for item in each.items} for each in listings}
        for listing in listings:
            threading.Thread(target=self._follow, args=(listing,), daemon=True).start()

    def snapshot(self) -> Snapshot:
        with self._lock:
            self._changed.clear()
            return Snapshot({kind: dict(items) for kind, items in self._objects.items()}, datetime.now(UTC))

    def wait(self, seconds: float) -> None:
        """Until something has changed since the last snapshot."""
        self._changed.wait(seconds)

    def close(self) -> None:
        self._closed.set()

    def _follow(self, listing: Listing[Resource]) -> None:
        version = listing.version
        while not self._closed.is_set():
            try:
                version = self._watch(listing, version or self._list_again(listing))
            except (ClusterError, msgspec.DecodeError) as error:
                log.debug("watch_broken", kind=str(listing.kind.KIND), error=str(error))
                version = ""
                self._closed.wait(1)

    def _list_again(self, old: Listing[Resource]) -> str:
        listing = list_all(self._api, old.kind, version=old.url.split("/")[-2])
        with self._lock:
            self._objects[old.kind] = {item.key: item for item in listing.items}
            self._changed.set()
        return listing.version

    def _watch(self, listing: Listing[Resource], version: str) -> str:
        for line in self._api.watch(listing.url, version, _WATCH_SECONDS):
            if self._closed.is_set():
                break
            event = decode(line, _Event)
            if event.type == "ERROR":
                raise ApiError(410, "the watch expired")
            if event.type == "BOOKMARK":
                version = decode(event.object, Resource).metadata.resource_version
                continue
            resource = decode(event.object, listing.kind)
            version = resource.metadata.resource_version
            with self._lock:
                if event.type == "DELETED":
                    self._objects[listing.kind].pop(resource.key, None)
                else:
                    self._objects[listing.kind][resource.key] = resource
                self._changed.set()
        return version
