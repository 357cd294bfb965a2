"""What is decided for one waiting gang."""

from dataclasses import dataclass, field
from enum import StrEnum

from defrag.cluster.pods import Pod
from defrag.policy.problem import Move
from defrag.policy.waiting import Waiting
from defrag.reasons import Refusal


class Verdict(StrEnum):
    PLANNED = "planned"
    FITS = "fits"
    IMPOSSIBLE = "impossible"
    UNDECIDED = "undecided"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class NodeChange:
    """A touched node's GPUs."""

    node: str
    total: int
    used_before: int
    used_after: int
    gang: int
    """How many of `used_after` the gang takes."""


@dataclass(frozen=True)
class Decision:
    waiting: Waiting
    verdict: Verdict
    reasons: tuple[Refusal, ...] = ()
    moves: tuple[Move, ...] = ()
    placements: tuple[tuple[Pod, str], ...] = ()
    lower_bound: int = 0
    optimal: bool = False
    changes: tuple[NodeChange, ...] = ()
    seconds: float = field(default=0.0, compare=False)
    """How long it took to decide."""
