"""Clusters beyond brute force. `solve` checks every plan, so one that is returned is valid."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

import pytest

from benchmarks.instances import cases
from planner import Verdict, deadline, solve, solver
from tests.planner import clusters
from tests.planner.builders import pod, problem, role, running


@pytest.mark.parametrize(
    ("size", "options"),
    [
        pytest.param(2000, {"gang": 16}, id="2000-nodes"),
        pytest.param(40, {"gang": 1, "small_pods": 110, "distinct": True}, id="110-distinct-pods-a-node"),
        pytest.param(96, {"gang": 3, "in_one_rack": True}, id="one-rack"),
    ],
)
def test_plans_are_proven(size, options):
    plan = solve(clusters.large(Random(1), size, **options), 120)

    assert (plan.verdict, plan.optimal) == (Verdict.PLANNED, True)


@pytest.mark.parametrize("name", ["gpuspec33-1213-97%-gang2-rack", "multigpu50-1213-93%-gang4"])
def test_plans_with_chains_are_proven_on_a_full_fleet(name):
    plan = solve(next(case for case in cases(None, 1) if case.name == name).problem, 120)

    assert plan.optimal
    assert plan.moves[-1].wave > 1


def test_a_recheck_with_only_the_victims_movable_finds_a_plan_as_good():
    whole = clusters.large(Random(2), 2000)
    victims = {move.pod for move in solve(whole, 120).moves}

    plan = solve(replace(whole, pods=tuple(pod for pod in whole.pods if pod.name in victims)), 120)

    assert {move.pod for move in plan.moves} == victims != set()


def test_a_node_of_110_small_pods_loses_only_as_many_as_needed():
    pods = [pod(f"a{i}", (0, 100 + i)) for i in range(110)]

    plan = solve(problem({"a": (8, 0), "b": (0, 10**6)}, pods, role((8, 2000))), 120)

    assert (len(plan.moves), plan.optimal) == (10, True)


def test_a_search_cut_short_anywhere_claims_nothing_false(monkeypatch):
    pods = [pod(node, 1, on=after) for node, after in zip("abcd", "bcde", strict=True)]
    chain = problem(dict.fromkeys("abcd", 0) | {"e": 1}, pods, role(1, on="a"))
    ticks = count()
    monkeypatch.setattr(deadline, "monotonic", lambda: next(ticks))

    for limit in range(0, 10_000, 7):
        plan = solve(chain, limit)

        assert plan.verdict in (Verdict.UNDECIDED, Verdict.PLANNED)
        assert plan.lower_bound <= 4
        if plan.optimal:
            break
    assert len(plan.moves) == 4


def test_a_solver_that_ignores_its_time_limit_is_not_waited_for(monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(solver, "_run", lambda *_: released.wait())

    try:
        plan = solve(running({"a": [4], "b": [4]}, role(8)), 1)
    finally:
        released.set()

    assert len(plan.moves) == 1


def test_names_do_not_change_the_plan():
    def victims(names):
        plan = solve(running(dict.fromkeys(names, (2, 2, 1)), role(8)))
        return [(names.index(move.source), move.pod[1], names.index(move.destination)) for move in plan.moves]

    assert victims("abcd") == victims("dbca") != []


def test_hash_seeds_do_not_change_the_plan():
    script = (
        "from random import Random; from planner import solve; from tests.planner.clusters import *;"
        "print([solve(small(Random(seed), ('rules', 'limits')), 60) for seed in range(6)])"
    )

    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": seed},
        )
        for seed in "12"
    }

    assert len(outputs) == 1
