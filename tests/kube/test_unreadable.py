import json
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from defrag.kube.codec import decode
from defrag.kube.live import list_all
from defrag.kube.pods import Pod
from defrag.kube.unreadable import Unreadable, decode_object
from defrag.metrics.unreadable import unreadable_gauge
from defrag.migration.record import MigrationPlan
from tests import kueue_objects, objects, offline
from tests.export.checks import plans, reopened
from tests.objects import NAMESPACE, resource
from tests.offline import SIMPLE, ago, changed, codes, plan, waiting_job, why_it_stays

CLUSTER = objects.fragmented({**SIMPLE, "n4": [4, 2, 1]})
YEAR_0 = "0000-01-01T00:00:00Z"


def broken(item):
    return changed(item, metadata={"creationTimestamp": YEAR_0})


def breaking(items, kind):
    return [broken(each) if each["kind"] == kind else each for each in items]


ODD_PODS = {
    "9E CPUs": objects.pod("odd", 0, "n1", cpu="9E"),
    "too much memory": objects.pod("odd", 0, "n1", memory="17179869184G"),
    "absurd only in sum": objects.pod("odd", 0, "n1", memory="1Pi", overhead={"memory": "1Pi"}),
    "year 0": broken(objects.pod("odd", 0, "n1")),
    "year 9999": changed(objects.pod("odd", 0, "n1"), status={"startTime": "9999-12-31T23:59:59-23:00"}),
    "wrong type": objects.pod("odd", 0, "n1", tolerations=7),
    "no containers": objects.pod("odd", 0, "n1", containers=[]),
}


@pytest.mark.parametrize("fault", ODD_PODS)
def test_an_odd_pod_closes_only_its_node(defrag, save, fault):
    result = defrag("plan", "-f", save([*CLUSTER, *waiting_job(4), ODD_PODS[fault]]), "-o", "json")

    [entry] = result.json["plans"]
    assert entry["verdict"] == "planned"
    assert "n1" not in {move[end] for move in entry["moves"] for end in ("from", "to")}
    assert "Pod ml/odd" in entry["reasons"][codes(entry).index("Unreadable")]["message"]


@pytest.mark.parametrize(
    "odd",
    [
        objects.pod("odd", 1, cpu="9E"),
        changed(ODD_PODS["9E CPUs"], status={"phase": "Failed"}),
        resource("v1", "Event", "odd", namespace=NAMESPACE, firstTimestamp=YEAR_0),
        broken(objects.budget("odd", {"app": "other"})),
        changed(objects.budget("odd", {}, namespace="other"), spec={"selector": 7}),
        broken(objects.service("other")),
    ],
)
def test_an_odd_object_that_touches_nothing_changes_nothing(odd):
    assert plan([*CLUSTER, *waiting_job(4), odd]) == plan([*CLUSTER, *waiting_job(4)])


def test_an_odd_node_is_left_out_and_named():
    entry = plan([*CLUSTER, *waiting_job(4), objects.node("huge", cpu="9E")])

    assert (entry["verdict"], codes(entry)[-1]) == ("planned", "Unreadable")


@pytest.mark.parametrize(
    ("nodes", "code"), [([broken(objects.node("n1"))], "Unreadable"), ([], "NodeGone")], ids=["odd", "absent"]
)
def test_a_pod_on_a_node_that_we_cannot_see_stays(nodes, code):
    assert why_it_stays([*nodes, *objects.running("web", "n1")], "web") == code


def test_an_absurd_attach_limit_closes_its_node():
    drivers = [{"name": "disk", "allocatable": {"count": 10**30}}]
    items = [*CLUSTER, resource("storage.k8s.io/v1", "CSINode", "n1", spec={"drivers": drivers})]

    assert list(offline.context(items).fit.left_out) == ["n1"]


def test_room_that_is_promised_on_an_odd_node_is_ignored():
    status = {"phase": "Available", "nodeName": "odd", "allocatable": {objects.GPU: "1"}}
    spec = {"template": objects.template(), "owners": [{}]}
    held = resource("scheduling.koordinator.sh/v1alpha1", "Reservation", "held", spec=spec, status=status)

    assert plan([*CLUSTER, *waiting_job(4), broken(objects.node("odd")), held])["verdict"] == "planned"


WEB = objects.deployment("web")
REPLICAS = objects.replica_set("web", owner=WEB)
NODE, POD = objects.node("n1"), objects.pod_of(REPLICAS, "web-0", "n1")


@pytest.mark.parametrize(
    "others",
    [
        [WEB, objects.replica_set("web", owner=WEB, cpu="9E")],
        [broken(WEB), REPLICAS],
        [WEB, REPLICAS, broken(objects.namespace())],
        [WEB, REPLICAS, broken(objects.budget("odd", {"app": "web"}))],
        [WEB, REPLICAS, changed(objects.budget("odd", {}), spec={"selector": 7})],
        [WEB, REPLICAS, broken(objects.service("web"))],
        [WEB, REPLICAS, objects.service("odd", 7)],
        [WEB, REPLICAS, resource("v1", "ResourceQuota", "odd", namespace=NAMESPACE, spec={"hard": 7})],
    ],
    ids=["template", "top owner", "namespace", "budget", "its selector", "service", "its labels", "quota"],
)
def test_a_pod_that_depends_on_an_odd_object_stays(others):
    assert why_it_stays([NODE, POD, WEB, REPLICAS], "web-0") is None
    assert why_it_stays([NODE, POD, *others], "web-0") == "Unreadable"


def test_an_odd_pod_keeps_the_rest_of_its_job_but_not_its_fellow_replicas():
    job = objects.job("batch", pods=2)
    pods = [objects.pod_of(job, "batch-0", "n1"), broken(objects.pod_of(job, "batch-1", "n2"))]
    items = [NODE, job, *pods, WEB, REPLICAS, POD, broken(objects.pod_of(REPLICAS, "web-1", "n2"))]

    assert (why_it_stays(items, "batch-0"), why_it_stays(items, "web-0")) == ("Unreadable", None)


def test_nothing_is_moved_for_the_pods_of_an_odd_job():
    entry = plan([*CLUSTER, *breaking(waiting_job(4), "Job")])

    assert (entry["verdict"], codes(entry)) == ("skipped", ["Unreadable"])


def queued(**queue_spec):
    job = kueue_objects.job("train", 4)
    workload = kueue_objects.workload(job, kueue_objects.refused(kueue_objects.NO_FIT))
    return [kueue_objects.node("n1"), *kueue_objects.queues(**queue_spec), job, workload]


@pytest.mark.parametrize("kind", ["LocalQueue", "ClusterQueue", "ResourceFlavor", "Topology", "Job"])
def test_nothing_is_moved_for_a_job_behind_an_odd_queue(kind):
    assert codes(plan(breaking(queued(), kind))) == ["Unreadable"]


@pytest.mark.parametrize(("cohort", "is_held"), [("ours", True), ("theirs", False)])
def test_an_odd_queue_holds_only_its_own_cohort(cohort, is_held):
    odd = broken(resource(kueue_objects.V1BETA2, "ClusterQueue", "odd", spec={"cohortName": cohort}))

    assert ("Unreadable" in codes(plan([*queued(cohortName="ours"), odd]))) == is_held


def test_the_nodes_of_an_odd_workload_are_not_tainted():
    job = objects.job("batch")
    workload = broken(kueue_objects.workload(job, kueue_objects.admitted({"n1": 1})))
    items = [NODE, objects.node("n2"), job, objects.pod_of(job, "batch-0", "n1"), workload]

    assert why_it_stays(items, "batch-0") == "Unreadable"
    assert offline.context(items).untaintable() == {"n1"}


@pytest.mark.parametrize(
    "raw", [b"", b"7", b"[" * 9000, b'{"metadata": {"name": "\xff"}}', b'{"metadata": 7}']
)
def test_decoding_an_object_never_raises(raw):
    assert decode_object(raw, Pod).is_a(Pod)


@pytest.mark.parametrize("annotation", ["[" * 9000 + "]" * 9000, "9" * 5000], ids=["deep", "long"])
def test_odd_json_in_an_annotation_is_a_value_error(annotation):
    with pytest.raises(ValueError):
        decode(annotation, tuple[str, ...])


def test_a_list_keeps_an_odd_plan_apart_and_logs_it_once():
    odd = resource("gpu-defrag.dev/v1alpha1", "MigrationPlan", "empty", spec={}, status={"fence": {"n1": []}})
    page = json.dumps({"metadata": {}, "items": [changed(odd, metadata={"resourceVersion": "7"})]})
    api = SimpleNamespace(read=lambda *_: page)

    with capture_logs() as logs:
        list_all(api, MigrationPlan)
        listing = list_all(api, MigrationPlan)

    [found] = listing.unreadable
    assert (listing.items, found.metadata.resource_version, found.nodes) == ([], "7", ("n1",))
    assert [each["object"] for each in logs] == ["MigrationPlan empty"]


def test_odd_objects_of_one_name_are_counted_by_kind():
    gauge = unreadable_gauge(offline.snapshot([broken(WEB), broken(REPLICAS), NODE]))

    assert {each.labels["kind"]: each.value for each in gauge.samples} == {"Deployment": 1, "ReplicaSet": 1}


def test_a_saved_snapshot_keeps_what_was_set_aside(tmp_path):
    snapshot = offline.snapshot([*CLUSTER, *waiting_job(4), ODD_PODS["9E CPUs"]])

    again = reopened(snapshot, tmp_path)

    assert list(again.all(Unreadable)) == list(snapshot.unreadable)
    assert plans(again) == plans(snapshot)


@pytest.mark.parametrize(
    ("about", "due", "verdict"),
    [
        ({"takenAt": ago()}, ago(hours=1), "impossible"),
        ({"takenAt": ago()}, ago(minutes=1), "fits"),
        ({}, ago(hours=1), "fits"),
        ({}, "2023-01-01T00:00:00Z", "impossible"),
    ],
    ids=["overdue", "just due", "undated", "undated and overdue before the newest pod"],
)
def test_a_pod_is_stuck_by_the_time_of_its_snapshot(defrag, save, about, due, verdict):
    leaving = changed(objects.pod("leaving", 8, "n1"), metadata={"deletionTimestamp": due})
    saved = {"apiVersion": "v1", "kind": "List", "metadata": about, "items": [NODE, leaving, *waiting_job(4)]}

    assert defrag("plan", "-f", save(json.dumps(saved)), "-o", "json").json["plans"][0]["verdict"] == verdict
