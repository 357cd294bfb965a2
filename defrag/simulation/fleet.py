"""Tracks what runs where in a simulation, and plays the scheduler that puts it there."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from defrag.simulation.workload import Job, Size


class Scheduler(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


@dataclass(frozen=True)
class Run:
    """A run is one stay of a job on its nodes. A move starts another."""

    job: Job
    nodes: tuple[str, ...]
    started: int
    ends: int


class Fleet:
    def __init__(self, machines: Sequence[Size]) -> None:
        self.machines = {f"node-{index}": size for index, size in enumerate(machines)}
        self.free = dict(self.machines)
        self.runs: dict[str, Run] = {}
        self.free_gpus = self.gpus = sum(machine.gpus for machine in machines)

    def start(self, run: Run) -> None:
        for node in run.nodes:
            assert self.free[node].holds(run.job.size), f"{node} has no room for {run.job.name}"
            self._change(node, run.job.size, -1)
        self.runs[run.job.name] = run

    def stop(self, run: Run) -> None:
        for node in self.runs.pop(run.job.name).nodes:
            self._change(node, run.job.size, +1)

    def choose(self, job: Job, scheduler: Scheduler, held: Collection[str]) -> tuple[str, ...] | None:
        """Picks a node for every pod or for none, preferring the most free GPUs or the fewest."""
        nodes = [node for node, free in self.free.items() if free.holds(job.size) and node not in held]
        nodes.sort(key=self.free.__getitem__, reverse=scheduler is Scheduler.SPREAD)
        return tuple(nodes[: job.pods]) if len(nodes) >= job.pods else None

    def _change(self, node: str, size: Size, sign: int) -> None:
        self.free[node] = Size(*(a + sign * b for a, b in zip(self.free[node], size, strict=True)))
        self.free_gpus += sign * size.gpus
