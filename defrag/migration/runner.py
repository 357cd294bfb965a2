"""Drives one plan to its end: observe, step, store the record, perform the effects."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import structlog

from defrag.cluster.api import Api, ApiError
from defrag.cluster.live import read_cluster
from defrag.cluster.mirror import Mirror
from defrag.cluster.nodes import Node
from defrag.errors import ClusterError
from defrag.migration.effects import Evict, Reread
from defrag.migration.performer import fence_works, perform
from defrag.migration.record import MigrationPlan, Phase
from defrag.migration.release import cancel, sweep
from defrag.migration.step import Observation, step
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.workloads.registry import KINDS

log = structlog.get_logger()

_TICK_SECONDS = 0.5
_PACE_SECONDS = 0.05
_OUTAGE_ALLOWANCE = timedelta(minutes=1)


def carry_out(api: Api, plan: MigrationPlan, settings: Settings) -> MigrationPlan:
    """Takes a plan that is already recorded. Whatever goes wrong, tries to release before it returns."""
    with structlog.contextvars.bound_contextvars(plan=plan.name):
        try:
            with closing(Mirror(api, KINDS)) as mirror:
                plan = _Runner(api, mirror, plan, settings).run()
        except KeyboardInterrupt:
            cancel(api, plan.name, Refusal(Reason.CANCELLED, "interrupted at the keyboard"))
            raise
        except Exception as error:
            reason = Reason.API_REFUSED if isinstance(error, ClusterError) else Reason.INTERNAL_ERROR
            cancel(api, plan.name, Refusal(reason, str(error)))
            raise
        # Someone who cancelled or deleted the plan may have swept before our last write to a node.
        sweep(api)
        status = plan.status
        log.info("plan_ended", phase=status.phase, reason=status.reason, detail=status.message)
        return plan


class _Runner:
    def __init__(self, api: Api, mirror: Mirror, plan: MigrationPlan, settings: Settings) -> None:
        self._api, self._mirror, self._plan, self._settings = api, mirror, plan, settings
        self._reread = False
        self._refused: Refusal | None = None

    def run(self) -> MigrationPlan:
        while not self._plan.finished:
            try:
                self._take_step()
            except ApiError as error:
                overtaken = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                too_long = datetime.now(UTC) > self._plan.status.deadline + _OUTAGE_ALLOWANCE
                if too_long or not (error.transient or overtaken):
                    raise
                log.warning("step_deferred", error=str(error))
                time.sleep(_TICK_SECONDS)
            time.sleep(_PACE_SECONDS)
            if not self._reread:
                self._mirror.wait(_TICK_SECONDS)
        return self._plan

    def _take_step(self) -> None:
        stored = self._api.get(MigrationPlan, self._plan.name)
        if stored is None or stored.finished:
            deleted = self._plan.releasing(Refusal(Reason.CANCELLED, "the MigrationPlan was deleted"))
            self._plan = stored or deleted.closed(datetime.now(UTC))
            return
        plan, effects = step(stored, self._observe(stored), self._settings)
        # Before an eviction, write even if nothing changed: it fails if the plan was cancelled or taken over.
        if plan != stored or any(isinstance(effect, Evict) for effect in effects):
            plan = self._api.update(plan)
        if (plan.status.phase, plan.status.wave) != (stored.status.phase, stored.status.wave):
            log.info("plan_advanced", phase=plan.status.phase, wave=plan.status.wave)
        if plan.status.fence_down_since and not stored.status.fence_down_since:
            log.info("fence_awaited")
        self._plan = plan
        self._refused = perform(self._api, effects) or (self._refused if plan == stored else None)
        if self._refused and plan.status.phase is Phase.RELEASING and stored.status.phase is Phase.RELEASING:
            raise ClusterError(f"cannot release nodes: {self._refused.detail}")
        self._reread = Reread() in effects

    def _observe(self, plan: MigrationPlan) -> Observation:
        if plan.status.phase is Phase.RELEASING:
            return Observation(read_cluster(self._api, [Node]), fresh=True)
        snapshot = read_cluster(self._api, KINDS) if self._reread else self._mirror.snapshot()
        probe = plan.spec.fenced and plan.status.phase is Phase.MOVING
        works = not probe or fence_works(self._api, plan.name, plan.slot[0])
        return Observation(snapshot, self._reread, works, self._refused)
