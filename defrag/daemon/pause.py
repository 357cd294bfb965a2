"""Says whether new plans may start. The pause is in a ConfigMap, which is read before each plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog
from msgspec.structs import replace

from defrag.kube.api import Api
from defrag.kube.objects import LONG_AGO, Kind, Metadata, Resource
from defrag.migration import history
from defrag.migration.record import MigrationPlan
from defrag.reasons import Reason, Refusal
from defrag.settings import Settings

log = structlog.get_logger()

NAME = "defrag-state"


class ConfigMap(Resource):
    KIND = Kind("", "ConfigMap", "configmaps")

    data: dict[str, str] = {}


@dataclass(frozen=True)
class Pause:
    why: str
    """It is empty when we are not paused."""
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


def halt(api: Api, settings: Settings, plans: Sequence[MigrationPlan]) -> Refusal | None:
    """Says why no plan may start just now."""
    if why := pause_if_failing(api, settings, plans):
        return Refusal(Reason.PAUSED, f"{why}; `defrag resume` allows new plans")
    if not settings.is_in_window(datetime.now(UTC)):
        return Refusal(Reason.OUTSIDE_WINDOW, "no maintenance window is open")
    return None


def pause_if_failing(api: Api, settings: Settings, plans: Sequence[MigrationPlan]) -> str:
    """Returns why we are paused, if we are."""
    state = read(api, settings)
    failures = history.failures_in_a_row(plans, since=state.changed)
    if state.why or not 0 < settings.pause_after_failures <= len(failures):
        return state.why
    why = f"paused after {len(failures)} failed plans in a row, the last being {failures[0].name}"
    write(api, settings, why)
    log.error("paused_automatically", detail=why)
    return why
