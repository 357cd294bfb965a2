"""A copy of the package gains one file and one line in the registry, and so a framework."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import defrag
from tests import objects
from tests.disruption.jobs import RESTART
from tests.workloads import toy

SOURCE = Path(defrag.__file__).parent
SUSPEND_AND_RESUME = """
import json, sys
from datetime import UTC, datetime
from pathlib import Path
from defrag.disruption.eligibility import Eligibility
from defrag.disruption.methods import restart
from defrag.kube.files import read_files
from defrag.settings import Settings
from defrag.state.context import Context
from defrag.workloads.registry import KINDS, SWITCHES

context = Context.of(read_files([Path(sys.argv[1])], KINDS, datetime.now(UTC)), Settings())
[gang] = context.state.restartable
members = restart.assess_restart(gang, 0, Eligibility(context)).members
switch = SWITCHES[type(context.snapshot.find(members[0].disruption.through))]
print(json.dumps([switch.patch(True), switch.patch(False), [each.successor.labels for each in members]]))
"""


def toy_job(name, gpus, homes, annotations):
    spec = {"pods": len(homes), "runMode": "Tuning", "template": objects.template(gpus)}
    job = objects.resource(
        "toy.example/v1", "ToyJob", name, namespace="ml", annotations=annotations, spec=spec
    )
    pods = (
        objects.pod(f"{name}-{rank}", gpus, node, owner=job, labels={toy.RANK: str(rank)})
        for rank, node in enumerate(homes)
    )
    return [job, *pods]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python on the copy, beside a cluster in which one toy job must restart for another to start."""
    root = tmp_path_factory.mktemp("toy")
    workloads = shutil.copytree(SOURCE, root / "defrag") / "workloads"
    shutil.copy(toy.__file__, workloads)
    registry = workloads / "registry.py"
    registry.write_text(registry.read_text().replace("_MODULES = (\n", '_MODULES = (\n    "toy",\n'))
    items = [
        *(objects.node("n1"), objects.node("n2")),
        *toy_job("secret", 4, ["n1", "n2"], RESTART),
        *toy_job("waiting", 4, [None] * 3, {toy.OPTIONAL: "1"}),
    ]
    items[-4]["spec"]["template"]["spec"]["nodeSelector"] = same_node = {"kubernetes.io/hostname": "n1"}
    for pod in items[-3:]:
        pod["spec"]["nodeSelector"] = same_node
    (root / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (root, SOURCE.parent)))}

    def run(*arguments, given=None):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=root, env=environment, input=given, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def outline(output):
    [plan] = json.loads(output)["plans"]
    return plan["gang"]["kind"], len(plan["placements"]), plan["evictions"], len(plan["restarts"])


def test_its_gang_is_planned_for_by_restarting_another(python):
    assert outline(python("-m", "defrag", "plan", "-f", "cluster.json", "-o", "json")) == ("ToyJob", 2, 2, 2)


def test_a_restart_uses_its_switch_and_tells_its_pods_apart(python):
    assert json.loads(python("-c", SUSPEND_AND_RESUME, "cluster.json")) == [
        {"spec": {"control": {"running": False}}},
        {"spec": {"control": {"running": True}}},
        [{toy.RANK: "0"}, {toy.RANK: "1"}],
    ]


def test_an_anonymized_snapshot_keeps_its_words_and_plans_the_same(python):
    export = python("-m", "defrag", "snapshot", "--anonymize", "-f", "cluster.json")

    assert "secret" not in export
    assert all(kept in export for kept in (f'"{toy.RANK}": "1"', '"Tuning"', '"toy.example/v1"'))
    assert outline(python("-m", "defrag", "plan", "-f", "-", "-o", "json", given=export)) == (
        "ToyJob",
        2,
        2,
        2,
    )
