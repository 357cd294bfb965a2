"""Plays one workload under one scheduler and one strategy, event by event."""

import heapq
import math
from bisect import insort
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np

from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.simulation.fleet import Fleet, Run, Scheduler
from defrag.simulation.objects import snapshot
from defrag.simulation.strategies import Migration, Strategy
from defrag.simulation.workload import CHECKPOINT_SECONDS, HOUR, Job, Workload
from defrag.state.context import Context
from defrag.state.rate_limits import RateLimits

RESTART_SECONDS = 120
"""A replacement works this long after the eviction. The next wave, or the gang, waits that long too."""
_COOLING_DOWN = Refusal(Reason.COOLING_DOWN, "it was moved a short while ago")


@dataclass(frozen=True)
class Outcome:
    """A job that never starts has waited until the end. A wait is None if no such job arrived."""

    gangs: int
    gangs_never_started: int
    gang_wait_median_minutes: float | None
    gang_wait_p95_minutes: float | None
    pod_wait_p95_minutes: float | None
    gpu_utilisation_percent: float
    """Lost GPU time does not count as used."""
    evictions: int
    gpu_hours_lost: float


def simulate(
    workload: Workload,
    scheduler: Scheduler,
    strategy: Strategy | None,
    settings: Settings,
    advance: Callable[[int], object] = lambda seconds: None,
) -> Outcome:
    """`advance` is told of the simulated seconds as they pass."""
    return _Simulation(workload, scheduler, strategy, settings).run(advance)


class _Simulation:
    def __init__(
        self, workload: Workload, scheduler: Scheduler, strategy: Strategy | None, settings: Settings
    ) -> None:
        self._workload, self._scheduler = workload, scheduler
        self._strategy, self._settings = strategy, settings
        self._fleet, self._now = Fleet(workload.machines), 0
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()
        self._queue: list[Job] = []
        self._started: dict[Job, int] = {}
        self._held: set[str] = set()
        self._cycle_is_due = False
        self._moved: list[tuple[int, str]] = []
        """Each eviction has its job, and the end of its plan, from which the rate limits count."""
        self._busy_gpu_seconds = self._lost_gpu_seconds = 0

    def run(self, advance: Callable[[int], object]) -> Outcome:
        end = self._workload.seconds
        for job in self._workload.jobs:
            self._at(job.arrives, partial(self._arrive, job))
        self._at(end, self._note_change)
        while self._now < end:
            time, _, happen = heapq.heappop(self._events)
            passed = max(time, 0) - max(self._now, 0)
            self._busy_gpu_seconds += passed * (self._fleet.gpus - self._fleet.free_gpus)
            self._now = time
            advance(passed)
            happen()
        return self._outcome()

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (math.ceil(time), next(self._order), happen))

    def _arrive(self, job: Job) -> None:
        insort(self._queue, job, key=lambda each: (-each.priority, each.arrives))
        self._schedule([job])
        if job.is_gang:
            self._at(self._now + self._settings.min_pending.total_seconds(), self._note_change)

    def _depart(self, run: Run) -> None:
        if self._fleet.runs.get(run.job.name) is run:
            self._fleet.stop(run)
            self._schedule(self._queue)
            self._note_change()

    def _schedule(self, jobs: Sequence[Job]) -> None:
        """A job that does not fit holds nothing back for itself, so smaller ones overtake it."""
        refused = set()
        for job in list(jobs):
            if job.gpus > self._fleet.free_gpus or (job.size, job.pods) in refused:
                continue
            if nodes := self._fleet.choose(job, self._scheduler, self._held):
                self._queue.remove(job)
                self._admit(job, nodes)
            else:
                refused.add((job.size, job.pods))

    def _admit(self, job: Job, nodes: tuple[str, ...]) -> None:
        self._started[job] = self._now
        self._start(Run(job, nodes, self._now, self._now + job.seconds))

    def _start(self, run: Run) -> None:
        self._fleet.start(run)
        self._at(run.ends, partial(self._depart, run))
        self._at(self._now + self._settings.min_age.total_seconds(), self._note_change)

    def _note_change(self) -> None:
        """Something may have made a plan possible. The daemon sees it in its next cycle."""
        if self._strategy and not self._cycle_is_due:
            self._cycle_is_due, interval = True, self._settings.interval.total_seconds()
            self._at(math.ceil(self._now / interval) * interval, self._next_cycle)

    def _next_cycle(self) -> None:
        self._cycle_is_due = False
        self._plan()

    def _plan(self) -> None:
        # Moves free no GPUs, so there is no need to ask about a gang that wants more than are free.
        gangs = [job for job in self._queue if job.is_gang and job.gpus <= self._fleet.free_gpus]
        if self._held or not (gangs and self._strategy):
            return
        seen = snapshot(self._fleet, gangs, self._now)
        if migration := self._strategy(Context.of(seen, self._settings, rate_limits=self._rate_limits())):
            gang = next(job for job in gangs if job.name == migration.gang)
            self._queue.remove(gang)
            self._held = {*migration.slots, *(move.destination for move in migration.moves)}
            waves = max(move.wave for move in migration.moves)
            ends = self._now + waves * RESTART_SECONDS
            for move in sorted(migration.moves, key=lambda move: move.wave):
                evict = partial(self._move, move.pod, move.destination, ends)
                self._at(self._now + (move.wave - 1) * RESTART_SECONDS, evict)
            self._at(ends, partial(self._release, gang, migration))

    def _rate_limits(self) -> RateLimits:
        cool_down = self._settings.cool_down.total_seconds()
        cooling_down = {name: _COOLING_DOWN for time, name in self._moved if self._now - time < cool_down}
        spent = sum(self._now - time < HOUR for time, _ in self._moved)
        return RateLimits(cooling_down, evictions_left=self._settings.max_evictions_per_hour - spent)

    def _move(self, name: str, destination: str, plan_ends: int) -> None:
        if not (run := self._fleet.runs.get(name)):
            return
        done = run.job.seconds - (run.ends - self._now)
        saved = max(done, 0) // CHECKPOINT_SECONDS * CHECKPOINT_SECONDS
        ends = self._now + RESTART_SECONDS + run.job.seconds - saved
        self._fleet.stop(run)
        self._start(Run(run.job, (destination,), self._now, ends))
        self._lost_gpu_seconds += (ends - run.ends) * run.job.gpus
        self._moved.append((plan_ends, name))

    def _release(self, gang: Job, migration: Migration) -> None:
        self._admit(gang, migration.slots)
        self._held = set()
        self._schedule(self._queue)
        for limit_ends in (HOUR, self._settings.cool_down.total_seconds()):
            self._at(self._now + limit_ends, self._note_change)
        self._plan()

    def _outcome(self) -> Outcome:
        jobs, end = [job for job in self._workload.jobs if job.arrives >= 0], self._workload.seconds
        gangs, pods = [job for job in jobs if job.is_gang], [job for job in jobs if not job.is_gang]

        def waited(some: Sequence[Job], percentile: int) -> float | None:
            minutes = [(self._started.get(job, end) - job.arrives) / 60 for job in some]
            return round(float(np.percentile(minutes, percentile)), 1) if minutes else None

        useful = self._busy_gpu_seconds - self._lost_gpu_seconds
        return Outcome(
            gangs=len(gangs),
            gangs_never_started=sum(job not in self._started for job in gangs),
            gang_wait_median_minutes=waited(gangs, 50),
            gang_wait_p95_minutes=waited(gangs, 95),
            pod_wait_p95_minutes=waited(pods, 95),
            gpu_utilisation_percent=round(100 * useful / (self._fleet.gpus * end), 1),
            evictions=len(self._moved),
            gpu_hours_lost=round(self._lost_gpu_seconds / HOUR, 1),
        )
