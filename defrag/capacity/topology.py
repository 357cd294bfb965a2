"""Finds the levels of a cluster's topology, and each node's domain on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from defrag.kube.nodes import HOSTNAME, Node
from defrag.kube.snapshot import Snapshot
from defrag.workloads import groups, kai
from defrag.workloads.hypernodes import Network
from defrag.workloads.kueue.objects import Topology

CLUSTER = "cluster"
"""This level's one domain has every node."""
NO_DOMAIN = "(in no domain)"
"""A map puts the nodes that lack its level's label under this name."""

WELL_KNOWN = (
    ("topology.kubernetes.io/zone",),
    ("cloud.google.com/gce-topology-block", "cloud.google.com/gce-topology-subblock"),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in (1, 2, 3, 4)),
    ("nvidia.com/gpu.clique",),
)
_WIDEST_FIRST = ("region", "zone", "block", "rack", "host")

_Values = Mapping[str, str]
"""Maps a node to its value on one level."""


@dataclass(frozen=True, order=True, slots=True)
class Domain:
    level: str
    parents: tuple[tuple[str, str], ...]
    """These are the wider levels and their values, widest first. Two blocks may each have a rack 1."""
    name: str

    @property
    def path(self) -> str:
        return "/".join((*(value for _, value in self.parents), self.name))


@dataclass(frozen=True)
class Level:
    name: str
    domain_of: Mapping[str, Domain]
    """A node without the level's label is in none of its domains."""


def find_levels(snapshot: Snapshot, asked: Sequence[str] = ()) -> list[Level]:
    """Returns the levels asked for, or else the whole cluster and every level that it is known to have."""
    tiers = Network(snapshot).tiers()
    hierarchies = [
        *(each.spec.labels for each in snapshot.all(Topology)),
        *(each.spec.labels for each in snapshot.all(kai.Topology)),
        list(tiers),
        *WELL_KNOWN,
    ]
    known = dict.fromkeys(name for hierarchy in hierarchies for name in hierarchy)
    values = {name: tiers.get(name) or groups.domains(snapshot, [name], 1) for name in (*known, *asked)}
    values[CLUSTER] = {node.name: "all" for node in snapshot.all(Node)}
    found = [CLUSTER, *(name for name in known if values[name] and name != HOSTNAME)]
    names = dict.fromkeys(asked or found)
    return [_level(name, _wider(name, hierarchies, asked), values) for name in names]


def _wider(name: str, hierarchies: Sequence[Sequence[str]], asked: Sequence[str]) -> Sequence[str]:
    """Returns the levels above it in the deepest hierarchy. Those asked for form one too, widest first."""
    known = [each[: each.index(name)] for each in hierarchies if name in each]
    order = [each for each in dict.fromkeys(asked) if each != CLUSTER]
    if any(known) or name not in order:
        return max(known, key=len, default=())
    if all(_rank(each) is not None for each in order):
        order.sort(key=lambda each: _rank(each) or 0)
    elif known:
        return ()
    return order[: order.index(name)]


def _rank(label: str) -> int | None:
    """Where the names tell which level is the wider, the order of the flags does not matter."""
    return next((rank for rank, word in enumerate(_WIDEST_FIRST) if word in label.rpartition("/")[2]), None)


def _level(name: str, wider: Sequence[str], values: Mapping[str, _Values]) -> Level:
    def parents(node: str) -> tuple[tuple[str, str], ...]:
        return tuple((level, values[level][node]) for level in wider if node in values[level])

    return Level(name, {node: Domain(name, parents(node), value) for node, value in values[name].items()})
