"""What we predict of a replacement, against the real API server and StatefulSet controller."""

import json

from defrag.disruption.pod_security import refuse_insecure
from defrag.kube.codec import decode
from defrag.kube.pods import Pod
from tests import objects, offline
from tests.plane.client import ApiError
from tests.plane.cluster import is_running
from tests.plane.waiting import wait_for
from tests.planning.security_specs import SPECS, enforcing

VERSIONS = ("v1.7", "v1.18", "v1.21", "v1.22", "v1.28", "v1.33", "latest")


def admits(cluster, pod):
    try:
        cluster.api.request(
            "POST", cluster.api.path("Pod", None, pod["metadata"]["namespace"]), pod, dryRun="All"
        )
    except ApiError as error:
        if "violates PodSecurity" in str(error) or error.status == 422:
            return False
        raise
    return True


def test_we_admit_no_pod_that_pod_security_refuses(cluster):
    policies = [(level, version) for level in ("baseline", "restricted") for version in VERSIONS]
    spaces = cluster.create(*(enforcing(*policy, name=f"policy-{i}") for i, policy in enumerate(policies)))
    answers = {}
    for policy, space in zip(policies, (each["metadata"] for each in spaces), strict=True):
        wait_for(lambda name=space["name"]: cluster.api.exists("ServiceAccount", "default", name))
        for name, options in SPECS.items():
            pod = objects.pod("p", namespace=space["name"], **options)
            ours = not refuse_insecure(decode(json.dumps(pod), Pod), space["labels"])
            answers[name, *policy] = (ours, admits(cluster, pod))

    assert [case for case, answer in answers.items() if answer == (True, False)] == []
    assert {(True, True), (False, False)} <= set(answers.values())


def test_a_stateful_pod_moves_only_if_its_controller_brings_it_back_the_same(cluster):
    workload = objects.stateful_set("db", replicas=2)
    workload["spec"]["updateStrategy"] = {"rollingUpdate": {"partition": 1}}
    cluster.create(objects.node("n1"), workload)
    cluster.wait_until_running("db", 2)

    def settled():
        owner, pods = cluster.api.get("StatefulSet", "db"), cluster.pods("db")
        observed = owner["status"]["observedGeneration"] == owner["metadata"]["generation"]
        return observed and sum(map(is_running, pods)) == 2 and (owner, pods)

    def revision(name):
        return cluster.api.get("Pod", name)["metadata"]["labels"]["controller-revision-hash"]

    def verdict_and_whether_it_returns_the_same(name):
        owner, pods = wait_for(settled)
        items = [objects.node("n1"), owner, *(pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods)]
        verdict, before = offline.why_it_stays(items, name, min_age="0s"), revision(name)
        cluster.evict(name)
        wait_for(settled)
        return verdict, revision(name) == before

    def change(**spec):
        cluster.api.patch("StatefulSet", "db", {"spec": spec})

    assert verdict_and_whether_it_returns_the_same("db-0") == (None, True)

    change(template={"metadata": {"labels": {"version": "2"}}})
    wait_for(lambda: (now := settled()) and any("version" in pod["metadata"]["labels"] for pod in now[1]))
    assert verdict_and_whether_it_returns_the_same("db-1") == (None, True)
    # This one returns the same, but from a template that the spec no longer shows.
    assert verdict_and_whether_it_returns_the_same("db-0") == ("OtherRevision", True)

    change(updateStrategy={"rollingUpdate": {"partition": 2}})
    assert verdict_and_whether_it_returns_the_same("db-1") == ("OtherRevision", False)

    change(updateStrategy={"type": "OnDelete", "rollingUpdate": None})
    assert verdict_and_whether_it_returns_the_same("db-0") == ("OtherRevision", False)
    assert verdict_and_whether_it_returns_the_same("db-0") == (None, True)
