"""Runs cycles on a schedule until the process is told to stop."""

import signal
import threading
from datetime import UTC, datetime
from typing import Any

import structlog
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger

from defrag.cluster.api import Api
from defrag.daemon.cron import cron_trigger
from defrag.daemon.cycle import Cycle
from defrag.errors import ClusterError
from defrag.settings import Settings

log = structlog.get_logger()


def serve(api: Api, settings: Settings) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    timing: dict[str, Any]
    if settings.schedule:
        timing = {"trigger": cron_trigger(settings.schedule, UTC)}
    else:
        interval = IntervalTrigger(seconds=settings.interval.total_seconds(), timezone=UTC)
        timing = {"trigger": interval, "next_run_time": datetime.now(UTC)}
    scheduler = BackgroundScheduler(timezone=UTC)
    # A cycle may outlast many ticks: those are dropped, and one that is merely late still runs.
    scheduler.add_job(
        _cycle, args=(api, settings), max_instances=1, coalesce=True, misfire_grace_time=None, **timing
    )
    scheduler.start()
    log.info("daemon_started", dry_run=settings.dry_run)
    stop.wait()
    scheduler.shutdown()
    log.info("daemon_stopped")


def _cycle(api: Api, settings: Settings) -> None:
    try:
        Cycle(api, settings).run()
    except ClusterError as error:
        log.error("cycle_failed", error=str(error))
    except Exception:
        log.exception("cycle_crashed")
