"""Times how soon a daemon reserves a node once a gang has passed `min-pending`, on three nodes."""

import statistics
import time
from datetime import UTC, datetime, timedelta

from benchmarks.daemon.running import Daemon
from benchmarks.daemon.stage import fresh_cluster
from defrag import keys
from tests import objects
from tests.e2e import scenarios
from tests.plane.waiting import wait_for

_TRIALS = 8
_MIN_PENDING = timedelta(seconds=5)


def run(folder, options):
    with fresh_cluster(folder) as cluster:
        lay_out_chain(cluster)
        yield from time_reservations(cluster, folder)


def lay_out_chain(cluster):
    """After this, a gang of eight GPUs needs a plan of two waves that empties n1."""
    scenarios.chain(cluster)
    cluster.api.delete("Job", scenarios.GANG)
    wait_for(lambda: not cluster.pods(scenarios.GANG))


def time_reservations(cluster, folder):
    """Each gang is deleted while its victims have notice, so every trial meets the same cluster."""
    flags = (f"--min-pending={_MIN_PENDING.seconds}s", "--min-age=0s")
    _ask_for_notice(cluster, "5m")
    with Daemon(cluster.kubeconfig, folder / "reaction", *flags) as daemon:
        daemon.wait_until_synced()
        delays = [_trial(cluster, f"gang-{index}") for index in range(_TRIALS)]
    _ask_for_notice(cluster, None)
    yield "seconds to the first reservation", ", ".join(f"{each:.1f}" for each in delays)
    yield "median and most", f"{statistics.median(delays):.1f}, {max(delays):.1f}"


def _ask_for_notice(cluster, notice):
    cluster.api.patch("Namespace", objects.NAMESPACE, {"metadata": {"annotations": {keys.NOTICE: notice}}})


def _trial(cluster, name):
    cluster.create(objects.job(name, 8))
    [pod] = cluster.wait_until_refused(name)
    ripe = datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) + _MIN_PENDING
    wait_for(lambda: _is_reserved(cluster), timeout=180)
    delay = (datetime.now(UTC) - ripe).total_seconds()
    cluster.api.delete("Job", name)
    wait_for(lambda: not cluster.api.list("MigrationPlan", labelSelector=keys.ACTIVE))
    time.sleep(1)
    return delay


def _is_reserved(cluster):
    return keys.RESERVATION in cluster.api.get("Node", "n1")["metadata"].get("annotations", {})
