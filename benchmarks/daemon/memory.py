"""Follows the daemon's memory with 5,000 nodes and 150,000 pods, which a stand-in API server serves."""

import random
import threading
import time
from contextlib import contextmanager

import yaml

from benchmarks import snapshot
from benchmarks.daemon.running import Daemon
from benchmarks.daemon.stand_in import standing_in
from tests import objects
from tests.plane.control_plane import ROOT
from tests.plane.waiting import wait_for

_PODS_PER_NODE = 30
_EVENTS_PER_SECOND = 50
_SCRAPE_SECONDS = 10
_PATIENCE_SECONDS = 900


def run(folder, options):
    with standing_in(folder) as server:
        gang = _load(server, options.nodes or 5000)
        yield "nodes and pods", f"{len(server.objects['nodes'])}, {len(server.objects['pods'])}"
        with Daemon(server.kubeconfig, folder / "daemon") as daemon, _changing_pods(server):
            began = time.monotonic()
            for stage in _stages(server, daemon, gang):
                now, peak = daemon.memory_mib(), daemon.memory_mib("VmHWM")
                yield stage, f"{now} MiB, peak so far {peak} MiB, at {time.monotonic() - began:.0f} s"
            yield "warnings and errors", dict(daemon.complaints())
    yield "shipped limit", yaml.safe_load((ROOT / "manifests/values.yaml").read_text())["resources"]["limits"]


def _stages(server, daemon, gang):
    """Yields the name of each stage once it is over. Metrics are scraped all along."""
    daemon.wait_until_synced(_PATIENCE_SECONDS)
    yield "start-up and a cycle"
    for each in gang:
        server.put(each)
    _scrape_until(daemon, lambda: daemon.events("pod_evicted"))
    yield "a plan has begun to evict"
    for key in list(server.objects["pods"])[::10]:
        server.put(server.get("pods", key), is_announced=False)
    _relist(server, daemon)
    yield "a new list of all pods, of which a tenth have changed"


def _relist(server, daemon):
    """It also waits for a cycle to end on the new list."""
    version = server.expire_watches("pods")
    _scrape_until(daemon, lambda: server.watched_from["pods"] >= version)
    listed = time.time()
    _scrape_until(daemon, lambda: daemon.last_cycle() > listed)


def _scrape_until(daemon, condition):
    def holds():
        time.sleep(_SCRAPE_SECONDS)
        return daemon.last_cycle() and condition()

    wait_for(holds, "the stage to end", timeout=_PATIENCE_SECONDS)


def _load(server, nodes):
    """Stores the cluster, and returns the Job and the pods of a gang that is yet to be submitted."""
    gang = []
    for each in snapshot.cluster(nodes, _PODS_PER_NODE, replicas=10, gangs=1):
        if gang or each["kind"] == "Job":
            gang.append(each)
        else:
            server.put(each, is_announced=False)
    for name in {objects.NAMESPACE, *(namespace for namespace, _ in server.objects["pods"])}:
        server.put(objects.namespace(name), is_announced=False)
    return gang


@contextmanager
def _changing_pods(server):
    """Only pods without GPUs change, so that no change undoes an eviction."""
    stop, chance = threading.Event(), random.Random(0)
    keys = [key for key in server.objects["pods"] if key[1].startswith("app-0-")]

    def change():
        while not stop.wait(1 / _EVENTS_PER_SECOND):
            server.put(server.get("pods", chance.choice(keys)))

    threading.Thread(target=change, daemon=True).start()
    try:
        yield
    finally:
        stop.set()
