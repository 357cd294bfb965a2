"""Runs cycles on a schedule until the process is told to stop."""

import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

import structlog
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from defrag.daemon.cron import cron_trigger
from defrag.daemon.cycle import Cycle
from defrag.daemon.monitor import Monitor
from defrag.errors import ClusterError, Interrupted
from defrag.kube.api import Api
from defrag.kube.lease import Leadership
from defrag.metrics.capacity import CapacityCollector
from defrag.migration.record import MigrationPlan
from defrag.settings import Settings

log = structlog.get_logger()

_STOP_SECONDS = 5
_HUNG_SECONDS = 1800


class Daemon:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._leader = Leadership(api, settings)
        self._monitor = Monitor(self._is_healthy)
        self._activity = self._monitor.activity
        self._activity.follow_lease(lambda: self._leader.held)
        self._interval = IntervalTrigger(seconds=settings.interval.total_seconds(), timezone=UTC)
        self._cron = cron_trigger(settings.schedule, settings.time_zone) if settings.schedule else None
        self._job_started = 0.0
        self._deleted: list[MigrationPlan] = []
        self._working = threading.Lock()
        # One worker, so jobs never overlap. Ticks that a cycle outlasts are dropped; a late one still runs.
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(1)},
            job_defaults={"max_instances": 1, "coalesce": True, "misfire_grace_time": None},
        )

    def serve(self) -> None:
        settings, scheduler, stop = self._settings, self._scheduler, threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        if self._cron:
            scheduler.add_job(self._work, self._cron, [self._cycle])
        # A reservation must not wait for the schedule's next turn to be released.
        regular = scheduler.add_job(
            self._work, self._interval, [self._recover if self._cron else self._cycle]
        )
        self._expect_cycle()
        if settings.listen:
            self._monitor.registry.register(collector := CapacityCollector(self._api, settings))
            self._monitor.listen(*settings.listen)
            collector.start()
        scheduler.start()
        log.info("daemon_started", dry_run=settings.dry_run)

        def start_now() -> None:
            regular.modify(next_run_time=datetime.now(UTC))

        if settings.dry_run:
            start_now()
        else:
            self._leader.keep(on_taken=start_now)
        stop.wait()
        self._stop()

    def _is_healthy(self) -> bool:
        """Not when a job hangs: it would keep the Lease, and perhaps a reservation, for ever."""
        quiet = time.monotonic() - max(self._job_started, self._leader.last_checked)
        return not self._working.locked() or quiet < _HUNG_SECONDS + self._settings.time_limit.total_seconds()

    def _stop(self) -> None:
        self._leader.stop()
        self._scheduler.shutdown(wait=False)
        idle = self._working.acquire(timeout=_STOP_SECONDS)
        self._leader.resign()
        log.info("daemon_stopped")
        if not idle:
            os._exit(0)  # It is in a long request or search, and the journal allows dying at any point.
        self._working.release()

    def _work(self, job: Callable[[], None]) -> None:
        self._job_started = time.monotonic()
        with self._working:
            try:
                job()
            except Interrupted as error:
                log.warning("cycle_interrupted", detail=str(error))
            except ClusterError as error:
                log.error("cycle_failed", error=str(error))
                self._activity.cycle_failed()
            except Exception:
                log.exception("cycle_crashed")
                self._activity.cycle_failed()

    def _cycle(self) -> None:
        cycle = self._new_cycle()
        if self._settings.dry_run:
            cycle.observe()
        elif self._leader.held:
            cycle.run(self._leader)
        else:
            self._activity.stand_by()
            return
        self._monitor.report(cycle)
        self._expect_cycle()

    def _recover(self) -> None:
        if self._leader.held:
            self._new_cycle().recover(self._leader)

    def _new_cycle(self) -> Cycle:
        decided, ended = self._activity.decided, self._activity.ended
        return Cycle(self._api, self._settings, deleted=self._deleted, on_decided=decided, on_ended=ended)

    def _expect_cycle(self) -> None:
        if due := (self._cron or self._interval).get_next_fire_time(None, datetime.now(UTC)):
            self._activity.expect_cycle(due)
