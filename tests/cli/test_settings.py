from datetime import datetime
from pathlib import Path

import pytest
import yaml

from defrag import settings
from defrag.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "config.yaml"


def test_the_example_config_has_every_setting_at_its_default():
    assert list(yaml.safe_load(EXAMPLE.read_text())) == [settings.flag(name) for name in settings.SETTINGS]
    assert settings.load({}, {}, EXAMPLE) == settings.Settings()


@pytest.mark.parametrize(
    ("windows", "utc", "is_open"),
    [
        ("Mon-Fri 22:00-06:00", "2025-01-03T21:00", True),  # Friday, 22:00 in Berlin.
        ("Mon-Fri 22:00-06:00", "2025-01-03T20:59", False),
        ("Mon-Fri 22:00-06:00", "2025-01-04T04:59", True),
        ("Mon-Fri 22:00-06:00", "2025-01-04T21:30", False),
        ("Mon-Fri 22:00-06:00", "2025-07-04T20:00", True),  # Summer time.
        ("Sun 23:00-01:00", "2025-01-05T23:30", True),
        ("12:00-13:00; Sat-Mon", "2025-01-06T22:59", True),
        ("12:00-13:00; Sat-Mon", "2025-01-06T23:00", False),
        ("Sat,Sun 01:00-05:00", "2025-01-04T11:00", False),
        ("Sat,Sun 01:00-05:00", "2025-01-04T01:00", True),
        ("", "2025-01-06T23:00", True),
    ],
)
def test_windows_follow_the_local_clock(windows, utc, is_open):
    loaded = settings.load({"windows": windows, "time_zone": "Europe/Berlin"}, {}, None)

    assert loaded.is_in_window(datetime.fromisoformat(f"{utc}Z")) is is_open


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ("a=1", True),
        ("a!=1", False),
        ("a in (1, 2),!c", True),
        ("b notin (x,y)", False),
        ("b", True),
        ("c==", False),
    ],
)
def test_selectors_are_written_as_for_kubectl(selector, matches):
    assert (
        settings.load({"pod_selector": selector}, {}, None).pod_selector.matches({"a": "1", "b": "x"})
        is matches
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("windows", "nights"),
        ("windows", "9:00-9:00"),
        ("time_zone", "../x"),
        ("node_selector", "a b"),
        ("listen", "80"),
    ],
)
def test_a_bad_value_names_its_flag(name, value):
    with pytest.raises(InputError, match=f"--{settings.flag(name)}: .*"):
        settings.load({name: value}, {}, None)


def test_a_mistyped_variable_is_an_error_and_an_unrelated_one_is_not():
    assert (
        settings.load({}, {"DEFRAG_PORT": "tcp://x", "DEFRAG_SERVICE_HOST": "x"}, None) == settings.Settings()
    )
    with pytest.raises(InputError, match="did you mean DEFRAG_DRY_RUN"):
        settings.load({}, {"DEFRAG_DRYRUN": "true"}, None)


def test_help_lists_each_setting_under_its_heading(defrag):
    sections = {part.split(":\n")[0]: part for part in defrag("run", "--help").out.split("\n\n")}

    for name, setting in settings.SETTINGS.items():
        assert f"\n  --{settings.flag(name)} " in sections[setting.topic]
