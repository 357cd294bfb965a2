"""A pod moves, or a gang restarts, only if Kueue would admit it again as it is now."""

import pytest

from defrag.workloads.kueue import readmission
from defrag.workloads.kueue.objects import Workload
from tests import kueue_objects as kueue
from tests.kueue_objects import NO_QUOTA, V1BETA2, admitted, node, refused, workload
from tests.objects import GPU, NAMESPACE, job, pod_of, resource, running
from tests.offline import changed, plan, snapshot, waiting_job, why_it_stays

PINNED = {"gpu-defrag.dev/move": "never"}
AVOID_BORROWING = {"whenCanBorrow": "TryNextFlavor"}


def groups(quotas):
    """`quotas` has each flavor's nominal quota of GPUs, or all the fields of that quota."""
    fields = {
        name: each if isinstance(each, dict) else {"nominalQuota": each} for name, each in quotas.items()
    }
    flavors = [{"name": name, "resources": [{"name": GPU, **each}]} for name, each in fields.items()]
    return [{"coveredResources": [GPU], "flavors": flavors}]


def queue(quotas, used=None, name="research", **spec):
    uses = [{"name": k, "resources": [{"name": GPU, "total": n}]} for k, n in (used or {"h100": 4}).items()]
    spec = {"namespaceSelector": {}, "resourceGroups": groups(quotas), **spec}
    return resource(V1BETA2, "ClusterQueue", name, spec=spec, status={"flavorsReservation": uses})


def sharing(quotas, used=None, name="research", **spec):
    return queue(quotas, used, name, **{"cohortName": "lab", **spec})


def lender(quota, used=0, **spec):
    return sharing({"h100": quota}, {"h100": used}, "lender", **spec)


def cohort(name, quota=0, **spec):
    return resource(V1BETA2, "Cohort", name, spec={"resourceGroups": groups({"h100": quota}), **spec})


def local(**spec):
    return resource(
        V1BETA2, "LocalQueue", "main", namespace=NAMESPACE, spec={"clusterQueue": "research", **spec}
    )


def flavor(name, pool, **spec):
    return resource(V1BETA2, "ResourceFlavor", name, spec={"nodeLabels": {"pool": pool}, **spec})


def checks(*flavors):
    return {"admissionChecksStrategy": {"admissionChecks": [{"name": "budget", "onFlavors": list(flavors)}]}}


def cluster(*changes):
    """The queue would admit four GPUs again. These objects are added, or replace their namesakes."""
    usual = [node("n1"), flavor("h100", "gpu"), flavor("a100", "old"), queue({"h100": 4}), local()]
    return list({(each["kind"], each["metadata"]["name"]): each for each in (*usual, *changes)}.values())


def by_quota_alone(name="h100"):
    status = admitted({"n1": 1})
    status["admission"]["podSetAssignments"] = [{"name": "main", "flavors": {GPU: name}}]
    return status


def replica(name="web", gpus=4, status=None, **spec):
    owner, pod = running(name, "n1", gpus, labels=kueue.QUEUE, **spec)
    return [owner, pod, workload(pod, status or by_quota_alone())]


def waits_in(name):
    other = resource(V1BETA2, "LocalQueue", name, namespace=NAMESPACE, spec={"clusterQueue": name})
    return [other, workload(job("waits"), refused(NO_QUOTA), queueName=name)]


BOTH = {"a100": 4, "h100": 4}
INACTIVE = {"conditions": [{"type": "Active", "status": "False"}]}
FORBIDDING = [{"key": "old", "effect": "NoSchedule"}]
CASES = {
    "quota exactly used": ([], None),
    "check on the queue": ([queue({"h100": 4}, **checks())], "QueuePlaced"),
    "check in v1beta1": ([queue({"h100": 4}, admissionChecks=["budget"])], "QueuePlaced"),
    "check on its flavor": ([queue({"h100": 4}, **checks("h100"))], "QueuePlaced"),
    "check on another flavor": ([queue({"h100": 4, "a100": 4}, **checks("a100"))], None),
    "local queue held": ([local(stopPolicy="Hold")], "Quota"),
    "local queue leads elsewhere": ([local(clusterQueue="other")], "Quota"),
    "cluster queue held": ([queue({"h100": 4}, stopPolicy="Hold")], "Quota"),
    "cluster queue inactive": ([changed(queue({"h100": 4}), status=INACTIVE)], "Quota"),
    "namespace shut out": ([queue({"h100": 4}, namespaceSelector={"matchLabels": {"a": "b"}})], "Quota"),
    "quota lowered": ([queue({"h100": 6}, {"h100": 8})], "Quota"),
    "quota lowered and status behind": ([queue({"h100": 2}, {"h100": 0})], "Quota"),
    "borrows": ([sharing({"h100": 0}), lender(8, used=4)], None),
    "lender has less now": ([sharing({"h100": 0}), lender(7, used=4)], "Quota"),
    "lending limit": ([sharing({"h100": 0}), lender({"nominalQuota": 8, "lendingLimit": 2})], "Quota"),
    "borrowing limit": ([sharing({"h100": {"nominalQuota": 0, "borrowingLimit": 2}}), lender(8)], "Quota"),
    "own quota is lent out": ([sharing({"h100": 4}), lender(0, used=2)], "Quota"),
    "own quota is not for lending": (
        [sharing({"h100": {"nominalQuota": 4, "lendingLimit": 0}}), lender(0, used=2)],
        None,
    ),
    "cohort has quota": ([sharing({"h100": 0}), cohort("lab", 4)], None),
    "parent cohort lends": (
        [sharing({"h100": 0}), cohort("lab", parentName="all"), lender(4, cohortName="all")],
        None,
    ),
    "cohorts in a cycle": ([sharing({"h100": 4}), cohort("lab", parentName="lab")], "Quota"),
    "a cousin waits for quota": (
        [
            sharing({"h100": 4}),
            cohort("lab", parentName="all"),
            lender(0, cohortName="all"),
            *waits_in("lender"),
        ],
        "Quota",
    ),
    "flavor withdrawn": ([queue({"a100": 0})], "Quota"),
    "flavor tainted since": ([flavor("h100", "gpu", nodeTaints=FORBIDDING)], "Quota"),
    "earlier flavor has quota": ([queue(BOTH)], "QueuePlaced"),
    "earlier flavor is used up": ([queue(BOTH, BOTH)], None),
    "earlier flavor is tainted": ([queue(BOTH), flavor("a100", "old", nodeTaints=FORBIDDING)], None),
    "earlier flavor is for topology": ([queue(BOTH), flavor("a100", "old", topologyName="fabric")], None),
    "earlier flavor by preempting": (
        [queue(BOTH, BOTH, flavorFungibility={"whenCanPreempt": "MayStopSearch"})],
        "QueuePlaced",
    ),
    "earlier flavor would borrow": (
        [sharing({"a100": 0, "h100": 4}, flavorFungibility=AVOID_BORROWING), sharing(BOTH, name="lender")],
        None,
    ),
    "later flavor": ([sharing({"h100": 0, "a100": 4}), lender(4)], None),
    "later flavor spares borrowing": (
        [sharing({"h100": 0, "a100": 4}, flavorFungibility=AVOID_BORROWING), lender(4)],
        "QueuePlaced",
    ),
}
cases = pytest.mark.parametrize(("changes", "reason"), CASES.values(), ids=CASES)


@cases
def test_a_replica_moves_only_if_it_would_be_admitted_again(changes, reason):
    assert why_it_stays([*cluster(*changes), *replica()], "web") == reason


@cases
def test_a_gang_restarts_only_if_it_would_be_admitted_again(changes, reason):
    seen = snapshot([*cluster(*changes), workload(job("old", 2, 2), by_quota_alone())])

    assert getattr(readmission(seen.get(Workload, "job-old", NAMESPACE), seen), "reason", None) == reason


def test_a_replica_that_passed_a_check_stays():
    status = by_quota_alone() | {"admissionChecks": [{"name": "budget", "state": "Ready"}]}

    assert why_it_stays([*cluster(), *replica(status=status)], "web") == "QueuePlaced"


def test_a_replica_whose_local_queue_is_gone_stays():
    items = [each for each in cluster() if each["kind"] != "LocalQueue"]

    assert why_it_stays([*items, *replica()], "web") == "Quota"


def test_an_earlier_flavor_that_the_pods_affinity_rules_out_is_no_risk():
    terms = [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}]}]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }

    assert why_it_stays([*cluster(queue(BOTH)), *replica(affinity=affinity)], "web") is None


@pytest.mark.parametrize(("quotas", "waves"), [({"h100": 4}, [1, 1]), ({"h100": 4, "a100": 4}, [1, 2])])
def test_replicas_that_could_take_each_others_flavor_move_one_at_a_time(quotas, waves):
    home = [node("n2"), *running("pinned", "n2", 4, annotations=PINNED)]

    entry = plan([*cluster(queue(quotas)), *home, *replica("a", 2), *replica("b", 2), *waiting_job(8)])

    assert sorted(move["wave"] for move in entry["moves"]) == waves


@pytest.mark.parametrize("labels", [kueue.QUEUE, {f"{kueue.GROUP}/managed": "true"}])
def test_a_replica_whose_workload_cannot_be_seen_stays(labels):
    assert why_it_stays([*cluster(), *running("web", "n1", labels=labels)], "web") == "QueuePlaced"


def test_the_pod_of_a_queued_job_moves_only_while_its_workload_can_be_seen():
    owner = changed(job("old"), metadata={"labels": kueue.QUEUE})
    items = [*cluster(), owner, pod_of(owner, "old-0", "n1")]

    assert why_it_stays(items, "old-0") == "QueuePlaced"
    assert why_it_stays([*items, workload(owner, by_quota_alone())], "old-0") is None
