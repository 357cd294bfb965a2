"""Matches label selectors and node selectors."""

import re
from collections.abc import Mapping
from itertools import product

from defrag.kube.objects import Struct

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class Requirement(Struct):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                if not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
                    return False
                difference = int(value) - int(self.values[0])
                return difference > 0 if self.operator == "Gt" else difference < 0
        return False


class Selector(Struct):
    """An empty selector matches everything. A missing one, where it is optional, matches nothing."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )

    def requirements(self) -> tuple[Requirement, ...]:
        """Returns the same selector in a form that can be hashed."""
        equalities = (Requirement(key, "In", (value,)) for key, value in sorted(self.match_labels.items()))
        return (*equalities, *self.match_expressions)


class NodeTerm(Struct):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        # Unlike an empty label selector, an empty term matches nothing.
        return (
            bool(self.match_expressions or self.match_fields)
            and all(requirement.matches(labels) for requirement in self.match_expressions)
            and all(requirement.matches({"metadata.name": name}) for requirement in self.match_fields)
        )


class NodeSelector(Struct):
    node_selector_terms: tuple[NodeTerm, ...] = ()

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return any(term.matches(name, labels) for term in self.node_selector_terms)

    @property
    def choices(self) -> list[NodeTerm]:
        """These terms can match a node."""
        return [term for term in self.node_selector_terms if term != NodeTerm()]


def intersection(*selectors: NodeSelector | None) -> NodeSelector | None:
    """Matches the nodes that all of them match. None stands for every node."""
    if not (given := [each.choices for each in selectors if each]):
        return None
    terms = tuple(
        NodeTerm(
            tuple(dict.fromkeys(rule for term in together for rule in term.match_expressions)),
            tuple(dict.fromkeys(rule for term in together for rule in term.match_fields)),
        )
        for together in product(*given)
    )
    return NodeSelector(terms or (NodeTerm(),))  # The API wants at least one.
