from collections import Counter

import pytest

from benchmarks.comparison import scenario
from benchmarks.comparison.scenario import Job, Service
from benchmarks.comparison.score import score
from tests import objects
from tests.offline import changed

WEB = Service("web", 1, ("n1", "n2"), min_available=2)


def pod(name, node="n1"):
    return objects.pod(name, 1, node, labels={"app": name.rpartition("-")[0]})


def stopping(name, node="n1"):
    return changed(pod(name, node), metadata={"deletionTimestamp": objects.LONG_AGO})


@pytest.mark.parametrize(("new_first", "fewest", "broken"), [(True, 2, set()), (False, 1, {"web"})])
def test_a_budget_is_broken_only_if_a_replica_is_missed(new_first, fewest, broken):
    old = [(1, "MODIFIED", stopping("web-a")), (2, "DELETED", stopping("web-a"))]
    new = [(1, "ADDED", pod("web-c", None)), (2, "MODIFIED", pod("web-c"))]

    result = score([WEB], [pod("web-a"), pod("web-b")], new + old if new_first else old + new)

    assert (result.stopped, result.fewest_ready, result.broken_budgets) == (1, {"web": fewest}, broken)


def test_a_job_loses_its_unsaved_work_once():
    jobs = [Job("long", 4, ("n1",), 10, checkpoints=False), Job("saved", 2, ("n1",), 10, checkpoints=True)]
    changes = [
        *((1, "DELETED", pod(name)) for name in ("long-a", "saved-a")),
        *(
            (2, "ADDED", pod("long-b")),
            (3, "MODIFIED", stopping("long-b")),
            (4, "ADDED", pod("long-c", None)),
        ),
        *((5, "ADDED", pod("saved-b", None)), (6, "DELETED", pod("saved-b", None))),
    ]

    result = score(jobs, [pod("long-a"), pod("saved-a")], changes)

    assert (result.stopped, result.gpu_hours_lost, result.left_waiting) == (3, 41, 1)


def test_a_gang_starts_with_its_last_pod():
    names = ["gang-2-a", "gang-4-a", "gang-2-b", "gang-2-b"]

    result = score([], [], [(seconds, "MODIFIED", pod(name)) for seconds, name in enumerate(names)])

    assert (result.started, result.gang_pods) == ({"gang-2": 2}, 3)


@pytest.mark.parametrize("seed", range(4))
def test_a_seed_gives_one_layout_with_enough_free_gpus_for_the_gangs(seed):
    used = Counter(node for each in scenario.draw(seed) for node in each.homes * each.gpus)

    assert scenario.draw(seed) == scenario.draw(seed)
    assert max(used.values()) <= scenario.NODE_GPUS
    assert used.total() <= scenario.NODE_GPUS * (len(scenario.NODES) - sum(scenario.GANGS.values()))
