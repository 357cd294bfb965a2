"""A snapshot plans as the cluster that it was taken of."""

import json

from tests.e2e import scenarios
from tests.plane.cluster import DEFRAG


def test_a_snapshot_plans_as_the_live_cluster(cluster, tmp_path):
    scenarios.chain(cluster)
    saved = tmp_path / "snapshot"

    def plans_from(*flags):
        printed = cluster.start(DEFRAG, "snapshot", "--kubeconfig", cluster.kubeconfig, *flags)
        assert (printed.wait(), printed.stderr) == (0, "")
        saved.write_text(printed.stdout)
        return cluster.plans("-f", str(saved))

    [live] = cluster.plans()
    assert live["evictions"] == 2
    assert plans_from() == plans_from("-o", "yaml") == [live]

    [renamed] = plans_from("--anonymize")
    assert [move["wave"] for move in renamed["moves"]] == [move["wave"] for move in live["moves"]]
    for name in ("large", "small", "pinned", "train", "example.com", json.dumps("n1"), json.dumps("ml")):
        assert name not in saved.read_text()
    assert cluster.writes() == []
