"""A gang that must stay within one of Volcano's HyperNodes, real or stood in for."""

from tests import recorded
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG
from tests.e2e.test_volcano import assert_unharmed, fragment, submit, uids
from tests.offline import changed
from tests.plane import volcano

RACKS = {"r1": ["n1", "n2"], "r2": ["n3", "n4"]}


def named(names):
    return ({"exactMatch": {"name": name}} for name in names)


def test_the_gang_gets_the_cheapest_rack_and_not_the_cheapest_nodes(cluster, tmp_path):
    with volcano.running(cluster.plane, tmp_path, "network-topology-aware"):
        fragment(cluster, {"n1": [1], "n2": [1, 1], "n3": [1], "n4": [1, 1, 1]})
        cluster.create(
            *(volcano.hypernode(rack, 1, "rack", "Node", *named(nodes)) for rack, nodes in RACKS.items()),
            volcano.hypernode("b1", 2, "block", "HyperNode", *named(RACKS)),
        )
        topology = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
        submit(cluster, changed(volcano.job(GANG, 8, pods=2), spec=topology))
        recorded.save(cluster, "volcano-hypernodes")
        before = uids(cluster)

        assert outcomes.plan_and_run(cluster)["evictions"] == 3

        assert sorted(pod["spec"]["nodeName"] for pod in cluster.pods(GANG)) == RACKS["r1"]
        assert_unharmed(cluster, before, outcomes.evicted(cluster))
        cluster.clean()
