"""A deadline limits one search by the wall clock."""

from time import monotonic


class OutOfTime(Exception):
    """This unwinds the search, which answers with what it had found and proven until then."""


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._end - monotonic())

    def check(self) -> None:
        if not self.seconds_left:
            raise OutOfTime
