"""The demo shows what it says that it does."""

from tests.e2e import demo, outcomes


def test_the_service_keeps_its_endpoint_and_the_job_its_retries(cluster, capsys):
    assert demo.show(cluster) == 1

    assert "(surge)" in capsys.readouterr().out
    assert outcomes.phases(cluster) == ["Succeeded"]
    assert "failed" not in cluster.api.get("batch/v1/Job", "tune")["status"]
