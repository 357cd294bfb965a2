"""Volcano's gangs, queues and HyperNodes, planned for with no cluster."""

import pytest

from defrag import keys
from defrag.reasons import Reason
from defrag.state.demand import find_demands
from tests import objects, offline
from tests.objects import GPU, NAMESPACE
from tests.offline import changed, codes
from tests.plane import volcano
from tests.plane.volcano import GROUP, SCHEDULING, TASK, hypernode

# Emptying n1 and n3 takes two evictions. Either rack takes three.
LAYOUT = {"n1": [1], "n2": [1, 1], "n3": [1], "n4": [1, 1], "spare": [1, 1, 1, 1]}


def cluster(layout=LAYOUT):
    return [*objects.fragmented(layout), volcano.queue("default")]


def group(name, size, phase="Inqueue", owner=None, **spec):
    body = {"spec": {"minMember": size, **spec}} | ({"status": {"phase": phase}} if phase else {})
    return objects.resource(SCHEDULING, "PodGroup", name, namespace=NAMESPACE, owner=owner, **body)


def member(name, gpus, node=None, *, of="train", role="worker", **options):
    return objects.pod(name, gpus, node, annotations={GROUP: of, TASK: role}, **options)


def gang(phase="Inqueue", **spec):
    return [group("train", 2, phase, **spec), member("a", 8), member("b", 8)]


def running_job(pods=1, **spec):
    job = changed(volcano.job("tune", 1, pods), spec=spec)
    bound = [changed(pod, spec={"nodeName": "n1"}) for pod in volcano.pods_of(job)]
    return [job, volcano.group_of(job), *bound]


def waiting_pods(items):
    [waiting] = find_demands(offline.context(items).state)
    return {pod.name for pod in waiting.pods}


def nodes(entry):
    return {placement["node"] for placement in entry["placements"]}


@pytest.mark.parametrize("phase", ["Inqueue", "Unknown", None])
def test_an_admitted_or_unreported_group_is_planned_for(phase):
    entry = offline.plan([*cluster(), *gang(phase)])
    assert (entry["gang"]["kind"], entry["evictions"], nodes(entry)) == ("PodGroup", 2, {"n1", "n3"})


def test_a_job_names_its_gang_and_needs_only_its_minimum():
    job = changed(volcano.job("train", 8, 3), spec={"minAvailable": 2})
    entry = offline.plan([*cluster(), job, volcano.group_of(job), *volcano.pods_of(job)])
    assert entry["gang"] == {"kind": "Job", "namespace": NAMESPACE, "name": "train"}
    assert len(entry["placements"]) == 2


@pytest.mark.parametrize(
    ("minimums", "needed"),
    [({"master": 1, "worker": 1}, {"master", "w0"}), ({"master": 1, "worker": 2}, {"w0", "w1"})],
    ids=["binding", "ignored-above-the-groups"],
)
def test_role_minimums_choose_the_pods(minimums, needed):
    pods = [member("master", 8, role="master"), member("w0", 1), member("w1", 1)]
    assert waiting_pods([*cluster(), group("train", 2, minTaskMember=minimums), *pods]) == needed


def test_spare_workers_do_not_stand_in_for_an_absent_master():
    entry = offline.plan([*cluster(), *gang(minTaskMember={"master": 1, "worker": 1})])
    assert codes(entry) == ["MissingMembers"]


def test_a_group_merges_with_its_owner_unless_the_owner_has_others():
    owner = objects.job("train", 8, 2, indexed=True)
    first, second = (group(name, 2, "Pending", owner) for name in ("first", "second"))
    assert len(offline.context([owner, first]).state.gangs) == 1
    assert len(offline.context([owner, first, second]).state.gangs) == 3


def replicas(phase, *homes):
    owner = objects.replica_set("serve", 8, len(homes), annotations={GROUP: "podgroup-1"})
    pods = (objects.pod_of(owner, f"serve-{index}", home) for index, home in enumerate(homes))
    return [owner, group("podgroup-1", 1, phase, owner, minResources={GPU: "8"}), *pods]


def test_an_implicit_group_is_no_gang():
    items = [*cluster(), objects.node("n5"), *replicas("Running", "n5", None)]
    entry = offline.plan(items)
    assert (entry["gang"]["kind"], entry["gang"]["name"], entry["evictions"]) == ("Pod", "serve-1", 1)
    assert offline.why_it_stays(items, "serve-0") == "LastReadyReplica"  # And not `GangMember`.


def test_an_implicit_group_is_held_by_its_queue_and_forgotten_without_pods():
    entry = offline.plan([*cluster(), *replicas("Pending", None)])
    assert (entry["gang"]["kind"], codes(entry)) == ("Pod", ["Quota"])
    assert offline.plan_all([*cluster(), *replicas("Pending")]) == []


@pytest.mark.parametrize(
    "items",
    [
        gang("Pending"),
        gang(queue="absent"),
        [*gang(queue="team"), changed(volcano.queue("team"), status={"state": "Closing"})],
        [*gang(queue="team"), volcano.queue("team", 15)],
        [*gang(queue="team"), volcano.queue("team", parent="org"), volcano.queue("org", 15)],
        [group("train", 2, "Pending", minResources={GPU: "16", f"requests.{GPU}": "16"})],
    ],
    ids=["unadmitted", "absent", "closed", "capability", "parent", "podless"],
)
def test_quota_is_not_fragmentation(items):
    entry = offline.plan([*cluster(), *items])
    assert (entry["verdict"], codes(entry)) == ("skipped", ["Quota"])


@pytest.mark.parametrize(("capability", "verdict"), [(16, "skipped"), (17, "planned")])
def test_running_pods_use_up_the_queue(capability, verdict):
    other = [group("other", 1, "Running", queue="team"), member("c", 1, "spare", of="other")]
    items = [*cluster(), *gang(queue="team"), *other, volcano.queue("team", capability)]
    assert offline.plan(items)["verdict"] == verdict


def test_pods_whose_group_is_absent_are_not_planned_for():
    assert codes(offline.plan([*cluster(), member("a", 8)])) == ["BadGang"]


N3 = {"labelMatch": {"matchLabels": {"kubernetes.io/hostname": "n3"}}}
NETWORK = [
    hypernode("r1", 1, "rack", "Node", {"regexMatch": {"pattern": "n[12]"}}),
    hypernode("r2", 1, "rack", "Node", N3, {"exactMatch": {"name": "n4"}}),
    hypernode("b1", 2, "block", "HyperNode", {"exactMatch": {"name": "r1"}}, {"exactMatch": {"name": "r2"}}),
]
RACKS = [{"n1", "n2"}, {"n3", "n4"}]


@pytest.mark.parametrize(
    ("topology", "choices"),
    [
        ({"highestTierAllowed": 1}, RACKS),
        ({"highestTierName": "rack"}, RACKS),
        ({"highestTierName": "block"}, [{"n1", "n3"}]),
        ({"highestTierAllowed": 1, "mode": "soft"}, [{"n1", "n3"}]),
        ({"highestTierName": "unheard-of"}, [set()]),
    ],
)
def test_hard_topology_keeps_the_gang_in_one_hypernode(topology, choices):
    assert nodes(offline.plan([*cluster(), *NETWORK, *gang(networkTopology=topology)])) in choices


def test_above_the_highest_tier_any_node_will_do():
    items = [*cluster(), NETWORK[0], *gang(networkTopology={"highestTierAllowed": 2})]
    assert nodes(offline.plan(items)) == {"n1", "n3"}


def partitioned(size, **policy):
    policy |= {"subGroupSize": 2, "matchLabelKeys": ["part"], "networkTopology": {"highestTierAllowed": 1}}
    pods = [member(name, 8, labels={"part": name[1]}) for name in ("a0", "a1", "b0", "b1")]
    return [*NETWORK, group("train", size, subGroupPolicy=[policy]), *pods]


@pytest.mark.parametrize("items", [partitioned(2), partitioned(1, minSubGroups=1)])
def test_a_sub_group_is_planned_for_whole_and_in_one_hypernode(items):
    assert waiting_pods([*cluster(), *items]) == {"a0", "b0"}
    assert nodes(offline.plan([*cluster(), *items])) in RACKS


def test_each_sub_group_has_a_hypernode_of_its_own():
    entry = offline.plan([*cluster({name: [] for name in ("n1", "n2", "n3", "n4")}), *partitioned(4)])
    home = {placement["pod"][-2:]: placement["node"] for placement in entry["placements"]}
    assert sorted(({home[f"a{part}"], home[f"b{part}"]} for part in "01"), key=min) == RACKS


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        (running_job(), None),
        (running_job(2, minAvailable=1), None),
        (running_job(2), Reason.GANG_MEMBER),
        (running_job(policies=[{"event": "PodEvicted", "action": "AbortJob"}]), Reason.JOB_WOULD_FAIL),
        ([*running_job(), group("next", 1, "Pending")], Reason.QUOTA),
        (
            [*running_job(queue="old"), changed(volcano.queue("old"), status={"state": "Closed"})],
            Reason.QUOTA,
        ),
        (
            [changed(running_job()[0], status={"state": {"phase": "Aborting"}}), *running_job()[1:]],
            Reason.NOT_REPLACED,
        ),
    ],
    ids=["alone", "independent", "gang", "policy", "contested-queue", "closed-queue", "ending"],
)
def test_what_an_eviction_would_do_to_a_job(items, reason):
    assert offline.why_it_stays([*cluster(), *items], "tune-worker-0") == reason


@pytest.mark.parametrize(
    ("second", "verdict"),
    [("all nodes are unavailable: 5 node(s) resource fit failed.", "planned"), ("", "skipped")],
)
def test_a_gang_that_volcano_refused_without_trying_a_node_waits_for_its_share(second, verdict):
    def judged(name, message):
        condition = {"type": "PodScheduled", "status": "False", "message": message}
        return changed(member(name, 8), status={"conditions": [condition]})

    pods = [judged("a", "pod group is not ready, 2 Pending, 2 minAvailable"), judged("b", second)]

    assert offline.plan([*cluster(), group("train", 2), *pods])["verdict"] == verdict


def untried_gang():
    refused = {"type": "PodScheduled", "status": "False", "message": volcano.UNTRIED}
    return [group("train", 2), *(changed(member(name, 8), status={"conditions": [refused]}) for name in "ab")]


def test_another_gangs_plan_is_no_reason_to_evict_for_one_that_volcano_did_not_try():
    reserved = objects.node("n5", annotations={keys.RESERVATION: "{}"})

    assert offline.codes(offline.plan([*cluster(), reserved, *untried_gang()])) == ["Quota"]


def test_volcano_may_try_no_node_only_because_the_cluster_is_full():
    full = [objects.node("n1"), group("other", 1, "Running"), member("c", 4, "n1", of="other")]
    assert [each.hold for each in offline.context([*full, *untried_gang()]).state.gangs] == [None]


def two_queues(wanted, team=None, rest=None):
    """The cluster has 40 GPUs. The gang of `team` wants 24, and a pod of `rest` waits for `wanted`."""
    return [
        *cluster(),
        *(volcano.queue("team", **team or {}), volcano.queue("rest", **rest or {})),
        *(group("train", 3, queue="team"), *(member(name, 8) for name in "abc")),
        *(group("other", 1, queue="rest"), member("d", wanted, of="other")),
    ]


@pytest.mark.parametrize(
    ("items", "held"),
    [
        pytest.param(two_queues(16), False, id="what-the-other-leaves"),
        pytest.param(two_queues(17), True, id="the-other-wants-more"),
        pytest.param(two_queues(40, {"weight": 2}), False, id="weight"),
        pytest.param(two_queues(40, rest={"gpus": 16}), False, id="the-others-capability"),
        pytest.param(two_queues(40, {"guarantee": {"resource": {GPU: 24}}}), False, id="own-guarantee"),
        pytest.param(two_queues(1, rest={"guarantee": {"resource": {GPU: 17}}}), True, id="its-guarantee"),
        pytest.param(two_queues(40, rest={"deserved": {GPU: 20}}), False, id="capacity-lends"),
    ],
)
def test_a_gang_waits_if_its_queues_share_covers_only_some_of_its_pods(items, held):
    [train] = (each for each in offline.context(items).state.gangs if each.ref.name == "train")
    assert (train.hold and train.hold.reason) == (Reason.QUOTA if held else None)


def test_nothing_is_evicted_for_a_gang_over_its_share():
    assert {entry["gang"]["name"]: codes(entry) for entry in offline.plan_all(two_queues(17))}["train"] == [
        "Quota"
    ]


STOPPING = changed(member("e", 2, "n2", of="default-2"), metadata={"deletionTimestamp": objects.LONG_AGO})


def waiting(phase, gpus, queue="default"):
    return group(f"{queue}-{gpus}", 1, phase, queue=queue, minResources={GPU: str(gpus)})


@pytest.mark.parametrize(
    ("others", "stays"),
    [
        # Of the 40 GPUs, 11 are in use, the job asks for 1 again, and Volcano admits up to 48.
        pytest.param([waiting("Inqueue", 36)], False, id="within-the-overcommit"),
        pytest.param([waiting("Inqueue", 37)], True, id="beyond-it"),
        pytest.param([waiting("Running", 30), waiting("Inqueue", 11)], True, id="beyond-the-cluster"),
        pytest.param([volcano.queue("b"), waiting("Pending", 8, "b")], True, id="another-queue-waits"),
        pytest.param([volcano.queue("b", 4), waiting("Pending", 8, "b")], False, id="for-its-own-quota"),
        pytest.param([waiting("Pending", 2), STOPPING], False, id="an-earlier-victim"),
        pytest.param([waiting("Pending", 2), STOPPING, waiting("Inqueue", 35)], True, id="and-its-room"),
        pytest.param(replicas("Pending", None), True, id="a-deployment-waits"),
        pytest.param(replicas("Pending"), False, id="a-deployment-has-gone"),
    ],
)
def test_a_jobs_pod_stays_unless_volcano_would_admit_the_job_again(others, stays):
    reason = offline.why_it_stays([*cluster(), *running_job(), *others], "tune-worker-0")
    assert reason == (Reason.QUOTA if stays else None)


@pytest.mark.parametrize(("capability", "reason"), [(9, None), (8, Reason.QUOTA)])
def test_a_jobs_pod_stays_if_its_queue_has_since_been_made_too_small(capability, reason):
    job, its_group, pod = running_job(queue="team")
    queue = [volcano.queue("team", capability), waiting("Inqueue", 8, "team")]
    items = [*cluster(), job, changed(its_group, status={"phase": "Running"}), pod, *queue]
    assert offline.why_it_stays(items, "tune-worker-0") == reason


@pytest.mark.parametrize(("failed", "reason"), [(0, None), (1, Reason.NOT_REPLACED)])
def test_a_pod_stays_if_the_task_that_it_depends_on_may_have_failed(failed, reason):
    job, *rest = running_job()
    job["spec"]["tasks"][0]["dependsOn"] = {"name": ["prepare"]}
    job["spec"]["tasks"].append({"name": "prepare", "replicas": 1})
    items = [*cluster(), changed(job, status={"failed": failed}), *rest]
    assert offline.why_it_stays(items, "tune-worker-0") == reason
