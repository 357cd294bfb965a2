"""What the other commands say of shrinks and restarts."""

import pytest

from defrag.kube.codec import to_plain
from tests.disruption.jobs import ray
from tests.migration.scenarios import YIELDING
from tests.migration.simulation import Simulation
from tests.objects import node
from tests.offline import waiting_job


def said(result):
    assert result.status == 0, result.err
    return " ".join(result.out.split())


@pytest.mark.parametrize(
    ("scenario", "pod", "price", "prospect", "story"),
    [
        ("shrink", "ray-1", "2 workers given up", "through RayCluster ml/ray", "its job gets a worker back"),
        ("restart", "old-0", "2 evictions in 1 wave", "through Job ml/old", "its whole gang restarts"),
    ],
)
def test_owners_learn_what_will_happen_and_what_did(defrag, save, scenario, pod, price, prospect, story):
    before = save(YIELDING[scenario])
    record = to_plain(Simulation(scenario).run()) | {"apiVersion": "gpu-defrag.dev/v1alpha1"}
    after = save([YIELDING[scenario][0], record | {"kind": "MigrationPlan"}], "after.json")

    assert price in said(defrag("explain", "ml/train", "-f", before))
    assert price in said(defrag("report", "-f", before))
    assert prospect in said(defrag("explain", f"ml/{pod}", "-f", before))
    assert story in said(defrag("explain", f"ml/{pod}", "-f", after))


@pytest.mark.parametrize("scenario", ["shrink", "late restart"])
def test_an_anonymized_snapshot_stops_as_many_pods(defrag, save, scenario):
    def sizes(path):
        [entry] = defrag("plan", "-f", path, "-o", "json").json["plans"]
        return [len(entry.get(key, ())) for key in ("moves", "shrinks", "restarts")]

    original = save(YIELDING[scenario])

    assert sizes(save(defrag("snapshot", "--anonymize", "-f", original).out, "bug.json")) == sizes(original)


def test_a_gang_that_needs_a_shrink_in_a_full_cluster_does_not_wait_for_fragmentation(defrag, save):
    full = save([node("n1"), *ray(["n1"] * 4), *waiting_job(4)])

    assert said(defrag("explain", "ml/train", "-f", full)).startswith("Cause: capacity")
