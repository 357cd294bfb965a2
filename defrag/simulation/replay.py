"""Turns an operator's past jobs into a workload on eight-GPU machines."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from statistics import median_low

from defrag.errors import InputError
from defrag.simulation.history import PastJob
from defrag.simulation.workload import Job, Size, Workload

MACHINE = Size(8)
"""A history tells only of GPUs, so nothing else runs out."""
MOST_NODES = 5000
USUAL_LOAD = 0.8


def replay(
    past: Sequence[PastJob], nodes: int, seconds: int | None = None, pinned: float = 0, seed: int = 1
) -> Workload:
    """Jobs larger than the cluster are left out. Without `seconds`, every other job gets to start."""
    chance = random.Random(seed)
    jobs = [
        Job(f"job-{index}", job.submitted, _pods(job.gpus), job.duration, pinned=chance.random() < pinned)
        for index, job in enumerate(past)
        if job.gpus <= nodes * MACHINE.gpus
    ]
    if not jobs:
        smallest = min(job.gpus for job in past)
        remedy = "raise --nodes" if smallest <= MOST_NODES * MACHINE.gpus else "check the file's GPUs"
        raise InputError(f"no job fits on {nodes * MACHINE.gpus} GPUs: the smallest has {smallest}; {remedy}")
    end = seconds or max(1, *(job.arrives + job.seconds for job in jobs))
    return Workload([MACHINE] * nodes, jobs, end, drains=seconds is None)


def load_of(workload: Workload) -> float:
    """Measures the load while jobs were coming in. One that runs on for weeks would otherwise dilute it."""
    jobs = workload.jobs
    busy = max(job.arrives for job in jobs) + median_low(job.seconds for job in jobs)
    return replace(workload, seconds=max(min(busy, workload.seconds), 1)).load


def nodes_for(past: Sequence[PastJob], seconds: int | None = None) -> int:
    """Returns the fewest nodes that hold the largest job, and keep the load down to `USUAL_LOAD`."""
    largest = replay(past, MOST_NODES, seconds)
    gpus = max(load_of(largest) * largest.gpus / USUAL_LOAD, *(job.gpus for job in largest.jobs))
    return min(math.ceil(round(gpus / MACHINE.gpus, 6)), MOST_NODES)


@cache
def _pods(gpus: int) -> tuple[Size, ...]:
    """A job fills whole machines, and one more pod has what is left."""
    whole, rest = divmod(gpus, MACHINE.gpus)
    return (MACHINE,) * whole + ((Size(rest),) if rest else ())
