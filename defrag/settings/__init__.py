"""Declares every setting and its default. Flags win over `DEFRAG_*` variables, and those over the file."""

import difflib
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from defrag import keys
from defrag.errors import InputError
from defrag.kube.documents import read_config
from defrag.kube.selectors import Selector
from defrag.settings.headroom import Pool, slots
from defrag.settings.values import (
    address,
    class_name,
    count,
    duration,
    duration_or_never,
    image,
    kinds,
    labels,
    names,
    namespace,
    namespaces,
    positive_count,
    positive_duration,
    ratio,
    resources,
    selector,
    sizes,
    spoken,
    switch,
    zone,
)
from defrag.settings.windows import Window, windows

__all__ = ["SETTINGS", "Setting", "Settings", "duration", "flag", "load", "spoken", "switch"]

T = TypeVar("T")


@dataclass(frozen=True)
class Setting:
    """Says how users write one field of `Settings`."""

    topic: str
    """`--help` lists it under this heading."""
    parse: Callable[[str], Any]
    default: str
    help: str
    of: str
    """These have a flag for it: `run`, those that `plan`, count `slots` or read `nodes`, or `all`."""

    @property
    def separator(self) -> str | None:
        """If the setting takes several values, this joins a list or the values of a repeated flag."""
        with_commas = (names, namespaces, resources, selector, labels, sizes, kinds)
        return ";" if self.parse in (windows, slots) else "," if self.parse in with_commas else None


def _setting(topic: str, parse: Callable[[str], T], default: str, help: str, *, of: str = "plan") -> T:
    return field(default=parse(default), metadata={"setting": Setting(topic, parse, default, help, of)})


_DAEMON = "The daemon"
_SCOPE = "Where to work"
_VICTIMS = "Who may move"
_LIMITS = "When, and how much"
_PLANNING = "Planning time"
_EXTRAS = "More ways to have room"
_SLOTS = "Counting slots, also for the metrics"
_DEVICES = (
    "nvidia.com/gpu,nvidia.com/gpu.shared,nvidia.com/mig-*,amd.com/gpu,habana.ai/gaudi,gpu.intel.com/xe,"
    "gpu.intel.com/i915,google.com/tpu,aws.amazon.com/neuron,huawei.com/Ascend910,*/dra-gpu"
)


@dataclass(frozen=True)
class Settings:
    dry_run: bool = _setting(_DAEMON, switch, "false", "Log the plans, and change nothing.", of="run")
    approval: bool = _setting(
        _DAEMON, switch, "false", "Propose each plan, and run it once approved.", of="run"
    )
    proposal_lifetime: timedelta = _setting(
        _DAEMON, positive_duration, "1h", "A proposal that has not started by then expires.", of="run"
    )
    interval: timedelta = _setting(_DAEMON, positive_duration, "60s", "Time between cycles.", of="run")
    schedule: str = _setting(_DAEMON, str, "", "A crontab line, instead of the interval.", of="run")
    listen: tuple[str, int] | None = _setting(
        _DAEMON, address, "", "Serve probes, metrics and plans here.", of="run"
    )
    keep_plans: timedelta = _setting(
        _DAEMON, duration, "7d", "Delete MigrationPlans that ended this long ago.", of="run"
    )
    lease_duration: timedelta = _setting(
        _DAEMON,
        positive_duration,
        "15s",
        "Take the Lease over once its holder has been silent this long.",
        of="run",
    )
    own_namespace: str = _setting(
        _DAEMON, namespace, keys.NAMESPACE, "The namespace that the daemon is installed in.", of="all"
    )

    namespaces: tuple[str, ...] = _setting(_SCOPE, namespaces, "", "Work only in these namespaces.")
    namespace_selector: Selector = _setting(
        _SCOPE, selector, "", "Work only in the namespaces with these labels."
    )
    pod_selector: Selector = _setting(_SCOPE, selector, "", "Move only the pods with these labels.")
    gang_selector: Selector = _setting(
        _SCOPE, selector, "", "Work only for gangs whose pods have these labels."
    )
    node_selector: Selector = _setting(
        _SCOPE, selector, "", "Empty and fill only the nodes with these labels.", of="nodes"
    )
    opt_in: bool = _setting(
        _SCOPE, switch, "false", f"Move only the pods that are marked {keys.OPT_IN}=true."
    )
    gpu_resources: tuple[str, ...] = _setting(
        _SCOPE, resources, _DEVICES, "Resources that count as GPUs; * matches.", of="nodes"
    )

    min_age: timedelta = _setting(_VICTIMS, duration, "10m", "Do not move a pod younger than this.")
    max_grace: timedelta = _setting(
        _VICTIMS, duration, "10m", "Do not move a pod that may take longer to stop."
    )
    loss_ratio: float = _setting(
        _VICTIMS,
        ratio,
        "1",
        "A plan may lose this many times the gang's GPUs x (its wait + 1h); inf is no limit.",
    )
    assume_checkpoint: timedelta | None = _setting(
        _VICTIMS, duration_or_never, "never", "The most work that a pod loses if it states no checkpoint."
    )
    protect_only_replicas: bool = _setting(
        _VICTIMS, switch, "false", "Never move a workload's only Ready replica."
    )
    disposable_volumes: tuple[str, ...] = _setting(
        _VICTIMS, names, "", "Names of emptyDir volumes that may be lost, in any pod; * matches."
    )
    owner_kinds: tuple[tuple[str, str], ...] = _setting(
        _VICTIMS,
        kinds,
        "",
        "More kinds that replace their pods: 'CloneSet=clonesets.apps.kruise.io'.",
        of="all",
    )
    assume_unmarked: tuple[str, ...] = _setting(
        _VICTIMS, names, "", "Move pods although an owner of this KIND.GROUP cannot be seen; * matches."
    )

    min_pending: timedelta = _setting(
        _LIMITS, duration, "60s", "Leave a gang alone until it has waited this long."
    )
    max_evictions: int = _setting(_LIMITS, count, "64", "The most evictions in one plan.")
    max_per_owner: int = _setting(
        _LIMITS, count, "0", "The most pods of one owner in one wave; 0 leaves it to budgets."
    )
    max_plans: int = _setting(_LIMITS, positive_count, "8", "The most plans under way at once.", of="run")
    max_evictions_per_hour: int = _setting(_LIMITS, count, "128", "The most evictions in any hour.", of="run")
    cool_down: timedelta = _setting(_LIMITS, duration, "30m", "Do not move a workload again for this long.")
    back_off: timedelta = _setting(
        _LIMITS, duration, "10m", "Leave a gang alone after its plan failed; it doubles."
    )
    pause_after_failures: int = _setting(
        _LIMITS, count, "3", "Pause after so many failed plans in a row; 0 never does.", of="run"
    )
    windows: tuple[Window, ...] = _setting(
        _LIMITS, windows, "", "Start plans only then: 'Mon-Fri 22:00-06:00'.", of="run"
    )
    time_zone: ZoneInfo = _setting(
        _LIMITS, zone, "UTC", "The zone of the schedule and the windows.", of="run"
    )
    startup_allowance: timedelta = _setting(
        _LIMITS, positive_duration, "5m", "The time that replacements have to get Ready.", of="run"
    )
    scale_up_timeout: timedelta = _setting(
        _LIMITS, positive_duration, "15m", "How long to wait for nodes that are being added for a gang."
    )
    max_barred_nodes: int = _setting(
        _LIMITS, count, "64", "The most other nodes that a plan reserves to keep its gang in one domain."
    )

    time_limit: timedelta = _setting(_PLANNING, positive_duration, "10s", "Planning time for each gang.")
    cycle_time_limit: timedelta = _setting(
        _PLANNING, positive_duration, "5m", "Planning time that all gangs share."
    )

    packing_hints: bool = _setting(_EXTRAS, switch, "false", "Keep soft taints that make the scheduler pack.")
    break_deadlocks: bool = _setting(
        _EXTRAS, switch, "false", "Suspend a half-started gang so that another can start."
    )
    headroom: tuple[Pool, ...] = _setting(
        _EXTRAS, slots, "", "Keep slots free: '2x8 pool=h100', or '1x8x8@rack' for 8 nodes in a rack."
    )
    headroom_evictions: int = _setting(_EXTRAS, count, "4", "The most evictions in one plan for headroom.")
    placeholder_image: str = _setting(
        _EXTRAS,
        image,
        "",
        "Hold the headroom with pods of this pause image, so that nodes are added.",
        of="run",
    )
    provisioning_class: str = _setting(
        _EXTRAS,
        class_name,
        "",
        "Ask for a gang's missing nodes with a ProvisioningRequest of this class.",
        of="run",
    )

    level: tuple[str, ...] = _setting(
        _SLOTS,
        labels,
        "",
        "Count slots by these node labels, widest first, instead of the known levels.",
        of="slots",
    )
    size: tuple[int, ...] = _setting(
        _SLOTS, sizes, "1,2,4,8,16,32,64", "Count slots of so many GPUs.", of="slots"
    )

    def is_in_window(self, now: datetime) -> bool:
        return not self.windows or any(each.is_open(now.astimezone(self.time_zone)) for each in self.windows)

    def is_gpu(self, resource: str) -> bool:
        return any(fnmatchcase(resource, pattern) for pattern in self.gpu_resources)


SETTINGS: Mapping[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings)}


def flag(name: str) -> str:
    return name.replace("_", "-")


def load(flags: Mapping[str, object], environment: Mapping[str, str], config: Path | None) -> Settings:
    given = _from_file(config) if config else []
    given += _from_environment(environment)
    given += [(name, f"--{flag(name)}", value) for name, value in flags.items() if value is not None]
    values = {}
    for name, origin, value in given:
        text = (SETTINGS[name].separator or " ").join(value) if isinstance(value, list) else str(value)
        try:
            values[name] = SETTINGS[name].parse(text)
        except ValueError as error:
            raise InputError(f"{origin}: {text!r}: {error}") from error
    return Settings(**values)


def _from_environment(environment: Mapping[str, str]) -> Iterator[tuple[str, str, object]]:
    for key, value in environment.items():
        name = key.removeprefix("DEFRAG_").lower() if key.startswith("DEFRAG_") else ""
        if name in SETTINGS:
            yield name, key, value
        # Only a near miss: Kubernetes itself sets DEFRAG_PORT and others, for a Service called defrag.
        elif close := difflib.get_close_matches(name, SETTINGS, n=1, cutoff=0.8):
            raise InputError(f"unknown variable {key}; did you mean DEFRAG_{close[0].upper()}?")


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
