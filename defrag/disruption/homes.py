"""Narrows the nodes that the scheduler would accept for a replacement to those where it would do as well."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from defrag.disruption import marks
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.reasons import Reason, Refusal
from defrag.scheduling import node_rules
from defrag.scheduling.dra.cards import Cards, cards_of, names_hardware
from defrag.scheduling.hardware import ARCHITECTURE, Needs, hardware_named_by, hardware_of, has_several_shares
from defrag.scheduling.neighbours import Domains
from defrag.scheduling.occupancy import places
from defrag.scheduling.schedulers import ignores_our_taint
from defrag.state.cliques import CLIQUE, has_channel
from defrag.state.context import Context
from defrag.workloads import node_load
from planner import Limit

_SCHEDULER_RULES = (node_rules.refuse_taints, node_rules.refuse_selector, node_rules.refuse_affinity)
_SCHEDULER_AGREES = (
    Reason.NODE_CORDONED,
    Reason.NODE_NOT_READY,
    Reason.VOLUME_AFFINITY,
    Reason.NO_MATCHING_DEVICE,
)
_ONLY_OUR_CONCERN = (Reason.OUT_OF_SCOPE, Reason.NODE_RESERVED, Reason.DYNAMIC_RESOURCES)


@dataclass(frozen=True)
class Dependant:
    """A running pod has a required affinity to the pods of its domain, of which there are `supporters`."""

    name: str
    domains: Domains
    domain: str
    supporters: int


def refuse_trap(node: str) -> Refusal:
    return Refusal(
        Reason.UNSTEERABLE, f"we cannot bind its replacement, which could land on the unsuitable node {node}"
    )


class Homes:
    def __init__(self, context: Context) -> None:
        self._context, self._nodes = context, context.actual.nodes
        self._hardware = {name: hardware_of(node) for name, node in self._nodes.items()}
        self._suitable: dict[object, frozenset[str]] = {}
        self._strays: dict[object, frozenset[str] | Refusal] = {}

    def traits(self, pod: Pod) -> object:
        """Returns all that the other methods read of a pod, bar its spec."""
        hardware = self._hardware.get(pod.node), cards_of(pod, self._context.state.devices)
        return hardware, self._accepts_any_model(pod), self._dependants.get(pod.uid), self._clique(pod)

    def needs(self, pod: Pod, replacement: Pod) -> Needs:
        source = self._nodes.get(pod.node, Node())
        named = hardware_named_by(replacement).difference(source.metadata.labels.items())
        any_model = self._accepts_any_model(pod) or names_hardware(
            self._context.state.devices.need(replacement)
        )
        has = self._hardware.get(pod.node) or hardware_of(source)
        return Needs(has, named, bool(self._context.state.gpus(pod)), any_model, has_several_shares(pod, has))

    def refuse_hardware(self, pod: Pod, replacement: Pod, node: str) -> Refusal | None:
        needs, cards = self.needs(pod, replacement), self._cards(pod, replacement)
        need, settled = self._context.state.devices.need(replacement), self._context.settled
        return needs.refuse(self._hardware[node], self._nodes[node]) or (
            cards and cards.refuse(need, node, settled)
        )

    def _cards(self, pod: Pod, replacement: Pod) -> Cards | None:
        """Returns the devices that it has through DRA, as far as a home must match them."""
        if not (cards := cards_of(pod, self._context.state.devices)) or self._accepts_any_model(pod):
            return None
        needs = self.needs(pod, replacement)
        may_differ = needs.any_model or any(key != ARCHITECTURE for key, _ in needs.named)
        return cards._replace(models=frozenset()) if may_differ else cards

    def suitable(self, pod: Pod, replacement: Pod) -> frozenset[str]:
        """Returns the nodes with its hardware that keep it in its clique, and near the pods that need it."""
        needs, cards = self.needs(pod, replacement), self._cards(pod, replacement)
        need = self._context.state.devices.need(replacement)
        ties = tuple(each for each in self._dependants.get(pod.uid, ()) if each.supporters == 1)
        if (key := (needs, cards, cards and need, ties, clique := self._clique(pod))) not in self._suitable:
            self._suitable[key] = frozenset(
                name
                for name, node in self._nodes.items()
                if all(each.domains.of.get(name) == each.domain for each in ties)
                and clique in (None, node.metadata.labels.get(CLIQUE))
                and not needs.refuse(self._hardware[name], node)
                and not (cards and cards.refuse(need, name, self._context.settled))
            )
        return self._suitable[key]

    def not_too_busy(self, homes: frozenset[str], replacement: Pod) -> frozenset[str]:
        if not (load := node_load.estimate([replacement])):
            return homes
        if (key := (homes, frozenset(load.items()))) not in self._suitable:
            snapshot = self._context.snapshot
            self._suitable[key] = frozenset(n for n in homes if not node_load.refuse(snapshot, n, load))
        return self._suitable[key]

    def refuse_more_shares(self, pod: Pod, replacement: Pod) -> Refusal | None:
        """Only the victim itself shows that a container gets several shares."""
        has = self._hardware.get(pod.node)
        if has and has_several_shares(replacement, has) and not has_several_shares(pod, has):
            return Refusal(
                Reason.SHARED_GPUS, "its replacement asks for several shares, which may be refused"
            )
        return None

    def limits(self, pod: Pod) -> Iterator[Limit | Refusal]:
        """One of the pods that a running pod needs always stays in its domain."""
        for each in self._dependants.get(pod.uid, ()):
            if each.supporters > 1:
                yield Limit(f"pods that {each.name} needs nearby", each.supporters - 1, per_wave=False)
            elif not any(
                node != pod.node and domain == each.domain for node, domain in each.domains.of.items()
            ):
                yield Refusal(Reason.NEEDED_NEARBY, f"pod {each.name} has a required affinity to it")

    def traps(self, replacement: Pod, suitable: frozenset[str]) -> frozenset[str] | Refusal:
        """Returns the unsuitable nodes that would take a replacement that we cannot bind.

        A plan may bar them for a pod of DRA, which nobody could bind. Any other pod stays.
        """
        spec = replacement.spec
        rules = (frozenset(spec.node_selector.items()), spec.affinity.node_affinity, spec.tolerations)
        key = (
            suitable,
            rules,
            frozenset(replacement.requests.items()),
            tuple(replacement.claims()),
            self._context.state.devices.need(replacement),
        )
        if key not in self._strays:
            self._strays[key] = self._find_traps(replacement, suitable)
        return self._strays[key]

    def _find_traps(self, replacement: Pod, suitable: frozenset[str]) -> frozenset[str] | Refusal:
        context, traps = self._context, set[str]()
        may_bar = replacement.spec.devices is not None and not ignores_our_taint(replacement)
        safe = suitable & context.fit.allowed_nodes(replacement)
        for name in (n for n in self._nodes if n not in safe and self._is_a_trap(replacement, n, suitable)):
            traps.add(name)
            is_open = name in context.fit.left_out or name in self._untaintable
            if not may_bar or is_open or len(traps) > context.settings.max_barred_nodes:
                return refuse_trap(name)
        return frozenset(traps)

    @cached_property
    def _untaintable(self) -> set[str]:
        return self._context.untaintable()

    def _is_a_trap(self, replacement: Pod, name: str, suitable: frozenset[str]) -> bool:
        context = self._context
        if name in context.reserved_for_us or not places(replacement.requests, name, context.settled):
            return False
        if any(rule(replacement, self._nodes[name]) for rule in _SCHEDULER_RULES):
            return False
        refusal = context.fit.refuse_node(replacement, name)
        held = [pod for pod in context.settled.residents(name) if pod.node]
        if refusal is None or refusal.reason in _ONLY_OUR_CONCERN:
            return name not in suitable and not context.state.devices.refuse_crowded(replacement, name, held)
        return refusal.reason not in _SCHEDULER_AGREES

    def _clique(self, pod: Pod) -> str | None:
        """A pod with a channel has peers in its clique, unless they are all moved with it."""
        state = self._context.state
        if not has_channel(pod) or state.gang_of.get(pod.uid) in state.restartable:
            return None
        return self._nodes.get(pod.node, Node()).metadata.labels.get(CLIQUE)

    def _accepts_any_model(self, pod: Pod) -> bool:
        return marks.accepts(pod, self._context.snapshot, marks.Concession.OTHER_HARDWARE)

    @cached_property
    def _dependants(self) -> Mapping[str, Sequence[Dependant]]:
        """They are filed under the UID of each pod that they need. Affinity to one's own kind is left out."""
        occupancy, found, seen = self._context.settled, defaultdict(list), set[object]()
        for pod in occupancy.pods():
            if not (pod.spec.affinity.pod_affinity.required and pod.node and pod.live):
                continue
            for rule in self._context.fit.neighbours.affinities(pod):
                domain = rule.domains.of.get(pod.node)
                if (
                    domain is None
                    or (rule, domain) in seen
                    or rule.selector.includes(pod, occupancy.snapshot)
                ):
                    continue
                seen.add((rule, domain))
                near = [
                    each
                    for each, node in occupancy.present(rule.selector)
                    if rule.domains.of.get(node) == domain
                ]
                for supporter in near:
                    found[supporter.uid].append(Dependant(pod.key, rule.domains, domain, len(near)))
        return found
