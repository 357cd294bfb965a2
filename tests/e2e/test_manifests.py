"""The shipped manifests, as the API server sees them."""

import json

import pytest

from tests import objects
from tests.plane.client import ApiError
from tests.plane.control_plane import ROOT
from tests.plane.waiting import wait_for


@pytest.mark.parametrize(
    ("folder", "kind", "arguments"),
    [
        ("manifests", "Deployment", ["run", "--dry-run"]),
        ("manifests/cronjob", "CronJob", ["run", "--once", "--dry-run"]),
    ],
)
def test_an_install_is_restricted_and_only_observes(cluster, folder, kind, arguments):
    # The namespace has the API server warn of any pod template that is not Restricted.
    applied = cluster.kubectl(
        "apply", "-k", ROOT / folder, "--dry-run=server", "--warnings-as-errors", "-o", "json"
    )

    [spec] = [item["spec"] for item in json.loads(applied)["items"] if item["kind"] == kind]
    template = spec["jobTemplate"]["spec"]["template"] if kind == "CronJob" else spec["template"]
    assert template["spec"]["containers"][0]["args"] == arguments


def is_fenced(cluster, pod, node, namespace="ml"):
    """Probes with a pod that does not exist: admission answers 422 before storage can answer 404."""
    with pytest.raises(ApiError, match=r"^(404|422)") as refusal:
        cluster.bind(pod, node, namespace, dryRun="All")
    return refusal.value.status == 422


def test_the_fence_admits_only_listed_pods_and_only_while_its_plan_is_active(cluster):
    active = "gpu-defrag.dev/active"
    body = {"spec": {}, "status": {"fence": {"n1": ["ml/listed"]}}}
    cluster.create(
        objects.resource("gpu-defrag.dev/v1alpha1", "MigrationPlan", "p", labels={active: "true"}, **body)
    )

    wait_for(lambda: is_fenced(cluster, "rival", "n1"))
    assert not is_fenced(cluster, "listed", "n1")
    assert not is_fenced(cluster, "rival", "n2")
    assert not is_fenced(cluster, "rival", "n1", "kube-system")

    cluster.api.patch("MigrationPlan", "p", {"metadata": {"labels": {active: None}}})
    wait_for(lambda: not is_fenced(cluster, "rival", "n1"))
