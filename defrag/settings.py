"""Every setting and its default. Flags win over `DEFRAG_*` variables, and those over the file."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from defrag.cluster.documents import read_config
from defrag.errors import InputError

T = TypeVar("T")

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h|d)"


def duration(text: str) -> timedelta:
    if text != "0" and not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("expected a duration such as 90s, 10m or 1h30m")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_PART, text))
    if seconds > 3650 * 86400:
        raise ValueError("expected at most ten years")
    return timedelta(seconds=seconds)


def positive_duration(text: str) -> timedelta:
    if not (value := duration(text)):
        raise ValueError("expected a duration above zero")
    return value


def spoken(span: timedelta) -> str:
    """A duration to its two largest units, as kubectl prints ages."""
    rest, parts = max(0, int(span.total_seconds())), list[str]()
    for unit in "dhms":
        number, rest = divmod(rest, int(_UNIT_SECONDS[unit]))
        if number or parts:
            parts.append(f"{number}{unit}" if number else "")
    return "".join(parts[:2]) or (f"{span.microseconds // 1000}ms" if span > timedelta() else "0s")


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise ValueError("expected a whole number, zero or more")
    return int(text)


def switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError("expected true or false")
    return text.lower() in ("true", "1")


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",") if name.strip())


def resources(text: str) -> tuple[str, ...]:
    if not names(text):
        raise ValueError("expected at least one resource name")
    return names(text)


@dataclass(frozen=True)
class Setting:
    """How one field of `Settings` is written by users."""

    parse: Callable[[str], Any]
    default: str
    help: str
    daemon_only: bool


def _setting(parse: Callable[[str], T], default: str, help: str, *, daemon_only: bool = False) -> T:
    return field(default=parse(default), metadata={"setting": Setting(parse, default, help, daemon_only)})


_DEVICES = (
    "nvidia.com/gpu,nvidia.com/mig-*,amd.com/gpu,habana.ai/gaudi,gpu.intel.com/xe,gpu.intel.com/i915,"
    "google.com/tpu,aws.amazon.com/neuron,huawei.com/Ascend910"
)


@dataclass(frozen=True)
class Settings:
    min_pending: timedelta = _setting(duration, "60s", "Leave a gang alone until it has waited this long.")
    min_age: timedelta = _setting(duration, "10m", "Do not move a pod younger than this.")
    max_evictions: int = _setting(count, "64", "The most evictions in one plan.")
    time_limit: timedelta = _setting(positive_duration, "10s", "Planning time for each gang.")
    max_grace: timedelta = _setting(duration, "10m", "Do not move a pod that may take longer to stop.")
    max_per_owner: int = _setting(
        count, "0", "The most pods of one owner in one wave; 0 leaves it to budgets."
    )
    protect_only_replicas: bool = _setting(switch, "false", "Do not move a workload's only replica.")
    gpu_resources: tuple[str, ...] = _setting(
        resources, _DEVICES, "Resources that are whole devices; * matches."
    )

    dry_run: bool = _setting(switch, "false", "Log the plans, and change nothing.", daemon_only=True)
    interval: timedelta = _setting(positive_duration, "60s", "Time between cycles.", daemon_only=True)
    schedule: str = _setting(str, "", "A crontab line, instead of the interval.", daemon_only=True)
    startup_allowance: timedelta = _setting(
        positive_duration, "5m", "Time for replacements to get Ready, and the gang bound.", daemon_only=True
    )

    def is_gpu(self, resource: str) -> bool:
        return any(fnmatchcase(resource, pattern) for pattern in self.gpu_resources)


SETTINGS: Mapping[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}


def flag(name: str) -> str:
    return name.replace("_", "-")


def load(flags: Mapping[str, object], environment: Mapping[str, str], config: Path | None) -> Settings:
    given = _from_file(config) if config else []
    given += [(n, key, environment[key]) for n in SETTINGS if (key := f"DEFRAG_{n.upper()}") in environment]
    given += [(name, f"--{flag(name)}", value) for name, value in flags.items() if value is not None]
    values = {}
    for name, origin, value in given:
        text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
        try:
            values[name] = SETTINGS[name].parse(text)
        except ValueError as error:
            raise InputError(f"{origin}: {text!r}: {error}") from error
    return Settings(**values)


def _from_file(path: Path) -> list[tuple[str, str, object]]:
    given: dict[str, tuple[str, str, object]] = {}
    for key, value in read_config(path):
        # min-age, min_age and minAge are one key.
        name = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", key).lower()
        if name not in SETTINGS:
            close = difflib.get_close_matches(name, SETTINGS, n=1)
            hint = f"; did you mean {flag(close[0])!r}?" if close else ""
            raise InputError(f"{path}: unknown key {key!r}{hint}")
        if name in given:
            raise InputError(f"{path}: {key!r} is set twice")
        given[name] = (name, f"{path}: {key}", value)
    return list(given.values())
