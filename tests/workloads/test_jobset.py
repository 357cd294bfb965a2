import pytest

from tests import objects
from tests.offline import changed, codes, context, plan, plan_all, why_it_stays
from tests.workloads.frameworks import child_job, jobset, racks, repels_others, replicated_job

EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
JOB_KEY = "jobset.sigs.k8s.io/job-key"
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


def leader_of(job):
    pod = objects.pod_of(job, "leader")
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
