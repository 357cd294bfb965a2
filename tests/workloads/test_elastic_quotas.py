import json

import pytest

from tests.objects import GPU, fragmented, node, pod, running
from tests.offline import SIMPLE, ago, changed, codes, plan, plan_all, waiting_job, why_it_stays
from tests.plane.koordinator import QUOTA, SCHEDULER, elastic_quota, reservation

PREFIX = "quota.scheduling.koordinator.sh"
TEAM = {"schedulerName": SCHEDULER, "labels": {QUOTA: "team"}}


def shared(most, request, runtime):
    amounts = {"request": request, "runtime": runtime}
    annotations = {f"{PREFIX}/{key}": json.dumps({GPU: str(gpus)}) for key, gpus in amounts.items()}
    return elastic_quota("team", most, annotations=annotations)


def outcome(*quotas, **options):
    entry = plan([*fragmented(SIMPLE), *quotas, *waiting_job(4, **TEAM | options)])
    return entry["evictions"] or codes(entry)


def test_nobody_is_evicted_for_a_gang_that_is_over_its_quota():
    assert outcome(elastic_quota("team", 3)) == ["Quota"]
    assert outcome(elastic_quota("team", 4)) == 2
    assert outcome(elastic_quota("team", 3), schedulerName="default-scheduler") == 2


def test_a_runtime_is_a_limit_only_once_it_falls_short_of_the_request():
    assert outcome(shared(8, request=4, runtime=3)) == ["Quota"]
    assert outcome(shared(8, request=0, runtime=0)) == 2
    assert outcome(elastic_quota("team", 8, annotations={f"{PREFIX}/runtime": "["})) == 2


def test_no_runtime_grows_for_a_reservation():
    items = [*fragmented(SIMPLE), reservation("r", 4, labels={QUOTA: "team"})]

    assert codes(plan([*items, elastic_quota("team", 8)])) == ["Quota"]
    assert plan([*items, shared(8, request=4, runtime=4)])["evictions"] == 2


def test_a_pod_without_the_label_is_charged_to_the_quota_of_its_namespace():
    listing = {"namespace": "other", "annotations": {f"{PREFIX}/namespaces": '["ml"]'}}

    assert outcome(elastic_quota("ml", 23), labels={}) == ["Quota"]
    assert outcome(elastic_quota("ml", 24), labels={}) == 2
    assert outcome(elastic_quota("team", 23, **listing), labels={}) == ["Quota"]
    assert outcome(elastic_quota("team", 23, **listing), elastic_quota("ml", 24), labels={}) == 2
    assert outcome(elastic_quota("ml", 1, namespace="other"), labels={}) == 2
    assert outcome(elastic_quota("ml", 1), labels={QUOTA: "absent"}) == 2


def test_a_pod_that_is_not_preemptible_must_fit_in_the_minimum():
    labels = {QUOTA: "team", f"{PREFIX}/preemptible": "false"}

    assert outcome(elastic_quota("team", 8, least=3), labels=labels) == ["Quota"]
    assert outcome(elastic_quota("team", 8, least=4), labels=labels) == 2


def test_the_gang_ahead_uses_up_the_quota():
    jobs = [*waiting_job(8, name="first", **TEAM), *waiting_job(8, name="second", **TEAM)]
    cluster = fragmented({"n1": [1], "n2": [1], "n3": [1]})

    first, second = plan_all([*cluster, elastic_quota("team", 12), *jobs])

    assert (first["evictions"], codes(second)) == (1, ["Quota"])


def test_a_pod_stays_if_its_replacement_might_not_get_its_quota_back():
    items = [node("n1"), *running("web", "n1", 2, **TEAM)]
    waiting, leaving = pod("waiting", 2, **TEAM), pod("leaving", 2, "n1", **TEAM)
    leaving = changed(leaving, metadata={"deletionTimestamp": ago(seconds=1)})

    assert why_it_stays([*items, elastic_quota("team", 2), leaving], "web") is None
    assert why_it_stays([*items, elastic_quota("team", 1)], "web") == "Quota"
    assert why_it_stays([*items, shared(8, request=2, runtime=1)], "web") == "Quota"
    assert why_it_stays([*items, elastic_quota("team", 3), waiting], "web") == "Quota"


def test_an_unreadable_quota_keeps_the_pods_of_koord_scheduler():
    items = [node("n1"), *running("web", "n1", **TEAM), *running("other", "n1"), elastic_quota("team", "x")]

    assert (why_it_stays(items, "web"), why_it_stays(items, "other")) == ("Unreadable", None)


@pytest.mark.parametrize(
    "labels", [{f"{PREFIX}/preemptible": "false"}, {"scheduling.koordinator.sh/disable-preemptible": "true"}]
)
def test_a_pod_that_koordinator_may_not_preempt_stays(labels):
    assert why_it_stays([node("n1"), *running("web", "n1", labels=labels)], "web") == "OptedOut"
