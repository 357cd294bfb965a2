"""Reads the cluster together with all that limits a new plan: the pause, the windows and past plans."""

from collections.abc import Sequence
from datetime import UTC, datetime

import structlog

from defrag.controllers.cleanup import list_plans
from defrag.daemon import pause
from defrag.kube.api import Api
from defrag.kube.live import read_cluster
from defrag.kube.objects import key
from defrag.migration import history
from defrag.migration.performer import fence_is_installed
from defrag.migration.record import KINDS, MigrationPlan
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.context import Context
from defrag.state.rate_limits import RateLimits

log = structlog.get_logger()

_Plans = Sequence[MigrationPlan]


def look(api: Api, settings: Settings, earlier: _Plans, this_cycle: _Plans, deleted: _Plans) -> Context:
    if not (fenced := fence_is_installed(api)):
        log.warning("fence_missing", detail="taking only the plans that taints can protect")
    halted, snapshot = halt(api, settings), read_cluster(api, KINDS)
    # The plans of one cycle may each take pods of one workload, as `defrag plan` shows, but no pod twice.
    past = history.rate_limits(earlier, settings, snapshot.now)
    moved = Refusal(Reason.COOLING_DOWN, "it has just been moved")
    fresh = {key(m.pod.namespace, p.progress(m).replacement): moved for p in this_cycle for m in p.spec.moves}
    spent = history.evictions_in_last_hour([*snapshot.all(MigrationPlan), *deleted], snapshot.now)
    rate_limits = RateLimits(
        {**past.cooling_down, **fresh}, past.backed_off, settings.max_evictions_per_hour - spent, halted
    )
    return Context.of(snapshot, settings, fenced=fenced, rate_limits=rate_limits)


def halt(api: Api, settings: Settings) -> Refusal | None:
    if why := pause_if_failing(api, settings):
        return Refusal(Reason.PAUSED, f"{why}; `defrag resume` allows new plans")
    if not settings.is_in_window(datetime.now(UTC)):
        return Refusal(Reason.OUTSIDE_WINDOW, "no maintenance window is open")
    return None


def pause_if_failing(api: Api, settings: Settings) -> str:
    """Returns why we are paused, if we are."""
    state = pause.read(api, settings)
    failures = history.failures_in_a_row(list_plans(api), since=state.changed)
    if state.why or not 0 < settings.pause_after_failures <= len(failures):
        return state.why
    why = f"paused after {len(failures)} failed plans in a row, the last being {failures[0].name}"
    pause.write(api, settings, why)
    log.error("paused_automatically", detail=why)
    return why
