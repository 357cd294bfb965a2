from tests import objects
from tests.objects import node, pod, pod_of
from tests.offline import SIMPLE, changed, plan, plan_all, waiting_job

NODES = [node("n1"), node("n2")]
GROUP = {"scheduling.x-k8s.io/pod-group": "group"}


def summary(entries):
    return [(entry["gang"]["kind"], entry["gang"]["name"], len(entry["placements"])) for entry in entries]


def test_an_indexed_job_is_one_gang():
    assert summary(plan_all([*NODES, *waiting_job(8, pods=2)])) == [("Job", "train", 2)]


def test_the_pods_of_another_job_wait_one_by_one():
    job = objects.job("sweep", 8, pods=2)

    assert summary(plan_all([*NODES, job, pod_of(job, "a"), pod_of(job, "b")])) == [("Job", "sweep", 1)] * 2


def test_a_pod_without_gpus_is_no_gang():
    assert plan_all([*NODES, pod("web", 0)]) == []


def test_a_pod_group_needs_only_its_minimum():
    pods = [pod(name, 8, labels=GROUP) for name in "abc"]

    assert summary(plan_all([*NODES, objects.pod_group("group", 2), *pods])) == [("PodGroup", "group", 2)]


def test_a_pod_group_is_named_for_its_job():
    job = objects.job("train", 8, pods=2, labels=GROUP)
    items = [*NODES, objects.pod_group("group", 2), job, pod_of(job, "a"), pod_of(job, "b")]

    assert summary(plan_all(items)) == [("Job", "train", 2)]


def test_our_label_makes_a_gang_from_the_owner_too():
    marks = {"labels": {"gpu-defrag.dev/gang": "g"}, "annotations": {"gpu-defrag.dev/gang-size": "2"}}
    owner = changed(objects.stateful_set("s", 8, replicas=2), metadata=marks)

    assert summary(plan_all([*NODES, owner, pod_of(owner, "s-0"), pod_of(owner, "s-1")])) == [
        ("Gang", "g", 2)
    ]


def test_only_the_pending_members_of_a_half_started_gang_are_placed():
    job = objects.job("train", 8, pods=2, indexed=True)

    entry = plan([*NODES, job, pod_of(job, "train-0", "n1"), pod_of(job, "train-1")])

    assert entry["placements"] == [{"pod": "ml/train-1", "node": "n2"}]


def test_the_smallest_pods_make_up_the_minimum():
    pods = [pod(name, gpus, labels=GROUP) for name, gpus in {"a": 4, "b": 1, "c": 1}.items()]

    assert plan([*objects.fragmented(SIMPLE), objects.pod_group("group", 2), *pods])["verdict"] == "fits"


def test_nothing_is_proven_when_other_members_might_be_easier_to_place():
    pods = [
        pod("a", 4, labels=GROUP),
        pod("b", 0, labels=GROUP),
        pod("c", 4, cpu="9", memory="1", labels=GROUP),
    ]

    entry = plan([*objects.fragmented(SIMPLE), objects.pod_group("group", 2), *pods])

    assert (entry["verdict"], entry["optimal"]) == ("planned", False)


def test_two_half_started_gangs_that_block_each_other_are_a_deadlock():
    def half_started(name, home):
        job = objects.job(name, 8, pods=2, indexed=True)
        return [job, pod_of(job, f"{name}-0", home), pod_of(job, f"{name}-1")]

    entries = plan_all([*NODES, *half_started("a", "n1"), *half_started("b", "n2")])

    assert [entry["reasons"][0]["code"] for entry in entries] == ["Deadlock", "Deadlock"]
