"""The package works as users get it: from a wheel, with only its declared dependencies."""

import json
import shutil
import subprocess
import sys

from tests import objects
from tests.plane.control_plane import ROOT


def test_a_built_wheel_plans_and_reports_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, timeout=600).stdout

    # A copy, because setuptools leaves a build folder whose stale files would enter the next wheel.
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info")
    )
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source)
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    [wheel] = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "--python", "venv", "install", "--no-compile", wheel)
    items = [*objects.fragmented({"n1": [4, 2, 1], "n2": [4, 2], "n3": [4, 2, 1]}), objects.pod("train", 4)]
    (tmp_path / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    printed = run(tmp_path / "venv/bin/defrag", "plan", "-f", "cluster.json", "-o", "json")
    page = run(tmp_path / "venv/bin/defrag", "report", "-f", "cluster.json")

    assert json.loads(printed)["plans"][0]["evictions"] == 2
    assert b"2 evictions" in page
