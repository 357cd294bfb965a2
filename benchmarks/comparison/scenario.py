"""Draws the cluster on which every contender starts, from a seed alone."""

import random
from dataclasses import dataclass

NODES = [f"node-{index:02}" for index in range(32)]
NODE_GPUS = 8
GPUS_IN_USE = 176
GANGS = {"gang-1": 1, "gang-2": 2, "gang-4": 4}
"""Each has so many pods of a whole node. They are submitted in this order."""
CHECKPOINT_HOURS = 0.5


@dataclass(frozen=True)
class Service:
    """A Deployment, with a Service in front of it."""

    name: str
    gpus: int
    homes: tuple[str, ...]
    min_available: int = 0
    """Its disruption budget asks for this. It has none if this is 0."""


@dataclass(frozen=True)
class Job:
    name: str
    gpus: int
    homes: tuple[str]
    age_hours: float
    checkpoints: bool

    @property
    def unsaved_gpu_hours(self):
        return self.gpus * (min(self.age_hours, CHECKPOINT_HOURS) if self.checkpoints else self.age_hours)


def draw(seed):
    """Returns services and Jobs. Each pod is on a node that was drawn from those with room for it."""
    rng, free, workloads = random.Random(seed), dict.fromkeys(NODES, NODE_GPUS), []

    def place(gpus):
        node = rng.choice([node for node in NODES if free[node] >= gpus])
        free[node] -= gpus
        return node

    while len(NODES) * NODE_GPUS - sum(free.values()) < GPUS_IN_USE:
        index = len(workloads)
        if rng.random() < 0.4:
            gpus, replicas = rng.choice([1, 1, 2]), rng.choice([1, 1, 2, 3, 4])
            budget = max(replicas - 1, 1) if rng.random() < 0.6 else 0
            workloads.append(Service(f"service-{index}", gpus, tuple(map(place, [gpus] * replicas)), budget))
        else:
            gpus, age_hours = rng.choice([1, 1, 2, 2, 4]), 0.25 * 192 ** rng.random()  # Up to two days.
            workloads.append(Job(f"job-{index}", gpus, (place(gpus),), age_hours, rng.random() < 0.5))
    return workloads
