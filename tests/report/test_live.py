from tests.e2e import scenarios
from tests.report.reader import figures, parse, section, words


def test_a_plan_is_reported_without_a_write_and_then_as_a_migration(cluster):
    scenarios.simple(cluster)

    before = parse(cluster.defrag("report").stdout)
    assert "2 evictions" in words(section(before, "gangs"))
    assert not cluster.writes()

    cluster.defrag("run", "--once")

    history = section(parse(cluster.defrag("report").stdout), "migrations")
    assert figures(history) == {"Gangs started": "1", "Evictions": "2", "GPU-hours lost": "0"}
