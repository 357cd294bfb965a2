"""Finds the fewest evictions that make room for a gang. Pure: a `Problem` in, a `Plan` out."""

from planner.problem import (
    Apart,
    Limit,
    Move,
    Near,
    Node,
    Placement,
    Plan,
    Pod,
    Problem,
    Role,
    Rule,
    Shape,
    Spread,
    Tally,
    Together,
    Vector,
    Verdict,
)
from planner.replay import InvalidPlan
from planner.search import solve
from planner.shrinking import Cap, ShrinkingPlan, Slack, shrink

__all__ = [
    "Apart",
    "Cap",
    "InvalidPlan",
    "Limit",
    "Move",
    "Near",
    "Node",
    "Placement",
    "Plan",
    "Pod",
    "Problem",
    "Role",
    "Rule",
    "Shape",
    "ShrinkingPlan",
    "Slack",
    "Spread",
    "Tally",
    "Together",
    "Vector",
    "Verdict",
    "shrink",
    "solve",
]
