"""Plans carried out under Volcano, real or stood in for: see `tests.plane.volcano`."""

import pytest

from tests import objects
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG
from tests.objects import TOLERATE_ALL
from tests.plane import volcano
from tests.plane.kubelet import condition, everybody
from tests.plane.waiting import wait_for

RIVALS = 3


@pytest.fixture(scope="module", autouse=True)
def scheduler(plane, tmp_path_factory):
    with volcano.running(plane, tmp_path_factory.mktemp("volcano")):
        yield


def fragment(cluster, tolerations=()):
    """Four nodes have 20 GPUs free, and none has 8. The cheapest two to empty run a Deployment and a Job."""
    options = {"schedulerName": "volcano", "tolerations": list(tolerations)}
    placed = {
        "n1": objects.deployment("serve", 2, **options),
        "n2": volcano.job("tune", 2, **options),
        "n3": objects.deployment("large-a", 4, annotations={"gpu-defrag.dev/move": "never"}, **options),
        "n4": objects.deployment("large-b", 4, annotations={"gpu-defrag.dev/move": "never"}, **options),
    }
    # Volcano admits nothing to a cluster without nodes, so each workload meets one node with room for it.
    for name, workload in placed.items():
        cluster.create(objects.node(name), workload)
        cluster.wait_until_running(workload["metadata"]["name"])
        cluster.api.patch("Node", name, {"spec": {"unschedulable": True}})
    for name in placed:
        cluster.api.patch("Node", name, {"spec": {"unschedulable": False}})


def send_rivals_while_victims_stop(cluster, tolerations):
    wait_for(lambda: any("deletionTimestamp" in pod["metadata"] for pod in cluster.pods()), "an eviction")
    cluster.create(objects.deployment("rival", 1, RIVALS, schedulerName="volcano", tolerations=tolerations))

    def tried():
        # Volcano leaves no trace on a pod whose binding was refused.
        offered = {write.name for write in cluster.writes("admin") if write.resource == "pods/binding"}
        pods = cluster.pods("rival")
        return sum(bool(condition(p, "PodScheduled")) or p["metadata"]["name"] in offered for p in pods)

    wait_for(lambda: tried() == RIVALS, "the scheduler to try every rival")
    cluster.kubelet.behave(stop_delay=1)


@pytest.mark.parametrize(
    ("victims", "rivals"),
    [([], []), (TOLERATE_ALL, []), ([], TOLERATE_ALL)],
    ids=["plain", "tolerant-victims", "tolerant-rivals"],
)
def test_the_gang_gets_two_nodes_and_every_victim_a_home(cluster, victims, rivals):
    fragment(cluster, victims)
    cluster.create(volcano.job(GANG, 8, pods=2))
    cluster.wait_until_refused(GANG, 2)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    assert (plan["verdict"], len(plan["moves"])) == ("planned", 2), plan["reasons"]
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, rivals)

    assert run.wait(60) == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)


def test_a_gang_over_its_queues_quota_causes_no_eviction(cluster):
    fragment(cluster)
    cluster.create(volcano.queue("small", gpus=8), volcano.job(GANG, 8, pods=2, queue="small"))

    [plan] = wait_for(cluster.plans, "the gang to be listed")
    cluster.defrag("run", "--once")

    assert (plan["verdict"], [reason["code"] for reason in plan["reasons"]]) == ("skipped", ["Quota"])
    assert outcomes.evicted(cluster) == outcomes.phases(cluster) == []
