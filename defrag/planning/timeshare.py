"""Shares a cycle's planning time between its gangs."""

from collections.abc import Collection

from defrag.planning.problem import Result
from defrag.settings import Settings

# A share that ends before the search has properly begun helps nobody: better that some wait for a turn.
_LEAST_SECONDS = 1.0
_LEAST_IN_SET_UPS = 4


class Timeshare:
    """A gang may use an equal part of what is left, so what one does not need goes to those behind it."""

    def __init__(self, settings: Settings, favoured: Collection[str] = ()) -> None:
        self._each = settings.time_limit.total_seconds()
        self._left = settings.cycle_time_limit.total_seconds()
        self._favoured = favoured
        self._least = _LEAST_SECONDS
        self._has_set_up = False

    def share(self, gang: str, behind: int) -> float:
        """Returns zero once the cycle's time is spent."""
        if gang in self._favoured:
            return self._each
        wanted = max(self._left / (behind + 1), self._least) if self._has_set_up else self._left
        return max(min(self._each, wanted, self._left), 0)

    def charge(self, result: Result) -> None:
        self._left -= result.seconds
        if result.searched_victims:
            self._has_set_up = True
            self._least = max(_LEAST_SECONDS, _LEAST_IN_SET_UPS * result.set_up_seconds)
