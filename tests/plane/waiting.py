"""Waiting for a condition, with a failure that says what was awaited."""

import inspect
import time


def wait_for(condition, what=None, *, timeout=60):
    """Returns the first true value of `condition()`. An AssertionError in it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := condition():
                return last
        except AssertionError as error:
            last = error
        if time.monotonic() > deadline:
            what = what or inspect.getsource(condition).strip()
            raise TimeoutError(f"waited {timeout} s for: {what}\nlast result: {last!r}")
        time.sleep(0.1)
