"""Runs the real reconciler and the real planning as one daemon process would, on the simulated clock."""

from contextlib import suppress
from datetime import timedelta

from defrag.controllers.planning import Acting, Batch, Planning
from defrag.errors import LeaseLost
from defrag.kube.api import ApiError
from defrag.migration.in_flight import active
from defrag.migration.leftovers import leftovers, live
from defrag.migration.reconciler import Reconciler
from defrag.migration.record import MigrationPlan
from defrag.migration.reread import Query
from defrag.migration.writes import perform
from tests.migration.port import SimulatedCluster

_TICK_SECONDS = 0.5
_POLL = timedelta(seconds=2)
"""The reconciler asks for a rest this long when it expects nothing in particular."""
_LONGEST_JUMP_SECONDS = 60
_LONGEST_JUMP_WHILE_STEERING = 15
_OVERLAP = 0.1
"""Planning gets a turn during this share of the reconciler's requests."""


class Lease:
    """It stands in for `Leadership`. A process that has lost it to another is not run at all."""

    def __init__(self, identity):
        self.identity, self.term = identity, 0
        self.is_checked = False
        """True if it was checked after the last request."""

    def check(self, term=None):
        if term not in (None, self.term):
            raise LeaseLost("the Lease ran out")
        self.is_checked = True


class Process:
    def __init__(self, simulation, name, cache):
        self._simulation, self._world, settings = simulation, simulation.world, simulation.settings
        self.lease, self.cache = Lease(name), cache
        self.wakes_in = None
        self.search_seconds = 0
        self._cluster = SimulatedCluster(simulation, self, self._while_planning)
        self._planning = Planning(self._cluster, settings, Acting(self.lease))
        self._reconciler = Reconciler(
            SimulatedCluster(simulation, self, self._while_stepping), settings, self.lease
        )
        self._is_planning = self._is_stepping = False
        self._next_cycle, self._has_failed = self._world.now, False

    @property
    def is_idle(self):
        is_owed = self._has_failed or self._planning.is_awaited or self._world.now >= self._next_cycle
        return not (is_owed or self._reconciler.plans or active(self._world.all(MigrationPlan)))

    def plan_once(self):
        """Starts the plans for the gangs that wait now, whether or not the simulation replans."""
        self._planning.begin_cycle(None)
        self._planning.run()

    def take_turn(self):
        self._plan()
        self._step()

    def _plan(self):
        is_due = self._world.now >= self._next_cycle
        if not (is_due or self._has_failed or self._planning.is_awaited):
            return
        self._is_planning = self._has_failed = True
        with suppress(ApiError, LeaseLost):
            if is_due:
                self._sweep()
                self._planning.begin_cycle(None if self._simulation.replans else Batch(set(), is_open=False))
                self._next_cycle = self._world.now + self._simulation.settings.interval
            self._planning.run()
            self._has_failed = False
        self._is_planning = False

    def _sweep(self):
        marked, cluster = self._cluster.snapshot(), self._cluster
        if any(leftovers(marked, live(cluster.plans()))):
            for write in list(leftovers(marked, live(cluster.read(Query(MigrationPlan))))):
                perform(cluster.send, [write], self.lease.check)

    def _step(self):
        world, rest = self._world, timedelta()
        version, self._is_stepping = world.version, True
        self._simulation.referee.check_progress()
        with suppress(LeaseLost):
            rest = self._reconciler.reconcile()
        self._is_stepping = False
        if world.version == version and rest and not (self.is_idle or self._planning.is_awaited):
            world.run(self._jump(rest), until_change=True)
        world.run(_TICK_SECONDS if self._has_failed else 0.05)

    def _jump(self, rest):
        """The clock skips the polls at which nothing has changed."""
        if self._has_failed or rest < _POLL:
            return min(rest, _POLL).total_seconds()
        steers = any(plan.status.steered for plan in self._world.all(MigrationPlan))
        return _LONGEST_JUMP_WHILE_STEERING if steers else _LONGEST_JUMP_SECONDS

    def _while_stepping(self):
        if not self._is_planning and self._simulation.random.random() < _OVERLAP:
            self._plan()

    def _while_planning(self):
        if not self._is_stepping:
            end, self.search_seconds = self._world.now + timedelta(seconds=self.search_seconds), 0
            while self._world.now < end and self._reconciler.plans:
                self._step()
