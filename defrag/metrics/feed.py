"""A mirror for as long as the daemon lives, which says so when it cannot be trusted."""

import threading
import time
from collections.abc import Iterable

import structlog

from defrag.capacity.stock import may_hold_devices
from defrag.errors import ClusterError
from defrag.kube.api import Api
from defrag.kube.cache import Cache
from defrag.kube.objects import Resource
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot

log = structlog.get_logger()

_STALE_SECONDS = 5  # Time enough to replace a watch that has merely expired.
_DISCOVERY_SECONDS = 10
_LONGEST_PAUSE_SECONDS = 60


class Feed:
    def __init__(self, api: Api, kinds: Iterable[type[Resource]]) -> None:
        self._api, self._kinds = api, tuple(kinds)
        self._mirror: Cache | None = None
        self._failing_since: float | None = None

    def start(self) -> None:
        threading.Thread(target=self._tend, name="feed", daemon=True).start()

    def snapshot(self) -> Snapshot | None:
        """None rather than one that is out of date, or lacks a kind that we may not read."""
        failing = self._failing_since and time.monotonic() - self._failing_since > _STALE_SECONDS
        if not self._mirror or failing or self._mirror.behind(_STALE_SECONDS):
            return None
        return self._mirror.snapshot()

    def _tend(self) -> None:
        pause = 1
        while True:
            try:
                self._refresh()
            except Exception as error:
                log.warning("metrics_blind", error=str(error), exc_info=not isinstance(error, ClusterError))
                self._failing_since = self._failing_since or time.monotonic()
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self._failing_since, pause = None, 1
                time.sleep(_DISCOVERY_SECONDS)

    def _refresh(self) -> None:
        if not self._mirror:
            # Pods last: they are not listed over and over while some other kind is denied.
            kinds = sorted(self._kinds, key=lambda kind: kind is Pod)
            self._mirror = Cache(self._api, kinds, _counts, _LONGEST_PAUSE_SECONDS)
            return
        self._mirror.discover()
        if behind := self._mirror.behind(_STALE_SECONDS):
            log.warning("metrics_blind", error=f"cannot watch {', '.join(behind)}")


def _counts(resource: Resource) -> bool:
    return not isinstance(resource, Pod) or may_hold_devices(resource)
