"""Takes every active plan one step further: observe, step, store the record, perform the effects.

It never sleeps, and leaves every search for victims to planning, so one slow plan holds up no other.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import partial
from http import HTTPStatus

import structlog

from defrag.disruption.effects import Effect
from defrag.disruption.methods import suspend
from defrag.errors import ClusterError
from defrag.kube.api import OVERTAKEN, ApiError
from defrag.kube.lease import Leadership
from defrag.kube.snapshot import Snapshot
from defrag.migration import leftovers, reread
from defrag.migration.deadlines import next_moment
from defrag.migration.in_flight import active
from defrag.migration.port import Cluster
from defrag.migration.record import MigrationPlan, Phase, resumed
from defrag.migration.step import Observation, needs_fresh_look, step
from defrag.migration.writes import perform
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.cluster_state import ClusterState

log = structlog.get_logger()

_RETRY = timedelta(seconds=0.5)
_IDLE = timedelta(seconds=10)
_OVERDUE = timedelta(minutes=1)
"""A job whose old pods are so late in stopping is left for the sweep of a later cycle to resume."""


class Reconciler:
    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        leadership: Leadership,
        on_ended: Callable[[MigrationPlan], None] = lambda _: None,
        may_start: Callable[[], bool] = lambda: True,
    ) -> None:
        """`may_start` is asked about a plan that another process left before its first eviction."""
        self._cluster, self._settings, self._leadership = cluster, settings, leadership
        self._on_ended, self._may_start = on_ended, may_start
        self._plans: dict[str, MigrationPlan] = {}
        """Each is as it was last seen, and stays until all its marks are gone."""
        self._refused: dict[str, Refusal] = {}
        self._unanswered: dict[str, MigrationPlan] = {}
        """These writes may have been applied unknown to the cache, so the other plans heed them."""
        self._term: int | None = None
        self._neglected: set[str] = set()
        """These plans went without steps during a break in our leadership."""
        self._resuming: set[str] = set()
        """These plans have ended, and have only to resume a job once its old pods are gone."""
        self.error: ClusterError | None = None
        """It is set if no plan could take its step in the last round."""

    @property
    def plans(self) -> list[MigrationPlan]:
        """It has yet to finish these, or to clean up after them."""
        return list(self._plans.values())

    def reconcile(self) -> timedelta:
        """Returns how long it may rest unless the cache changes. Raises `Interrupted` without the Lease."""
        for plan in active(self._cluster.plans()):
            self._plans.setdefault(plan.name, plan)
        if self._term not in (None, term := self._leadership.term):
            self._neglected = set(self._plans)
        self._term = term
        if not self._plans:
            return _IDLE
        state, rest, errors = ClusterState(self._cluster.snapshot(), self._settings.is_gpu), _IDLE, []
        for name in list(self._plans):
            with structlog.contextvars.bound_contextvars(plan=name):
                try:
                    rest = min(rest, self._reconcile(name, state, term))
                except ClusterError as failure:
                    log.warning("step_deferred", error=str(failure))
                    rest = min(rest, _RETRY)
                    errors.append(failure)
        self.error = errors[0] if errors and len(errors) == len(self._plans) else None
        return rest

    def _reconcile(self, name: str, state: ClusterState, term: int) -> timedelta:
        # What was seen before a break in leadership is void, even if the Lease has since returned.
        check = partial(self._leadership.check, term)
        check()
        plans, now = {plan.name: plan for plan in self._cluster.plans()}, state.snapshot.now
        if (plan := plans.pop(name, None)) is None:
            plan = self._plans[name].deleted(now)
        self._note(plan)
        try:
            if plan.finished:
                return self._clean_up(plan, state.source, check)
            if plan.status.holder != self._leadership.identity or name in self._neglected:
                return self._take_up(plan, now, term)
            others = [self._unanswered.get(each, cached) for each, cached in plans.items()]
            return self._step(plan, others, state, check)
        except ApiError as error:
            if error.status in OVERTAKEN:
                self._unanswered.pop(name, None)
                return _RETRY
            if error.transient or plan.finished or plan.status.phase is Phase.RELEASING:
                raise
            why = Refusal(Reason.API_REFUSED, str(error))
        except Exception as error:
            if plan.finished or plan.status.phase is Phase.RELEASING:
                raise
            log.exception("step_crashed")
            why = Refusal(Reason.INTERNAL_ERROR, str(error))
        check()
        self._note(self._cluster.store(self._plans[name].releasing(why)))
        return timedelta()

    def _take_up(self, plan: MigrationPlan, now: datetime, term: int) -> timedelta:
        """From this write on, every write of the last holder fails."""
        ours = resumed(plan, self._leadership.identity, now)
        if not (plan.status.holder == ours.status.holder or plan.began_evicting or self._may_start()):
            ours = ours.releasing(
                Refusal(Reason.NOT_NEEDED, "it was left before its first eviction, and may not start now")
            )
        self._leadership.check(term)
        self._note(self._cluster.store(ours))
        self._neglected.discard(plan.name)
        log.info("plan_resumed", phase=plan.status.phase, wave=plan.status.wave)
        return timedelta()

    def _step(
        self,
        stored: MigrationPlan,
        others: Sequence[MigrationPlan],
        state: ClusterState,
        check: Callable[[], None],
    ) -> timedelta:
        plan, effects = step(stored, self._observe(stored, others, state, fresh=False), self._settings)
        if needs_fresh_look(stored, plan, effects):
            plan, effects = step(stored, self._observe(stored, others, state, fresh=True), self._settings)
        changed = plan != stored
        if changed or effects:
            # Even if nothing has changed: the write fails if the plan was cancelled or taken over.
            check()
            self._unanswered[plan.name] = plan
            self._note(plan := self._cluster.store(plan))
            del self._unanswered[plan.name]
        # A node that cannot be released must not keep the others reserved.
        batches = [[each] for each in effects] if stored.status.phase is Phase.RELEASING else [effects]
        if refusal := next(
            filter(None, [perform(self._cluster.send, each, check) for each in batches]), None
        ):
            if stored.status.phase is Phase.RELEASING:
                raise ApiError(HTTPStatus.FORBIDDEN, f"cannot release nodes: {refusal.detail}")
            self._refused[plan.name] = refusal
        elif changed:
            self._refused.pop(plan.name, None)
        if changed or effects or plan.status.fence_down_since:
            return timedelta() if changed or refusal else _RETRY
        return next_moment(plan, state.snapshot) - state.snapshot.now

    def _observe(
        self, plan: MigrationPlan, others: Sequence[MigrationPlan], state: ClusterState, *, fresh: bool
    ) -> Observation:
        if (
            fresh
            and (snapshot := self._reread(reread.touched_by(plan, state), state.source)) is not state.source
        ):
            state = ClusterState(snapshot, self._settings.is_gpu)
        if fresh and plan.goes_on and not plan.began_evicting:
            others = self._with_unseen_plans(plan, others)
        probes = (
            plan.spec.fenced and plan.status.phase is Phase.MOVING and (fresh or plan.status.fence_down_since)
        )
        fence_works = not probes or self._cluster.fence_works(plan)
        return Observation(state, others, fence_works, self._refused.get(plan.name), self._blindness())

    def _with_unseen_plans(self, plan: MigrationPlan, cached: Sequence[MigrationPlan]) -> list[MigrationPlan]:
        """The cache has our own plans, but may lack what an earlier leader wrote last."""
        read = (each for each in self._cluster.read(reread.ACTIVE_PLANS) if isinstance(each, MigrationPlan))
        return list({each.name: each for each in (*cached, *read) if each.name != plan.name}.values())

    def _blindness(self) -> Refusal | None:
        try:
            self._cluster.require_current()
        except ApiError as error:
            return Refusal(Reason.API_REFUSED, str(error))
        return None

    def _reread(self, queries: Iterable[reread.Query], snapshot: Snapshot) -> Snapshot:
        return reread.overlaid(
            snapshot, [(each, self._cluster.read(each)) for each in dict.fromkeys(queries)]
        )

    def _clean_up(self, plan: MigrationPlan, cached: Snapshot, check: Callable[[], None]) -> timedelta:
        """Whoever cancelled or deleted the plan may have swept before our last write."""
        if plan.name in self._resuming and _awaits_pods(plan, cached):
            return _IDLE
        queries = dict.fromkeys(reread.marked_by(plan, cached))
        marked = Snapshot.of((each for query in queries for each in self._cluster.read(query)), cached.now)
        effects: list[Effect] = [*leftovers.leftovers(marked, leftovers.live(self._cluster.plans()))]
        # What a webhook refuses is left to the sweep of each cycle.
        refusals = [perform(self._cluster.send, [effect], check) for effect in effects]
        if not all(refusals):
            return _RETRY
        if _awaits_pods(plan, marked):
            self._resuming.add(plan.name)
            return _RETRY
        del self._plans[plan.name]
        self._resuming.discard(plan.name)
        self._unanswered.pop(plan.name, None)
        self._refused.pop(plan.name, None)
        if plan.status.holder == self._leadership.identity:
            log.info(
                "plan_ended", phase=plan.status.phase, reason=plan.status.reason, detail=plan.status.message
            )
            self._on_ended(plan)
        return _IDLE

    def _note(self, plan: MigrationPlan) -> None:
        before, self._plans[plan.name] = self._plans[plan.name], plan
        if plan is before or plan.status.holder != self._leadership.identity:
            return
        if (plan.status.phase, plan.status.wave) != (before.status.phase, before.status.wave):
            log.info("plan_advanced", phase=plan.status.phase, wave=plan.status.wave)
        if plan.status.fence_down_since and not before.status.fence_down_since:
            log.info("fence_awaited")
        self._cluster.announce(before, plan)


def _awaits_pods(plan: MigrationPlan, snapshot: Snapshot) -> bool:
    """True if a job that the plan has yet to resume has an old pod that should soon be gone."""
    ended = plan.status.finished_at or plan.status.deadline
    return any(
        snapshot.now < (pod.metadata.deletion_timestamp or ended) + _OVERDUE
        for job, pods in leftovers.suspended(snapshot, ())
        if suspend.suspended_by(job) == plan.name
        for pod in pods
    )
