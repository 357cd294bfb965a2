"""Drives one plan to its end: observe, step, store the record, perform the effects."""

import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from http import HTTPStatus
from typing import Protocol, TypeVar

import structlog

from defrag.controllers.cleanup import cancel, noticed_victims, sweep, withdraw_notices
from defrag.disruption.effects import PROBE, Evict, Reread
from defrag.errors import ClusterError, Interrupted
from defrag.kube.api import Api, ApiError
from defrag.kube.cache import Cache
from defrag.kube.live import list_all, read_cluster
from defrag.kube.nodes import Node
from defrag.kube.objects import LONG_AGO
from defrag.kube.snapshot import Snapshot
from defrag.migration.events import announce
from defrag.migration.performer import fence_works, perform
from defrag.migration.record import MigrationPlan, Phase, resumed
from defrag.migration.step import Observation, step
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.workloads.registry import KINDS

log = structlog.get_logger()

T = TypeVar("T")

_TICK_SECONDS = 0.5
_PACE_SECONDS = 0.05
_OUTAGE_ALLOWANCE = timedelta(minutes=1)


class LeaseLost(Interrupted):
    """The mandate ran out, in an outage or a freeze, but nobody else is known to have it. It may return."""


class Mandate(Protocol):
    """This process's right to write."""

    identity: str
    term: int
    """Grows each time it is gained anew."""

    def check(self, term: int | None = None) -> None:
        """Raises `Interrupted` unless it holds now, and has held without a break since `term`."""


def record(api: Api, plan: MigrationPlan, mandate: Mandate) -> MigrationPlan:
    """The first write of every migration."""

    def create() -> MigrationPlan:
        try:
            return api.create(plan.with_status(holder=mandate.identity))
        except ApiError as error:
            # An earlier attempt was applied, and its reply was lost.
            stored = api.get(MigrationPlan, plan.name) if error.status == HTTPStatus.CONFLICT else None
            if stored and stored.status.holder == mandate.identity:
                return stored
            raise

    recorded = _insist(create, mandate)
    announce(api, None, recorded)
    return recorded


def _insist(call: Callable[[], T], mandate: Mandate, deadline: datetime = LONG_AGO) -> T:
    """Repeats a call through an outage, until a while after now or the deadline, whichever is later."""
    give_up = max(deadline, datetime.now(UTC)) + _OUTAGE_ALLOWANCE
    while True:
        try:
            mandate.check()
            return call()
        except (ApiError, LeaseLost) as error:
            passing = isinstance(error, LeaseLost) or error.transient or error.status == HTTPStatus.CONFLICT
            if not passing or datetime.now(UTC) > give_up:
                raise
            log.warning("step_deferred", error=str(error))
            time.sleep(_TICK_SECONDS)


def carry_out(api: Api, plan: MigrationPlan, settings: Settings, mandate: Mandate) -> MigrationPlan:
    """Takes a recorded plan to its end. If that fails it tries to release; if interrupted, it leaves it."""
    with structlog.contextvars.bound_contextvars(plan=plan.name):
        try:
            with closing(_insist(lambda: Cache(api, KINDS), mandate)) as mirror:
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
        _insist(lambda: sweep(api), mandate)
        _insist(lambda: withdraw_notices(api, plan), mandate)
        status = plan.status
        log.info("plan_ended", phase=status.phase, reason=status.reason, detail=status.message)
        return plan


class _Runner:
    def __init__(
        self, api: Api, mirror: Cache, plan: MigrationPlan, settings: Settings, mandate: Mandate
    ) -> None:
        self._api, self._mirror, self._plan, self._settings = api, mirror, plan, settings
        self._mandate = mandate
        self._reread = False
        self._refused: Refusal | None = None

    def run(self) -> MigrationPlan:
        while not self._plan.finished:
            try:
                _insist(self._take_step, self._mandate, self._plan.status.deadline)
            except ApiError as error:
                # A plan that was deleted in the middle of a step is closed by the next.
                if error.status != HTTPStatus.NOT_FOUND or self._api.get(MigrationPlan, self._plan.name):
                    raise
            time.sleep(_PACE_SECONDS)
            if not self._reread:
                self._mirror.wait(_TICK_SECONDS)
        return self._plan

    def _take_step(self) -> None:
        # What was decided before a break in the mandate is void, even if the mandate has since returned.
        check = partial(self._mandate.check, self._mandate.term)
        stored = self._api.get(MigrationPlan, self._plan.name)
        if stored and stored.status.holder == self._plan.status.holder:
            self._adopt(stored)  # The reply to our last write may have been lost.
        if stored is None or stored.finished:
            deleted = self._plan.releasing(Refusal(Reason.CANCELLED, "the MigrationPlan was deleted"))
            self._plan = stored or deleted.closed(datetime.now(UTC))
            return
        if stored.status.holder != self._mandate.identity:
            # From here on, every write of the last holder fails.
            check()
            self._plan = self._api.update(resumed(stored, self._mandate.identity, datetime.now(UTC)))
            log.info("plan_resumed", phase=stored.status.phase, wave=stored.status.wave)
            return
        plan, effects = step(stored, self._observe(stored), self._settings)
        check()
        # Before an eviction, write even if nothing changed: it fails if the plan was cancelled or taken over.
        if plan != stored or any(isinstance(effect, Evict) for effect in effects):
            plan = self._api.update(plan)
        if (plan.status.phase, plan.status.wave) != (stored.status.phase, stored.status.wave):
            log.info("plan_advanced", phase=plan.status.phase, wave=plan.status.wave)
        if plan.status.fence_down_since and not stored.status.fence_down_since:
            log.info("fence_awaited")
        self._refused = perform(self._api, effects, check) or (self._refused if plan == stored else None)
        if self._refused and plan.status.phase is Phase.RELEASING and stored.status.phase is Phase.RELEASING:
            raise ClusterError(f"cannot release nodes: {self._refused.detail}")
        self._reread = Reread() in effects
        self._adopt(plan)

    def _adopt(self, plan: MigrationPlan) -> None:
        announce(self._api, self._plan, plan)
        self._plan = plan

    def _observe(self, plan: MigrationPlan) -> Observation:
        if plan.status.phase is Phase.RELEASING:
            held = (*list_all(self._api, Node).items, *noticed_victims(self._api, plan))
            return Observation(Snapshot.of(held, datetime.now(UTC)), fresh=True)
        snapshot = read_cluster(self._api, KINDS) if self._reread else self._mirror.snapshot()
        probe = plan.spec.fenced and plan.status.phase is Phase.MOVING
        return Observation(snapshot, self._reread, not probe or self._fence_works(plan), self._refused)

    def _fence_works(self, plan: MigrationPlan) -> bool:
        """The fence sees a record whole, so one stem shows whether it knows them all."""
        if stem := next(iter(plan.status.steered), None):
            return fence_works(self._api, plan.name, PROBE, pod=f"{stem}probe")
        return fence_works(self._api, plan.name, plan.slot[0])
