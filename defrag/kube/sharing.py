"""Saves memory by letting the pods of one controller share the parts in which they are equal."""

from collections import OrderedDict
from typing import Any

from msgspec.structs import force_setattr

from defrag.kube.objects import Resource, Struct
from defrag.kube.pods import Pod

_MOST_MODELS = 1024
"""Siblings are neighbours in a list, and arrive in bursts in a watch, so the latest controllers will do."""


class Sharing:
    def __init__(self) -> None:
        self._models: OrderedDict[str, Pod] = OrderedDict()
        """The latest pod of each controller is here, by the controller's UID."""

    def apply(self, resource: Resource, earlier: Resource | None = None) -> None:
        """Swaps parts of a pod for equal ones of its `earlier` version or a sibling. No value changes."""
        if not isinstance(resource, Pod):
            return
        owner = resource.controller.uid if resource.controller else ""
        sibling = self._models.pop(owner, None)
        _share(resource, earlier or sibling)
        self._models[owner] = resource
        if len(self._models) > _MOST_MODELS:
            self._models.popitem(last=False)


def _share(value: Any, model: Any) -> Any:
    """Returns a value that equals the first, and is made of the model's parts as far as they are equal."""
    if type(value) is not type(model):
        return value
    if value == model:
        return model
    if isinstance(value, Struct):
        for name in value.__struct_fields__:
            if (part := getattr(value, name)) is not (other := getattr(model, name)):
                force_setattr(value, name, _share(part, other))
    elif isinstance(value, tuple) and len(value) == len(model):
        return tuple(map(_share, value, model))
    return value
