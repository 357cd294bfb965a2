"""The slot holds while rival pods arrive in the middle of a move, and is lost without a reservation."""

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.plane.kubelet import condition, everybody
from tests.plane.waiting import wait_for

RIVALS = 4  # Enough to take every GPU that is free before the move.

tolerance = pytest.mark.parametrize("tolerations", [[], objects.TOLERATE_ALL], ids=["plain", "tolerant"])


def stopping(cluster):
    return [pod for pod in cluster.pods() if "deletionTimestamp" in pod["metadata"]]


def send_rivals_while_victims_stop(cluster, tolerations):
    """Holds the first victims until the scheduler has tried every rival, then gives them two more seconds."""
    wait_for(lambda: stopping(cluster), "the first eviction")
    labels = {"app": "rival"}
    cluster.create(
        *(objects.pod(f"rival-{n}", labels=labels, tolerations=tolerations) for n in range(RIVALS))
    )
    wait_for(lambda: all(condition(pod, "PodScheduled") for pod in cluster.pods("rival")))
    cluster.kubelet.behave(stop_delay=2)


@tolerance
@pytest.mark.parametrize("scenario", [scenarios.simple, scenarios.chain])
def test_the_gang_gets_the_slot_and_every_victim_a_home(cluster, scenario, tolerations):
    scenario(cluster, tolerations=tolerations)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, tolerations)

    assert run.wait() == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)


@tolerance
def test_control_evicting_the_right_pods_without_a_reservation_loses_the_slot(cluster, tolerations):
    scenarios.simple(cluster, tolerations=tolerations)
    victims = cluster.pods("n1-1") + cluster.pods("n1-2")
    cluster.kubelet.behave(never_stops=everybody)

    for victim in victims:
        cluster.evict(victim["metadata"]["name"])
    send_rivals_while_victims_stop(cluster, tolerations)
    wait_for(lambda: not stopping(cluster))

    assert max(outcomes.free_gpus(cluster).values()) < 4
    assert "nodeName" not in cluster.pods(GANG)[0]["spec"]
