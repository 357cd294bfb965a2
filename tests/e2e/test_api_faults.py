"""A migration does just what was planned, although the API server misbehaves."""

import json

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.plane.kubelet import everybody
from tests.plane.proxy import EVICTION, proxied
from tests.plane.waiting import wait_for

NEW_PLAN, PLAN_UPDATE = r"POST \S+/migrationplans", r"PUT \S+/migrationplans"
NODE_WRITE, POD_WRITE = "PATCH /api/v1/nodes", r"PATCH \S+/pods"
LEASE_WRITE = r"(POST|PUT) \S+/leases"


@pytest.fixture
def proxy(cluster):
    with proxied(cluster) as running:
        yield running


def migrate_despite(cluster, proxy, *rules):
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()

    cluster.defrag("run", "--once", kubeconfig=proxy.kubeconfig)

    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert [rule.pattern for rule in rules if len(rule.hits) < rule.times] == []


def test_throttling_conflicts_and_server_errors(cluster, proxy):
    scenarios.simple(cluster)
    throttled = [
        proxy.refuse(pattern, 429, retry_after=2)
        for pattern in (r"GET /api/v1/pods\?limit", NEW_PLAN, EVICTION)
    ]
    writes = (LEASE_WRITE, PLAN_UPDATE, NODE_WRITE, POD_WRITE)

    migrate_despite(
        cluster,
        proxy,
        *throttled,
        *(proxy.refuse(pattern, status) for status in (409, 500) for pattern in writes),
        proxy.refuse(EVICTION, 504),
        proxy.refuse(r"GET /api/v1/nodes\?limit", 502),
    )

    for rule in throttled:
        [refused_at] = rule.hits
        request = dict(proxy.requests)[refused_at]
        assert min(at for at, line in proxy.requests if line == request and at > refused_at) >= refused_at + 2


def test_a_reply_is_lost_for_each_kind_of_write(cluster, proxy):
    scenarios.simple(cluster)
    writes = (LEASE_WRITE, NEW_PLAN, PLAN_UPDATE, NODE_WRITE, POD_WRITE, EVICTION)

    migrate_despite(cluster, proxy, *(proxy.lose_reply(pattern) for pattern in writes))


def test_lists_and_watches_expire(cluster, proxy):
    scenarios.simple(cluster)
    first_page = {"metadata": {"continue": "expired"}, "items": [objects.node("gone-since")]}

    migrate_despite(
        cluster,
        proxy,
        proxy.refuse("continue=expired", 410),
        proxy.on(r"GET /api/v1/nodes\?limit", lambda exchange: exchange.answer(200, first_page)),
        proxy.refuse(r"/nodes\?watch=true", 410),
        proxy.expire_watch("/pods", times=2),
    )


def test_the_denials_of_a_server_that_is_starting_are_not_believed(cluster, proxy):
    scenarios.simple(cluster)

    def deny_while_unready(exchange):
        proxy.refuse("GET /readyz", 500)
        exchange.refuse(403)

    migrate_despite(
        cluster,
        proxy,
        proxy.on(EVICTION, deny_while_unready),
        proxy.refuse(NODE_WRITE, 403),
        proxy.refuse(r"POST \S+/migrationplans", 404),
        proxy.refuse(PLAN_UPDATE, 503),
    )


def test_nothing_is_planned_from_the_discovery_of_a_server_that_is_not_ready(cluster, proxy):
    proxy.refuse("GET /readyz", 500, times=100)

    run = cluster.defrag("plan", kubeconfig=proxy.kubeconfig, status=1)

    assert "not ready" in run.stderr


def test_a_rotated_token_is_read_again(cluster, proxy, tmp_path):
    scenarios.simple(cluster)
    config, token_file = json.loads(proxy.kubeconfig.read_text()), tmp_path / "token"
    user = config["users"][0]["user"]
    token_file.write_text(old := user.pop("token"))
    user["tokenFile"] = str(token_file)
    proxy.kubeconfig.write_text(json.dumps(config))
    new = cluster.api.post(
        "ServiceAccount", "defrag", "token", {"spec": {"expirationSeconds": 7200}}, "defrag-system"
    )["status"]["token"]

    def refuse_the_old(exchange):
        if old in exchange.headers["Authorization"]:
            exchange.refuse(401)
        else:
            exchange.relay(exchange.forward())

    def rotate():
        token_file.write_text(new)
        proxy.on("", refuse_the_old, times=100_000)

    migrate_despite(cluster, proxy, proxy.before(EVICTION, rotate))


def test_the_api_server_is_down_for_longer_than_the_lease(cluster):
    scenarios.chain(cluster)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    cluster.kubelet.behave(never_stops=everybody)
    run = cluster.start_defrag("run", "--once", "--lease-duration", "3s")
    wait_for(lambda: outcomes.evicted(cluster), "the first eviction")

    cluster.plane.stop_api_server()
    try:
        wait_for(lambda: "the Lease ran out" in run.stderr)
    finally:
        cluster.plane.start_api_server()
    cluster.kubelet.behave()

    assert run.wait() == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)
