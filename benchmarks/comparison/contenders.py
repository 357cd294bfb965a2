"""Sets each contender up on a control plane."""

import json
import os
from contextlib import contextmanager

from benchmarks.daemon.running import Daemon
from tests import objects
from tests.plane import binaries, kai


class Nobody:
    """kube-scheduler runs alone, with its default settings."""

    NEEDS = ()
    scheduler = "default-scheduler"

    def labels(self, kind):
        """Returns the labels that it wants on the pods of a Deployment or a Job."""
        return {}

    @contextmanager
    def installed(self, cluster, folder):
        """It is in place before any workload."""
        yield

    @contextmanager
    def watching(self, cluster, folder):
        """It begins once the workloads run, and before the gangs are submitted."""
        yield

    def begin(self, cluster, folder):
        """It begins when the gangs have been submitted."""


class Defrag(Nobody):
    @contextmanager
    def watching(self, cluster, folder):
        with Daemon(cluster.kubeconfig, folder / "defrag", "--min-pending=1s") as daemon:
            daemon.wait_until_synced()
            yield


class Kai(Nobody):
    """All work has one priority and one queue, so KAI consolidates, and neither preempts nor reclaims."""

    NEEDS = ("KAI_MANIFESTS", *kai.PROGRAMS)
    scheduler = kai.NAME

    def __init__(self, *flags, movable=("Deployment", "Job")):
        self._flags, self._movable = flags, movable

    def labels(self, kind):
        preemptibility = "preemptible" if kind in self._movable else "non-preemptible"
        return {kai.QUEUE: "team", "priorityClassName": "train", kai.PREEMPTIBILITY: preemptibility}

    def installed(self, cluster, folder):
        return kai.real(cluster.plane, folder, *self._flags)


class Descheduler(Nobody):
    """It empties the nodes that use no more than so many percent of their GPUs."""

    NEEDS = ("DESCHEDULER",)
    scheduler = "most-allocated"
    _INTERVAL = "20s"

    def __init__(self, percent):
        self._percent = percent

    @contextmanager
    def installed(self, cluster, folder):
        scoring = {"type": "MostAllocated", "resources": [{"name": objects.GPU, "weight": 1}]}
        # These would pull pods towards emptier nodes.
        spreading = [{"name": "NodeResourcesBalancedAllocation"}, {"name": "PodTopologySpread"}]
        profile = {
            "schedulerName": self.scheduler,
            "plugins": {"score": {"disabled": spreading}},
            "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}}],
        }
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.plane.admin_kubeconfig), "qps": 500, "burst": 500},
            "leaderElection": {"leaderElect": False},
            "profiles": [profile],
        }
        (path := folder / "scheduler.json").write_text(json.dumps(config))
        cluster.start(binaries.install() / "kube-scheduler", f"--config={path}", "--secure-port=0")
        yield

    def begin(self, cluster, folder):
        plugins = {
            "DefaultEvictor": {"nodeFit": True},
            "HighNodeUtilization": {"thresholds": {objects.GPU: self._percent}},
        }
        profile = {
            "name": "pack",
            "pluginConfig": [{"name": name, "args": args} for name, args in plugins.items()],
            "plugins": {"balance": {"enabled": ["HighNodeUtilization"]}},
        }
        policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]}
        (path := folder / "policy.json").write_text(json.dumps(policy))
        cluster.start(
            *(os.environ["DESCHEDULER"], f"--policy-config-file={path}", "--secure-port=0"),
            f"--client-connection-kubeconfig={cluster.plane.admin_kubeconfig}",
            f"--descheduling-interval={self._INTERVAL}",
        )


CONTENDERS = {
    "nobody": Nobody(),
    "gpu-defrag": Defrag(),
    "kai": Kai(),
    "kai-unlimited": Kai("--max-consolidation-preemptees=-1"),
    "kai-jobs-only": Kai("--max-consolidation-preemptees=-1", movable=("Job",)),
    **{f"descheduler-{percent}": Descheduler(percent) for percent in (25, 40, 50)},
}
