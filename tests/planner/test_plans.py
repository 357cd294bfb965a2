"""Plans for clusters small enough to check by eye."""

import math
from dataclasses import replace

import pytest

from planner import Apart, Limit, Near, Placement, Plan, Spread, Tally, Together, Verdict, solve
from tests.planner.builders import by_host, pod, problem, role, route, running

SCATTERED = running({"a": [4, 2, 1], "b": [4, 2], "c": [4, 2, 1]}, role(4))
RACKS = {"a": "left", "b": "left", "c": "right", "d": "right"}


def test_two_evictions_gather_four_scattered_gpus():
    plan = solve(SCATTERED, math.inf)

    assert (plan.verdict, len(plan.moves), plan.optimal) == (Verdict.PLANNED, 2, True)


def test_a_gang_that_fits_takes_the_fullest_node():
    plan = solve(running({"a": [1], "b": [4], "c": [7]}, role(4)))

    assert plan == Plan(Verdict.FITS, placements=(Placement("worker", "b"),))


def test_a_mixed_gang_fits_even_where_largest_first_fails():
    plan = solve(problem({"a": 4, "b": 5}, [], role(3, name="large"), role(2, 3)))

    assert plan.verdict == Verdict.FITS


def test_a_small_pod_moves_first_to_make_room_for_a_large_victim():
    pods = [pod("a4", 4), pod("b1", 1)]

    plan = solve(problem({"a": 4, "b": 3, "c": 1}, pods, role(8)))

    assert route(plan) == [("b1", "c", 1), ("a4", "b", 2)]
    assert plan.optimal


def test_a_chain_may_be_longer_than_the_greedy_looks():
    pods = [pod(node, 1, on=after) for node, after in zip("abcdef", "bcdefg", strict=True)]

    plan = solve(problem(dict.fromkeys("abcdef", 0) | {"g": 1}, pods, role(1, on="a")))

    assert [move.pod for move in plan.moves] == list("fedcba")
    assert plan.optimal


@pytest.mark.parametrize(
    "stuck",
    [
        pytest.param(problem({"a": 1, "b": 1}, [pod("a3", 3), pod("b2", 2)], role(2, on="a")), id="swap"),
        pytest.param(problem({"a": 0, "b": 0}, [pod("a", 4, asks=0, on="a")], role(4)), id="own-node"),
        pytest.param(problem({"a": 4, "b": 4}, [pod("a", 4, asks=5)], role(8)), id="replacement-grows"),
        pytest.param(replace(SCATTERED, max_evictions=1), id="max-evictions"),
        pytest.param(problem({}, [], role(1)), id="no-nodes"),
        pytest.param(replace(SCATTERED, together=(Together(frozenset(["worker"]), {}),)), id="no-racks"),
    ],
)
def test_impossible(stuck):
    assert solve(stuck).verdict == Verdict.IMPOSSIBLE


@pytest.mark.parametrize(("spare", "verdict"), [(0, Verdict.PLANNED), (-1, Verdict.IMPOSSIBLE)])
def test_one_byte_in_terabytes_decides(spare, verdict):
    sizes = [10**12 + 1, 10**12 + 7, 10**12 + 12]
    pods = [pod(f"a{i}", (1, size)) for i, size in enumerate(sizes)]
    free = {"a": (0, 0), "b": (2, sizes[0] + sizes[1] + spare), "c": (1, sizes[2])}

    assert solve(problem(free, pods, role((3, 0)))).verdict == verdict


@pytest.mark.parametrize(("memory", "evictions"), [(0, 0), (1, 1)])
def test_an_overdrawn_resource_matters_only_to_pods_that_ask_for_it(memory, evictions):
    cluster = problem({"a": (4, -1), "b": (0, 9)}, [pod("a", (0, 2))], role((4, memory)))

    assert len(solve(cluster).moves) == evictions


@pytest.mark.parametrize(
    ("limit", "waves"),
    [(Limit("web", 3), [1, 1, 1]), (Limit("web", 1), [1, 2, 3]), (Limit("web", 2, per_wave=False), [])],
    ids=["loose", "one-a-wave", "two-a-plan"],
)
def test_limits(limit, waves):
    pods = [pod(f"a{i}", 1, limits=[limit]) for i in range(3)]

    plan = solve(problem({"a": 5, "b": 3}, pods, role(8)))

    assert [move.wave for move in plan.moves] == waves


def test_slices_each_take_a_rack_inside_one_block():
    racks = RACKS | {"e": "far", "f": "far"}
    blocks = dict.fromkeys("abcd", "near") | dict.fromkeys("ef", "far")
    groups = (
        Together(frozenset("x"), racks),
        Together(frozenset("y"), racks),
        Together(frozenset("xy"), blocks),
    )
    nodes = {"a": [], "b": [1], "c": [1, 1], "d": [], "e": [], "f": []}

    plan = solve(running(nodes, role(8, 2, name="x"), role(8, 2, name="y"), together=groups))

    assert (len(plan.moves), plan.optimal) == (3, True)
    assert {placement.node for placement in plan.placements} == set("abcd")


def test_a_pod_that_holds_nothing_moves_if_the_gang_must_keep_apart_from_it():
    web = Tally(RACKS)
    pods = [pod("b", 0, counted_in=[web])]

    plan = solve(problem({"a": 8, "b": 0, "c": 0}, pods, role(8, rules=[Apart(web)])))

    assert route(plan) == [("b", "c", 1)]


def test_a_victim_follows_the_pod_that_it_must_be_near():
    cache = by_host()
    pods = [pod("a-web", 4, rules=[Near(cache)]), pod("a-cache", 0, counted_in=[cache])]

    plan = solve(problem({"a": 4, "b": 4}, pods, role(8)))

    assert route(plan) == [("a-cache", "b", 1), ("a-web", "b", 2)]


def test_a_spread_gang_evicts_to_reach_an_emptier_domain():
    gang = Tally(RACKS)
    workers = role(4, 2, rules=[Spread(gang, 1)], counted_in=[gang])

    plan = solve(problem({"a": 8, "c": 3}, [pod("c", 1)], workers))

    assert route(plan) == [("c", "a", 1)]


@pytest.mark.parametrize(
    ("first", "second", "victim"),
    [((0, 9), (1, 0), "a"), ((1, 0), (0, 9), "b"), ((3, 10**9 + 1), (3, 10**9), "b"), ((0, 1), (), "b")],
)
def test_ties_go_to_the_least_harm(first, second, victim):
    pods = [pod("a", 4, harm=first), pod("b", 4, harm=second)]

    assert [move.pod for move in solve(problem({"a": 4, "b": 4}, pods, role(8))).moves] == [victim]


def test_fewer_evictions_beat_less_harm():
    pods = [pod("a", 2, harm=(99,)), pod("b1", 1, harm=(0,)), pod("b2", 1, harm=(0,))]

    assert route(solve(problem({"a": 6, "b": 6}, pods, role(8)))) == [("a", "b", 1)]


def test_equal_harm_goes_to_fewer_waves():
    slow = [Limit("web", 1)]
    pods = [pod("a1", 1, limits=slow), pod("a2", 1, limits=slow), pod("b1", 1), pod("b2", 1)]

    assert route(solve(problem({"a": 6, "b": 6}, pods, role(8)))) == [("b1", "a", 1), ("b2", "a", 1)]


def test_equal_waves_go_to_tighter_packing():
    plan = solve(problem({"a": 6, "b": 5, "c": 2, "d": 3}, [pod("a", 2)], role(8)))

    assert route(plan) == [("a", "c", 1)]


def test_without_time_nothing_is_claimed():
    assert solve(SCATTERED, 0) == Plan(Verdict.UNDECIDED)
