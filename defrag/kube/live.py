"""Reads a snapshot from the API server."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from defrag.errors import ClusterError
from defrag.kube.api import Api, ApiError, path, retrying
from defrag.kube.codec import decode
from defrag.kube.objects import Resource, Struct
from defrag.kube.snapshot import Snapshot
from defrag.kube.unreadable import Unreadable, decode_object

R = TypeVar("R", bound=Resource)

_PAGE_SIZE = 500
_RESTARTS = 3


class _Version(Struct):
    version: str


class _Group(Struct):
    name: str
    versions: tuple[_Version, ...]


class _Groups(Struct):
    groups: tuple[_Group, ...]


class _PageMetadata(Struct):
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Page(Struct):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class Listing(Generic[R]):
    kind: type[R]
    url: str
    items: list[R]
    version: str
    unreadable: list[Unreadable] = field(default_factory=list)


def read_cluster(api: Api, kinds: Iterable[type[Resource]]) -> Snapshot:
    listings = list_kinds(api, kinds)
    found = (item for listing in listings for item in (*listing.items, *listing.unreadable))
    return Snapshot.of(found, datetime.now(UTC))


def labelled(api: Api, kinds: Iterable[type[R]], label: str) -> list[R]:
    """Returns the readable objects with the label. `list_kinds` gives the others too."""
    return [item for listing in list_kinds(api, kinds, {"labelSelector": label}) for item in listing.items]


def list_kinds(
    api: Api, kinds: Iterable[type[R]], query: Mapping[str, str] | None = None
) -> list[Listing[R]]:
    """A kind that the cluster does not serve is left out. One that it will not show us is an error."""
    retrying(api.require_ready)  # Or a missing PodGroup kind would make a gang look like lone pods.
    served = {g.name: {v.version for v in g.versions} for g in decode(api.read("/apis"), _Groups).groups}
    listings = []
    for kind in kinds:
        api_kind = kind.KIND
        for version in api_kind.versions:
            if api_kind.optional and version not in served.get(api_kind.group, ()):
                continue
            try:
                listings.append(list_all(api, kind, query, version))
                break
            except ApiError as error:
                if not (api_kind.optional and error.status == HTTPStatus.NOT_FOUND):
                    raise
    return listings


def list_all(
    api: Api, kind: type[R], query: Mapping[str, str] | None = None, version: str = ""
) -> Listing[R]:
    url, restarts = path(kind.KIND, version=version), _RESTARTS
    query = {"fieldSelector": kind.KIND.fields, **(query or {})} if kind.KIND.fields else query
    while True:
        try:
            return _list_pages(api, kind, url, {**(query or {}), "limit": str(_PAGE_SIZE)})
        except ApiError as error:
            # 410: the list's place in the history expired between two pages.
            if error.status != HTTPStatus.GONE or not restarts:
                raise ApiError(
                    error.status, f"cannot list {kind.KIND}: {error}", error.retry_after
                ) from error
            restarts -= 1
        except msgspec.DecodeError as error:
            raise ClusterError(f"cannot read {kind.KIND}: {error}") from error


def _list_pages(api: Api, kind: type[R], url: str, query: dict[str, str]) -> Listing[R]:
    items: list[R] = []
    unreadable: list[Unreadable] = []
    while True:
        page = decode(api.read(url, query), _Page)
        for raw in page.items or ():
            if isinstance(item := decode_object(raw, kind), Unreadable):
                unreadable.append(item)
            else:
                items.append(item)
        if not page.metadata.next_page:
            return Listing(kind, url, items, page.metadata.resource_version, unreadable)
        query["continue"] = page.metadata.next_page
