"""Shares a cycle's planning time between its gangs."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from defrag.settings import Settings


@dataclass
class Stopwatch:
    seconds: float = 0.0


class Timeshare:
    """A gang may use an equal part of what is left, so what one does not need goes to those behind it."""

    def __init__(self, settings: Settings, favoured: Collection[str] = ()) -> None:
        self._each, self._left = (
            settings.time_limit.total_seconds(),
            settings.cycle_time_limit.total_seconds(),
        )
        self._favoured = favoured
        self._least: float | None = None

    def share(self, gang: str, behind: int) -> float:
        fair = self._left / (behind + 1)
        # Nobody gets less than the first did, whatever the favoured have taken.
        self._least = fair if self._least is None else self._least
        return self._each if gang in self._favoured else min(self._each, max(fair, self._least))

    @contextmanager
    def running(self) -> Iterator[Stopwatch]:
        watch, started = Stopwatch(), time.monotonic()
        yield watch
        watch.seconds = time.monotonic() - started
        self._left -= watch.seconds
