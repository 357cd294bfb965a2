"""Reads a crontab line as cron and Kubernetes do."""

import re
from datetime import datetime, tzinfo
from typing import Any

from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from defrag.errors import InputError

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_MACROS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def cron_trigger(line: str, zone: tzinfo) -> Any:
    trigger = _parse(line, zone)
    if trigger.get_next_fire_time(None, datetime.now(zone)) is None:
        raise InputError(f"schedule {line!r}: that day never comes")
    return trigger


def _parse(line: str, zone: tzinfo) -> Any:
    """Left to itself, APScheduler counts days from Monday, and wants both day fields to match."""
    try:
        fields = _MACROS.get(line, line).split()
        if len(fields) != 5:
            raise ValueError("expected five fields: minute, hour, day, month and day of the week")
        minute, hour, day, month, weekday = fields
        time = {"minute": minute, "hour": hour, "month": month, "timezone": zone}
        if day.startswith("*") or weekday.startswith("*"):
            return CronTrigger(day=day, day_of_week=_weekdays(weekday), **time)
        return OrTrigger([CronTrigger(day=day, **time), CronTrigger(day_of_week=_weekdays(weekday), **time)])
    except ValueError as error:
        raise InputError(f"schedule {line!r}: {error}") from error


def _weekdays(field: str) -> str:
    numeric = re.sub("|".join(_DAYS), lambda name: str(_DAYS.index(name[0])), field.lower()).replace(
        "*", "0-6"
    )
    days: list[int] = []
    for part in numeric.split(","):
        if not (match := re.fullmatch(r"([0-7])(?:-([0-7]))?(?:/([1-7]))?", part)):
            raise ValueError(f"{field!r} is not a day of the week")
        first, last = int(match[1]), int(match[2] or (6 if match[3] else match[1]))
        days += range(first, (last if last >= first else last + 7) + 1, int(match[3] or 1))
    return ",".join(_DAYS[day % 7] for day in days)
