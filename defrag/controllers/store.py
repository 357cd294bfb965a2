"""Reads and writes the objects in our namespace that make a cluster grow. They are their own journal."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec
import structlog

from defrag import keys
from defrag.errors import ClusterError
from defrag.kube.api import OVERTAKEN, Api, ApiError, path
from defrag.kube.codec import decode
from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.policies import PriorityClass
from defrag.workloads.autoscaling import ProvisioningRequest

log = structlog.get_logger()

R = TypeVar("R", bound=Resource)


class PodTemplate(Resource):
    KIND = Kind("", "PodTemplate", "podtemplates")


@dataclass(frozen=True)
class Create:
    kind: Kind
    name: str
    group: str
    """Its label has this value: `placeholder`, or the name of the request that it belongs to."""
    body: Mapping[str, Any]
    why: str


@dataclass(frozen=True)
class Delete:
    target: Resource
    why: str


Write = Create | Delete


class _List(Struct):
    items: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class Store:
    api: Api
    namespace: str
    check: Callable[[], None] = lambda: None
    """It is called before each write."""
    dry_run: bool = False

    def placeholders(self) -> list[Pod]:
        return self._list(Pod) or []

    def templates(self) -> list[PodTemplate]:
        return self._list(PodTemplate) or []

    def requests(self) -> list[ProvisioningRequest] | None:
        """Returns None if the cluster does not serve them."""
        return self._list(ProvisioningRequest)

    def clear(self, why: str) -> Sequence[Resource]:
        everything = [*self.placeholders(), *(self.requests() or ()), *self.templates()]
        self.apply(Delete(each, why) for each in everything)
        return everything

    def apply(self, writes: Iterable[Write]) -> None:
        """Writes in order, and stops at the first that fails."""
        for write in writes:
            self.check()
            if isinstance(write, Create):
                event, subject = "create", f"{write.kind.name} {write.name}"
            else:
                event, subject = "delete", f"{write.target.KIND.name} {write.target.name}"
            if not self.dry_run:
                self._create(write) if isinstance(write, Create) else self._delete(write.target)
            log.info(f"would_{event}" if self.dry_run else f"{event}d", object=subject, detail=write.why)

    def _list(self, kind: type[R]) -> list[R] | None:
        try:
            page = self.api.read(path(kind.KIND, self.namespace), {"labelSelector": keys.GROWTH})
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        return [decode(item, kind) for item in decode(page, _List).items or ()]

    def _create(self, write: Create) -> None:
        if not (owner := self.api.get(PriorityClass, keys.PLACEHOLDER_CLASS)):
            raise ClusterError(
                f"there is no PriorityClass {keys.PLACEHOLDER_CLASS}: apply the manifests again"
            )
        metadata = {
            "name": write.name,
            "labels": {keys.GROWTH: write.group},
            "annotations": {keys.WHY: write.why},
            # An uninstall then removes it, and `kubectl drain` does not take a placeholder for a bare pod.
            "ownerReferences": [msgspec.structs.replace(owner.ref, controller=True)],
        }
        head = {"apiVersion": write.kind.api_version(), "kind": write.kind.name, "metadata": metadata}
        self.api.send("POST", path(write.kind, self.namespace), {**head, **write.body})

    def _delete(self, target: Resource) -> None:
        try:
            url = path(target.KIND, self.namespace, target.name)
            self.api.send("DELETE", url, {"preconditions": {"uid": target.uid}})
        except ApiError as error:
            if error.status not in OVERTAKEN:
                raise
