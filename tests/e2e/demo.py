"""What `scripts/demo` shows: a blocked job starts after approval, and a service moves with no downtime."""

import os
import subprocess
import tempfile
from pathlib import Path

from rich.console import Console

from tests import objects
from tests.deployments import closed_budget
from tests.e2e import outcomes, scenarios
from tests.plane.binaries import VERSION
from tests.plane.cluster import DEFRAG, Cluster
from tests.plane.control_plane import control_plane
from tests.plane.endpoints import fewest_ready
from tests.plane.waiting import wait_for

COLUMNS = (
    r"POD:.metadata.name,GPUS:.spec.containers[0].resources.limits.nvidia\.com/gpu,"
    "NODE:.spec.nodeName,STATUS:.status.phase"
)


def say(text):
    Console(highlight=False).print(f"\n{text}", style="bold")


def show_pods(cluster):
    table = ["--sort-by=.spec.nodeName", "-o", f"custom-columns={COLUMNS}"]
    print(cluster.kubectl("get", "pods", "--namespace=ml", *table), end="", flush=True)


def defrag(*arguments, kubeconfig):
    say(" ".join(["$ defrag", *arguments]))
    env = os.environ | {"KUBECONFIG": str(kubeconfig), "DEFRAG_MIN_PENDING": "0s", "DEFRAG_MIN_AGE": "0s"}
    done = subprocess.run([DEFRAG, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout, end="", flush=True)


def fragment(cluster):
    never = {"gpu-defrag.dev/move": "never"}
    placed = [
        (objects.deployment("llm", 4), ["n1"]),
        (objects.deployment("chat", 2), ["n1"]),
        (objects.job("tune", 1, annotations={"gpu-defrag.dev/checkpoint": "10m"}), ["n1"]),
        (objects.job("pretrain", 6, annotations=never), ["n2"]),
        (objects.job("distill", 7, annotations=never), ["n3"]),
    ]
    cluster.lay_out([objects.node(name) for name in ("n1", "n2", "n3")], placed)
    cluster.create(objects.service("chat"), closed_budget("chat", 1))
    wait_for(lambda: cluster.api.get("PodDisruptionBudget", "chat")["status"]["currentHealthy"])
    scenarios.submit(cluster, gpus=4)
    cluster.kubelet.behave(start_delay=2, stop_delay=2)


def show(cluster):
    """Returns the fewest ready endpoints that the service had."""
    daemon, operator = cluster.kubeconfig, cluster.plane.admin_kubeconfig
    fragment(cluster)
    ran_before = outcomes.running_apps(cluster)
    say("Three 8-GPU nodes have four GPUs free between them, and the job `train` needs four on one node.")
    say("`chat` is the only replica behind a Service, and its disruption budget allows no eviction.")
    show_pods(cluster)
    defrag("slots", kubeconfig=operator)
    say("The pods are new, so --min-pending and --min-age are set to zero here.")

    with fewest_ready(cluster, {"chat": 1}) as fewest:
        defrag("run", "--once", "--approval", kubeconfig=daemon)
        [proposal] = cluster.api.list("MigrationPlan")
        defrag("approve", proposal["metadata"]["name"], kubeconfig=operator)
        defrag("run", "--once", "--approval", kubeconfig=daemon)
        outcomes.assert_all_run(cluster, {scenarios.GANG: 1, **ran_before})

    outcomes.assert_nothing_reserved(cluster)
    say("The job runs, so does every workload that moved, and no node is still reserved.")
    show_pods(cluster)
    say(f"The fewest ready endpoints that `chat` had at any moment: {fewest['chat']}.")
    defrag("explain", "ml/chat", kubeconfig=operator)
    return fewest["chat"]


def main():
    say(f"Starting Kubernetes {VERSION} on loopback. The first run downloads it.")
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder)) as plane:
        show(Cluster(plane, Path(folder)))


if __name__ == "__main__":
    main()
