"""Whether new plans may start. It is kept in a ConfigMap, which every process reads before each plan."""

from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec.structs import replace

from defrag.kube.api import Api
from defrag.kube.objects import LONG_AGO, Kind, Metadata, Resource
from defrag.settings import Settings

NAME = "defrag-state"


class ConfigMap(Resource):
    KIND = Kind("", "ConfigMap", "configmaps")

    data: dict[str, str] = {}


@dataclass(frozen=True)
class Pause:
    why: str
    """Empty when not paused."""
    changed: datetime


def read(api: Api, settings: Settings) -> Pause:
    stored = api.get(ConfigMap, NAME, settings.own_namespace) or ConfigMap()
    try:
        changed = datetime.fromisoformat(stored.data.get("changed", "")).astimezone(UTC)
    except ValueError:
        changed = LONG_AGO  # Never set, or set by hand.
    return Pause(stored.data.get("paused", ""), changed)


def write(api: Api, settings: Settings, why: str) -> None:
    data = {"paused": why, "changed": datetime.now(UTC).isoformat()}
    if stored := api.get(ConfigMap, NAME, settings.own_namespace):
        # Unconditional: the last word wins.
        api.update(replace(stored, metadata=replace(stored.metadata, resource_version=""), data=data))
    else:
        api.create(ConfigMap(metadata=Metadata(NAME, settings.own_namespace), data=data))
