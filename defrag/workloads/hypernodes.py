"""Volcano's network topology is a tree of HyperNodes, with nodes for leaves."""

import re
from collections.abc import Mapping

from defrag.kube.nodes import Node
from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Named
from defrag.kube.selectors import Selector
from defrag.kube.snapshot import Snapshot
from defrag.workloads.vocabulary import Renamer


class Pattern(Struct):
    pattern: str = ""

    def renamed(self, renamer: Renamer, snapshot: Snapshot) -> "Pattern":
        """The new pattern lists the nodes that the old one matched."""
        chosen = MemberSelector(regex_match=self).choose(snapshot)
        return Pattern(f"^({'|'.join(re.escape(renamer.name(node)) for node in chosen)})$")


class MemberSelector(Struct):
    exact_match: Named | None = None
    regex_match: Pattern | None = None
    label_match: Selector | None = None

    def choose(self, snapshot: Snapshot) -> list[str]:
        if self.exact_match:
            return [self.exact_match.name]
        if self.label_match:
            return [n.name for n in snapshot.all(Node) if self.label_match.matches(n.metadata.labels)]
        if self.regex_match:
            try:
                return [n.name for n in snapshot.all(Node) if re.search(self.regex_match.pattern, n.name)]
            except (re.error, OverflowError, RecursionError, ValueError):
                pass  # Go has syntax that Python lacks. Choosing no node is the cautious mistake.
        return []


class Member(Struct):
    type: str = "Node"
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Struct):
    tier: int = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class HyperNode(Resource):
    KIND = Kind(
        "topology.volcano.sh", "HyperNode", "hypernodes", ("v1alpha1",), namespaced=False, optional=True
    )

    spec: HyperNodeSpec = HyperNodeSpec()


class NetworkTopology(Struct):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class Network:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._bottom_up = sorted(snapshot.all(HyperNode), key=lambda each: each.spec.tier)
        self._by_tier: dict[int, Mapping[str, str]] = {}

    def domains(self, wanted: NetworkTopology) -> Mapping[str, str] | None:
        """Maps each node to the widest HyperNode that the pods may span. None means no limit."""
        tier, name = wanted.highest_tier_allowed, wanted.highest_tier_name
        if wanted.mode != "hard" or (tier is None and not name):
            return None
        if tier is None:
            tier = next((each.spec.tier for each in self._bottom_up if each.spec.tier_name == name), -1)
        if self._bottom_up and tier > self._bottom_up[-1].spec.tier:
            return None  # Volcano puts a HyperNode of its own, which has every node, above the highest.
        if tier not in self._by_tier:
            self._by_tier[tier] = self._up_to(tier)
        return self._by_tier[tier]

    def tiers(self) -> dict[str, Mapping[str, str]]:
        """Maps each tier's name, widest first, to each node's HyperNode in that very tier."""
        named = {each.spec.tier: each.spec.tier_name for each in self._bottom_up if each.spec.tier_name}
        tier_of = {each.name: each.spec.tier for each in self._bottom_up}
        return {
            named.get(tier, f"tier-{tier}"): {
                n: h for n, h in self._up_to(tier).items() if tier_of[h] == tier
            }
            for tier in sorted(set(tier_of.values()), reverse=True)
        }

    def _up_to(self, tier: int) -> Mapping[str, str]:
        leaves: dict[str, list[str]] = {}
        for hypernode in self._bottom_up:
            if hypernode.spec.tier <= tier:
                members = hypernode.spec.members
                leaves[hypernode.name] = [node for each in members for node in self._nodes(each, leaves)]
        return {node: name for name, nodes in leaves.items() for node in nodes}

    def _nodes(self, member: Member, leaves: Mapping[str, list[str]]) -> list[str]:
        if member.type == "Node":
            return member.selector.choose(self._snapshot)
        return leaves.get(child.name, []) if (child := member.selector.exact_match) else []
