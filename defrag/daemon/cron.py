"""Reads a schedule as a Kubernetes CronJob does."""

import re
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger

from defrag.errors import InputError
from defrag.settings.values import duration

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_RANGE = re.compile(r"(?:[*?]|(\w+)(?:-(\w+))?)(?:/0*([1-9][0-9]*))?")
_EVERY_DAY = re.compile(r"[*?](/0*1)?")


def cron_trigger(line: str, zone: tzinfo) -> Any:
    try:
        trigger = _parse(line.strip(), zone)
    except ValueError as error:
        raise InputError(f"schedule {line!r}: {error}") from error
    if trigger.get_next_fire_time(None, datetime.now(zone)) is None:
        raise InputError(f"schedule {line!r}: that day never comes")
    return trigger


def _parse(line: str, zone: tzinfo) -> Any:
    """Left to itself, APScheduler counts days from Monday, and wants both day fields to match."""
    if line.startswith("@every "):
        seconds = int(duration(line.removeprefix("@every ")).total_seconds())
        return IntervalTrigger(seconds=max(seconds, 1), timezone=zone)
    if line.startswith(("TZ=", "CRON_TZ=")):
        raise ValueError("give the zone as time-zone")
    fields = _MACROS.get(line, line).lower().split()
    if len(fields) != 5:
        raise ValueError("expected five fields: minute, hour, day, month and day of the week")
    minute, hour, day, month, weekday = fields
    time = {
        "minute": _listed(_values(minute, 0, 59)),
        "hour": _listed(_values(hour, 0, 23)),
        "month": _listed(_values(month, 1, 12, _MONTHS)),
        "timezone": zone,
    }
    days = _listed(_values(day, 1, 31))
    weekdays = ",".join(_DAYS[each % 7] for each in _values(weekday, 0, 6, _DAYS))
    if any(map(_EVERY_DAY.fullmatch, f"{day},{weekday}".split(","))):
        return CronTrigger(day=days, day_of_week=weekdays, **time)
    return OrTrigger([CronTrigger(day=days, **time), CronTrigger(day_of_week=weekdays, **time)])


def _listed(values: Sequence[int]) -> str:
    return ",".join(map(str, values))


def _values(field: str, lowest: int, highest: int, names: Sequence[str] = ()) -> list[int]:
    """As in cron, Sunday is also 7, and a range of weekdays may run over the end of the week."""
    is_week, values = names is _DAYS, set[int]()

    def number(text: str) -> int:
        value = names.index(text) + lowest if text in names else int(text) if text.isdecimal() else -1
        if not lowest <= value <= (7 if is_week else highest):
            raise ValueError(f"expected {lowest} to {highest}, not {text!r}")
        return value

    for part in filter(None, field.split(",")):
        if not (match := _RANGE.fullmatch(part)):
            raise ValueError(f"expected a value, a range or a step, not {part!r}")
        start, end, step = match.groups()
        first = number(start) if start else lowest
        last = number(end) if end else first if start and not step else highest
        if last < first and is_week:
            last += 7
        if last < first:
            raise ValueError(f"the range {part!r} runs backwards")
        values.update(range(first, last + 1, int(step or 1)))
    if not values:
        raise ValueError(f"expected a value, not {field!r}")
    return sorted(values)
