import pytest

from tests import objects
from tests.offline import changed, codes, plan, plan_all, why_it_stays
from tests.workloads.frameworks import racks, repels_others

PREFIX = "leaderworkerset.sigs.k8s.io"
EXCLUSIVE = {f"{PREFIX}/exclusive-topology": "rack"}


def lws(size, gpus, *, restart="RecreateGroupOnPodRestart", annotations=None, **spec):
    group = {"size": size, "restartPolicy": restart, "workerTemplate": objects.template(gpus)}
    options = {"namespace": "ml", "annotations": annotations, "spec": {"leaderWorkerTemplate": group, **spec}}
    return objects.resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "llm", **options)


def group(owner, index, gpus, *nodes, **options):
    """A leader on the first node, a worker on each of the others, and their StatefulSets."""
    made, name = [], f"llm-{index}"
    for worker, node in enumerate(nodes):
        labels = {"name": "llm", "group-index": index, "worker-index": worker, "group-key": name}
        labels = {f"{PREFIX}/{key}": str(value) for key, value in labels.items()}
        parent = made[1] if worker else owner
        replicas = objects.stateful_set(name if worker else "llm", gpus, owner=parent)
        replicas["spec"]["podManagementPolicy"] = "Parallel"
        replicas["spec"] |= {"ordinals": {"start": 1}, "replicas": len(nodes) - 1} if worker else {}
        pod_name = f"{name}-{worker}" if worker else name
        made += [replicas, objects.pod(pod_name, gpus, node, owner=replicas, labels=labels, **options)]
    return made


def test_each_group_is_a_gang():
    owner = lws(2, 4)
    items = [*racks(a=["n1", "n2"]), owner, *group(owner, 0, 4, None, None), *group(owner, 1, 4, None, None)]

    found = [(entry["gang"]["name"], len(entry["placements"])) for entry in plan_all(items)]

    assert found == [("llm-0", 2), ("llm-1", 2)]


def test_workers_that_should_exist_are_missed():
    owner = lws(2, 4)

    assert codes(plan([*racks(a=["n1"]), owner, *group(owner, 0, 4, None)])) == ["MissingMembers"]


def test_workers_that_wait_for_their_leader_are_planned_for_only_with_it():
    owner = lws(2, 8, startupPolicy="LeaderReady")
    cluster = [*objects.fragmented({"n1": [1], "n2": [1], "n3": [3, 3]}), owner]
    assert plan([*cluster, *group(owner, 0, 8, None)])["evictions"] == 2

    replicas, leader = group(owner, 0, 8, "n4")
    starting = changed(leader, status={"conditions": []})
    assert codes(plan([*cluster, objects.node("n4"), replicas, starting])) == ["Gated"]


def test_an_exclusive_group_gets_one_rack_that_no_other_group_uses():
    owner = lws(3, 4, annotations=EXCLUSIVE)
    waiting = group(owner, 0, 4, None, affinity=repels_others(f"{PREFIX}/group-key", "llm-0"))
    nodes = racks(a=["a1", "a2"], b=["b1"], c=["c1", "c2"])

    entry = plan([*nodes, owner, *waiting, *group(owner, 1, 1, "a1", "a1", "a1")])

    assert [placement["node"][0] for placement in entry["placements"]] == ["c"] * 3


@pytest.mark.parametrize(
    ("size", "restart", "pod", "reason"),
    [
        (2, "RecreateGroupOnPodRestart", "llm-0-1", "GangMember"),
        (2, "RecreateGroupAfterStart", "llm-0-1", "GangMember"),
        (2, "None", "llm-0-1", None),
        (2, "None", "llm-0", "GangMember"),
        (1, "RecreateGroupOnPodRestart", "llm-0", None),
    ],
)
def test_a_member_moves_only_if_no_other_goes_with_it(size, restart, pod, reason):
    owner = lws(size, 1, restart=restart)
    items = [*racks(a=["n1"]), *group(owner, 0, 1, *["n1"] * size)]

    assert why_it_stays([*items, owner], pod) == reason
    assert why_it_stays(items, pod) == "OwnerAbsent"


@pytest.mark.parametrize("staged", [{"startupPolicy": "LeaderReady"}, {"annotations": EXCLUSIVE}])
@pytest.mark.parametrize("made", [1, 2])
def test_workers_that_are_late_keep_the_group_waiting_but_start_no_plan(staged, made):
    owner = lws(3, 1, **staged)

    assert codes(plan([*racks(a=["n1"]), owner, *group(owner, 0, 1, *["n1"] * made)])) == ["MissingMembers"]


def serving(size, *groups):
    """Each group has a leader without a GPU on n0, and its workers on the given nodes."""
    owner = lws(size, 2, restart="None", replicas=len(groups))
    items = [objects.node("n0", 0), owner, objects.service("llm", {f"{PREFIX}/name": "llm"})]
    for index, nodes in enumerate(groups):
        replicas, leader, *workers = group(owner, index, 2, "n0", *nodes)
        items += [replicas, changed(leader, spec=objects.pod_spec(0)), *workers]
    return list({item["metadata"]["uid"]: item for item in items}.values())


def test_a_worker_moves_only_while_another_group_is_whole_and_ready():
    def reason(*groups):
        return why_it_stays([*racks(a=["n1"]), *serving(len(groups[0]) + 1, *groups)], "llm-0-1")

    assert reason(["n1", "n1"]) == "LastReadyReplica"
    assert reason(["n1", "n1"], ["n1", None]) == "LastReadyReplica"
    assert reason(["n1", "n1"], ["n1", "n1"]) is None
    assert reason(["n1"], ["n1"]) is None


def test_two_groups_do_not_lose_a_worker_in_the_same_wave():
    items = [objects.node("n1"), objects.node("n2"), *serving(3, ["n1", "n2"], ["n1", "n2"])]

    entry = plan([*items, objects.pod("whole", 8)])

    assert sorted(move["wave"] for move in entry["moves"]) == [1, 2]
