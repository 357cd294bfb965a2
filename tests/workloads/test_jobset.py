import pytest

from tests import objects
from tests.disruption.jobs import RESTART
from tests.offline import changed, codes, context, plan, plan_all, why_it_stays
from tests.workloads.frameworks import child_job, jobset, racks, repels_others, replicated_job
from tests.workloads.sets import JOB_KEY, PRIORITY, job_leader_affinity

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
IN_ORDER = {"startupPolicyOrder": "InOrder"}


def started(owner, role, *nodes, index=0):
    job = child_job(owner, role, index)
    return [job, *(objects.pod_of(job, f"{role}-{index}-{i}", node) for i, node in enumerate(nodes))]


def nodes_of(entry):
    return sorted(placement["node"] for placement in entry["placements"])


def test_all_of_its_jobs_are_one_gang():
    owner = jobset(replicated_job("driver", 0), replicated_job("work", 4, replicas=2))
    items = [*racks(a=["n1"]), owner, *started(owner, "driver", None), *started(owner, "work", None)]

    assert codes(plan(items)) == ["MissingMembers"]
    entry = plan([*items, *started(owner, "work", None, index=1)])
    assert (entry["gang"]["kind"], nodes_of(entry)) == ("JobSet", ["n1"] * 3)


@pytest.mark.parametrize(
    ("order", "dependency"),
    [({"startupPolicy": IN_ORDER}, {}), ({}, {"dependsOn": [{"name": "first", "status": "Ready"}]})],
)
def test_jobs_that_start_later_are_planned_for_while_the_first_waits_for_room(order, dependency):
    owner = jobset(replicated_job("first", 8), replicated_job("then", 8, **dependency), **order)
    cluster = [*objects.fragmented({"n1": [1], "n2": [1], "n3": [3, 3]}), objects.node("n0", 0), owner]

    entry = plan([*cluster, *started(owner, "first", None)])
    assert (entry["evictions"], nodes_of(entry)) == (2, ["n1", "n2"])
    assert codes(plan([*cluster, objects.node("n4"), *started(owner, "first", "n4")])) == ["Gated"]


def test_a_job_that_follows_anothers_completion_is_a_gang_of_its_own_time():
    after = [{"name": "first", "status": "Complete"}]
    owner = jobset(replicated_job("first", 4, pods=2), replicated_job("then", 8, dependsOn=after))
    assert nodes_of(plan([*racks(a=["n1"]), owner, *started(owner, "first", None, None)])) == ["n1", "n1"]

    job, *pods = started(owner, "first", "n1", "n1")
    done = [
        changed(job, status={"succeeded": 2, "conditions": [{"type": "Complete", "status": "True"}]}),
        *(changed(pod, status={"phase": "Succeeded"}) for pod in pods),
    ]
    assert nodes_of(plan([*racks(a=["n1"]), owner, *done, *started(owner, "then", None)])) == ["n1"]


def leader_of(job, node=None):
    pod = objects.pod_of(job, "leader", node)
    labels = pod["metadata"]["labels"] | {JOB_KEY: "own"}
    return changed(pod, metadata={"labels": labels}, spec={"affinity": repels_others(JOB_KEY, "own")})


def test_an_exclusive_job_gets_one_rack_that_no_other_job_uses():
    owner = jobset(replicated_job("work", 4, pods=3), annotations=EXCLUSIVE)
    job = child_job(owner, "work")
    job["spec"]["template"]["metadata"]["labels"][JOB_KEY] = "own"
    rival = objects.pod("rival", 1, "a1", labels={JOB_KEY: "other"})
    nodes = racks(a=["a1", "a2"], b=["b1"], c=["c1", "c2"])

    entry = plan([*nodes, rival, owner, job, leader_of(job)])

    assert [node[0] for node in nodes_of(entry)] == ["c"] * 3


def test_exclusive_jobs_that_do_not_exist_yet_get_a_rack_each():
    roles = replicated_job("first", 1), replicated_job("then", 1, pods=2, replicas=2)
    owner = jobset(*roles, annotations=EXCLUSIVE, startupPolicy=IN_ORDER)
    job = child_job(owner, "first")

    entry = plan([*racks(a=["a1"], b=["b1"], c=["c1"]), owner, job, leader_of(job)])

    assert sorted(map(nodes_of(entry).count, ["a1", "b1", "c1"])) == [1, 2, 2]


def test_followers_that_are_late_keep_the_gang_waiting_but_start_no_plan():
    owner = jobset(replicated_job("work", 8, pods=2), annotations=EXCLUSIVE)
    job = child_job(owner, "work")

    assert codes(plan([*racks(a=["a1", "a2"]), owner, job, leader_of(job, "a1")])) == ["MissingMembers"]


def test_a_later_job_is_planned_for_while_it_is_still_suspended():
    owner = jobset(replicated_job("first", 8), replicated_job("then", 8), startupPolicy=IN_ORDER)
    items = [*objects.fragmented({"n1": [1], "n2": [1], "n3": [3, 3]}), owner, *started(owner, "first", None)]
    then = child_job(owner, "then")

    assert plan([*items, changed(then, spec={"suspend": True})])["evictions"] == 2
    assert codes(plan([*items, then])) == ["MissingMembers"]


@pytest.mark.parametrize("annotations", [{}, EXCLUSIVE], ids=["plain", "exclusive"])
@pytest.mark.parametrize(("priority", "fits"), [(0, False), (7, True)])
def test_a_later_job_shares_a_rack_only_with_a_leader_of_another_priority(annotations, priority, fits):
    then = replicated_job("then", 4)
    then["template"]["metadata"] = {"annotations": annotations}
    owner = jobset(replicated_job("first", 8), then, startupPolicy=IN_ORDER)
    labels, affinity = {JOB_KEY: "other", PRIORITY: str(priority)}, job_leader_affinity("other", priority)
    other = objects.pod("other", 1, "a1", labels=labels, affinity=affinity)

    entry = plan([*racks(a=["a1"], b=["b1"]), other, owner, *started(owner, "first", None)])

    assert nodes_of(entry) == (["a1", "b1"] if fits else [])


def homes_after_a_restart(**selector):
    """The JobSet fills rack a, which a pod needs whole. Only rack c has room for both of its pods."""
    work = replicated_job("work", 4, pods=2)
    work["template"]["spec"]["template"]["spec"]["nodeSelector"] = selector
    owner = jobset(work, annotations=EXCLUSIVE | RESTART)
    job, leader, follower = started(owner, "work", "a1", "a1")
    follower = changed(follower, spec={"nodeSelector": {"rack": "a"}})
    halves = [objects.node(name, 4, labels={"rack": name[0]}) for name in ("b1", "c1", "c2")]

    entry = plan([*racks(a=["a1"]), *halves, owner, job, leader, follower, objects.pod("whole", 8)])
    return sorted(move["to"] for move in entry["moves"])


def test_a_restarted_job_leaves_its_rack_unless_its_owner_chose_that():
    assert homes_after_a_restart() == ["c1", "c2"]
    assert homes_after_a_restart(rack="a") == []


def test_an_exclusive_job_of_one_pod_may_move_to_another_rack():
    owner = jobset(replicated_job("work", 4), annotations=EXCLUSIVE)
    job = child_job(owner, "work")
    nodes = [*racks(a=["a1"]), objects.node("b1", 4, labels={"rack": "b"})]

    entry = plan([*nodes, owner, job, leader_of(job, "a1"), objects.pod("whole", 8)])

    assert [move["to"] for move in entry["moves"]] == ["b1"]


def test_a_suspended_jobset_is_left_to_its_queue():
    roles = replicated_job("first", 8), replicated_job("then", 8, pods=2)
    items = [jobset(*roles, startupPolicy=IN_ORDER, suspend=True)]

    [gang] = context(items).state.gangs
    assert (gang.size, gang.hold, plan_all(items)) == (3, None, [])


@pytest.mark.parametrize(
    ("jobs", "retries", "present", "reason"),
    [
        (1, 6, True, None),
        (1, 0, True, "JobWouldFail"),
        (2, 6, True, "GangMember"),
        (1, 6, False, "OwnerAbsent"),
    ],
)
def test_a_member_moves_only_if_it_is_alone_and_its_job_has_a_retry(jobs, retries, present, reason):
    owner = jobset(replicated_job("work", 1, replicas=jobs))
    job, pod = started(owner, "work", "n1")
    items = [*racks(a=["n1"]), changed(job, spec={"backoffLimit": retries}), pod, *[owner] * present]

    assert why_it_stays(items, "work-0-0") == reason


def test_nothing_is_planned_for_the_job_of_an_absent_jobset():
    owner = jobset(replicated_job("work", 8, replicas=2))

    assert codes(plan([*racks(a=["n1"]), *started(owner, "work", None)])) == ["OwnerAbsent"]
