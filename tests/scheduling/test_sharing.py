"""Time-slicing and MPS are counts of their own, and fractions are not planned for."""

import pytest

from defrag import settings
from defrag.capacity.survey import survey
from defrag.controllers import placeholders
from defrag.errors import InputError
from defrag.explain.pinned import count_pinned
from defrag.explain.subject import explain
from defrag.explain.what_if import Size, plan_virtual
from defrag.planning.headroom import slots_of
from defrag.planning.problem import SlotProblem
from tests.export.checks import check_export
from tests.objects import GPU, node, pod, running
from tests.offline import SIMPLE, changed, codes, context, plan, snapshot, waiting_job, why_it_stays
from tests.scheduling.layouts import container, homes, pinned, placed

SHARED, MIG = f"{GPU}.shared", "nvidia.com/mig-1g.10gb"


def nvidia(strategy="time-slicing", replicas=4, of=GPU):
    return {f"{of}.sharing-strategy": strategy, f"{of}.replicas": str(replicas)}


def gke(strategy="time-sharing", replicas=4):
    return {
        "cloud.google.com/gke-gpu-sharing-strategy": strategy,
        "cloud.google.com/gke-max-shared-clients-per-gpu": str(replicas),
    }


def singles(count, resource=GPU):
    """The containers of a pod that each ask for one."""
    return [container({resource: "1"})[0] | {"name": f"c{index}"} for index in range(count)]


SETUPS = {
    "time-slicing": (nvidia(), GPU),
    "MPS": (nvidia("mps"), GPU),
    "an older plugin": ({f"{GPU}.replicas": "4"}, GPU),
    "renamed": (nvidia(), SHARED),
    "renamed, without labels": ({}, SHARED),
    "MIG": (nvidia(of=MIG), MIG),
    "GKE": (gke(), GPU),
}


def two_nodes(first, second, resource=GPU, **victim):
    """A job needs all of n1, and only n2 has room for the pod that is there."""
    return [
        node("n1", 0, labels=first, extra={resource: "8"}),
        node("n2", 0, labels=second, extra={resource: "8"}),
        *running("web", "n1", **{"containers": singles(1, resource)} | victim),
        *pinned("rock", "n2", containers=singles(1, resource)),
        *waiting_job(0, containers=singles(8, resource), nodeSelector={"kubernetes.io/hostname": "n1"}),
    ]


@pytest.mark.parametrize(("labels", "resource"), SETUPS.values(), ids=SETUPS)
def test_pods_move_between_nodes_that_share_alike(labels, resource):
    entry = plan(two_nodes(labels, labels, resource))

    assert (homes(entry), entry["optimal"]) == ({"web": "n2"}, True)


UNLIKE = {
    "whole to shared": ({}, nvidia(), GPU),
    "shared to whole": (nvidia(), nvidia("none", 1), GPU),
    "another strategy": (nvidia(), nvidia("mps"), GPU),
    "smaller shares": (nvidia(), nvidia(replicas=8), GPU),
    "on GKE": (gke(), gke("mps"), GPU),
    "of MIG slices": ({}, nvidia(of=MIG), MIG),
}


@pytest.mark.parametrize(("first", "second", "resource"), UNLIKE.values(), ids=UNLIKE)
def test_no_pod_moves_to_a_node_that_shares_differently(first, second, resource, tmp_path):
    items = two_nodes(first, second, resource, annotations={"gpu-defrag.dev/accepts": "other-hardware"})

    entry = plan(items)

    assert entry["verdict"] == "impossible"
    assert "SharedGpus" in codes(entry)
    check_export(snapshot(items), tmp_path)


@pytest.mark.parametrize("labels", [nvidia("none", 1), nvidia("none", 0), gke("", 1)])
def test_these_labels_mean_whole_gpus(labels):
    assert homes(plan(two_nodes({}, labels))) == {"web": "n2"}


def test_a_victim_keeps_its_shares_although_whole_gpus_are_free():
    assert homes(plan([*two_nodes(nvidia(), nvidia()), node("whole")])) == {"web": "n2"}


def test_a_victim_that_we_cannot_bind_stays_while_it_could_stray():
    items = [*two_nodes(nvidia(), nvidia(), schedulerName="koord-scheduler"), node("whole")]

    assert why_it_stays(items, "web") == "Unsteerable"


def test_a_gang_that_could_use_whole_gpus_gets_them():
    items = [node("n1"), node("n2", 2), node("s", 32, labels=nvidia()), *running("web", "n1", 2)]

    entry = plan([*items, *waiting_job(0, containers=singles(8))])

    assert (homes(entry), placed(entry)) == ({"web": "n2"}, ["n1"])


@pytest.mark.parametrize(
    ("whole", "verdict"),
    [
        ({}, "impossible"),
        ({"unschedulable": True}, "impossible"),
        ({"taints": [{"key": "team", "effect": "NoSchedule"}]}, "fits"),
    ],
)
def test_shares_are_for_a_gang_that_can_use_no_other(whole, verdict):
    items = [node("whole", **whole), *pinned("rock", "whole", 8), node("s", labels=nvidia())]

    assert plan([*items, *waiting_job(1)])["verdict"] == verdict


def test_nobody_is_evicted_for_several_shares_that_the_kubelet_may_refuse():
    nodes = [node(name, labels=nvidia()) for name in ("n1", "n2")]

    entry = plan([*nodes, *running("a", "n1"), *running("b", "n2"), *waiting_job(8)])

    assert (entry["verdict"], codes(entry)) == ("impossible", ["NoMatchingNode", "SharedGpus"])
    assert "kubelet" in entry["reasons"][1]["message"]


def test_a_running_container_shows_that_several_shares_are_granted():
    items = [node(name, labels=nvidia()) for name in SIMPLE]
    items += (each for n, sizes in SIMPLE.items() for s in sizes for each in running(f"{n}-{s}", n, s))

    assert plan([*items, *waiting_job(4)])["evictions"] == 2


@pytest.mark.parametrize(
    ("labels", "shares", "phase"),
    [(gke("mps"), 4, "Running"), (gke(), 8, "Running"), (gke("mps"), 8, "Pending")],
    ids=["one card", "another strategy", "not started"],
)
def test_these_containers_show_nothing(labels, shares, phase):
    holder = changed(pod("p", shares, "n1"), status={"phase": phase})
    items = [node("n1", shares, labels=labels), holder, node("n2", labels=gke("mps")), *waiting_job(2)]

    assert plan(items)["verdict"] == "impossible"


def test_several_shares_do_not_move_from_one_card_to_a_node_of_several():
    items = [node("n1", 4, labels=gke("mps")), node("n2", 8, labels=gke("mps")), *running("web", "n1", 2)]
    job = waiting_job(4, nodeSelector={"kubernetes.io/hostname": "n1"})

    assert plan([*items, *job])["verdict"] == "impossible"


def test_a_pod_stays_whose_template_has_come_to_ask_for_several_shares():
    [owner, _], [_, victim] = running("web", "n1", 2), running("web", "n1", 1)

    assert why_it_stays([node("n1", labels=nvidia()), owner, victim], "web") == "SharedGpus"


MIXED = [
    *(node("whole"), *running("a", "whole", 2)),
    *(node("sliced", 32, labels=nvidia()), *running("b", "sliced", 2)),
    node("renamed", 0, labels=nvidia("mps"), extra={SHARED: "16"}),
]


def test_shares_are_counted_apart_from_cards():
    pools = survey(snapshot(MIXED), settings.load({}, {}, None)).pools["cluster"]

    counts = [(pool.resource, pool.total, pool.count("scheduler").stranded) for pool in pools]
    assert counts == [(GPU, 8, 6), (SHARED, 48, 0)]
    assert pools[1].models == ["unknown (mps x4)", "unknown (time-slicing x4)"]
    assert count_pinned(context(MIXED)).in_use == 2


def test_a_virtual_gang_gets_no_shares():
    assert plan_virtual(context(MIXED), Size(6, 1)).verdict == "fits"
    assert plan_virtual(context(MIXED), Size(7, 1)).verdict == "impossible"
    with pytest.raises(InputError, match="whole GPUs"):
        plan_virtual(context([node("s", labels=nvidia())]), Size(1, 1))


def test_headroom_is_not_kept_in_shares():
    seen = context(MIXED, headroom="1x4")

    [slot] = slots_of(seen.settings.headroom[0], seen)

    assert "sliced" not in seen.fit.allowed_nodes(slot.pods[0])


FRACTIONS = {
    "KAI": {"annotations": {"gpu-fraction": "0.5"}},
    "KAI by container": {"annotations": {"nvidia.com/container.main.gpu-memory.request": "4Gi"}},
    "HAMi": {"containers": container({GPU: "1", "nvidia.com/gpumem": "3000"})},
    "Volcano": {"containers": container({"volcano.sh/vgpu-number": "1"})},
}


@pytest.mark.parametrize("pods", [1, 2])
@pytest.mark.parametrize("asks", FRACTIONS.values(), ids=FRACTIONS)
def test_a_waiting_fraction_gets_an_entry_and_no_search(asks, pods, monkeypatch):
    monkeypatch.delattr(SlotProblem, "solve")
    items = [node("n1"), *waiting_job(0, pods, **asks)]
    seen = context(items, headroom="1x8", placeholder_image="pause")

    entry, wait = plan(items), explain(seen, "ml/train", 30).wait

    assert (entry["verdict"], codes(entry)) == ("skipped", ["SharedGpus"])
    assert (wait.decision.demand.wants, wait.cause) == ("a fraction of a GPU", "unknown")
    assert len(list(placeholders.reconcile([], seen, may_create=True))) == 1
