"""What recent migrations, and the operator, forbid for now."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from defrag.reasons import Refusal


@dataclass(frozen=True)
class RateLimits:
    cooling_down: Mapping[str, Refusal] = field(default_factory=dict)
    """Who may not move, by the UID of its workload or by the pod's namespace/name."""
    backed_off: Mapping[str, Refusal] = field(default_factory=dict)
    """Whom we do not work for, by `Demand.identity`."""
    evictions_left: int | None = None
    halt: Refusal | None = None
    """No plan may start."""
