from datetime import UTC, datetime

import pytest

from defrag.daemon.cron import cron_trigger
from defrag.errors import InputError

WEDNESDAY = datetime(2025, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "day", "hour"),
    [
        ("0 3 * * 0", 5, 3),
        ("0 3 * * 7", 5, 3),
        ("0 3 * * 1", 6, 3),
        ("0 3 * * SAT-sun", 4, 3),
        ("0 3 20 * 5", 3, 3),
    ],
)
def test_days_of_the_week_mean_what_they_mean_to_cron(line, day, hour):
    assert cron_trigger(line, UTC).get_next_fire_time(None, WEDNESDAY) == datetime(
        2025, 1, day, hour, tzinfo=UTC
    )


@pytest.mark.parametrize("line", ["often", "0 0 31 2 *", "61 * * * *", "* * * * 9"])
def test_a_bad_line_is_an_input_error(line):
    with pytest.raises(InputError, match="schedule"):
        cron_trigger(line, UTC)
