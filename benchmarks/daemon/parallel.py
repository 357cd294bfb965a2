"""Times six independent gangs against one, and against a daemon that runs one plan at a time."""

import time

from benchmarks.daemon.running import Daemon
from benchmarks.daemon.stage import fresh_cluster, lay_out
from tests import objects
from tests.e2e import outcomes
from tests.e2e.scenarios import SIMPLE
from tests.plane.cluster import NO_WAITING
from tests.plane.waiting import wait_for

_STOP_SECONDS = 20


def run(folder, options):
    with fresh_cluster(folder) as cluster:
        one = None
        for name, gangs, flags in [("one", 1, ()), ("six", 6, ()), ("six-in-turn", 6, ("--max-plans=1",))]:
            seconds, evictions = time_gangs(cluster, folder / name, gangs, _STOP_SECONDS, *flags)
            one = one or seconds
            yield name, f"{seconds:.1f} s, {seconds / one:.2f} times one, {evictions} evictions"
            cluster.clean()


def time_gangs(cluster, log, gangs, stop_seconds, *flags):
    """Returns the seconds from the gangs' submission until all are Ready, and the evictions that it took.

    Each gang has a pool of three nodes to itself, in which two pods have to move.
    """
    pools = {f"pool-{index}": {"example.com/pool": str(index)} for index in range(gangs)}
    nodes = [objects.node(f"{pool}-{node}", labels=pools[pool]) for pool in pools for node in SIMPLE]
    placed = [
        (objects.deployment(f"{pool}-{node}-{index}", gpus, nodeSelector=pools[pool]), f"{pool}-{node}")
        for pool in pools
        for node, sizes in SIMPLE.items()
        for index, gpus in enumerate(sizes)
    ]
    lay_out(cluster, nodes, placed)
    cluster.kubelet.behave(stop_delay=stop_seconds)
    evicted_before = len(outcomes.evicted(cluster))
    with Daemon(cluster.kubeconfig, log, *NO_WAITING, *flags) as daemon:
        daemon.wait_until_synced()
        submitted = time.monotonic()
        cluster.create(*(objects.job(pool, 4, nodeSelector=labels) for pool, labels in pools.items()))
        wait_for(lambda: pools.keys() <= outcomes.running_apps(cluster).keys(), timeout=600)
        seconds = time.monotonic() - submitted
        wait_for(lambda: len(daemon.events("plan_ended")) >= gangs)
        wait_for(lambda: outcomes.running_apps(cluster).total() == len(placed) + gangs)
        outcomes.assert_nothing_reserved(cluster)
    return seconds, len(outcomes.evicted(cluster)) - evicted_before
