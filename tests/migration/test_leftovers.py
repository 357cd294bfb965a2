import pytest

from defrag import keys
from defrag.migration.leftovers import leftovers
from tests import kueue_objects as kueue
from tests import objects, offline
from tests.disruption.jobs import indexed, pytorch
from tests.offline import changed

OURS = {"labels": {keys.SUSPENDED_BY: "a-plan-that-has-ended"}}
DELETED = {"deletionTimestamp": offline.ago(seconds=1)}
SUSPENDED = {"runPolicy": {"suspend": True}}


def resumed(*items):
    return [each.target.ref.kind for each in leftovers(offline.snapshot(items), ())]


@pytest.mark.parametrize(
    ("job_change", "pod_change", "expected"),
    [
        pytest.param({}, {"metadata": DELETED}, [], id="a-pod-is-stopping"),
        pytest.param({}, {"metadata": DELETED, "status": {"phase": "Failed"}}, [], id="it-has-stopped"),
        pytest.param({}, {}, [], id="the-operator-has-yet-to-delete-it"),
        pytest.param({}, {"metadata": {"ownerReferences": []}}, ["PyTorchJob"], id="it-has-no-pod"),
        pytest.param({"spec": {"runPolicy": {}}}, {}, ["PyTorchJob"], id="its-owner-has-resumed-it"),
        pytest.param(
            {"status": {"conditions": [{"type": "Failed", "status": "True"}]}},
            {},
            ["PyTorchJob"],
            id="it-has-ended-and-keeps-its-pods",
        ),
    ],
)
def test_a_kubeflow_job_is_resumed_only_if_no_old_pod_could_end_it(job_change, pod_change, expected):
    job, pod = pytorch(["n1"])
    job = changed(job, metadata=OURS, spec=SUSPENDED)

    assert resumed(changed(job, **job_change), changed(pod, **pod_change)) == expected


@pytest.mark.parametrize(
    ("items", "expected"), [(pytorch(["n1"]), []), (indexed("old", ["n1"], 2), ["Workload"])]
)
@pytest.mark.parametrize("metadata", [DELETED, {}], ids=["stopping", "yet-to-be-deleted"])
def test_a_workload_waits_for_old_pods_only_if_its_job_is_kubeflows(items, expected, metadata):
    job, pod = items
    workload = kueue.workload(objects.job("any"), {}, active=False)
    workload = changed(workload, metadata=OURS | {"ownerReferences": [objects.reference(job)]})

    assert resumed(workload, changed(pod, metadata=metadata)) == expected
