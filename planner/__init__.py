"""The planner finds the fewest evictions that make room for a gang. It is a pure function of a `Problem`."""

from planner.check import InvalidPlan, check_plan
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
    "check_plan",
    "shrink",
    "solve",
]
