"""Writes a snapshot as a `kind: List`. Our types hold only the fields that we read, so no others get out."""

import json
from collections.abc import Iterator
from typing import Any

import ryaml

from defrag.export.vocabulary import is_read
from defrag.kube.codec import to_plain
from defrag.kube.snapshot import Snapshot


def as_json(snapshot: Snapshot) -> Iterator[str]:
    """Yields the file in pieces, with one object on each line."""
    yield f'{{"apiVersion": "v1", "kind": "List", "metadata": {json.dumps(_about(snapshot))}, "items": ['
    for index, item in enumerate(_items(snapshot)):
        yield (",\n" if index else "\n") + json.dumps(item)
    yield "\n]}\n"


def as_yaml(snapshot: Snapshot) -> Iterator[str]:
    """The library that reads it writes it too, since YAML's versions differ on which strings need quotes."""
    yield ryaml.dumps({"apiVersion": "v1", "metadata": _about(snapshot)}) + "items:\n"
    yield from (ryaml.dumps([item]) for item in _items(snapshot))
    # The kind comes last, as kubectl has it, so that a file that was cut short is refused.
    yield "kind: List\n"


def _about(snapshot: Snapshot) -> dict[str, str]:
    return {"takenAt": to_plain(snapshot.now)}


def _items(snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    for kind in sorted(snapshot.objects, key=lambda each: str(each.KIND)):
        for resource in snapshot.all(kind):
            item = {"apiVersion": resource.ref.api_version, "kind": kind.KIND.name, **to_plain(resource)}
            _drop_unread_annotations(item)
            yield item


def _drop_unread_annotations(value: object) -> None:
    """Drops them at any depth, because templates have them too."""
    if isinstance(value, dict):
        if isinstance(metadata := value.get("metadata"), dict):
            annotations = metadata.pop("annotations", {})
            if kept := {key: each for key, each in annotations.items() if is_read(key)}:
                metadata["annotations"] = kept
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            _drop_unread_annotations(each)
