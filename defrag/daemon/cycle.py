"""One cycle: finish what was left, sweep, then plan for each waiting gang and carry the plans out in turn."""

import secrets
from collections import Counter
from dataclasses import dataclass, field

import structlog

from defrag.cluster.api import Api
from defrag.cluster.live import read_cluster
from defrag.migration.performer import fence_is_installed
from defrag.migration.record import MigrationPlan, new_plan
from defrag.migration.release import list_plans, sweep
from defrag.migration.runner import carry_out
from defrag.policy.decide import Decision, Verdict, decide
from defrag.policy.situation import Situation
from defrag.policy.waiting import find_waiting, select
from defrag.reasons import Reason
from defrag.settings import Settings
from defrag.workloads.registry import KINDS

log = structlog.get_logger()

_ATTEMPTS = 2  # For one gang in one cycle: a plan that the cluster has overtaken is made afresh once.


@dataclass
class Cycle:
    api: Api
    settings: Settings
    only: str | None = None
    """The NS/NAME of the one gang to work for."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    migrations: list[MigrationPlan] = field(default_factory=list)

    def run(self) -> None:
        if self.settings.dry_run:
            situation = Situation(read_cluster(self.api, KINDS), self.settings)
            for decision in decide(situation, select(situation, self.only)):
                self._note(decision)
            return
        for plan in list_plans(self.api):
            if not plan.finished:
                self.migrations.append(carry_out(self.api, plan, self.settings))
        sweep(self.api)
        situation = self._look()
        # Only those that wait now, so that a stream of newcomers cannot keep the cycle going.
        attempts = Counter({waiting.key: _ATTEMPTS for waiting in select(situation, self.only)})
        while self._carry_out_next(situation, attempts) and +attempts:
            situation = self._look()

    def _look(self) -> Situation:
        if not (fenced := fence_is_installed(self.api)):
            log.warning("fence_missing", detail="taking only the plans that taints can protect")
        return Situation(read_cluster(self.api, KINDS), self.settings, fenced)

    def _carry_out_next(self, situation: Situation, attempts: Counter[str]) -> bool:
        for decision in decide(
            situation, [each for each in find_waiting(situation) if attempts[each.key] > 0]
        ):
            self._note(decision)
            key = decision.waiting.key
            if decision.verdict is not Verdict.PLANNED:
                attempts[key] = 0
                continue
            recorded = self.api.create(new_plan(decision, situation, secrets.token_hex(3)))
            self.migrations.append(ended := carry_out(self.api, recorded, self.settings))
            attempts[key] = attempts[key] - 1 if ended.status.reason == Reason.NOT_NEEDED else 0
            return True
        return False

    def _note(self, decision: Decision) -> None:
        self.decisions[decision.waiting.key] = decision
        log.info(
            "gang_decided",
            gang=str(decision.waiting.gang.ref),
            verdict=decision.verdict,
            moves=[f"{m.victim.pod.key} {m.victim.pod.node}>{m.destination}" for m in decision.moves],
            reasons=[f"{each.reason}: {each.detail}" for each in decision.reasons],
        )
