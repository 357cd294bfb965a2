"""Renames a snapshot. A string is a name, and is replaced, unless a rule here says what else it is."""

import re
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from typing import Any

import msgspec
from msgspec.structs import fields, replace

from defrag import keys
from defrag.export import vocabulary
from defrag.export.aliases import aliases
from defrag.export.strings import Strings
from defrag.kube.codec import decode, encode
from defrag.kube.nodes import Taint, Toleration
from defrag.kube.objects import Struct
from defrag.kube.pods import Named
from defrag.kube.quantities import Quantity
from defrag.kube.security import Sysctl
from defrag.kube.selectors import Requirement
from defrag.kube.snapshot import Snapshot
from defrag.kube.storage import CsiDriver
from defrag.migration.reservation import ReservationMark
from defrag.workloads import hypernodes, kai, koordinator, kubeflow, reservations, yunikorn
from defrag.workloads.autoscaling import CHECK_CAPACITY
from defrag.workloads.kueue import objects as kueue

# The fields that hold one of a few words that their API defines.
_ENUMS = """
    access_modes action completion_mode disruption_mode effect launcher_creation_policy medium mode
    node_affinity_policy node_taints_policy operator phase pod_management_policy preemptibility
    preemption_policy protocol queueing_strategy restart_policy scope_name scopes startup_policy
    startup_policy_order state status stop_policy when_unsatisfiable time_added allocate_policy ttl
    proc_mount when_can_borrow when_can_preempt preference
"""
_KEYS = """
    key topology_key match_label_keys mismatch_label_keys finalizers node_label levels
    pod_set_slice_required_topology required_topology_level
"""
_Rule = Callable[[Strings, Any], Any]
_FOR_STRINGS: Mapping[str | tuple[type, str], _Rule] = {
    **dict.fromkeys(_ENUMS.split(), lambda _, word: word),
    **dict.fromkeys(_KEYS.split(), Strings.key),
    **dict.fromkeys([(kueue.TopologyRequest, "required"), (kueue.Slicing, "topology")], Strings.key),
    **dict.fromkeys(["kind", "type", "reason", "strategy", "add", "drop", (Sysctl, "name")], Strings.term),
    **dict.fromkeys(["covered_resources", (kueue.ResourceQuota, "name")], Strings.resource),
    **dict.fromkeys(["driver", (CsiDriver, "name")], Strings.driver),
    **dict.fromkeys([(kai.SubGroup, "name"), (kai.SubGroup, "parent")], Strings.subgroup),
    **dict.fromkeys(["gang_key", "gang_identity"], Strings.gang),
    "api_version": Strings.api_version,
    "scheduler_name": Strings.scheduler,
    "provisioning_class_name": lambda strings, name: name if name == CHECK_CAPACITY else strings.name(name),
    "host_ip": Strings.host_ip,
    "message": Strings.message,
    "resource_version": lambda *_: "",
}
"""By the field's name, or by its type and name. For a tuple, the rule applies to each string."""
_LABELS = (
    "labels",
    "match_labels",
    "node_selector",
    "selector",
    "node_labels",
    "replacement_labels",
    "reservation_selector",
)
_JSON: Mapping[str, Any] = {
    vocabulary.TASK_GROUPS: tuple[yunikorn.TaskGroup, ...],
    vocabulary.GANG_GROUPS: tuple[str, ...],
    vocabulary.GANG_TOPOLOGY: koordinator.NetworkTopology,
    reservations.AFFINITY: reservations.ReservationAffinity,
    keys.RESERVATION: ReservationMark,
}


def anonymize(snapshot: Snapshot) -> tuple[Snapshot, Mapping[str, str]]:
    """Also gives the alias of each name."""
    names, resources = set[str](), [each for kind in snapshot.objects for each in snapshot.all(kind)]

    def note(name: str) -> str:
        names.add(name)
        return name

    # An alias depends on all names, so a first pass only finds them.
    finder = _Renamer(snapshot, Strings(note))
    for resource in resources:
        finder.struct(resource)
    alias_of = aliases(names)
    renamer = _Renamer(snapshot, Strings(alias_of.__getitem__))
    return Snapshot.of(map(renamer.struct, resources), snapshot.now), alias_of


class _Renamer:
    def __init__(self, snapshot: Snapshot, strings: Strings) -> None:
        self._snapshot, self._strings = snapshot, strings

    def struct(self, old: Struct) -> Any:
        strings = self._strings
        match old:
            case Requirement(key, operator, values):
                return Requirement(strings.key(key), operator, tuple(strings.value(key, v) for v in values))
            case Taint() | Toleration():
                return replace(old, key=strings.taint(old.key), value=strings.value(old.key, old.value))
            case kueue.Individual(prefix, suffix, roots):
                return kueue.Individual(roots=tuple(strings.name(prefix + root + suffix) for root in roots))
            case hypernodes.Pattern():
                chosen = hypernodes.MemberSelector(regex_match=old).choose(self._snapshot)
                return hypernodes.Pattern(f"^({'|'.join(re.escape(strings.name(n)) for n in chosen)})$")
        changes = {
            name: self._field(old, name, value)
            for name, default in _defaults(type(old))
            # A default may itself be a name, as a Volcano queue's is.
            if (value := getattr(old, name)) and (value is not default or isinstance(value, str))
        }
        return replace(old, **changes)

    def _field(self, parent: object, name: str, value: Any) -> Any:
        if isinstance(value, str) and not isinstance(value, Enum):
            rule = _FOR_STRINGS.get((type(parent), name)) or _FOR_STRINGS.get(name)
            return rule(self._strings, value) if rule else self._strings.name(value)
        if isinstance(value, tuple):
            return tuple(self._field(parent, name, each) for each in value)
        if isinstance(value, dict):
            return self._mapping(parent, name, value)
        if name == "scheduling_gates":
            return Named(self._strings.gate(value.name))
        return self.struct(value) if isinstance(value, Struct) else value

    def _mapping(self, parent: object, name: str, old: dict[str, Any]) -> Mapping[str, Any]:
        strings = self._strings
        if name in _LABELS:
            return strings.labels(old)
        if name == "annotations":
            return {strings.key(k): self._annotation(k, old[k]) for k in old if vocabulary.is_read(k)}
        if name in ("requests", "flavors") or isinstance(next(iter(old.values())), Quantity):
            rename: Callable[[str], str] = strings.resource
        else:
            rename = strings.role if isinstance(parent, kubeflow.TrainingSpec) else strings.name
        return {rename(key): self._field(parent, name, value) for key, value in old.items()}

    def _annotation(self, key: str, value: str) -> str:
        if key not in _JSON or not value:
            return self._strings.value(key, value)
        try:
            return encode(self._field(None, key, decode(value, _JSON[key]))).decode()
        except msgspec.DecodeError:
            return "(malformed)"


@cache
def _defaults(kind: type[Struct]) -> tuple[tuple[str, object], ...]:
    return tuple((each.name, each.default) for each in fields(kind))
