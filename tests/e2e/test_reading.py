"""Planning reads the whole cluster or refuses to go on, and never writes."""

import json

import pytest

from tests import objects
from tests.e2e import scenarios
from tests.plane.cluster import DEFRAG, NO_WAITING

RBAC = "rbac.authorization.k8s.io"


def account_with(cluster, rules):
    """The kubeconfig of a new service account, `ml/guest`, that has only these rights."""
    cluster.create(
        objects.resource("v1", "ServiceAccount", "guest", namespace="ml"),
        objects.resource(f"{RBAC}/v1", "ClusterRole", "guest", rules=rules),
        objects.resource(
            f"{RBAC}/v1",
            "ClusterRoleBinding",
            "guest",
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": "guest"},
            subjects=[{"kind": "ServiceAccount", "namespace": "ml", "name": "guest"}],
        ),
    )
    return cluster.kubeconfig_of("guest")


def test_planning_makes_no_write(cluster):
    scenarios.simple(cluster)

    [plan] = cluster.plans()

    assert plan["evictions"] == 2
    assert cluster.writes() == []


def test_a_dry_run_makes_no_write(cluster):
    scenarios.simple(cluster)

    run = cluster.defrag("run", "--once", "--dry-run")

    assert scenarios.GANG in run.stdout + run.stderr
    assert cluster.writes() == []


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_what_kubectl_saves_gives_the_same_plan_as_the_live_cluster(cluster, tmp_path, output):
    scenarios.chain(cluster)
    saved = tmp_path / "cluster"
    kinds = "namespaces,nodes,pods,replicasets,deployments,jobs,poddisruptionbudgets"
    saved.write_text(cluster.kubectl("get", kinds, "--all-namespaces", "-o", output))

    offline = cluster.start(DEFRAG, "plan", "-f", saved, "-o", "json", *NO_WAITING)

    assert offline.wait() == 0
    [plan] = json.loads(offline.stdout)["plans"]
    assert plan["evictions"] == 2
    assert [plan] == cluster.plans()


def test_pods_beyond_the_first_page_are_read(cluster):
    scenarios.simple(cluster)
    gates = [{"name": "example.com/hold"}]
    # Lists are sorted by name, so these push all the pods that matter onto the second page.
    cluster.create(*(objects.pod(f"a-{index}", gpus=0, schedulingGates=gates) for index in range(520)))

    [plan] = cluster.plans()

    assert plan["evictions"] == 2


@pytest.mark.parametrize("command", [["plan"], ["run", "--once"]], ids=" ".join)
def test_unreadable_budgets_are_not_taken_for_no_budgets(cluster, command):
    scenarios.simple(cluster)
    rules = [
        *cluster.api.get("ClusterRole", "gpu-defrag-reader")["rules"],
        *cluster.api.get("ClusterRole", "gpu-defrag-migrator")["rules"],
        *cluster.api.get("Role", "gpu-defrag-state", "defrag-system")["rules"],
    ]
    kubeconfig = account_with(cluster, [rule for rule in rules if rule["apiGroups"] != ["policy"]])

    run = cluster.defrag(*command, kubeconfig=kubeconfig, status=1)

    assert "poddisruptionbudgets" in run.stderr.lower()
    assert {write.resource for write in cluster.writes("system:serviceaccount:ml:guest")} <= {"leases"}


def test_the_reader_role_is_enough_to_plan(cluster):
    scenarios.simple(cluster)
    kubeconfig = account_with(cluster, cluster.api.get("ClusterRole", "gpu-defrag-reader")["rules"])

    run = cluster.defrag("plan", "-o", "json", kubeconfig=kubeconfig)

    assert json.loads(run.stdout)["plans"][0]["evictions"] == 2
