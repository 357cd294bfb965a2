"""The gauges that describe the cluster. A scrape counts them from watches, and sends no request."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import structlog
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from defrag.capacity.survey import KINDS, survey
from defrag.capacity.topology import CLUSTER
from defrag.kube.api import Api
from defrag.kube.nodes import Node
from defrag.kube.snapshot import Snapshot
from defrag.metrics import slots
from defrag.metrics.feed import Feed
from defrag.metrics.reservations import Reservations
from defrag.migration.record import MigrationPlan
from defrag.settings import Settings

log = structlog.get_logger()

_CACHE_SECONDS = 2
_CACHE_IN_COUNTS = 10  # However often it is scraped, counting leaves the planner most of the processor.

_Gauges = Sequence[GaugeMetricFamily]


class CapacityCollector(Collector):
    def __init__(self, api: Api, settings: Settings) -> None:
        self._settings = replace(settings, level=(CLUSTER, *settings.level)) if settings.level else settings
        # Apart, so that reservations still show when pods or a framework's objects cannot be read.
        self._nodes = Feed(api, (Node, MigrationPlan))
        self._tenants = Feed(api, (kind for kind in KINDS if kind is not Node))
        self._reservations = Reservations()
        self._lock = threading.Lock()
        self._slots: _Gauges = ()
        self._slots_expire = 0.0

    def start(self) -> None:
        self._nodes.start()
        self._tenants.start()

    def collect(self) -> _Gauges:
        with self._lock:
            parts = {"reservations": _or_none(self._count_reservations), "slots": _or_none(self._count_slots)}
        meaning = "1 if these gauges are current. While it is 0 they are absent."
        current = GaugeMetricFamily("defrag_metrics_current", meaning, labels=["of"])
        for name, gauges in parts.items():
            current.add_metric([name], bool(gauges))
        return [current, *(gauge for gauges in parts.values() for gauge in gauges)]

    def _count_reservations(self) -> _Gauges:
        return list(self._reservations.gauges(nodes)) if (nodes := self._nodes.snapshot()) else ()

    def _count_slots(self) -> _Gauges:
        if not ((nodes := self._nodes.snapshot()) and (tenants := self._tenants.snapshot())):
            return ()
        if (started := time.monotonic()) >= self._slots_expire:
            snapshot = Snapshot({**nodes.objects, **tenants.objects}, tenants.now)
            self._slots = slots.gauges(survey(snapshot, self._settings))
            spent = time.monotonic() - started
            self._slots_expire = started + max(_CACHE_SECONDS, _CACHE_IN_COUNTS * spent)
        return self._slots


def _or_none(count: Callable[[], _Gauges]) -> _Gauges:
    """One odd object must not cost the operator every other metric."""
    try:
        return count()
    except Exception:
        log.exception("metrics_crashed")
        return ()
