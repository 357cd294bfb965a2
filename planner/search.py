"""Closes the gap between the best plan and the lower bound, cheapest method first."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from planner.bound import lower_bound
from planner.cluster import Cluster
from planner.deadline import Deadline, OutOfTime
from planner.greedy import Greedy
from planner.homes import mend, rehome
from planner.master import Choice, Master
from planner.model import Model
from planner.patterns import TooManyPatterns
from planner.problem import Move, Placement, Plan, Problem, Verdict
from planner.relief import NEVER, Relief, movable
from planner.replay import replay
from planner.scope import Scope, neighbourhood
from planner.solver import value
from planner.state import State
from planner.waves import Schedule, arrange, schedule

# Effort is limited by size and not by time, so that the answer does not depend on the machine.
MASTER_SETBACKS = 32
SETBACKS_AN_EVICTION = 3
PATIENCE = 32
REPAIR_PATIENCE = 8
MAX_VARIABLES = 60_000
MAX_TIE_VARIABLES = 1800
MAX_TIE_VARIABLES_A_WAVE = 600
NEIGHBOURHOOD_SIZES = (16, 64, 256)
NEIGHBOURHOOD_TREE_NODES = 200
TIE_TREE_NODES = 50


def solve(problem: Problem, time_limit_seconds: float = 10.0) -> Plan:
    """The plan with the fewest evictions found in the time. Raises `InvalidPlan` if its replay fails."""
    deadline = Deadline(time_limit_seconds)
    if not any(role.count for role in problem.roles):
        return Plan(Verdict.FITS)
    search = Search(Cluster(problem), deadline)
    with suppress(OutOfTime):
        search.run()
    plan = search.plan()
    if search.best:
        replay(problem, plan)
    return plan


class Search:
    """`best` is always a valid plan and `bound` always proven, so the search can be cut short anywhere."""

    def __init__(self, cluster: Cluster, deadline: Deadline) -> None:
        self.cluster, self.deadline = cluster, deadline
        self.best: Schedule | None = None
        self.bound = 0
        self._max_evictions = min(cluster.problem.max_evictions, len(cluster.pods))

    @property
    def _target(self) -> int:
        """The most evictions that a better plan could have."""
        return self.best.evictions - 1 if self.best else self._max_evictions

    @property
    def _settled(self) -> bool:
        return self.bound > self._target

    def run(self) -> None:
        cluster, deadline = self.cluster, self.deadline
        everywhere = np.ones(cluster.size, bool)
        self._try_without_evictions(Scope(cluster, Relief(cluster, np.arange(0), deadline), everywhere))
        if self._settled:
            return
        direct, eventually = movable(cluster, deadline)
        relief = Relief(cluster, eventually, deadline)
        self._max_evictions = min(self._max_evictions, len(eventually))
        self.bound = max(self.bound, lower_bound(cluster, relief, deadline))
        whole = Scope(cluster, relief, everywhere)
        if not self._settled:
            at_once = relief if len(direct) == len(eventually) else Relief(cluster, direct, deadline)
            self._search_quickly(whole, at_once)
        for size in NEIGHBOURHOOD_SIZES:
            if not self._settled and 4 * size <= cluster.size:
                best = self.best.final if self.best else None
                self._search_exactly(neighbourhood(cluster, relief, best, size, deadline))
        if not self._settled:
            self._search_exactly(whole)
        if self.best:
            self._lessen_harm(whole, self.best)
            self._shorten_and_pack(whole, self.best)

    def plan(self) -> Plan:
        if not self.best:
            if self._settled:
                return Plan(Verdict.IMPOSSIBLE, lower_bound=self.cluster.problem.max_evictions + 1)
            return Plan(Verdict.UNDECIDED, lower_bound=self.bound)
        pods, roles, nodes = self.cluster.pods, self.cluster.roles, self.cluster.problem.nodes
        moves = tuple(
            Move(pods[pod].name, pods[pod].node, nodes[node].name, number)
            for number, wave in enumerate(self.best.waves, 1)
            for pod, node in sorted(wave)
        )
        placements = tuple(Placement(roles[r].name, nodes[n].name) for r, n in sorted(self.best.final.seats))
        return Plan(Verdict.PLANNED if moves else Verdict.FITS, moves, placements, self.bound)

    def _try_without_evictions(self, scope: Scope) -> None:
        """Settled first and over every node, so that a gang that fits never causes an eviction."""
        greedy = Greedy(self.cluster, scope.relief, scope.relief, 0, self.deadline, patience=1)
        self._offer(greedy.plan(State.initial(self.cluster)))
        if self.best:
            return
        if lower_bound(self.cluster, scope.relief, self.deadline):
            self.bound = 1
            return
        model = Model(scope, 0, None, self.deadline)
        outcome = model.program.minimise([], self.deadline)
        self._offer(self._arrange(model, outcome.values))
        self.bound = int(outcome.bound == math.inf)

    def _search_quickly(self, whole: Scope, direct: Relief) -> None:
        """A small cluster skips the master, since the exact search of all of it is as quick."""
        start = State.initial(self.cluster)
        greedy = Greedy(self.cluster, direct, whole.relief, self._target, self.deadline, REPAIR_PATIENCE)
        if not _is_small(whole, 1):
            # The master may take all the time that is left, so a plan to fall back on comes first.
            self._complete(replace(greedy, chain_depth=0), start)
            if not self._settled:
                with suppress(TooManyPatterns):
                    self._follow_master(whole.relief, greedy)
        self._complete(replace(greedy, patience=PATIENCE), start)

    def _follow_master(self, relief: Relief, greedy: Greedy) -> None:
        """Tries to carry out the master's choices, in the domain with the lowest bound first."""
        master = Master(self.cluster, relief, self._target, self.deadline)
        setbacks = np.zeros(len(master.bounds), np.int64)
        tried: list[Choice] = []
        try:
            while setbacks.sum() < MASTER_SETBACKS and master.bounds.min(initial=NEVER) <= self._target:
                # A domain that keeps failing gives way to the next.
                rank = np.where(
                    master.bounds <= self._target, master.bounds + setbacks // SETBACKS_AN_EVICTION, np.inf
                )
                domain = int(rank.argmin())
                lead = np.delete(rank, domain).min(initial=np.inf) - rank[domain]
                at_most = int(min(master.bounds[domain] + lead, self._target))
                choice = master.choose(domain, at_most)
                if master.bounds[domain] > at_most:
                    continue
                setbacks[domain] += 1
                if not choice or len(choice.victims) > self._target:
                    setbacks[domain] += SETBACKS_AN_EVICTION
                    master.avoid([])
                else:
                    master.avoid(self._try_choice(choice, master.role, greedy, int(setbacks.sum())))
                    # Another seed may yet mend a choice that comes again, but each time that is less likely.
                    setbacks[domain] += tried.count(choice)
                    tried.append(choice)
        finally:
            self.bound = max(self.bound, int(master.bounds.min(initial=self._target + 1)))

    def _try_choice(self, choice: Choice, role: int, greedy: Greedy, setbacks: int) -> list[int]:
        """Returns the victims that packing left without a home."""
        state = rehome(self.cluster, role, choice, self.deadline)
        stranded = sorted(set(choice.victims) - set(dict(state.steps)))
        # The first choice has no packing cuts. The second often does less harm than mending it would.
        if stranded and setbacks > 1:
            state = mend(state, greedy.relief, role, choice, self._target, self.deadline, setbacks) or state
        # Chains are slow to look for, and the master's next choices seldom need them.
        with_chains = not self.best and setbacks > SETBACKS_AN_EVICTION
        self._complete(greedy if with_chains else replace(greedy, chain_depth=0), state)
        return stranded

    def _complete(self, greedy: Greedy, start: State) -> None:
        if not self._settled:
            self._offer(replace(greedy, max_evictions=self._target).plan(start))

    def _search_exactly(self, scope: Scope) -> None:
        """The final state alone first; then, if its moves have no order, more and more waves."""
        is_proof = scope.nodes.all()
        bound, waves = self.bound, None
        while bound <= self._target and scope.is_within(MAX_VARIABLES // (waves or 1)):
            target = self._target
            model = Model(scope, target, waves, self.deadline)
            model.program.at_most([(x, -1) for x, _ in model.evictions], -bound)
            effort = math.inf if is_proof else NEIGHBOURHOOD_TREE_NODES
            outcome = model.program.minimise(model.evictions, self.deadline, effort)
            self._offer(self._arrange(model, outcome.values))
            # So many waves hold every plan of so many evictions, and say nothing of larger plans.
            covered = min(target, waves or target)
            bound = max(bound, math.ceil(np.clip(outcome.bound - 1e-4, 0, covered + 1)))
            if is_proof:
                self.bound = bound
            elif waves:
                return
            waves = min(2 * (waves or 1), self._target)

    def _lessen_harm(self, scope: Scope, best: Schedule) -> None:
        """Each kind of harm in turn. Waves are modelled only if a gentler final state has no order."""
        for waves in (None, best.evictions):
            if not _is_small(scope, waves or 1):
                return
            model = Model(scope, best.evictions, waves, self.deadline, ties=True)
            values = None
            for harm in model.harms:
                if len({amount for _, amount in harm}) > 1:
                    values = model.program.minimise(harm, self.deadline, TIE_TREE_NODES).values or values
                    if values:
                        model.program.at_most(harm, value(harm, values))
            if not values or tuple(value(harm, values) for harm in model.harms) >= best.final.cost[1:]:
                return
            if final := self._arrange(model, values):
                self._offer(final)
                return

    def _shorten_and_pack(self, scope: Scope, best: Schedule) -> None:
        for waves in range(1, len(best.waves) + 1):
            if not _is_small(scope, waves):
                return
            model = Model(scope, best.evictions, waves, self.deadline, ties=True)
            for harm, amount in zip(model.harms, best.final.cost[1:], strict=False):
                model.program.at_most(harm, amount)
            values = model.program.minimise(model.looseness, self.deadline, TIE_TREE_NODES).values
            if values and (final := self._arrange(model, values)):
                self.best = schedule(final, model.read(values)[0])
                return

    def _arrange(self, model: Model, values: Sequence[int] | None) -> State | None:
        if values is None:
            return None
        waves, seats = model.read(values)
        return arrange(self.cluster, list(chain.from_iterable(waves)), seats)

    def _offer(self, final: State | None) -> None:
        if final:
            candidate = schedule(final)
            if not self.best or candidate.final.cost < self.best.final.cost:
                self.best = candidate


def _is_small(scope: Scope, waves: int) -> bool:
    """Whether ties are worth an integer program."""
    return scope.is_within(min(MAX_TIE_VARIABLES // waves, MAX_TIE_VARIABLES_A_WAVE))
