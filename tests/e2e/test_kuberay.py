"""Ray clusters under KubeRay. Their shrinks are in test_shrinks.py."""

from tests import objects, recorded
from tests.disruption.jobs import ALLOW, marked
from tests.e2e import outcomes, scenarios
from tests.e2e.test_rivals import send_rivals_while_victims_stop
from tests.e2e.test_shrinks import names, set_ray
from tests.plane import operators
from tests.plane.kubelet import condition, everybody
from tests.plane.waiting import wait_for


def start(cluster, ray, head, workers):
    """Binds its head and its first workers to these nodes, before there is room for any."""
    name, [group] = ray["metadata"]["name"], ray["spec"]["workerGroupSpecs"]
    cluster.create(ray)
    pods = cluster.wait_until_refused(name, 1 + group["replicas"])
    pods.sort(key=lambda pod: pod["metadata"]["labels"]["ray.io/node-type"])
    for pod, node in zip(pods, [head, *workers], strict=False):
        cluster.bind(pod["metadata"]["name"], node)
    cluster.wait_until_running(name, 1 + len(workers))


def test_a_marked_worker_moves_out_of_the_way_while_rivals_arrive(cluster):
    with operators.kuberay(cluster):
        start(cluster, marked(operators.ray_cluster(2, 2), ALLOW), "n1", ["n1", "n2"])
        cluster.create(objects.node("n1"), objects.node("n2", 4))
        scenarios.submit(cluster, gpus=8)
        recorded.save(cluster, "kuberay-in-the-way")
        before, [plan] = names(cluster, "ray"), cluster.plans()
        cluster.kubelet.behave(never_stops=everybody)

        run = cluster.start_defrag("run", "--once")
        send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

        assert run.wait() == 0
        outcomes.assert_carried_out(cluster, plan, {"ray": 3})
        assert [f"ml/{name}" for name in before - names(cluster, "ray")] == outcomes.evicted(cluster)


def test_a_cluster_that_has_run_and_now_waits_to_grow_is_not_suspended_as_half_started(cluster):
    with operators.kuberay(cluster):
        cluster.lay_out([], [(objects.job("a", 8, 2, indexed=True), ["n1"])])
        start(cluster, operators.ray_cluster(1, 8), "n2", ["n2"])
        cluster.create(objects.node("n1"), objects.node("n2"))

        def is_provisioned():
            ray = {"status": {}} | cluster.api.get(operators.RAY, "ray")
            return condition(ray, "RayClusterProvisioned").get("status") == "True"

        wait_for(is_provisioned)
        for key in ("replicas", "minReplicas"):
            set_ray(cluster, key, 3)
        cluster.wait_until_refused("ray", 2)
        cluster.wait_until_refused("a")
        recorded.save(cluster, "kuberay-growing")

        assert [plan["verdict"] for plan in cluster.plans("--break-deadlocks")] == ["impossible"] * 2
