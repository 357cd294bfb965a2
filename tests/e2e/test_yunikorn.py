"""YuniKorn does not retry a refused binding, so the fence lets its account through."""

import pytest

from tests import objects
from tests.plane.client import ApiError
from tests.plane.waiting import wait_for

RBAC = "rbac.authorization.k8s.io/v1"


def scheduler_called(cluster, name):
    """A client for a new service account that may bind pods."""
    rules = [{"apiGroups": [""], "resources": ["pods/binding"], "verbs": ["create"]}]
    grant = {
        "roleRef": {"kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name}],
    }
    cluster.create(
        objects.resource("v1", "ServiceAccount", name, namespace="ml"),
        objects.resource(RBAC, "Role", name, namespace="ml", rules=rules),
        objects.resource(RBAC, "RoleBinding", name, namespace="ml", **grant),
    )
    token = cluster.api.post("ServiceAccount", name, "token", {"spec": {}})["status"]["token"]
    return cluster.plane.client(token)


def answer_to_binding(client):
    """The pod does not exist: the fence answers 422 before storage can answer 404."""
    binding = {"metadata": {"name": "rival"}, "target": {"kind": "Node", "name": "n1"}}
    with pytest.raises(ApiError) as refusal:
        client.post("Pod", "rival", "binding", binding, dryRun="All")
    return refusal.value.status


def test_the_fence_exempts_yunikorn_alone(cluster):
    yunikorn, other = (scheduler_called(cluster, name) for name in ("yunikorn-admin", "not-yunikorn-admin"))
    body = {"labels": {"gpu-defrag.dev/active": "true"}, "spec": {}, "status": {"fence": {"n1": []}}}
    cluster.create(objects.resource("gpu-defrag.dev/v1alpha1", "MigrationPlan", "p", **body))

    wait_for(lambda: answer_to_binding(other) == 422)

    assert answer_to_binding(yunikorn) == 404
