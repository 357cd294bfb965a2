import pytest

from tests.objects import node, pod, resource, running
from tests.offline import codes, plan, plan_all, why_it_stays

NODES = [node(f"n{index}", labels={"rack": rack}) for index, rack in enumerate("abbc")]
MEMBER = {"schedulingGroup": {"podGroupName": "g"}}
PAIR = {"gang": {"minCount": 2}}
PODS = [pod(name, 8, **MEMBER) for name in "abc"]
WORKLOAD = resource(
    "scheduling.k8s.io/v1alpha1",
    "Workload",
    "w",
    namespace="ml",
    spec={"podGroups": [{"name": "g", "policy": PAIR}]},
)


def group(version="v1beta1", policy=PAIR, **spec):
    spec["schedulingPolicy"] = policy
    return resource(f"scheduling.k8s.io/{version}", "PodGroup", "g", namespace="ml", spec=spec)


def of_workload(name, part="g", replica=""):
    return pod(name, 8, workloadRef={"name": "w", "podGroup": part, "podGroupReplicaKey": replica})


def test_each_replica_of_a_workloads_group_is_a_gang():
    entries = plan_all([*NODES, WORKLOAD, *(of_workload(f"{n}{r}", replica=r) for n in "ab" for r in "01")])

    assert [(e["gang"]["name"], len(e["placements"])) for e in entries] == [("w.g.0", 2), ("w.g.1", 2)]


def test_a_pod_group_gets_its_minimum_in_one_domain():
    entry = plan([*NODES, group(schedulingConstraints={"topology": [{"key": "rack"}]}), *PODS])

    assert sorted(each["node"] for each in entry["placements"]) == ["n1", "n2"]


@pytest.mark.parametrize(
    ("items", "code"),
    [
        (PODS, "BadGang"),
        ([of_workload("a")], "BadGang"),
        ([WORKLOAD, of_workload("a", "other")], "BadGang"),
        ([group(parentCompositePodGroupName="all"), *PODS], "UnmodelledRule"),
    ],
)
def test_a_gang_that_we_cannot_size_is_held(items, code):
    assert codes(plan([*NODES, *items])) == [code]


@pytest.mark.parametrize(
    ("version", "policy", "mode", "reason"),
    [
        ("v1alpha2", {"basic": {}}, "Pod", None),
        ("v1alpha2", {"gang": {"minCount": 1}}, "PodGroup", "GangMember"),
        ("v1beta1", {"basic": {}}, {"single": {}}, None),
        ("v1beta1", {"gang": {"minCount": 1}}, {"all": {}}, "GangMember"),
        ("v1beta1", PAIR, {"single": {}}, "GangMember"),
    ],
)
def test_who_stays(version, policy, mode, reason):
    items = [*NODES, group(version, policy, disruptionMode=mode), *running("a", "n1", **MEMBER)]

    assert why_it_stays(items, "a") == reason
