"""`repair` assigns the victims that packing could not. The gang's pod is on node `a` throughout."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from planner import Apart
from planner.deadline import Deadline
from planner.freeable import FreeableCapacity
from planner.heuristic.repair import pack, repair
from planner.heuristic.tabu import TabuSearch
from planner.indexed import IndexedProblem
from planner.partial import Choice, PartialPlan, Step
from tests.planner import clusters
from tests.planner.builders import by_host, pod, problem, role


def everything(indexed):
    return FreeableCapacity(indexed, np.arange(len(indexed.pods)), Deadline(60))


def repaired(free, pods, gang, *, victims, assigned=(), seed=0, max_loss=None):
    """Each victim's destination, or None. No eviction may be added."""
    indexed = IndexedProblem(problem(free, pods, gang, max_loss=max_loss))
    pod_names, node_names = [each.name for each in pods], list(free)
    start = PartialPlan.initial(indexed)
    for name, node in dict(assigned).items():
        start = start.move(Step(pod_names.index(name), node_names.index(node)))
    choice = Choice([pod_names.index(name) for name in victims], gang_nodes=[0])
    partial = repair(start, everything(indexed), 0, choice, len(victims), Deadline(60), seed)
    return partial and {pod_names[p]: node_names[n] for p, n in partial.steps}


def test_an_arrival_gives_way_to_a_pod_that_fits_nowhere_else():
    pods = [pod("a-large", 3), pod("a-small", 1)]

    destinations = repaired(
        {"a": 0, "b": 3, "c": 1}, pods, role(4), victims=["a-large", "a-small"], assigned={"a-small": "b"}
    )

    assert destinations == {"a-large": "b", "a-small": "c"}


def test_a_victim_without_a_destination_stays_and_its_neighbour_goes_instead():
    pods = [pod("a-stuck", 2, on="ab"), pod("a-free", 2)]

    assert repaired({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"]) == {"a-free": "c"}


def test_the_neighbour_that_goes_instead_is_one_that_max_loss_covers():
    pods = [pod("a-stuck", 2, on="ab", loss=5), pod("a-old", 2, loss=6), pod("a-new", 2, harm=(9,), loss=5)]

    destinations = repaired({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"], max_loss=5)

    assert destinations == {"a-new": "c"}


@pytest.mark.parametrize("seed", range(10))
def test_the_neighbour_that_goes_instead_is_the_one_that_does_less_harm(seed):
    dear, cheap = replace(pod("a-dear", 2), harm=(9,)), replace(pod("a-cheap", 2, on="ac"), harm=(1,))
    pods = [pod("a-stuck", 2, on="ab"), dear, cheap]

    assert repaired({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"], seed=seed) == {
        "a-cheap": "c"
    }


def test_of_two_equal_victims_the_one_that_does_more_harm_returns():
    dear, cheap = replace(pod("a-dear", 2), harm=(9,)), replace(pod("a-cheap", 2), harm=(1,))

    destinations = repaired({"a": 0, "b": 2}, [dear, cheap], role(2), victims=["a-dear", "a-cheap"])

    assert destinations == {"a-cheap": "b"}


def test_a_destination_that_a_rule_forbids_is_given_up_for_another():
    hosts = by_host()
    pods = [pod("a0", 2, rules=[Apart(hosts)]), *(pod(f"{n}0", 0, counted_in=[hosts]) for n in "bcd")]

    assert repaired({"a": 0} | dict.fromkeys("bcde", 2), pods, role(2), victims=["a0"]) == {"a0": "e"}


def test_pods_that_could_only_swap_get_no_destinations():
    pods = [pod("a0", 3, on="b"), pod("b0", 2, on="a")]

    assert repaired({"a": 0, "b": 1}, pods, role(1), victims=["a0", "b0"]) is None


@pytest.mark.parametrize(("max_evictions", "steps"), [(1, []), (2, [Step(0, 1), Step(1, 2)])])
def test_a_chain_is_made_only_if_another_eviction_is_allowed(max_evictions, steps):
    indexed = IndexedProblem(problem({"a": 0, "b": 1, "c": 1}, [pod("a0", 2), pod("b0", 1)], role(2)))
    search = TabuSearch(everything(indexed), indexed.free.copy(), [0], [], np.zeros(2), seed=0)

    for _ in range(10):
        if search.unassigned:
            search.iterate(max_evictions)

    assert (search.steps(), search.evictions) == (steps, max_evictions)


def test_what_is_repaired_frees_the_gangs_nodes_within_max_evictions():
    checked = 0
    for seed in range(20):
        indexed = IndexedProblem(clusters.large(Random(seed), 60, gang=2, fill=0.93))
        freeable, worker = everything(indexed), np.array(indexed.roles[0].shape.requests)[:, None]
        gang_nodes = np.flatnonzero((indexed.free + freeable.total >= worker).all(axis=0))[:2].tolist()
        choice = Choice([p for node in gang_nodes for p in freeable.on(node)], gang_nodes)
        allowed = len(choice.victims) + 3
        start = pack(indexed, 0, choice, Deadline(60))
        if len(start.steps) < len(choice.victims) and (
            partial := repair(start, freeable, 0, choice, allowed, Deadline(60), seed)
        ):
            checked += 1
            assert (partial.free[:, gang_nodes] >= worker).all()
            assert len(dict(partial.steps)) == len(partial.steps) <= allowed
    assert checked
