import pytest

from defrag.disruption.eligibility import Eligibility
from defrag.kube.pods import Pod
from tests import objects
from tests.objects import budget, node, pod, pod_of, resource, running
from tests.offline import ago, changed, context, why_it_stays

MOVE = "gpu-defrag.dev/move"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}


def replica(**options):
    return running("p", "n1", **options)


def marked(key, value, **options):
    return replica(annotations={key: value}, **options)


def with_pod(**sections):
    owner, made = replica()
    return [owner, changed(made, **sections)]


def of(owner):
    return [owner, pod_of(owner, "p", "n1")]


def of_job(*, failed=0, rules=(), pods=1, indexed=False, **spec):
    job = objects.job(
        "j", pods=pods, indexed=indexed, job_spec=spec | {"podFailurePolicy": {"rules": list(rules)}}
    )
    return of(changed(job, status={"failed": failed}))


def fail_on(operator, *values):
    return {"action": "FailJob", "onExitCodes": {"operator": operator, "values": list(values)}}


def owned_by(api_version, kind):
    return [pod("p", node="n1", owner=resource(api_version, kind, "owner"))]


def under_deployment(mark):
    deployment = changed(objects.deployment("d"), metadata={"annotations": {MOVE: mark}})
    return [deployment, *replica(owner=deployment)]


def namespace(mark):
    return objects.namespace(annotations={MOVE: mark})


CASES = {
    "of a ReplicaSet": (replica(), None),
    "without GPUs": (replica(gpus=0), None),
    "of a Job": (of_job(), None),
    "of a Job without retries": (of_job(backoffLimit=0), "JobWouldFail"),
    "of a Job that has used its retries": (of_job(backoffLimit=2, failed=2), "JobWouldFail"),
    "of a Job that ignores evictions": (of_job(backoffLimit=0, rules=[IGNORE]), None),
    "of a Job that fails on evictions": (of_job(rules=[IGNORE | {"action": "FailJob"}]), "JobWouldFail"),
    "of a Job that first fails on any error": (of_job(rules=[fail_on("NotIn", 0), IGNORE]), "JobWouldFail"),
    "of a Job that fails on a code of its own": (of_job(rules=[fail_on("In", 42), IGNORE]), None),
    "of an index without retries": (of_job(backoffLimitPerIndex=0), "JobWouldFail"),
    "of a suspended Job": (of_job(suspend=True), "NotReplaced"),
    "of a running gang": (of_job(pods=2, indexed=True), "GangMember"),
    "of a Job that is no gang": (of_job(pods=2), None),
    "with /dev/shm": (replica(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}]), None),
    "with a disk emptyDir": (replica(volumes=SCRATCH), "LocalData"),
    "with a hostPath": (replica(volumes=[{"name": "data", "hostPath": {"path": "/data"}}]), "LocalData"),
    "with scratch data that may go": (marked(MOVE, "allow", volumes=SCRATCH), None),
    "a notebook": (replica(labels={"notebook-name": "mine"}), "Notebook"),
    "a Ray head": (replica(labels={"ray.io/node-type": "head"}), "RayHead"),
    "our own": (replica(labels={"app.kubernetes.io/name": "gpu-defrag"}), "OwnPod"),
    "bare": ([pod("p", node="n1")], "BarePod"),
    "static": (owned_by("v1", "Node"), "StaticPod"),
    "of a DaemonSet": (owned_by("apps/v1", "DaemonSet"), "DaemonSet"),
    "its owner absent": (replica()[1:], "OwnerAbsent"),
    "its owner made anew": ([changed(replica()[0], metadata={"uid": "new"}), replica()[1]], "OwnerAbsent"),
    "of an unknown kind": (owned_by("example.com/v1", "ReplicaSet"), "UnknownOwner"),
    "of higher priority": (replica(priority=1), "HigherPriority"),
    "marked never": (marked(MOVE, "never"), "MarkedNever"),
    "marked never on its Deployment": (under_deployment("never"), "MarkedNever"),
    "in a namespace marked never": ([namespace("never"), *marked(MOVE, "allow")], "MarkedNever"),
    "in a namespace marked allow": ([namespace("allow"), *replica(volumes=SCRATCH)], None),
    "with a mark that we do not know": (marked(MOVE, "Never"), "UnknownMark"),
    "with a cost that is no number": (marked("gpu-defrag.dev/cost", "high"), "UnknownMark"),
    "not safe to evict": (marked("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"), "OptedOut"),
    "safe to evict": (marked("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), None),
    "not to be disrupted": (marked("karpenter.sh/do-not-disrupt", "true"), "OptedOut"),
    "no longer protected from disruption": (marked("karpenter.sh/do-not-disrupt", "30m"), None),
    "not preemptable": (replica(labels={"volcano.sh/preemptable": "no"}), "OptedOut"),
    "under an open budget": ([*replica(), budget("b", {"app": "p"})], None),
    "under a budget at zero": ([*replica(), budget("b", {"app": "p"}, 0)], "BudgetExhausted"),
    "under two budgets": ([*replica(), budget("b", {"app": "p"}), budget("all", {})], "OverlappingBudgets"),
    "beside another namespace's budget": ([*replica(), budget("b", {}, 0, namespace="web")], None),
    "young": (with_pod(status={"startTime": ago(minutes=9)}), "TooYoung"),
    "slow to stop": (replica(terminationGracePeriodSeconds=601), "SlowToStop"),
    "with a disk of its own": (replica(volumes=[{"name": "d", "iscsi": {}}]), "UnmodelledRule"),
    "tolerating all taints": (replica(tolerations=objects.TOLERATE_ALL), None),
    "tolerant, and not ours to bind": (
        replica(tolerations=objects.TOLERATE_ALL, schedulerName="x"),
        "Unsteerable",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_who_may_move(case):
    items, reason = CASES[case]

    assert why_it_stays([node("n1"), *items], "p") == reason


def test_protecting_only_replicas_counts_ready_pods():
    owner, first = replica(replicas=2)
    second = objects.pod_of(owner, "q", "n1")

    assert why_it_stays([node("n1"), *replica()], "p", protect_only_replicas=True) == "OnlyReplica"
    assert why_it_stays([node("n1"), owner, first], "p", protect_only_replicas=True) == "OnlyReplica"
    assert why_it_stays([node("n1"), owner, first, second], "p", protect_only_replicas=True) is None


def test_without_a_fence_a_tolerant_pod_stays():
    items = [node("n1"), *replica(tolerations=objects.TOLERATE_ALL)]

    assert why_it_stays(items, "p", fenced=False) == "Unsteerable"


def test_an_ordered_stateful_set_does_not_replace_a_pod_behind_a_pending_one():
    owner = objects.stateful_set("s", replicas=2)

    assert (
        why_it_stays([node("n1"), owner, pod_of(owner, "s-0"), pod_of(owner, "s-1", "n1")], "s-1")
        == "NotReplaced"
    )


def test_siblings_that_differ_are_judged_apart():
    owner = objects.replica_set("web", replicas=3)
    guarded = changed(pod_of(owner, "b", "n1"), metadata={"labels": {"app": "web", "canary": "yes"}})
    items = [node("n1"), owner, pod_of(owner, "a", "n1"), guarded, pod_of(owner, "c", "n1")]
    seen = context([*items, budget("canary", {"canary": "yes"}, 0)])
    eligibility = Eligibility(seen)

    a, b, c = (eligibility.verdict(pod) for pod in seen.snapshot.all(Pod))

    assert (a.replacement.name, b.reason, c.replacement.name) == ("a", "BudgetExhausted", "c")
