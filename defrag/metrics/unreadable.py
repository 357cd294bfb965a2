"""Counts the objects that were set aside."""

from collections import Counter

from prometheus_client.core import GaugeMetricFamily

from defrag.kube.snapshot import Snapshot


def unreadable_gauge(snapshot: Snapshot) -> GaugeMetricFamily:
    """A kind has a sample only while some of its objects are unreadable."""
    gauge = GaugeMetricFamily(
        "defrag_unreadable_objects", "Objects that cannot be read, and are set aside.", labels=["kind"]
    )
    for kind, count in sorted(Counter(each.ref.kind for each in snapshot.unreadable).items()):
        gauge.add_metric([kind], count)
    return gauge
