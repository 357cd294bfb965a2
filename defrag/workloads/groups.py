"""The adapters for schedulers' pod groups share these helpers."""

from collections.abc import Sequence
from dataclasses import dataclass

from defrag.kube.nodes import Node
from defrag.kube.objects import Kind, Ref, Struct
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Gang


class Level(Struct):
    node_label: str = ""


class TopologySpec(Struct):
    """Kueue and KAI both list a topology's levels so, the widest first."""

    levels: tuple[Level, ...] = ()

    @property
    def labels(self) -> list[str]:
        return [level.node_label for level in self.levels]


@dataclass(frozen=True)
class Part:
    """These pods have a minimum of their own, which the rest of their gang cannot make up for."""

    name: str
    minimum: int
    pods: Sequence[Pod]


def of_parts(ref: Ref, parts: Sequence[Part]) -> Gang:
    members = tuple(pod for part in parts for pod in part.pods)
    if len(parts) == 1:
        return Gang(ref, parts[0].minimum, members)
    size, essential, hold = 0, set[str](), None
    for part in parts:
        placed = sum(pod.placed for pod in part.pods)
        needed = max(part.minimum - placed, 0)
        pending = sorted(
            (pod for pod in part.pods if pod.pending), key=lambda pod: sorted(pod.requests.items())
        )
        size += placed + needed
        essential.update(pod.uid for pod in pending[:needed])
        if len(pending) < needed:
            detail = f"only {placed + len(pending)} of the {part.minimum} pods of {part.name} exist"
            hold = Refusal(Reason.MISSING_MEMBERS, detail)
    return Gang(ref, size, members, essential=frozenset(essential), hold=hold)


def malformed(ref: Ref, members: tuple[Pod, ...], fault: str) -> Gang:
    """Its size is unknown, so it is not planned for and its members stay."""
    return Gang(ref, len(members), members, hold=Refusal(Reason.BAD_GANG, fault))


def absent(kind: Kind, namespace: str, name: str, members: tuple[Pod, ...]) -> Gang:
    ref = Ref(kind.api_version(), kind.name, name, namespace)
    return malformed(ref, members, f"{ref} is absent")


def binds_its_pods(gang: Gang) -> bool:
    """A group of minimum one that asks nothing else of its pods is no gang."""
    return bool(gang.size > 1 or gang.hold or gang.confinements)


def domains(snapshot: Snapshot, labels: Sequence[str], depth: int) -> dict[str, str]:
    """Maps each node with all these labels to the first `depth` values: two blocks may each have a rack 1."""
    return {
        node.name: "/".join(node.metadata.labels[label] for label in labels[:depth])
        for node in snapshot.all(Node)
        if all(label in node.metadata.labels for label in labels)
    }
