"""What `scripts/demo` shows: a 4-GPU job, blocked on three fragmented nodes, starts after two evictions."""

import subprocess
import tempfile
from pathlib import Path

from rich.console import Console

from tests.e2e import outcomes, scenarios
from tests.plane.binaries import VERSION
from tests.plane.cluster import DEFRAG, NO_WAITING, Cluster
from tests.plane.control_plane import control_plane

COLUMNS = (
    r"POD:.metadata.name,GPUS:.spec.containers[0].resources.limits.nvidia\.com/gpu,"
    "NODE:.spec.nodeName,STATUS:.status.phase"
)


def say(text):
    Console(highlight=False).print(f"\n{text}", style="bold")


def show_pods(cluster):
    table = ["--sort-by=.spec.nodeName", "-o", f"custom-columns={COLUMNS}"]
    print(cluster.kubectl("get", "pods", "--namespace=ml", *table), end="", flush=True)


def defrag(cluster, *arguments):
    say(" ".join(["$ defrag", *arguments, *NO_WAITING]))
    subprocess.run([DEFRAG, *arguments, *NO_WAITING, "--kubeconfig", cluster.kubeconfig], check=True)


def main():
    say(f"Starting Kubernetes {VERSION} on loopback. The first run downloads it.")
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder)) as plane:
        cluster = Cluster(plane, Path(folder))
        scenarios.simple(cluster)
        ran_before = outcomes.running_apps(cluster)
        cluster.kubelet.behave(stop_delay=2)
        say("Three 8-GPU nodes have four GPUs free between them, and the job `train` needs four on one node.")
        show_pods(cluster)

        defrag(cluster, "plan")
        defrag(cluster, "run", "--once")

        outcomes.assert_all_run(cluster, {scenarios.GANG: 1, **ran_before})
        outcomes.assert_nothing_reserved(cluster)
        say("The job runs, so does every workload that moved, and no node is still reserved.")
        show_pods(cluster)
        say("$ kubectl get migrationplans")
        print(cluster.kubectl("get", "migrationplans"), end="")


if __name__ == "__main__":
    main()
