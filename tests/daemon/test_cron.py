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


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("@yearly", "2026-01-01 00:00"),
        ("@annually", "2026-01-01 00:00"),
        ("@midnight", "2025-01-02 00:00"),
        ("0 3 ? * MON", "2025-01-06 03:00"),
        ("0 3 9 * ?", "2025-01-09 03:00"),
        ("0 3 1 feb-dec/3 *", "2025-02-01 03:00"),
        ("5/90 13 * * *", "2025-01-01 13:05"),
        ("0 3 */10 * 5", "2025-01-03 03:00"),
        ("0 3 */1 * 5", "2025-01-03 03:00"),
    ],
)
def test_a_schedule_means_what_it_means_to_a_cron_job(line, expected):
    assert f"{cron_trigger(line, UTC).get_next_fire_time(None, WEDNESDAY):%F %R}" == expected


@pytest.mark.parametrize(("line", "seconds"), [("@every 1h30m", 5400), ("@every 10ms", 1)])
def test_every_is_an_interval_of_whole_seconds(line, seconds):
    assert cron_trigger(line, UTC).interval.total_seconds() == seconds


@pytest.mark.parametrize(
    "line",
    [
        *("often", "0 0 31 2 *", "61 * * * *", "* * * * 9", "*/0 * * * *", "5-1 * * * *", ", * * * *"),
        *("@every day", "@reboot", "TZ=UTC 0 3 * * *"),
    ],
)
def test_a_bad_line_is_an_input_error(line):
    with pytest.raises(InputError, match="schedule"):
        cron_trigger(line, UTC)
