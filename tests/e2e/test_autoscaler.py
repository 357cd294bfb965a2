"""ProvisioningRequests and scale-ups, on the real API server and scheduler with a played autoscaler."""

import json

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.test_crashes import kill_after
from tests.plane.autoscaler import ATOMIC, Autoscaler, changes, ours, remove_ours
from tests.plane.cluster import DEFRAG

ASK = ("--provisioning-class", ATOMIC)


@pytest.fixture
def autoscaler(cluster):
    yield Autoscaler(cluster)
    remove_ours(cluster)


def cycle(cluster, *flags):
    """The verdict and the first reason, for each gang."""
    plans = json.loads(cluster.defrag("run", "--once", "-ojson", *flags).stdout)["plans"]
    return [(plan["verdict"], plan["reasons"][0]["code"]) for plan in plans]


def test_a_gang_gets_one_request_despite_a_kill_and_nothing_is_evicted_meanwhile(cluster, autoscaler):
    autoscaler.serve_requests()
    scenarios.fragment(cluster, {"n1": [4], "n2": [4, 2]})
    scenarios.submit(cluster, gpus=8)
    assert kill_after(cluster, 1, "POST .*/podtemplates", *ASK)
    assert autoscaler.requests() == []

    assert cycle(cluster, *ASK) == [("impossible", "InsufficientCapacity")]

    [request], [template] = autoscaler.requests(), ours(cluster, "PodTemplate")
    pod_sets = [{"podTemplateRef": {"name": template["metadata"]["name"]}, "count": 1}]
    assert request["spec"] == {"provisioningClassName": ATOMIC, "podSets": pod_sets}

    autoscaler.report(request, "Accepted")
    cluster.api.delete("Deployment", "n2-1")  # One eviction would now do.
    before = changes(cluster)
    assert cycle(cluster, *ASK) == [("skipped", "ScalingUp")]
    assert changes(cluster) == before

    autoscaler.provision(request)
    cluster.wait_until_running(scenarios.GANG)
    assert cycle(cluster, *ASK) == []
    assert (autoscaler.requests(), ours(cluster, "PodTemplate"), outcomes.evicted(cluster)) == ([], [], [])


def test_a_failed_request_is_made_again_after_the_back_off_and_goes_on_release(cluster, autoscaler):
    cluster.create(objects.node("n1", 4))
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    cluster.create(objects.job("train", 8, 2, indexed=True, topologySpreadConstraints=[spread]))
    cluster.wait_until_refused("train", 2)
    assert "provisioning_unserved" in cluster.defrag("run", "--once", *ASK).stderr
    autoscaler.serve_requests()
    assert "would_create" in cluster.defrag("run", "--once", "--dry-run", *ASK).stderr
    assert changes(cluster) == []
    cycle(cluster, *ASK)
    [first] = autoscaler.requests()

    autoscaler.report(first, "Failed", "out of stock")
    cycle(cluster, *ASK)
    cycle(cluster, *ASK)
    [marker] = ours(cluster, "PodTemplate")
    assert marker["metadata"]["annotations"]["gpu-defrag.dev/why"] == "Job ml/train: Failed: out of stock"
    assert autoscaler.requests() == []

    cycle(cluster, *ASK, "--back-off", "0s")
    [second] = autoscaler.requests()
    assert second["spec"]["podSets"][0]["count"] == 2

    assert cluster.start(DEFRAG, "release", "--kubeconfig", cluster.kubeconfig).wait() == 0
    assert (autoscaler.requests(), ours(cluster, "PodTemplate")) == ([], [])


def test_a_scale_up_that_begins_after_the_plan_stops_it_before_any_eviction(cluster, autoscaler):
    scenarios.simple(cluster)
    assert kill_after(cluster, 1, "PATCH /api/v1/nodes")
    autoscaler.trigger()

    run = cluster.start_defrag("run", "--once", "-ojson")
    assert run.wait() == 0

    result = json.loads(run.stdout)
    assert [each["reason"] for each in result["migrations"]] == ["ScalingUp"]
    assert [plan["reasons"][0]["code"] for plan in result["plans"]] == ["ScalingUp"]
    assert outcomes.evicted(cluster) == []
    outcomes.assert_nothing_reserved(cluster)
