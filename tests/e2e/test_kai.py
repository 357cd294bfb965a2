"""Plans carried out under KAI, real or stood in for: see `tests.plane.kai`."""

import pytest

from benchmarks.daemon.stage import lay_out
from tests import objects, recorded
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.plane import kai
from tests.plane.cluster import is_refused
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for

NON_PREEMPTIBLE = {kai.PREEMPTIBILITY: "non-preemptible"}
"""KAI does not consolidate for such a gang."""
BYSTANDER = [
    (kai.job("bystander", 1, annotations={"gpu-defrag.dev/move": "never"}), "n4"),
    (kai.deployment("fixed-6", 6), "n4"),
    (kai.deployment("fixed-7", 7), "n5"),
]
"""If KAI saw no room for a replacement, it would make some by moving `bystander` to n5."""


@pytest.fixture(scope="module", autouse=True)
def scheduler(plane, tmp_path_factory):
    with kai.running(plane, tmp_path_factory.mktemp("kai")):
        yield


def fragment(cluster, *more):
    """The gang needs n1 and n2, whose pods fit on n3."""
    placed = [
        (kai.job("tune", 2), "n1"),
        (kai.deployment("serve", 2, labels=kai.PREEMPTIBLE), "n2"),
        (kai.deployment("fixed-4", 4), "n3"),
        *more,
    ]
    lay_out(cluster, [objects.node(name) for name in sorted({node for _, node in placed})], placed)
    wait_for(lambda: all(kai.GROUP in pod["metadata"].get("annotations", {}) for pod in cluster.pods()))
    return outcomes.running_apps(cluster)


def submit(cluster, **options):
    cluster.create(kai.job(GANG, 8, pods=2, labels=NON_PREEMPTIBLE, **options))
    cluster.wait_until_refused(GANG, 2)
    wait_for(lambda: "schedulingConditions" in str(cluster.api.list(f"{kai.GROUPS}/PodGroup")))
    [plan] = cluster.plans("--gang", f"ml/{GANG}")
    return plan


def bindings(cluster, app):
    """The answers that KAI's binder got for the pods of this workload."""
    writes = (write for write in cluster.writes(kai.BINDER) if write.resource == "pods/binding")
    return [write.status for write in writes if write.name.startswith(f"{app}-")]


def assert_carried_out_alone(cluster, plan, ran_before):
    """KAI has stopped no pod, and no Job has counted a failure."""
    outcomes.assert_carried_out(cluster, plan, ran_before)
    deletions = (write for write in cluster.writes(kai.SCHEDULER) if write.verb == "delete")
    assert [write.name for write in deletions if write.resource == "pods"] == []
    assert [job["status"] for job in cluster.api.list("batch/v1/Job") if job["status"].get("failed")] == []


def test_kai_binds_the_gang_in_the_room_that_we_make(cluster):
    ran_before = fragment(cluster, *BYSTANDER)
    plan = submit(cluster)
    recorded.save(cluster, "kai-gang")
    assert sorted(move["method"] for move in plan["moves"]) == ["evict", "surge"], plan["reasons"]

    cluster.defrag("run", "--once")

    assert_carried_out_alone(cluster, plan, ran_before)
    assert bindings(cluster, GANG) == [201, 201]


def test_tolerant_rivals_that_kai_serves_first_get_nothing(cluster):
    ran_before = fragment(cluster)
    plan = submit(cluster)
    cluster.kubelet.behave(never_stops=everybody)
    # They outrank the gang, but in another queue they cannot preempt it.
    rivals = kai.deployment("rival", 6, 2, queue="other", tolerations=objects.TOLERATE_ALL)
    other = kai.queue("other")
    other["spec"]["priority"] = 200
    cluster.create(other)

    run = cluster.start_defrag("run", "--once", "--gang", f"ml/{GANG}")
    wait_for(
        lambda: any("gpu-defrag.dev/detached-by" in p["metadata"]["labels"] for p in cluster.pods("serve"))
    )
    cluster.create(rivals)
    wait_for(lambda: 422 in bindings(cluster, "rival"), "the fence to refuse a rival")
    cluster.kubelet.behave(stop_delay=1)

    assert run.wait() == 0
    assert_carried_out_alone(cluster, plan, ran_before)
    assert [pod for pod in cluster.pods("rival") if "nodeName" in pod["spec"]] == []


def test_kai_stops_nobody_for_a_replacement_while_we_are_dead(cluster):
    ran_before = fragment(cluster, *BYSTANDER)
    plan = submit(cluster)

    assert kill_after(cluster, 1, r"PATCH .*/pods/serve-[^?]*$")
    wait_for(lambda: bindings(cluster, "serve") or any(map(is_refused, cluster.pods("serve"))))
    cluster.defrag("run", "--once")

    assert_carried_out_alone(cluster, plan, ran_before)


def test_nothing_moves_for_a_gang_over_its_limit_or_from_a_queue_with_one(cluster):
    cluster.create(kai.queue("small", gpus=2))
    fragment(cluster, (kai.job("lucky", 2, queue="small"), "n6"))
    cluster.create(objects.node("n7", 2), kai.job("next", 1, queue="small"))
    cluster.create(kai.job(GANG, 8, pods=3, labels=NON_PREEMPTIBLE))
    cluster.wait_until_refused(GANG, 3)
    wait_for(lambda: "OverLimit" in str(cluster.api.list(f"{kai.GROUPS}/PodGroup")))
    recorded.save(cluster, "kai-limit")

    reasons = {plan["gang"]["name"]: [each["code"] for each in plan["reasons"]] for plan in cluster.plans()}

    assert reasons["next"] == ["Quota"]
    assert {"NoPlan", "Quota"} <= set(reasons[GANG])


def test_nothing_moves_for_a_gang_until_its_config_map_exists(cluster):
    fragment(cluster)

    [container] = objects.template(8)["spec"]["containers"]
    plan = submit(cluster, containers=[container | {"envFrom": [{"configMapRef": {"name": "recipe"}}]}])

    assert (plan["verdict"], [each["code"] for each in plan["reasons"]]) == ("skipped", ["Gated"])
    cluster.create(objects.resource("v1", "ConfigMap", "recipe", namespace=objects.NAMESPACE))
    wait_for(lambda: cluster.plans()[0]["verdict"] == "planned")
