"""Parses maintenance windows, the times of the week at which a plan may start."""

import re
from dataclasses import dataclass
from datetime import datetime

from defrag.settings.values import names

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY, _TIME = f"({'|'.join(_DAYS)})", r"((?:[01]?\d|2[0-3]):[0-5]\d|24:00)"
_DAY_RANGE = re.compile(rf"{_DAY}(?:-{_DAY})?")
_WINDOW = re.compile(rf"([a-z,\s-]*?)\s*(?:{_TIME}\s*-\s*{_TIME})?")
_DAY_MINUTES = 24 * 60


@dataclass(frozen=True)
class Window:
    days: frozenset[int]
    """It opens on these, and may close on the next."""
    opens_minute: int
    minutes: int

    def is_open(self, local: datetime) -> bool:
        """It goes by the wall clock, and so keeps its hours when daylight saving begins or ends."""
        minute = local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute
        since = (minute - day * _DAY_MINUTES - self.opens_minute for day in self.days)
        return any(each % (7 * _DAY_MINUTES) < self.minutes for each in since)


def windows(text: str) -> tuple[Window, ...]:
    return tuple(_window(each.strip()) for each in text.split(";") if each.strip())


def _window(text: str) -> Window:
    match = _WINDOW.fullmatch(text.lower())
    ranges = [_DAY_RANGE.fullmatch(each) for each in names(match[1]) or ["mon-sun"]] if match else []
    if not match or not all(ranges):
        raise ValueError("expected windows such as 'Mon-Wed,Fri 22:00-06:00; Sat-Sun'")
    opens, closes = _minute(match[2] or "0:00"), _minute(match[3] or "24:00")
    if opens == closes:
        raise ValueError("a window must not open and close at the same time")
    ends = ((_DAYS.index(each[1]), _DAYS.index(each[2] or each[1])) for each in ranges if each)
    days = frozenset((first + offset) % 7 for first, last in ends for offset in range((last - first) % 7 + 1))
    return Window(days, opens, (closes - opens) % _DAY_MINUTES or _DAY_MINUTES)


def _minute(time: str) -> int:
    hours, minutes = time.split(":")
    return int(hours) * 60 + int(minutes)
