"""Follows how many ready endpoints each Service has, as the real EndpointSlice controller reports them."""

import threading
from contextlib import contextmanager

from urllib3.exceptions import HTTPError

from tests.plane.waiting import wait_for


@contextmanager
def fewest_ready(cluster, expected):
    """Waits until the Services have the `expected` numbers, and gives the lowest of each from then on."""
    slices, fewest, over = {}, {}, threading.Event()

    def follow():
        try:
            count()
        except HTTPError:
            if not over.is_set():  # Otherwise the control plane has stopped before another event came.
                raise

    def count():
        for event, each in cluster.api.watch("EndpointSlice"):
            if over.is_set():
                return
            service = each["metadata"].get("labels", {}).get("kubernetes.io/service-name")
            if service in expected:
                endpoints = () if event == "DELETED" else each.get("endpoints") or ()
                slices[service, each["metadata"]["name"]] = sum(e["conditions"]["ready"] for e in endpoints)
                ready = sum(number for (name, _), number in slices.items() if name == service)
                if service in fewest or ready == expected[service]:
                    fewest[service] = min(ready, fewest.get(service, ready))

    threading.Thread(target=follow, daemon=True).start()
    wait_for(lambda: fewest.keys() == expected.keys(), "the Services to have their endpoints")
    yield fewest
    over.set()
