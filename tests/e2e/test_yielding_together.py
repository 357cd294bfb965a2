"""Shrinks, restarts and headroom in one cluster, and a cluster that refuses our writes."""

import signal
from contextlib import contextmanager

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_headroom import HOLD, placeholders
from tests.e2e.test_operator import control
from tests.e2e.test_restarts import PATCHED_JOB, assert_resumed_unharmed, straddling
from tests.e2e.test_shrinks import fill, finish, ray, ray_sizes
from tests.plane import operators
from tests.plane.autoscaler import changes, remove_ours
from tests.plane.client import ApiError
from tests.plane.cluster import is_refused
from tests.plane.waiting import wait_for


def assert_steady(cluster, daemon):
    def two_more_cycles():
        seen = daemon.stderr.count("Headroom")
        wait_for(lambda: daemon.stderr.count("Headroom") >= seen + 2)

    two_more_cycles()
    before = changes(cluster)
    two_more_cycles()
    assert changes(cluster) == before


def test_the_daemon_lends_workers_once_beside_headroom_and_gives_them_back(cluster):
    with operators.kuberay(cluster, demand=4):
        fill(cluster, ray(minimum=2, enableInTreeAutoscaling=True), pods=5)
        cluster.create(objects.node("small", 2))
        daemon = cluster.start_defrag("run", "--interval", "1s", "--headroom", "1x2", *HOLD)
        try:
            scenarios.submit(cluster, gpus=6)
            cluster.wait_until_running(GANG)
            placeholders(cluster, is_refused, 1)
            assert_steady(cluster, daemon)
            assert ray_sizes(cluster) == (2, 2)
            for command in ("status", "release"):
                assert [each["name"] for each in control(cluster, command)["shrunk"]] == ["ray"]

            finish(cluster, GANG)
            cluster.wait_until_running("ray", 5)
            assert_steady(cluster, daemon)
        finally:
            daemon.signal(signal.SIGTERM)
            daemon.wait()
            remove_ours(cluster)

        assert (outcomes.phases(cluster), len(outcomes.evicted(cluster))) == (["Succeeded"], 1)
        assert ray_sizes(cluster) == (4, 10)


@contextmanager
def frozen(cluster, name):
    """A policy refuses every change to this Job."""
    kind, version = "ValidatingAdmissionPolicy", "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["jobs"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resourceNames": [name]}]},
        "validations": [{"expression": "false", "message": "frozen"}],
    }
    binding = {"policyName": "frozen", "validationActions": ["Deny"]}

    def refuses():
        try:
            cluster.api.patch("Job", name, {"metadata": {"labels": {"probe": None}}})
        except ApiError:
            return True
        return False

    cluster.create(objects.resource(version, kind, "frozen", spec=policy))
    cluster.create(objects.resource(version, f"{kind}Binding", "frozen", spec=binding))
    wait_for(refuses)
    yield
    cluster.api.delete(f"{kind}Binding", "frozen")
    wait_for(lambda: not refuses())


def test_a_gang_that_cannot_be_resumed_is_reported_and_holds_up_no_other(cluster):
    straddling(cluster)
    assert kill_after(cluster, 1, PATCHED_JOB)
    with frozen(cluster, "old"):
        control(cluster, "release", status=1)

        run = cluster.defrag("run", "--once", "--headroom", "1x8", status=1)

        assert "cannot resume a gang" in run.stderr
        assert "gang_decided" in run.stderr
        assert [each["name"] for each in control(cluster, "status")["suspended"]] == ["old"]

    cluster.defrag("run", "--once")
    assert_resumed_unharmed(cluster, "old")
