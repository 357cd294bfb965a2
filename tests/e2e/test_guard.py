"""What the API server lets the shipped account write. Every other test runs under the guard too."""

import pytest

from defrag import keys
from defrag.disruption.methods.surge import CHEAPEST, DELETION_COST
from defrag.migration.reservation import AUTOSCALER_MARKS
from defrag.workloads.batch import TRACKING
from tests import kueue_objects as kueue
from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.crds import crd
from tests.plane import volcano
from tests.plane.client import ApiError
from tests.plane.waiting import wait_for
from tests.workloads import frameworks

THEIRS = {"key": "theirs", "effect": "NoSchedule"}
OURS = {"key": keys.TAINT, "value": "x", "effect": "NoSchedule"}
HINTS = [{"key": key, "effect": "PreferNoSchedule"} for key in keys.HINTS]


def metadata(**fields):
    return {"metadata": fields}


def toleration(**fields):
    return [{"op": "add", "path": "/spec/tolerations/-", "value": fields}]


ALLOWED = [
    ("Node", {"spec": {"taints": [THEIRS, OURS]}}),
    ("Node", {"spec": {"taints": [THEIRS, OURS, *HINTS]}}),
    ("Node", metadata(annotations=dict.fromkeys((keys.RESERVATION, *AUTOSCALER_MARKS), "true"))),
    ("Node", {"spec": {"taints": [THEIRS]}}),
    ("Node", metadata(annotations=dict.fromkeys((keys.RESERVATION, *AUTOSCALER_MARKS)))),
    ("Node", metadata(labels={keys.RETRY: "1"})),
    ("Node", metadata(labels={keys.RETRY: None})),
    ("Pod", toleration(**OURS)),
    ("Pod", metadata(annotations={keys.EVICT_AFTER: "x", keys.NOTICE_FROM: "x"})),
    ("Pod", metadata(annotations=dict.fromkeys((keys.EVICT_AFTER, keys.NOTICE_FROM, keys.READY_TO_MOVE)))),
    ("Pod", metadata(annotations={DELETION_COST: CHEAPEST})),
    ("Pod", metadata(annotations={DELETION_COST: None})),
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
    *(
        ("Node", {"spec": {"taints": [THEIRS, HINTS[0] | change]}})
        for change in (
            *({"effect": "NoSchedule"}, {"effect": "NoExecute"}, {"value": "x"}),
            *({"key": keys.HINTS[0] + "00"}, {"key": keys.TAINT}, {"key": "new"}),
        )
    ),
    ("Node", {"spec": {"taints": HINTS}}),
    ("Pod", toleration(**HINTS[0])),
    ("Pod", metadata(annotations={keys.MOVE: "allow"})),
    ("Pod", metadata(annotations={DELETION_COST: "5"})),
    ("Pod", metadata(finalizers=[TRACKING])),
    ("Pod", metadata(labels={keys.UNTRACKED_BY: "x"})),
    ("Node", metadata(labels={keys.UNTRACKED_BY: "x"})),
    ("Pod", metadata(labels={keys.RETRY: "1"})),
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
    client = cluster.plane.client(cluster.token_of("defrag", keys.NAMESPACE))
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


def test_a_pod_passes_only_from_its_replica_set_to_its_deployment_and_back(cluster, account):
    [deployment] = cluster.create(objects.deployment("web", 16))
    pod = cluster.wait_until_refused("web")[0]["metadata"]
    [own], above = pod["ownerReferences"], objects.reference(deployment)
    kept, stranger = own | {"controller": False}, own | {"uid": "x"}

    def change(*owners, by="plan", origin=f"{own['name']} {own['uid']}"):
        marks = {"labels": {keys.DETACHED_BY: by}, "annotations": {keys.DETACHED_FROM: origin}}
        return "Pod", pod["name"], metadata(ownerReferences=list(owners), **marks)

    for refused in (
        *(change(), change(own), change(above), change(kept), change(kept, above, OWNER)),
        *(change(kept, above | {"name": "other"}), change(kept, above | {"kind": "DaemonSet"})),
        *(change(kept, above, by=None), change(kept, above, origin="web-x x")),
        change(stranger | {"controller": False}, above, origin=f"{own['name']} x"),
    ):
        assert is_guarded(account.patch, *refused), refused
    account.patch(*change(kept, above))
    for refused in (
        *(change(own), change(kept, above, origin="web-x x"), change(kept, above, by=None, origin=None)),
        *(change(by=None, origin=None), change(stranger, by=None, origin=None)),
    ):
        assert is_guarded(account.patch, *refused), refused
    account.patch(*change(own, by=None, origin=None))


def test_a_jobs_pod_loses_its_finalizer_only_in_exchange_for_our_label(cluster, account):
    cluster.create(objects.job("tune", 16))
    name = cluster.wait_until_refused("tune")[0]["metadata"]["name"]

    assert is_guarded(account.patch, "Pod", name, metadata(finalizers=[]))
    account.patch("Pod", name, metadata(finalizers=[], labels={keys.UNTRACKED_BY: "x"}))
    assert is_guarded(account.patch, "Pod", name, metadata(labels={keys.UNTRACKED_BY: None}))
    account.patch("Pod", name, metadata(finalizers=[TRACKING], labels={keys.UNTRACKED_BY: None}))


def put(path, value):
    return [{"op": "add", "path": path, "value": value}]


def jobs():
    """Each with the paths of a pod template, and of the numbers and switches that are ours to change."""
    role, group = frameworks.role(2, 1), "/workerGroupSpecs/99"
    groups = (frameworks.worker_group(f"g{index}", 2, 1) for index in range(100))  # Within CEL's budget.
    job = objects.job("x", pods=2, indexed=True, job_spec={"suspend": True})
    worker = "/pytorchReplicaSpecs/Worker"
    return [
        (job, "/template", {"/parallelism": 1, "/suspend": False}),
        (kueue.workload(job, {}), "/podSets/0/template", {"/active": False}),
        (volcano.job("x", 1, 2), "/tasks/0/template", {"/tasks/0/replicas": 1}),
        (
            frameworks.jobset(frameworks.replicated_job("x", 1)),
            "/replicatedJobs/0/template/spec/template",
            {"/suspend": True},
        ),
        (
            frameworks.training_job({"Worker": role}, elasticPolicy={"minReplicas": 1}),
            f"{worker}/template",
            {f"{worker}/replicas": 1, "/elasticPolicy/maxReplicas": 1, "/runPolicy": {"suspend": True}},
        ),
        (
            frameworks.ray_cluster(*groups),
            f"{group}/template",
            {
                f"{group}/maxReplicas": 1,
                f"{group}/scaleStrategy": {"workersToDelete": ["x"]},
                "/suspend": True,
            },
        ),
    ]


ANY_JOB_REFUSED = [
    metadata(labels={"new": "x"}),
    metadata(annotations={keys.ELASTIC: "true"}),
    metadata(finalizers=["example.com/x"]),
    metadata(ownerReferences=[OWNER]),
    {"spec": {"ttlSecondsAfterFinished": 0}},
]
EXTRA = {"name": "new", "groupName": "new", **frameworks.role(1, 1)}
ALSO_REFUSED = {
    "kubeflow.org/v1/PyTorchJob": [
        put("/spec/pytorchReplicaSpecs/Master", EXTRA),
        put("/spec/runPolicy", {"backoffLimit": 0}),
        {"spec": {"elasticPolicy": None}},
        {"spec": {"pytorchReplicaSpecs": None}},
    ],
    "ray.io/v1/RayCluster": [
        put("/spec/workerGroupSpecs/-", EXTRA),
        put("/spec/workerGroupSpecs/-", EXTRA | {"groupName": "g0"}),
        put("/spec/workerGroupSpecs/0/minReplicas", 0),
        [{"op": "remove", "path": "/spec/workerGroupSpecs/0"}],
    ],
    f"{volcano.BATCH}/Job": [put("/spec/tasks/-", EXTRA), put("/spec/minAvailable", 1), put("/status", {})],
}


def test_the_account_changes_a_jobs_size_and_suspension_and_nothing_else(cluster, account):
    for job, template, allowed in jobs():
        kind, name = f"{job['apiVersion']}/{job['kind']}", job["metadata"]["name"]
        job["metadata"].pop("ownerReferences", None)
        # The API server itself keeps a batch Job's containers as they are.
        field = "nodeSelector" if kind == "batch/v1/Job" else "containers/0/resources"
        if kind != "batch/v1/Job":
            cluster.create(crd(job["apiVersion"], job["kind"], f"{job['kind'].lower()}s"))
        cluster.create(job)
        refused = [put(f"/spec{template}/spec/{field}", {"new": "x"}), *ALSO_REFUSED.get(kind, ())]

        assert [c for c in refused + ANY_JOB_REFUSED if not is_guarded(account.patch, kind, name, c)] == []
        for path, value in allowed.items():
            account.patch(kind, name, put(f"/spec{path}", value))
        for value in ("x", None):
            labels = {keys.SHRUNK: value, keys.SUSPENDED_BY: value}
            account.patch(kind, name, metadata(labels=labels, annotations={keys.SHRUNK: value}))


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
