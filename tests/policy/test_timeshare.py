from datetime import timedelta

import pytest

from defrag.policy import timeshare
from defrag.settings import Settings

SETTINGS = Settings(time_limit=timedelta(seconds=10), cycle_time_limit=timedelta(seconds=100))


def shares(monkeypatch, used, favoured=()):
    """Each of 200 gangs in turn gets its share, and uses so much of it."""
    now, clock, given = [0.0], timeshare.Timeshare(SETTINGS, favoured), []
    monkeypatch.setattr(timeshare.time, "monotonic", lambda: now[0])
    for index in range(200):
        given.append(clock.share(str(index), behind=199 - index))
        with clock.running():
            now[0] += used(given[-1])
    return given


def test_gangs_that_use_all_their_time_get_equal_parts_of_the_cycle(monkeypatch):
    assert shares(monkeypatch, lambda share: share) == pytest.approx([0.5] * 200)


def test_time_that_is_not_needed_goes_to_those_behind(monkeypatch):
    assert shares(monkeypatch, lambda share: 0.01)[-1] == 10


def test_a_favoured_gang_gets_the_whole_limit_and_starves_nobody(monkeypatch):
    given = shares(monkeypatch, lambda share: share, favoured={"0", "150"})

    assert (given[0], given[150], min(given)) == (10, 10, pytest.approx(0.5))
