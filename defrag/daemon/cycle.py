"""One cycle: finish what was left, sweep, then plan for each waiting gang and carry the plans out in turn."""

import random
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

import structlog

from defrag import keys
from defrag.controllers.cleanup import cancel, delete, list_plans, plans_if_installed, resume_gangs, sweep
from defrag.controllers.growth import tend, tidy
from defrag.controllers.headroom import decide_headroom
from defrag.controllers.placeholders import make_way
from defrag.controllers.restore import restorations
from defrag.controllers.store import Store
from defrag.daemon import limits, pause
from defrag.daemon.glance import something_waits
from defrag.errors import ClusterError
from defrag.kube.api import Api
from defrag.kube.lease import Leadership
from defrag.kube.live import labelled, read_cluster
from defrag.migration import history
from defrag.migration.events import announce
from defrag.migration.performer import perform
from defrag.migration.reconciler import carry_out, record
from defrag.migration.record import KINDS, MigrationPlan, Phase, new_plan
from defrag.planning.decide import decide
from defrag.planning.decision import Decision, Verdict
from defrag.planning.timeshare import Timeshare
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.state.context import Context
from defrag.state.demand import Demand, Headroom, find_demands, select
from defrag.workloads.registry import SHRINKABLE

log = structlog.get_logger()

_ATTEMPTS = 2  # For one gang in one cycle: a plan that the cluster has overtaken is made afresh once.
_FAVOURED = 3


@dataclass
class Cycle:
    api: Api
    settings: Settings
    only: str | None = None
    """The NS/NAME of the one gang to work for."""
    deleted: list[MigrationPlan] = field(default_factory=list)
    """Plans that were deleted under this process. It still counts them, or it would start again at once."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    migrations: list[MigrationPlan] = field(default_factory=list)
    on_decided: Callable[[Decision], None] = lambda _: None
    on_ended: Callable[[MigrationPlan], None] = lambda _: None
    """Both are told at once, since the cycle may yet fail."""
    paused: bool = False
    headroom: Decision | None = None
    """Apart from `decisions`, since it is no waiting gang."""

    @property
    def decided(self) -> list[Decision]:
        return [*self.decisions.values(), *filter(None, [self.headroom])]

    def observe(self) -> None:
        """Decides, and changes nothing."""
        plans = plans_if_installed(self.api)
        for plan in plans:
            if not plan.finished:
                log.warning(
                    "plan_unfinished", plan=plan.name, detail="a dry run will not finish or release it"
                )
        if not (self.only or self._has_work()):
            return
        snapshot = read_cluster(self.api, KINDS)
        context = Context.of(
            snapshot, self.settings, rate_limits=history.rate_limits(plans, self.settings, snapshot.now)
        )
        queue = select(context.state, self.only)
        for decision in decide(context, queue, self._timeshare(queue)):
            self._note(decision)
        if not self.only:
            if self.settings.headroom:
                self._note(decide_headroom(context, self.decisions))
            store = Store(self.api, self.settings.own_namespace, dry_run=True)
            tend(store, context, self.decisions, paused=False)

    def recover(self, leader: Leadership) -> None:
        """Finishes or undoes what an earlier process left."""
        for plan in list_plans(self.api):
            if plan.finished:
                continue
            if not plan.began_evicting and (self.only or pause.read(self.api, self.settings).why):
                leader.check()
                why = Refusal(
                    Reason.NOT_NEEDED, "it was left before its first eviction, and may not start now"
                )
                if cancelled := cancel(self.api, plan.name, why):
                    self._note_end(cancelled)
            else:
                self._carry_out(plan, leader)
        leader.check()
        sweep(self.api)

    def run(self, leader: Leadership) -> None:
        if self.only:
            select(
                Context.of(read_cluster(self.api, KINDS), self.settings).state, self.only
            )  # A typo stops us here.
        self.recover(leader)
        earlier = [*list_plans(self.api), *self.deleted]
        for plan in history.expired(earlier, self.settings, datetime.now(UTC)):
            self.deleted[:] = (each for each in self.deleted if each is not plan)
            delete(self.api, plan)
        planned_at = datetime.now(UTC)
        if self._has_work():
            self._work(earlier, leader)
        elif not self.only:
            tidy(self._store(leader))
        self.paused = bool(limits.pause_if_failing(self.api, self.settings))
        if not self.only and labelled(self.api, SHRINKABLE, keys.SHRUNK):
            self._repay(planned_at, leader)
        leader.check()
        resume_gangs(self.api)  # Last, so that a refusal fails the cycle only once the rest is done.

    def _has_work(self) -> bool:
        return bool(self.settings.headroom) or something_waits(self.api, self.settings)

    def _work(self, earlier: Sequence[MigrationPlan], leader: Leadership) -> None:
        context, store = self._look(earlier), self._store(leader)
        # Only those that wait now, so that a stream of newcomers cannot keep the cycle going.
        queue = select(context.state, self.only)
        attempts, clock = Counter({demand.key: _ATTEMPTS for demand in queue}), self._timeshare(queue)
        grows = not self.only and (self.settings.headroom or self.settings.provisioning_class)
        while self._carry_out_next(context, attempts, clock, leader) and (+attempts or grows):
            context = self._look(earlier)
        if self.only:
            return
        if self.settings.headroom and self._act(decide_headroom(context, self.decisions), context, leader):
            context = self._look(earlier)
        tend(store, context, self.decisions, paused=bool(limits.pause_if_failing(self.api, self.settings)))

    def _store(self, leader: Leadership) -> Store:
        return Store(self.api, self.settings.own_namespace, leader.check)

    def _repay(self, planned_at: datetime, leader: Leadership) -> None:
        for amendment in restorations(Context.of(read_cluster(self.api, KINDS), self.settings), planned_at):
            if refusal := perform(self.api, [amendment], leader.check):
                log.error("workers_not_given_back", workload=str(amendment.target.ref), detail=refusal.detail)

    def _timeshare(self, queue: Sequence[Demand]) -> Timeshare:
        # Drawn afresh each cycle, so that a hard gang at the back gets its full time sooner or later.
        favoured = random.sample(queue, min(len(queue), _FAVOURED))
        return Timeshare(self.settings, {demand.key for demand in favoured})

    def _look(self, earlier: Sequence[MigrationPlan]) -> Context:
        return limits.look(self.api, self.settings, earlier, self.migrations, self.deleted)

    def _carry_out_next(
        self, context: Context, attempts: Counter[str], clock: Timeshare, leader: Leadership
    ) -> bool:
        for decision in decide(
            context, [each for each in find_demands(context.state) if attempts[each.key] > 0], clock
        ):
            gang, ended = decision.demand.key, self._act(decision, context, leader)
            attempts[gang] = attempts[gang] - 1 if ended and ended.status.reason == Reason.NOT_NEEDED else 0
            if ended:
                return True
        return False

    def _act(self, decision: Decision, context: Context, leader: Leadership) -> MigrationPlan | None:
        leader.check()
        # Planning takes time, in which someone may have paused us.
        if decision.verdict is Verdict.PLANNED and (halt := limits.halt(self.api, self.settings)):
            decision = Decision(decision.demand, Verdict.SKIPPED, (halt,), seconds=decision.seconds)
        self._note(decision)
        if decision.verdict is not Verdict.PLANNED:
            return None
        plan, store = new_plan(decision, context, secrets.token_hex(3)), self._store(leader)
        # Before the record, and none is made until the plan has ended, so a resumed plan finds none either.
        store.apply(make_way(store.placeholders(), plan.nodes, f"plan {plan.name} needs its room"))
        return self._carry_out(record(self.api, plan, leader), leader)

    def _carry_out(self, plan: MigrationPlan, leader: Leadership) -> MigrationPlan:
        try:
            ended = carry_out(self.api, plan, self.settings, leader)
        except Exception:
            # It may have been closed on the way out.
            with suppress(ClusterError):
                if (stored := self.api.get(MigrationPlan, plan.name)) and stored.finished:
                    self._note_end(stored)
            raise
        self._note_end(ended)
        if ended.status.reason == Reason.CANCELLED and not self.api.get(MigrationPlan, plan.name):
            self.deleted.append(ended)
            announce(self.api, ended.with_status(phase=Phase.RELEASING), ended)
        return ended

    def _note_end(self, plan: MigrationPlan) -> None:
        self.migrations.append(plan)
        self.on_ended(plan)

    def _note(self, decision: Decision) -> None:
        if isinstance(decision.demand, Headroom):
            self.headroom = decision
        else:
            self.on_decided(decision)
            self.decisions[decision.demand.key] = decision
        log.info(
            "gang_decided",
            gang=str(decision.demand.gang.ref),
            verdict=decision.verdict,
            moves=[f"{m.victim.pod.key} {m.victim.pod.node}>{m.fate}" for m in decision.stops],
            reasons=[f"{each.reason}: {each.detail}" for each in decision.reasons],
        )
