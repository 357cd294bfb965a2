"""Grades GPU nodes with soft taints, so that a kube-scheduler that spreads pods packs them instead."""

from defrag import keys
from defrag.kube.nodes import Taint

_STEPS = 4
_FLOOR = 8
"""Every GPU node has this many hints, which limits what the others can outweigh.

kube-scheduler takes 300 points from the node with the most soft taints, and from the rest in proportion. With
the floor, the fullest and the emptiest node are 100 apart: half of what soft anti-affinity is worth, and
as much as the scheduler's liking for free CPUs and memory can be.
"""
_USUAL_GPUS = 8
_TAINTS = tuple(Taint(key, effect="PreferNoSchedule") for key in keys.HINTS)

LAST = _FLOOR + _STEPS
"""A node of this grade is filled last."""
UNNEEDED = 2 * LAST
"""This keeps Cluster Autoscaler's candidates 150 points behind. Its own taint would be lost among ours."""


def grade(free: int, total: int) -> int:
    """Returns how many `PreferNoSchedule` taints a node gets that has so many GPUs free, of so many.

    A step is two GPUs, or a quarter of a node that has more than eight. Small nodes thus fill first.
    """
    if total <= 0:
        return 0
    steps, rest = divmod(_STEPS * max(0, min(free, total)), max(total, _USUAL_GPUS))
    if rest and free >= total > 1:
        steps += 1  # An empty node of an odd size must still rank behind one that is in use.
    return _FLOOR + steps


def taints(count: int) -> tuple[Taint, ...]:
    return _TAINTS[:count]
