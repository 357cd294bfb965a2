"""All API objects share these types. Each declares only the fields that we read, so decoding is fast."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import ClassVar, dataclass_transform

import msgspec

LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Struct(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """It is frozen, like all its subclasses; the decorator tells type checkers so."""


class Time(datetime):
    """A time that a file gives without a zone is in UTC."""


@dataclass(frozen=True)
class Kind:
    group: str
    name: str
    plural: str
    versions: tuple[str, ...] = ("v1",)
    """We can read these, and the best comes first."""
    namespaced: bool = True
    optional: bool = False
    """Many clusters do not serve it."""
    fields: str = ""
    """This field selector picks the few objects that we need."""

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    def api_version(self, version: str = "") -> str:
        return f"{self.group}/{version or self.versions[0]}".lstrip("/")


class Ref(Struct):
    """Names an object. An owner reference is one, without the namespace."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    namespace: str = ""
    uid: str = ""
    controller: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def is_a(self, kind: Kind) -> bool:
        return self.kind == kind.name and self.group == kind.group

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class Metadata(Struct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None
    """Its grace period ends at this time."""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Ref, ...] = ()
    finalizers: tuple[str, ...] = ()


class Condition(Struct):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class Status(Struct):
    conditions: tuple[Condition, ...] = ()

    def condition(self, name: str) -> Condition:
        """The condition has an empty status when the object does not report it."""
        return next((each for each in self.conditions if each.type == name), Condition(name))

    def holds(self, *names: str) -> bool:
        """True if any of these conditions holds."""
        return any(each.type in names and each.status == "True" for each in self.conditions)


class Resource(Struct):
    KIND: ClassVar[Kind]

    api_version: str = ""
    metadata: Metadata = Metadata()

    def check(self) -> None:
        """Raises ValueError if the object decodes but makes no sense. It is then set aside."""

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> str:
        return key(self.metadata.namespace, self.metadata.name)

    @property
    def created(self) -> datetime:
        return self.metadata.creation_timestamp or LONG_AGO

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def controller(self) -> Ref | None:
        for owner in self.metadata.owner_references:
            if owner.controller:
                return owner
        return None

    @property
    def ref(self) -> Ref:
        version = self.api_version or self.KIND.api_version()
        return Ref(version, self.KIND.name, self.name, self.namespace, self.uid)


def key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
