"""Kills `defrag` after one of its writes, and lets the next process take over. As a script: after each."""

import argparse
import signal
import tempfile
from pathlib import Path

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.plane.cluster import Cluster
from tests.plane.control_plane import control_plane
from tests.plane.proxy import EVICTION, proxied

SCENARIOS = {"simple": scenarios.simple, "chain": scenarios.chain}
# Lease renewals come by the clock, and an Event changes nothing that the next process reads.
ANY_STEP = r"/(migrationplans|nodes|pods)\b"


def kill_after(cluster, number, pattern, *flags):
    """Returns the write after which it died, or None if it completed with fewer."""
    with proxied(cluster) as proxy:
        writes = proxy.after_write(number, lambda: cluster.processes[-1].signal(signal.SIGKILL), pattern)
        run = cluster.start_defrag(
            "run", "--once", "--lease-duration", "3s", *flags, kubeconfig=proxy.kubeconfig
        )
        status = run.wait()
    assert status == (-signal.SIGKILL if len(writes) >= number else 0), run.stderr
    return writes[number - 1] if status else None


def crash_and_take_over(cluster, scenario, number, pattern=ANY_STEP):
    SCENARIOS[scenario](cluster)
    ran_before = outcomes.running_apps(cluster)

    if last_write := kill_after(cluster, number, pattern):
        cluster.defrag("run", "--once")

    [record] = cluster.api.list("MigrationPlan")
    moves = [{"pod": "{namespace}/{name}".format(**move["pod"])} for move in record["spec"]["moves"]]
    assert len(moves) == 2
    outcomes.assert_carried_out(cluster, record["spec"] | {"moves": moves}, ran_before)
    return last_write


@pytest.mark.parametrize(
    ("scenario", "number", "pattern"),
    [
        pytest.param("simple", 1, EVICTION, id="within-a-wave"),
        pytest.param("chain", 4, "PATCH /api/v1/nodes", id="while-releasing"),
    ],
)
def test_the_next_process_finishes_the_plan(cluster, scenario, number, pattern):
    assert crash_and_take_over(cluster, scenario, number, pattern)


def test_a_plan_that_no_longer_holds_is_undone(cluster):
    scenarios.chain(cluster)
    assert kill_after(cluster, 2, "PATCH /api/v1/nodes")
    cluster.create(objects.pod("squatter", 4, node="n1"))

    cluster.defrag("run", "--once")

    [record] = cluster.api.list("MigrationPlan")
    assert (record["status"]["phase"], record["status"]["reason"]) == ("Aborted", "SlotTaken")
    assert outcomes.evicted(cluster) == []
    outcomes.assert_nothing_reserved(cluster)


def crash_everywhere(plane, folder, scenario):
    kills = 0
    while True:
        cluster = Cluster(plane, Path(tempfile.mkdtemp(dir=folder)))
        try:
            last_write = crash_and_take_over(cluster, scenario, kills + 1)
        except Exception:
            print(*(process.stderr for process in cluster.processes), cluster.describe(), sep="\n")
            raise
        finally:
            cluster.clean()
        if not last_write:
            return kills
        kills += 1
        print(f"{scenario}: recovered from a kill after write {kills}, {last_write}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="scripts/crashes", description=__doc__)
    parser.add_argument("--scenario", choices=SCENARIOS, help="default: each in turn")
    chosen = parser.parse_args().scenario
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder)) as plane:
        for scenario in [chosen] if chosen else SCENARIOS:
            print(f"{scenario}: recovered from all {crash_everywhere(plane, folder, scenario)} kills")


if __name__ == "__main__":
    main()
