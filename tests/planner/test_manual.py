import doctest
from pathlib import Path


def test_the_example_in_the_manual_runs():
    result = doctest.testfile(str(Path(__file__).parents[2] / "docs/planner.md"), module_relative=False)

    assert result.attempted and not result.failed
