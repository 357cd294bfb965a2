"""One process at a time changes the cluster, and another finishes what it leaves."""

import signal

from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_interruptions import start_and_hold_the_victims
from tests.plane.control_plane import HOME
from tests.plane.proxy import EVICTION, proxied
from tests.plane.waiting import wait_for

SHORT_LEASE = ("--lease-duration", "4s")


def holder(cluster):
    return cluster.api.get("Lease", "defrag", HOME)["spec"].get("holderIdentity")


def test_a_second_run_stands_back_and_after_sigterm_a_third_finishes(cluster):
    scenarios.chain(cluster)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    first = start_and_hold_the_victims(cluster)

    assert holder(cluster) in cluster.defrag("run", "--once").stdout
    assert holder(cluster) in cluster.defrag("run", "--once", "--gang", f"ml/{GANG}", status=1).stderr

    first.signal(signal.SIGTERM)
    assert first.wait(timeout=30) == 1  # A pod's default grace period.
    assert (outcomes.phases(cluster), holder(cluster) or None) == (["Moving"], None)

    cluster.kubelet.behave()
    cluster.defrag("run", "--once")
    outcomes.assert_carried_out(cluster, plan, ran_before)


def test_a_standby_finishes_for_a_frozen_daemon_which_then_evicts_nothing(cluster):
    scenarios.simple(cluster)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    with proxied(cluster) as proxy:
        # Between the two evictions of a wave, so that it wakes with the second in hand.
        evictions = proxy.after_write(1, lambda: frozen.freeze(), "/eviction")
        frozen = cluster.start_defrag("run", *SHORT_LEASE, kubeconfig=proxy.kubeconfig)
        wait_for(lambda: evictions)
        standby = cluster.start_defrag("run")
        wait_for(lambda: outcomes.phases(cluster) == ["Succeeded"])

        frozen.signal(signal.SIGCONT)
        wait_for(lambda: "cycle_interrupted" in frozen.stderr)

        assert len([line for _, line in proxy.requests if line.endswith("/eviction")]) == 1
    assert "plan_resumed" in standby.stderr
    outcomes.assert_carried_out(cluster, plan, ran_before)


def test_a_process_that_regains_its_lease_looks_again_before_it_evicts(cluster):
    scenarios.simple(cluster)

    def outlast_the_lease():
        """Holds the first eviction until the Lease has run out and come back, and protects the other pods."""
        outage = proxy.refuse(r"PUT \S+/leases", 500, times=7)  # It renews seven times in each duration.
        wait_for(lambda: len(outage.hits) == 7 and "lease_taken" in cluster.processes[-1].stderr)
        for pod in cluster.pods():
            never = {"metadata": {"annotations": {"gpu-defrag.dev/move": "never"}}}
            cluster.api.patch("Pod", pod["metadata"]["name"], never)

    with proxied(cluster) as proxy:
        proxy.before(EVICTION, outlast_the_lease)
        cluster.defrag("run", "--once", *SHORT_LEASE, kubeconfig=proxy.kubeconfig, status=1)

    assert len(outcomes.evicted(cluster)) == 1
    assert cluster.api.list("MigrationPlan")[0]["status"]["reason"] == "MarkedNever"
    outcomes.assert_nothing_reserved(cluster)
