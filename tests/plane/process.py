"""Child processes that cannot outlive us, however we end."""

import os
import signal
import subprocess


class Process:
    """A running program whose output goes to `log`.out and `log`.err."""

    def __init__(self, command, log, env=None):
        self.command = [str(part) for part in command]
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("ab") as out, self._err.open("ab") as err:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env
            )
        # The guard's `read` fails when our end of its pipe closes, which even SIGKILL brings about.
        self._guard = subprocess.Popen(
            ["sh", "-c", f"read _ || kill -9 {self._child.pid}"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def stdout(self):
        return self._out.read_text(encoding="utf-8")

    @property
    def stderr(self):
        return self._err.read_text(encoding="utf-8")

    @property
    def status(self):
        """The exit status, or None while it runs."""
        status = self._child.poll()
        if status is not None and self._guard.returncode is None:
            self._guard.communicate(b"\n")  # The pid may now be reused.
        return status

    def signal(self, number):
        self._child.send_signal(number)

    def freeze(self):
        """Waits until all of its threads have stopped: some run on for a moment after the signal."""
        self.signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._child.pid, os.WSTOPPED)

    def wait(self, timeout=120):
        self._child.wait(timeout)
        return self.status

    def kill(self):
        self._child.kill()
        self.wait()
