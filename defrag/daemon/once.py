"""One cycle under the Lease, for a cron job or an operator."""

import signal

import structlog

from defrag.daemon.cycle import Cycle
from defrag.errors import Interrupted
from defrag.kube.lease import Leadership

log = structlog.get_logger()


def run_once(cycle: Cycle) -> str | None:
    """Returns the holder of the Lease instead, if another process is alive and has it."""
    if cycle.settings.dry_run:
        cycle.observe()
        return None
    signal.signal(signal.SIGTERM, _stop)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts out ignoring it.
    leader = Leadership(cycle.api, cycle.settings)
    try:
        if holder := leader.wait_out_the_dead():
            log.info("lease_busy", holder=holder)
            return holder
        leader.keep()
        cycle.run(leader)
        return None
    finally:
        leader.resign()


def _stop(number: int, frame: object) -> None:
    # Wherever it strikes: the journal is written so that the process may die at any point.
    raise Interrupted("told to stop")
