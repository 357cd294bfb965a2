"""These types are the planner's input and output, and define which plans are valid.

A plan moves pods in waves and then places the gang. The moves of one wave may happen in any order, so each
must be allowed whatever the others have done so far. Any plan therefore stays valid with one move a wave.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

Vector = tuple[int, ...]
"""A vector has one amount for each resource. The first is the gang's device, by which packing is judged."""


@dataclass(frozen=True, slots=True)
class Node:
    """A pod fits if `free` covers every resource that the pod asks for. `free` is negative when overdrawn."""

    name: str
    free: Vector


@dataclass(frozen=True, eq=False)
class Tally:
    """A tally counts certain pods in each topology domain as the plan proceeds."""

    domain_of: Mapping[str, str]
    """This maps a node to its domain. A pod on any other node is not counted."""
    fixed: Mapping[str, int] = field(default_factory=dict)
    """This maps a domain to the number of its counted pods that are not in `Problem.pods`."""


@dataclass(frozen=True)
class Apart:
    """The rule holds if no other counted pod is in the domain. A node without a domain passes.

    A moving pod is held against those there when its wave starts, bar itself, and the wave's other arrivals.
    A gang pod is held against the final state, the rest of the gang included.
    """

    tally: Tally


@dataclass(frozen=True)
class Near:
    """The rule holds if a counted pod is in the domain. A node without a domain fails.

    For a moving pod, that one is there when the wave starts and does not leave in it. For a gang pod, it is
    there after the last wave; the rest of the gang does not count (see `Together`).
    """

    tally: Tally


@dataclass(frozen=True)
class Spread:
    """The rule holds if the domain's count, with this pod, is at most `max_skew` above the lowest.

    A node without a domain fails. The pod itself counts only if its shape is counted in the tally. The lowest
    is over the values of `domain_of`. For a moving pod, its domain counts all the wave's arrivals and only
    its own departure, while the lowest counts all departures and no arrival. For a gang pod, both are taken
    from the final state.
    """

    tally: Tally
    max_skew: int
    lowest_is_zero: bool = False


Rule = Apart | Near | Spread


@dataclass(frozen=True, slots=True)
class Shape:
    """A shape is what a pod needs from its node. Equal sets of `nodes` should be one object, for speed."""

    requests: Vector
    nodes: frozenset[str]
    rules: tuple[Rule, ...] = ()
    counted_in: frozenset[Tally] = frozenset()


@dataclass(frozen=True, slots=True)
class Limit:
    """At most `evictions` (one or more) of the pods that carry this limit go in one wave, or in one plan."""

    name: str
    evictions: int
    per_wave: bool = True


@dataclass(frozen=True, slots=True)
class Pod:
    """The planner may evict this pod. Any other pod shows only as room missing from `Node.free`."""

    name: str
    node: str
    holds: Vector
    replacement: Shape
    counted_in: frozenset[Tally] = frozenset()
    limits: tuple[Limit, ...] = ()
    harm: tuple[int, ...] = ()
    """Harm decides between plans of one size: the victims' sums are compared in order. It is not negative."""
    loss: int = 0
    """Evicting the pod destroys this much work, in the unit of `Problem.max_loss`. It is not negative."""


@dataclass(frozen=True)
class Role:
    """A role is all of the gang's pods that have one shape."""

    name: str
    count: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Together:
    """All pods of these roles go to one domain, and none to a node without a domain."""

    roles: frozenset[str]
    domain_of: Mapping[str, str]


@dataclass(frozen=True)
class Problem:
    nodes: tuple[Node, ...]
    pods: tuple[Pod, ...]
    roles: tuple[Role, ...]
    together: tuple[Together, ...] = ()
    max_evictions: int = 64
    max_loss: int | None = None
    """The victims' losses add up to this at most (not negative). Proofs speak only of such plans."""


class Verdict(StrEnum):
    PLANNED = "planned"
    FITS = "fits"
    IMPOSSIBLE = "impossible"
    """It is proven that no plan within `max_evictions` and `max_loss` exists."""
    UNDECIDED = "undecided"


@dataclass(frozen=True)
class Move:
    """The destination is another node, and has room after the earlier waves. Waves count from 1."""

    pod: str
    source: str
    destination: str
    wave: int


@dataclass(frozen=True)
class Placement:
    """One pod of the role goes to this node, after the last wave."""

    role: str
    node: str


@dataclass(frozen=True)
class Plan:
    verdict: Verdict
    moves: tuple[Move, ...] = ()
    placements: tuple[Placement, ...] = ()
    lower_bound: int = 0
    """It is proven that no plan has fewer evictions than this."""

    @property
    def optimal(self) -> bool:
        return self.verdict in (Verdict.PLANNED, Verdict.FITS) and len(self.moves) == self.lower_bound
