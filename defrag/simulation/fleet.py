"""Tracks what runs where in a simulation, and plays the scheduler that puts it there."""

from bisect import insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import groupby, islice

from defrag.scheduling.hints import grade
from defrag.simulation.workload import Job, Size


class Scheduler(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


@dataclass(frozen=True, eq=False)
class Run:
    """A run is one stay of a job on its nodes. A move starts another."""

    job: Job
    nodes: tuple[str, ...]
    """Each pod of the job has one, in the same order."""
    started: int
    ends: int


class Fleet:
    def __init__(self, machines: Sequence[Size], scheduler: Scheduler, *, hints: bool = False) -> None:
        self.machines = {f"node-{index:04}": size for index, size in enumerate(machines)}
        self.free = dict(self.machines)
        self.runs: dict[str, Run] = {}
        self.runs_on: dict[str, list[Run]] = {node: [] for node in self.machines}
        self.free_gpus = self.gpus = sum(machine.gpus for machine in machines)
        self._scheduler, self._hints = scheduler, hints
        self._grades = {node: grade(size.gpus, size.gpus) * hints for node, size in self.machines.items()}
        self._changed: dict[str, None] = {}
        self._alike: dict[tuple[tuple[int, ...], Size], list[str]] = defaultdict(list)
        """The nodes are grouped by the scheduler's rank and their free room, so that few need a look."""
        for node in self.machines:
            self._alike[self._group(node)].append(node)

    def start(self, run: Run) -> None:
        for node, pod in zip(run.nodes, run.job.pods, strict=True):
            assert self.free[node].holds(pod), f"{node} has no room for {run.job.name}"
            self._change(node, pod, -1)
            self.runs_on[node].append(run)
        self.runs[run.job.name] = run

    def stop(self, run: Run) -> None:
        del self.runs[run.job.name]
        for node, pod in zip(run.nodes, run.job.pods, strict=True):
            self._change(node, pod, +1)
            self.runs_on[node].remove(run)

    def choose(self, job: Job, held: Collection[str]) -> tuple[str, ...] | None:
        """Picks a node for every pod or for none."""
        chosen: list[str] = []
        for pod, alike in groupby(job.pods):
            wanted, groups = len(list(alike)), sorted(group for group in self._alike if group[1].holds(pod))
            nodes = (n for group in groups for n in self._alike[group] if n not in held and n not in chosen)
            if len(found := list(islice(nodes, wanted))) < wanted:
                return None
            chosen += found
        return tuple(chosen)

    def regrade(self) -> None:
        """Brings the hints up to date. Until then, all the pods that arrive see the same grades."""
        for node in self._changed if self._hints else ():
            self._ungroup(node)
            self._grades[node] = grade(self.free[node].gpus, self.machines[node].gpus)
            insort(self._alike[self._group(node)], node)
        self._changed.clear()

    def _group(self, node: str) -> tuple[tuple[int, ...], Size]:
        free = self.free[node]
        return _rank(self._grades[node], free, self._scheduler), free

    def _ungroup(self, node: str) -> None:
        self._alike[group := self._group(node)].remove(node)
        if not self._alike[group]:
            del self._alike[group]

    def _change(self, node: str, size: Size, sign: int) -> None:
        self._ungroup(node)
        self.free[node] = Size(*[a + sign * b for a, b in zip(self.free[node], size, strict=True)])
        self.free_gpus += sign * size.gpus
        self._changed[node] = None
        insort(self._alike[self._group(node)], node)


@lru_cache(maxsize=4096)
def _rank(hints: int, free: Size, scheduler: Scheduler) -> tuple[int, ...]:
    """The lowest is preferred. Soft taints outweigh the wish for the most free room, or the least."""
    sign = -1 if scheduler is Scheduler.SPREAD else 1
    return hints, *(sign * amount for amount in free)
