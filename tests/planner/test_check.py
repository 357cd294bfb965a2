"""The checker rejects each kind of bad plan."""

from dataclasses import replace

import pytest

from planner import (
    Apart,
    InvalidPlan,
    Limit,
    Move,
    Near,
    Placement,
    Plan,
    Spread,
    Tally,
    Together,
    Verdict,
    check_plan,
    search,
    solve,
)
from tests.planner.builders import by_host, pod, problem, role

WEB = by_host()
PAIR = Tally({"b": "b", "c": "c"})
COUNTED = {"counted_in": [WEB]}


def plan(*moves, gang="a"):
    """A move is "pod destination wave"."""
    steps = tuple(Move(name, name[0], node, int(wave)) for name, node, wave in map(str.split, moves))
    return Plan(Verdict.PLANNED, steps, tuple(Placement("worker", node) for node in gang))


def cluster(*pods, gang=None, **options):
    return problem({"a": 2, "b": 2, "c": 2}, pods, gang or role(2), **options)


def two(**needs):
    return cluster(pod("a1", 1, **needs), pod("a2", 1, **needs))


BAD = {
    "pinned pod": (two(), plan("a9 b 1"), "may not be evicted"),
    "moved twice": (two(), plan("a1 b 1", "a1 c 2"), "twice"),
    "wrong source": (two(), replace(plan(), moves=(Move("a1", "c", "b", 1),)), "is not on c"),
    "own node": (two(), plan("a1 a 1"), "own node"),
    "missing wave": (two(), plan("a1 b 2"), "without gaps"),
    "false bound": (two(), replace(plan("a1 b 1"), lower_bound=2), "lower bound"),
    "over the cap": (replace(two(), max_evictions=1), plan("a1 b 1", "a2 b 1"), "too many"),
    "over max_loss": (replace(two(loss=3), max_loss=5), plan("a1 b 1", "a2 b 2"), "max_loss"),
    "forbidden node": (two(on="c"), plan("a1 b 1"), "not allowed on b"),
    "unknown node": (two(), plan("a1 d 1"), "not allowed on d"),
    "overfull": (two(asks=2), plan("a1 b 1", "a2 b 2"), "b has no room"),
    "room of the same wave": (cluster(pod("a", 3), pod("b", 1)), plan("b c 1", "a b 1"), "b has no room"),
    "swap": (cluster(pod("a", 3), pod("b", 3)), plan("a b 1", "b a 1"), "no room"),
    "wave limit": (two(limits=[Limit("web", 1)]), plan("a1 b 1", "a2 b 1"), "limit web"),
    "plan limit": (two(limits=[Limit("web", 1, per_wave=False)]), plan("a1 b 1", "a2 b 2"), "limit web"),
    "gang incomplete": (cluster(gang=role(2, 2)), plan(), "not those of the gang"),
    "gang without room": (cluster(gang=role(2, 2)), plan(gang="aa"), "a has no room"),
    "gang split": (
        cluster(gang=role(2, 2), together=(Together(frozenset(["worker"]), WEB.domain_of),)),
        plan(gang="ab"),
        "one domain",
    ),
    "gang outside domains": (cluster(together=(Together(frozenset(["worker"]), {}),)), plan(), "one domain"),
    "apart from an arrival": (two(rules=[Apart(WEB)], **COUNTED), plan("a1 b 1", "a2 b 1"), "Apart"),
    "apart from a leaver": (
        cluster(pod("a", 1, rules=[Apart(WEB)]), pod("b", 1, **COUNTED)),
        plan("b c 1", "a b 1"),
        "Apart",
    ),
    "near a leaver": (
        cluster(pod("a", 1, rules=[Near(WEB)]), pod("b", 1, **COUNTED)),
        plan("a b 1", "b c 1"),
        "Near",
    ),
    "near an arrival": (
        cluster(pod("a", 1, rules=[Near(WEB)]), pod("c", 1, **COUNTED)),
        plan("c b 1", "a b 1"),
        "Near",
    ),
    "skew": (two(rules=[Spread(PAIR, 1)], counted_in=[PAIR]), plan("a1 b 1", "a2 b 2"), "Spread"),
    "gang not apart": (cluster(gang=role(1, 2, rules=[Apart(WEB)], **COUNTED)), plan(gang="aa"), "Apart"),
    "gang near itself": (cluster(gang=role(1, 2, rules=[Near(WEB)], **COUNTED)), plan(gang="aa"), "Near"),
    "gang skewed": (cluster(gang=role(1, 2, rules=[Spread(WEB, 1)], **COUNTED)), plan(gang="aa"), "Spread"),
}


@pytest.mark.parametrize(("asked", "answer", "complaint"), BAD.values(), ids=BAD)
def test_a_bad_plan_is_rejected(asked, answer, complaint):
    with pytest.raises(InvalidPlan, match=complaint):
        check_plan(asked, answer)


def test_a_bad_plan_never_leaves_the_package(monkeypatch):
    monkeypatch.setattr(search.Search, "plan", lambda _: plan("a1 a 1"))

    with pytest.raises(InvalidPlan):
        solve(two())
