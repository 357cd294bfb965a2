"""Plays the users of a busy cluster, whose small jobs come and go while their gangs queue for whole nodes."""

import itertools
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from benchmarks.daemon.stage import app_of, lay_out
from tests import objects
from tests.plane.cluster import is_running

WAITING_GANGS = 12
_SMALL_JOB_ENDS_EVERY_SECONDS = 3
_GANG_RUNS_SECONDS = (60, 180)
_LAYOUTS = ([4, 2], [2, 2, 1], [4, 1], [2, 1, 1], [2, 2, 2], [4, 1, 1])
_OPEN = "example.com/open-to-gangs"
_URGENT = "urgent"


@dataclass
class Gang:
    pods: int
    submitted: float
    started: float | None = None
    ends: float = float("inf")


class Tenants:
    """A node that a gang leaves is closed to gangs until two small jobs have landed on it.

    Otherwise the gangs would hand their nodes on to each other, and would soon need no plan.
    """

    def __init__(self, cluster, nodes):
        self._cluster, self._api, self._nodes = cluster, cluster.api, nodes
        self._chance, self._numbers = random.Random(0), itertools.count()
        self._closed, self._ended = set(), []
        self._next_ending = 0.0
        self.small_jobs, self.gangs = {}, {}
        """They hold the GPUs of each small job that has yet to end, and every gang, by name."""

    def move_in(self):
        urgent = {"value": 100, "preemptionPolicy": "Never"}
        self._api.create(objects.resource("scheduling.k8s.io/v1", "PriorityClass", _URGENT, **urgent))
        names = [f"node-{index:02}" for index in range(self._nodes)]
        placed = [(self._small_job(gpus), name) for name in names for gpus in self._chance.choice(_LAYOUTS)]
        lay_out(self._cluster, [objects.node(name, labels={_OPEN: "true"}) for name in names], placed)
        self._cluster.kubelet.behave(stop_delay=lambda pod: random.uniform(30, 60))
        self._next_ending = time.monotonic()

    @property
    def waiting(self):
        return {name: gang for name, gang in self.gangs.items() if gang.started is None}

    def act(self):
        """Does all that has fallen due."""
        while self._ended:
            self._api.delete("Job", self._ended.pop())
        now, running = time.monotonic(), defaultdict(list)
        for pod in filter(is_running, self._cluster.pods()):
            running[app_of(pod)].append(pod)
        self._reopen_nodes(running)
        for name, gang in self.gangs.items():
            if gang.started is None and len(running[name]) == gang.pods:
                gang.started, gang.ends = now, now + self._chance.uniform(*_GANG_RUNS_SECONDS)
            elif gang.ends <= now and running[name]:
                self._close_nodes(running[name])
                self._finish(name, running[name])
        while self._next_ending <= now:
            self._next_ending += _SMALL_JOB_ENDS_EVERY_SECONDS
            name = self._chance.choice([name for name in self.small_jobs if running[name]])
            self._finish(name, running[name])
            self._api.create(self._small_job(self.small_jobs.pop(name)))
        for _ in range(WAITING_GANGS - len(self.waiting)):
            self._submit_gang()

    def _small_job(self, gpus):
        self.small_jobs[name := f"small-{next(self._numbers)}"] = gpus
        return objects.job(name, gpus, cpu=str(4 * gpus), terminationGracePeriodSeconds=60)

    def _submit_gang(self):
        name, pods = f"gang-{next(self._numbers)}", self._chance.choice([1, 1, 2])
        rank = {"priorityClassName": _URGENT} if self._chance.random() < 0.2 else {}
        self._api.create(objects.job(name, 8, pods, indexed=True, nodeSelector={_OPEN: "true"}, **rank))
        self.gangs[name] = Gang(pods, time.monotonic())

    def _finish(self, name, pods):
        for pod in pods:
            done = {"status": {"phase": "Succeeded", "conditions": [{"type": "Ready", "status": "False"}]}}
            self._api.patch("Pod", pod["metadata"]["name"], done, subresource="status")
        self._ended.append(name)

    def _close_nodes(self, pods):
        for node in (pod["spec"]["nodeName"] for pod in pods):
            self._api.patch("Node", node, {"metadata": {"labels": {_OPEN: "false"}}})
            self._closed.add(node)

    def _reopen_nodes(self, running):
        landed = Counter(pod["spec"]["nodeName"] for name in self.small_jobs for pod in running[name])
        for node in [each for each in self._closed if landed[each] >= 2]:
            self._api.patch("Node", node, {"metadata": {"labels": {_OPEN: "true"}}})
            self._closed.remove(node)
