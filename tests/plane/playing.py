"""Runs a played controller beside a test."""

import threading
from contextlib import contextmanager, suppress

from tests.plane.client import ApiError


@contextmanager
def playing(reconcile):
    stop = threading.Event()

    def play():
        while not stop.wait(0.2):
            with suppress(ApiError):  # An object changed or went meanwhile. The next round tries again.
                reconcile()

    thread = threading.Thread(target=play)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def pods_of(api, owner):
    """Terminating ones too, by name."""
    return {
        pod["metadata"]["name"]: pod
        for pod in api.list("Pod")
        if any(each["uid"] == owner["metadata"]["uid"] for each in pod["metadata"].get("ownerReferences", ()))
    }


def keep_exactly(api, owner, wanted):
    """As the controllers do whose pods have fixed names."""
    existing, wanted = pods_of(api, owner), {pod["metadata"]["name"]: pod for pod in wanted}
    for name in existing.keys() - wanted.keys():
        api.delete("Pod", name)
    for name in sorted(wanted.keys() - existing.keys()):
        api.create(wanted[name])
