"""Runs the daemon, and reads what an operator could: its log, its HTTP pages and its memory."""

import json
import os
import re
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

from tests.plane.process import Process
from tests.plane.waiting import wait_for

_LAST_CYCLE = re.compile(r"^defrag_last_cycle_timestamp_seconds (\S+)", re.MULTILINE)


class Daemon(Process):
    def __init__(self, kubeconfig, log, *flags):
        command = [sys.executable, "-m", "defrag", "run", "--kubeconfig", kubeconfig, "--listen=127.0.0.1:0"]
        env = {name: value for name, value in os.environ.items() if not name.startswith("DEFRAG_")}
        super().__init__([*command, *flags], log, env)

    def __enter__(self):
        self._port = self.wait_for_event("listening")[0]["port"]
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGTERM)
        self.wait()

    def events(self, name=None):
        lines = (json.loads(line) for line in self.stderr.split("\n")[:-1] if line.startswith("{"))
        return [each for each in lines if name in (None, each["event"])]

    def wait_for_event(self, name, timeout=60):
        def logged():
            if self.status is not None:
                raise RuntimeError(f"the daemon exited:\n{self.stderr[-2000:]}")
            return self.events(name)

        return wait_for(logged, f"the daemon to log {name}", timeout=timeout)

    def wait_until_synced(self, timeout=600):
        """Waits until the first cycle has ended, by when every kind has been listed."""
        wait_for(lambda: self.last_cycle() > 0, "the daemon's first cycle", timeout=timeout)

    def last_cycle(self):
        """Returns when a cycle last ended well, in seconds since 1970."""
        time.sleep(1)  # A scrape is not free.
        return float(_LAST_CYCLE.search(self.page("/metrics"))[1])

    def complaints(self):
        """Counts the warnings and errors in the log."""
        return Counter(each["event"] for each in self.events() if each["level"] != "info")

    def page(self, path):
        with urlopen(f"http://127.0.0.1:{self._port}{path}", timeout=300) as reply:
            return reply.read().decode()

    def memory_mib(self, field="VmRSS"):
        """`VmRSS` is the resident memory now, and `VmHWM` is its peak."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) // 1024

    def cpu_seconds(self):
        fields = Path(f"/proc/{self._child.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
