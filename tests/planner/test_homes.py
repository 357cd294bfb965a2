"""Mending a choice of victims that packing could not house. The gang's seat is on node `a` throughout."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from planner import Apart
from planner.cluster import Cluster
from planner.deadline import Deadline
from planner.displace import Displacement
from planner.homes import mend, rehome
from planner.master import Choice
from planner.relief import Relief
from planner.state import State, Step
from tests.planner import clusters
from tests.planner.builders import by_host, pod, problem, role


def everything(cluster):
    return Relief(cluster, np.arange(len(cluster.pods)), Deadline(60))


def mended(free, pods, gang, *, victims, housed=(), seed=0, max_loss=None):
    """Each victim's destination, or None. No eviction may be added."""
    cluster = Cluster(problem(free, pods, gang, max_loss=max_loss))
    pod_names, node_names = [each.name for each in pods], list(free)
    start = State.initial(cluster)
    for name, node in dict(housed).items():
        start = start.move(Step(pod_names.index(name), node_names.index(node)))
    choice = Choice([pod_names.index(name) for name in victims], seats=[0])
    state = mend(start, everything(cluster), 0, choice, len(victims), Deadline(60), seed)
    return state and {pod_names[p]: node_names[n] for p, n in state.steps}


def test_a_guest_gives_way_to_a_pod_that_fits_nowhere_else():
    pods = [pod("a-large", 3), pod("a-small", 1)]

    homes = mended(
        {"a": 0, "b": 3, "c": 1}, pods, role(4), victims=["a-large", "a-small"], housed={"a-small": "b"}
    )

    assert homes == {"a-large": "b", "a-small": "c"}


def test_a_victim_without_a_home_stays_and_its_neighbour_goes_instead():
    pods = [pod("a-stuck", 2, on="ab"), pod("a-free", 2)]

    assert mended({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"]) == {"a-free": "c"}


def test_the_neighbour_that_goes_instead_is_one_that_the_allowance_covers():
    pods = [pod("a-stuck", 2, on="ab", loss=5), pod("a-old", 2, loss=6), pod("a-new", 2, harm=(9,), loss=5)]

    homes = mended({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"], max_loss=5)

    assert homes == {"a-new": "c"}


@pytest.mark.parametrize("seed", range(10))
def test_the_neighbour_that_goes_instead_is_the_one_that_does_less_harm(seed):
    dear, cheap = replace(pod("a-dear", 2), harm=(9,)), replace(pod("a-cheap", 2, on="ac"), harm=(1,))
    pods = [pod("a-stuck", 2, on="ab"), dear, cheap]

    assert mended({"a": 0, "b": 0, "c": 2}, pods, role(2), victims=["a-stuck"], seed=seed) == {"a-cheap": "c"}


def test_of_two_equal_victims_the_one_that_does_more_harm_returns():
    dear, cheap = replace(pod("a-dear", 2), harm=(9,)), replace(pod("a-cheap", 2), harm=(1,))

    homes = mended({"a": 0, "b": 2}, [dear, cheap], role(2), victims=["a-dear", "a-cheap"])

    assert homes == {"a-cheap": "b"}


def test_a_destination_that_a_rule_forbids_is_given_up_for_another():
    hosts = by_host()
    pods = [pod("a0", 2, rules=[Apart(hosts)]), *(pod(f"{n}0", 0, counted_in=[hosts]) for n in "bcd")]

    assert mended({"a": 0} | dict.fromkeys("bcde", 2), pods, role(2), victims=["a0"]) == {"a0": "e"}


def test_pods_that_could_only_swap_get_no_homes():
    pods = [pod("a0", 3, on="b"), pod("b0", 2, on="a")]

    assert mended({"a": 0, "b": 1}, pods, role(1), victims=["a0", "b0"]) is None


@pytest.mark.parametrize(("max_evictions", "steps"), [(1, []), (2, [Step(0, 1), Step(1, 2)])])
def test_a_chain_is_made_only_if_another_eviction_is_allowed(max_evictions, steps):
    cluster = Cluster(problem({"a": 0, "b": 1, "c": 1}, [pod("a0", 2), pod("b0", 1)], role(2)))
    search = Displacement(cluster, everything(cluster), cluster.free.copy(), [0], [], np.zeros(2), seed=0)

    for _ in range(10):
        if search.homeless:
            search.take_turn(max_evictions)

    assert (search.steps(), search.evictions) == (steps, max_evictions)


def test_what_is_mended_frees_the_seats_within_the_allowance():
    checked = 0
    for seed in range(20):
        cluster = Cluster(clusters.large(Random(seed), 60, gang=2, fill=0.93))
        relief, worker = everything(cluster), np.array(cluster.roles[0].shape.requests)[:, None]
        seats = np.flatnonzero((cluster.free + relief.total >= worker).all(axis=0))[:2].tolist()
        choice = Choice([p for node in seats for p in relief.on(node)], seats)
        allowed = len(choice.victims) + 3
        start = rehome(cluster, 0, choice, Deadline(60))
        if len(start.steps) < len(choice.victims) and (
            state := mend(start, relief, 0, choice, allowed, Deadline(60), seed)
        ):
            checked += 1
            assert (state.free[:, seats] >= worker).all()
            assert len(dict(state.steps)) == len(state.steps) <= allowed
    assert checked
