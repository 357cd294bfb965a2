"""A real Prometheus on loopback, and promtool."""

import json
import os
import shutil
import subprocess

import pytest
import urllib3

from tests.plane import binaries
from tests.plane.control_plane import ROOT, free_ports
from tests.plane.waiting import wait_for

ALERTS = ROOT / "manifests" / "monitoring" / "alerts.yaml"
DASHBOARD = ALERTS.with_name("dashboard.json")

needs_promtool = pytest.mark.skipif(
    not (shutil.which("promtool") or "CI" in os.environ),
    reason="promtool is not on PATH, and conda-forge's Prometheus comes without it",
)


def promtool(*arguments, stdin=""):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


class Prometheus:
    """Scrapes these loopback ports, and evaluates the shipped rules. It ends with the test."""

    def __init__(self, cluster, folder, ports):
        targets = [{"targets": [f"127.0.0.1:{port}" for port in ports]}]
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(ALERTS)],
            "scrape_configs": [{"job_name": "defrag", "static_configs": targets}],
        }
        (path := folder / "prometheus.yaml").write_text(json.dumps(config))
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = (f"--config.file={path}", f"--storage.tsdb.path={folder / 'tsdb'}")
        process = cluster.start(binaries.prometheus(), *flags, f"--web.listen-address={self._address}")
        wait_for(lambda: "Server is ready" in process.stderr)

    def get(self, path, **fields):
        reply = urllib3.request("GET", f"http://{self._address}/api/v1/{path}", fields=fields).json()
        assert reply["status"] == "success", reply
        return reply["data"]

    def values(self, query, by="instance"):
        """Of an instant query, by one label."""
        found = self.get("query", query=query)["result"]
        return {each["metric"].get(by, ""): float(each["value"][1]) for each in found}

    def value(self, query):
        """Of a query that gives one series, or None."""
        return self.values(query).get("")
