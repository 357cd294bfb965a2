"""Plays one workload under one scheduler and one strategy, event by event."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import count

import numpy as np

from defrag.disruption.loss import UnsavedWork
from defrag.planning.allowance import LossAllowance
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings
from defrag.simulation.fleet import Fleet, Run, Scheduler
from defrag.simulation.objects import pod_key, snapshot
from defrag.simulation.openings import Openings
from defrag.simulation.strategies import Migration, Strategy
from defrag.simulation.workload import HOUR, Job, Size, Workload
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
    gang_wait_mean_minutes: float | None
    gang_wait_median_minutes: float | None
    gang_wait_p95_minutes: float | None
    pod_wait_p95_minutes: float | None
    gpu_utilisation_percent: float
    """Lost GPU time does not count as used."""
    evictions: int
    gpu_hours_lost: float
    gpu_hours_wasted: float
    """Every job's GPUs times its wait, and the lost GPU time."""


def simulate(
    workload: Workload,
    scheduler: Scheduler,
    strategy: Strategy | None,
    settings: Settings,
    progress: Callable[[float], object] = lambda share: None,
) -> Outcome:
    """Now and then, `progress` is told the share of the jobs that have started."""
    return _Simulation(workload, scheduler, strategy, settings, progress).run()


class _Simulation:
    def __init__(
        self,
        workload: Workload,
        scheduler: Scheduler,
        strategy: Strategy | None,
        settings: Settings,
        progress: Callable[[float], object],
    ) -> None:
        self._workload, self._strategy, self._settings = workload, strategy, settings
        self._progress = progress
        self._fleet, self._now = Fleet(workload.machines, scheduler, hints=settings.packing_hints), 0
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order = count()
        self._position = {job: position for position, job in enumerate(workload.jobs)}
        self._queues: dict[tuple[tuple[Size, ...], int], deque[Job]] = defaultdict(deque)
        """Jobs of one shape and priority wait in line: where the first cannot start, no other can."""
        self._started: dict[Job, int] = {}
        self._plans = 0
        self._held: set[str] = set()
        self._cycles_due: set[int] = set()
        self._next_look = -math.inf
        self._impossible: set[Hashable] = set()
        self._moved: list[tuple[int, str]] = []
        """Each recent eviction has its job, and the end of its plan, from which the rate limits count."""
        self._evictions = self._busy_gpu_seconds = self._lost_gpu_seconds = 0

    def run(self) -> Outcome:
        workload = self._workload
        for job in workload.jobs:
            self._at(job.arrives, partial(self._arrive, job))
        self._at(workload.seconds, self._note_change)
        while self._now < workload.seconds or (workload.drains and len(self._started) < len(workload.jobs)):
            time, _, happen = heapq.heappop(self._events)
            passed = max(time, 0) - max(self._now, 0)
            self._busy_gpu_seconds += passed * (self._fleet.gpus - self._fleet.free_gpus)
            if time != self._now:
                self._fleet.regrade()
            self._now = time
            happen()
        return self._outcome()

    def _at(self, time: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._events, (math.ceil(time), next(self._order), happen))

    def _arrive(self, job: Job) -> None:
        queue = self._queues[job.pods, job.priority]
        queue.append(job)
        if len(queue) == 1:
            self._schedule([job])
        if job not in self._started:
            self._note_change(self._settings.min_pending.total_seconds())

    def _depart(self, run: Run) -> None:
        if self._fleet.runs.get(run.job.name) is run:
            self._fleet.stop(run)
            self._schedule(self._first_in_line())
            self._note_change()

    def _first_in_line(self) -> list[Job]:
        """Moves free no GPUs, so a job that wants more than are free is of no interest to anyone."""
        return [queue[0] for queue in self._queues.values() if queue[0].gpus <= self._fleet.free_gpus]

    def _turn(self, job: Job) -> tuple[int, int]:
        return -job.priority, self._position[job]

    def _dequeue(self, job: Job) -> Job | None:
        """Returns the next in its line."""
        queue = self._queues[job.pods, job.priority]
        queue.popleft()
        if queue:
            return queue[0]
        del self._queues[job.pods, job.priority]
        return None

    def _schedule(self, jobs: list[Job]) -> None:
        """A job that does not fit holds nothing back for itself, so smaller ones overtake it."""
        while jobs:
            jobs.remove(job := min(jobs, key=self._turn))
            if job.gpus <= self._fleet.free_gpus and (nodes := self._fleet.choose(job, self._held)):
                self._admit(job, nodes)
                if behind := self._dequeue(job):
                    jobs.append(behind)

    def _admit(self, job: Job, nodes: tuple[str, ...]) -> None:
        self._started[job] = self._now
        if len(self._started) % 50 == 1:
            self._progress(len(self._started) / len(self._workload.jobs))
        self._start(Run(job, nodes, self._now, self._now + job.seconds))

    def _start(self, run: Run) -> None:
        self._fleet.start(run)
        self._at(run.ends, partial(self._depart, run))
        if run.job.may_move and (min_age := self._settings.min_age.total_seconds()) < run.ends - self._now:
            self._note_change(min_age)

    def _note_change(self, seconds: float = 0) -> None:
        """Something may make a plan possible in so many seconds. The daemon sees it in the cycle after."""
        if self._strategy:
            interval = self._settings.interval.total_seconds()
            due = math.ceil(math.ceil((self._now + seconds) / interval) * interval)
            if due not in self._cycles_due:
                self._cycles_due.add(due)
                self._at(due, self._next_cycle)

    def _next_cycle(self) -> None:
        self._cycles_due.remove(self._now)
        self._plan()

    def _plan(self) -> None:
        while self._plans < self._settings.max_plans and (found := self._next_plan()):
            job, migration = found
            self._dequeue(job)
            self._plans += 1
            self._held |= migration.nodes
            ends = self._now + max(move.wave for move in migration.moves) * RESTART_SECONDS
            for move in sorted(migration.moves, key=lambda move: move.wave):
                self._moved.append((ends, move.pod))
                evict = partial(self._move, move.pod, move.destination)
                self._at(self._now + (move.wave - 1) * RESTART_SECONDS, evict)
            self._at(ends, partial(self._release, job, migration))

    def _next_plan(self) -> tuple[Job, Migration] | None:
        latest = self._now - self._settings.min_pending.total_seconds()
        waiting = sorted((job for job in self._first_in_line() if job.arrives <= latest), key=self._turn)
        if not (waiting and self._settings.max_evictions and (limits := self._rate_limits()).evictions_left):
            return None
        openings = Openings.of(self._fleet, self._held, partial(self._loss, limits))
        for job in waiting:
            if (narrowed := self._narrow(openings, job)) and (migration := self._ask(job, narrowed, limits)):
                return job, migration
        return None

    def _loss(self, limits: RateLimits, run: Run) -> int | None:
        age = timedelta(seconds=self._now - run.started)
        if age < self._settings.min_age or pod_key(run.job.name) in limits.cooling_down:
            return None
        return UnsavedWork(run.job.gpus, age, self._workload.checkpoint).gpu_minutes()

    def _narrow(self, openings: Openings, job: Job) -> Openings | None:
        """Returns what a plan for the job may use, and sets a cycle for when its allowance may buy more."""
        ratio = self._settings.loss_ratio if self._strategy and self._strategy.limits_loss else math.inf
        allowed = LossAllowance(job.gpus, timedelta(seconds=self._now - job.arrives), ratio).gpu_minutes()

        def look_again_for(loss: float) -> None:
            # The allowance was rounded down, and no loss falls while nothing changes.
            if ratio and allowed is not None and loss < math.inf:
                self._look_again(60 * (loss - allowed - 1) / (ratio * job.gpus))

        for bound in (openings.least_loss, openings.least_loss_with_homes):
            if (least := bound(job)) == math.inf or (allowed is not None and least > allowed):
                look_again_for(least)
                return None
        if allowed is None:
            return openings
        look_again_for(openings.next_loss(allowed))
        return openings.within(allowed)

    def _ask(self, job: Job, openings: Openings, limits: RateLimits) -> Migration | None:
        assert self._strategy
        if (problem := (job.pods, job.priority, openings.layout)) in self._impossible:
            return None
        seen = snapshot(self._fleet, openings.losses, [job], self._now, self._workload.checkpoint)
        answer = self._strategy.plan(Context.of(seen, self._settings, rate_limits=limits))
        if isinstance(answer, Migration):
            return answer
        if answer.is_impossible:
            self._impossible.add(problem)
        elif answer.worth_it_in:
            self._look_again(answer.worth_it_in.total_seconds())
        return None

    def _look_again(self, seconds: float) -> None:
        """Only the earliest wish counts, since each look makes its wishes anew."""
        due = self._now + max(seconds, 1)
        if not self._now < self._next_look <= due:
            self._next_look = due
            self._note_change(due - self._now)

    def _rate_limits(self) -> RateLimits:
        cool_down = self._settings.cool_down.total_seconds()
        self._moved = [(time, name) for time, name in self._moved if self._now - time < max(cool_down, HOUR)]
        cooling_down = {
            pod_key(name): _COOLING_DOWN for time, name in self._moved if self._now - time < cool_down
        }
        spent = sum(self._now - time < HOUR for time, _ in self._moved)
        return RateLimits(cooling_down, evictions_left=self._settings.max_evictions_per_hour - spent)

    def _move(self, name: str, destination: str) -> None:
        if not (run := self._fleet.runs.get(name)):
            return
        done, checkpoint = max(run.job.seconds - (run.ends - self._now), 0), self._workload.checkpoint
        unsaved = done if checkpoint is None else done % max(int(checkpoint.total_seconds()), 1)
        ends = self._now + RESTART_SECONDS + run.job.seconds - done + unsaved
        self._fleet.stop(run)
        self._start(Run(run.job, (destination,), self._now, ends))
        if self._now >= 0:
            self._evictions += 1
            self._lost_gpu_seconds += (ends - run.ends) * run.job.gpus

    def _release(self, job: Job, migration: Migration) -> None:
        self._admit(job, migration.slots)
        self._plans -= 1
        self._held -= migration.nodes
        self._schedule(self._first_in_line())
        for limit_ends in (HOUR, self._settings.cool_down.total_seconds()):
            self._note_change(limit_ends)
        self._plan()

    def _outcome(self) -> Outcome:
        end = self._now
        waits = {
            job: self._started.get(job, end) - job.arrives for job in self._workload.jobs if job.arrives >= 0
        }
        gangs, pods = [job for job in waits if job.is_gang], [job for job in waits if not job.is_gang]

        def waited(some: Sequence[Job], percentile: int | None = None) -> float | None:
            if not (minutes := [waits[job] / 60 for job in some]):
                return None
            return round(float(np.percentile(minutes, percentile) if percentile else np.mean(minutes)), 1)

        useful = self._busy_gpu_seconds - self._lost_gpu_seconds
        wasted = sum(job.gpus * seconds for job, seconds in waits.items()) + self._lost_gpu_seconds
        return Outcome(
            gangs=len(gangs),
            gangs_never_started=sum(job not in self._started for job in gangs),
            gang_wait_mean_minutes=waited(gangs),
            gang_wait_median_minutes=waited(gangs, 50),
            gang_wait_p95_minutes=waited(gangs, 95),
            pod_wait_p95_minutes=waited(pods, 95),
            gpu_utilisation_percent=round(100 * useful / (self._fleet.gpus * end), 1),
            evictions=self._evictions,
            gpu_hours_lost=round(self._lost_gpu_seconds / HOUR, 1),
            gpu_hours_wasted=round(wasted / HOUR, 1),
        )
