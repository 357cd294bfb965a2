"""Drives one plan to its end: observe, step, store the record, perform the effects."""

import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Protocol

import structlog

from defrag.cluster.api import Api, ApiError
from defrag.cluster.live import list_all, read_cluster
from defrag.cluster.mirror import Mirror
from defrag.cluster.nodes import Node
from defrag.cluster.snapshot import Snapshot
from defrag.errors import ClusterError
from defrag.migration.effects import Evict, Reread
from defrag.migration.events import announce
from defrag.migration.performer import fence_works, perform
from defrag.migration.record import MigrationPlan, Phase, resumed
from defrag.migration.release import cancel, noticed_victims, sweep, withdraw_notices
from defrag.migration.step import Observation, step
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.workloads.registry import KINDS

log = structlog.get_logger()

_TICK_SECONDS = 0.5
_PACE_SECONDS = 0.05
_OUTAGE_ALLOWANCE = timedelta(minutes=1)


class Mandate(Protocol):
    """This process's right to write."""

    identity: str

    def check(self) -> None:
        """Raises `Interrupted` when it has lapsed."""


def record(api: Api, plan: MigrationPlan, mandate: Mandate) -> MigrationPlan:
    """The first write of every migration."""
    mandate.check()
    recorded = api.create(plan.with_status(holder=mandate.identity))
    announce(api, None, recorded)
    return recorded


def carry_out(api: Api, plan: MigrationPlan, settings: Settings, mandate: Mandate) -> MigrationPlan:
    """Takes a recorded plan to its end. If that fails it tries to release; if interrupted, it leaves it."""
    with structlog.contextvars.bound_contextvars(plan=plan.name):
        try:
            with closing(Mirror(api, KINDS)) as mirror:
                plan = _Runner(api, mirror, plan, settings, mandate).run()
        except KeyboardInterrupt:
            cancel(api, plan.name, Refusal(Reason.CANCELLED, "interrupted at the keyboard"))
            raise
        except Exception as error:
            reason = Reason.API_REFUSED if isinstance(error, ClusterError) else Reason.INTERNAL_ERROR
            mandate.check()
            cancel(api, plan.name, Refusal(reason, str(error)))
            raise
        # Someone who cancelled or deleted the plan may have swept before our last write to a node.
        sweep(api)
        withdraw_notices(api, plan)
        status = plan.status
        log.info("plan_ended", phase=status.phase, reason=status.reason, detail=status.message)
        return plan


class _Runner:
    def __init__(
        self, api: Api, mirror: Mirror, plan: MigrationPlan, settings: Settings, mandate: Mandate
    ) -> None:
        self._api, self._mirror, self._plan, self._settings = api, mirror, plan, settings
        self._mandate = mandate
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
        self._mandate.check()
        stored = self._api.get(MigrationPlan, self._plan.name)
        if stored is None or stored.finished:
            deleted = self._plan.releasing(Refusal(Reason.CANCELLED, "the MigrationPlan was deleted"))
            self._plan = stored or deleted.closed(datetime.now(UTC))
            return
        if stored.status.holder != self._mandate.identity:
            # From here on, every write of the last holder fails.
            self._mandate.check()
            self._plan = self._api.update(resumed(stored, self._mandate.identity, datetime.now(UTC)))
            log.info("plan_resumed", phase=stored.status.phase, wave=stored.status.wave)
            return
        plan, effects = step(stored, self._observe(stored), self._settings)
        self._mandate.check()
        # Before an eviction, write even if nothing changed: it fails if the plan was cancelled or taken over.
        if plan != stored or any(isinstance(effect, Evict) for effect in effects):
            plan = self._api.update(plan)
        if (plan.status.phase, plan.status.wave) != (stored.status.phase, stored.status.wave):
            log.info("plan_advanced", phase=plan.status.phase, wave=plan.status.wave)
        if plan.status.fence_down_since and not stored.status.fence_down_since:
            log.info("fence_awaited")
        self._plan = plan
        self._refused = perform(self._api, effects, self._mandate.check) or (
            self._refused if plan == stored else None
        )
        if self._refused and plan.status.phase is Phase.RELEASING and stored.status.phase is Phase.RELEASING:
            raise ClusterError(f"cannot release nodes: {self._refused.detail}")
        self._reread = Reread() in effects
        announce(self._api, stored, plan)

    def _observe(self, plan: MigrationPlan) -> Observation:
        if plan.status.phase is Phase.RELEASING:
            held = (*list_all(self._api, Node).items, *noticed_victims(self._api, plan))
            return Observation(Snapshot.of(held, datetime.now(UTC)), fresh=True)
        snapshot = read_cluster(self._api, KINDS) if self._reread else self._mirror.snapshot()
        probe = plan.spec.fenced and plan.status.phase is Phase.MOVING
        works = not probe or fence_works(self._api, plan.name, plan.slot[0])
        return Observation(snapshot, self._reread, works, self._refused)
