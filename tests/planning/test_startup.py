"""How long a replacement is given to become Ready."""

import pytest

from defrag.disruption.startup import startup_seconds
from defrag.kube.pods import Pod
from defrag.workloads.batch import Job
from tests import objects, offline
from tests.offline import ago, changed

IGNORES = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
SIDECAR = {
    "name": "proxy",
    "restartPolicy": "Always",
    "startupProbe": {"periodSeconds": 1, "failureThreshold": 9},
}


def seconds(owner, **status):
    [pod] = offline.snapshot([changed(objects.pod_of(owner, "p-0", "n1"), status=status)]).all(Pod)
    return startup_seconds(pod, pod)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0),
        ({"probes": {"readinessProbe": {}}}, 1800),
        ({"probes": {"startupProbe": {"initialDelaySeconds": 15, "failureThreshold": 60}}}, 615),
        ({"probes": {"readinessProbe": {"initialDelaySeconds": 600}, "livenessProbe": {}}}, 630),
        ({"probes": {"startupProbe": {}, "readinessProbe": {}}, "initContainers": [SIDECAR]}, 69),
        ({"probes": {"startupProbe": {"periodSeconds": 2**31 - 1, "failureThreshold": 2**31 - 1}}}, 86400),
    ],
)
def test_the_probes_say_how_long(options, expected):
    assert seconds(objects.replica_set("p", **options)) == expected


@pytest.mark.parametrize(("minutes", "expected"), [(12, 720), (600, 0)])
def test_or_the_time_that_the_victim_took_unless_it_has_recovered_since(minutes, expected):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": ago(days=1, minutes=-minutes)}

    assert seconds(objects.replica_set("p"), startTime=ago(days=1), conditions=[ready]) == expected


@pytest.mark.parametrize(
    ("spec", "failed", "expected"), [({}, 4, 160), ({"podFailurePolicy": IGNORES}, 0, 600)]
)
def test_a_job_may_back_off_first(spec, failed, expected):
    [job] = offline.snapshot([changed(objects.job("p", job_spec=spec), status={"failed": failed})]).all(Job)

    assert job.back_off_seconds() == expected
