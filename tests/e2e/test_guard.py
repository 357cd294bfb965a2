"""What the API server lets the shipped account write. Every other test runs under the guard too."""

import pytest
import yaml

from defrag import keys
from defrag.migration.holds import AUTOSCALER_MARKS
from tests import objects
from tests.e2e import outcomes, scenarios
from tests.plane.client import ApiError
from tests.plane.waiting import wait_for

THEIRS = {"key": "theirs", "effect": "NoSchedule"}
OURS = {"key": keys.TAINT, "value": "x", "effect": "NoSchedule"}


def metadata(**fields):
    return {"metadata": fields}


def toleration(**fields):
    return [{"op": "add", "path": "/spec/tolerations/-", "value": fields}]


ALLOWED = [
    ("Node", {"spec": {"taints": [THEIRS, OURS]}}),
    ("Node", metadata(annotations=dict.fromkeys((keys.RESERVATION, *AUTOSCALER_MARKS), "true"))),
    ("Node", {"spec": {"taints": [THEIRS]}}),
    ("Node", metadata(annotations=dict.fromkeys((keys.RESERVATION, *AUTOSCALER_MARKS)))),
    ("Pod", toleration(**OURS)),
    ("Pod", metadata(annotations={keys.EVICT_AFTER: "x", keys.NOTICE_FROM: "x"})),
    ("Pod", metadata(annotations=dict.fromkeys((keys.EVICT_AFTER, keys.NOTICE_FROM, keys.READY_TO_MOVE)))),
]
OWNER = {"apiVersion": "v1", "kind": "Node", "name": "x", "uid": "x"}
REFUSED = [
    *(
        (kind, metadata(**change))
        for kind in ("Node", "Pod")
        for change in (
            {"labels": {"new": "x"}},
            {"labels": None},
            {"annotations": {"new": "x"}},
            {"annotations": {"theirs": "changed"}},
            {"annotations": None},
            {"annotations": {keys.READY_TO_MOVE: "true"}},
            {"finalizers": ["example.com/x"]},
            {"ownerReferences": [OWNER]},
        )
    ),
    ("Node", {"spec": {"unschedulable": True}}),
    ("Node", {"spec": {"taints": None}}),
    ("Node", {"spec": {"taints": [THEIRS | {"value": "changed"}]}}),
    ("Node", {"spec": {"taints": [THEIRS, THEIRS | {"key": "new"}]}}),
    ("Node", {"spec": {"taints": [THEIRS, OURS | {"effect": "NoExecute"}]}}),
    ("Pod", metadata(annotations={keys.MOVE: "allow"})),
    ("Pod", {"spec": {"activeDeadlineSeconds": 1}}),
    ("Pod", [{"op": "replace", "path": "/spec/containers/0/image", "value": "other"}]),
    ("Pod", [{"op": "replace", "path": "/spec/tolerations/0/tolerationSeconds", "value": 1}]),
    ("Pod", toleration(operator="Exists")),
    ("Pod", toleration(**THEIRS)),
]


@pytest.fixture
def account(cluster):
    """The shipped account's client, with a node and a pending pod that are both called x."""
    marks = {"labels": {"theirs": "x"}, "annotations": {"theirs": "x", keys.READY_TO_MOVE: "false"}}
    cluster.create(objects.node("x", taints=[THEIRS], **marks), objects.pod("x", **marks))
    client = cluster.plane.client(yaml.safe_load(cluster.kubeconfig.read_text())["users"][0]["user"]["token"])
    wait_for(lambda: is_guarded(client.post, "Pod", "x", "eviction", eviction(0), dryRun="All"))
    return client


def eviction(grace):
    options = {"gracePeriodSeconds": grace}
    return {"apiVersion": "policy/v1", "kind": "Eviction", **metadata(name="x"), "deleteOptions": options}


def is_guarded(write, *arguments, **query):
    try:
        write(*arguments, **query)
    except ApiError as error:
        if "denied request: gpu-defrag may" not in str(error):
            raise
        return True
    return False


def test_the_account_writes_our_keys_and_no_others(cluster, account):
    assert [each for each in REFUSED if not is_guarded(account.patch, each[0], "x", each[1])] == []
    for kind, change in ALLOWED:
        account.patch(kind, "x", change)
    cluster.api.patch("Node", "x", {"spec": {"unschedulable": True}})  # Others are not confined.


def test_a_binding_cannot_mark_the_pod(account):
    def binding(**marks):
        return {**metadata(name="x", **marks), "target": {"kind": "Node", "name": "x"}}

    assert is_guarded(account.post, "Pod", "x", "binding", binding(annotations={"new": "x"}))
    assert is_guarded(account.post, "Pod", "x", "binding", binding(labels={"new": "x"}))
    assert not is_guarded(account.post, "Pod", "x", "binding", binding())


def test_the_account_has_no_other_way_in(account):
    for attempt in (
        lambda: account.delete("Pod", "x"),
        lambda: account.delete("Node", "x"),
        lambda: account.create(objects.pod("y")),
        lambda: account.patch("Node", "x", {}, subresource="status"),
        lambda: account.list("Secret"),
        lambda: account.delete("ValidatingAdmissionPolicyBinding", "gpu-defrag-guard"),
    ):
        with pytest.raises(ApiError, match=r"^403"):
            attempt()


def test_a_migration_passes(cluster, account):
    cluster.api.delete("Pod", "x", gracePeriodSeconds=0)
    cluster.api.delete("Node", "x")
    scenarios.simple(cluster, tolerations=[{"operator": "Exists"}])

    outcomes.plan_and_run(cluster)
