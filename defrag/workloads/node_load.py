"""koord-scheduler keeps pods off a node whose measured load is high.

Its configuration is not ours to read, so the figures here are those of Koordinator's chart.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress

from defrag.kube.nodes import Node
from defrag.kube.objects import Kind, Resource, Struct, key
from defrag.kube.pods import Pod
from defrag.kube.quantities import Amounts, Quantity, amount, amounts
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.reservations import SCHEDULER
from defrag.workloads.values import Count, parse_json
from defrag.workloads.vocabulary import Vocabulary, as_resource

_THRESHOLDS = "scheduling.koordinator.sh/usage-thresholds"
_THRESHOLD_PERCENT = {"cpu": 65, "memory": 95}
_ESTIMATED_PERCENT = {"cpu": 85, "memory": 70}
_ESTIMATE_IF_UNSTATED = {"cpu": 250, "memory": 200 * 2**20}


class Thresholds(Struct):
    usage_thresholds: dict[str, Count] = {}


class Usage(Struct):
    resources: dict[str, Quantity] = {}


class NodeUsage(Struct):
    node_usage: Usage = Usage()


class PodUsage(Struct):
    name: str = ""
    namespace: str = ""
    pod_usage: Usage = Usage()


class NodeMetricStatus(Struct):
    node_metric: NodeUsage | None = None
    pods_metric: tuple[PodUsage, ...] = ()


class NodeMetric(Resource):
    KIND = Kind(
        "slo.koordinator.sh", "NodeMetric", "nodemetrics", ("v1alpha1",), namespaced=False, optional=True
    )

    status: NodeMetricStatus = NodeMetricStatus()


VOCABULARY = Vocabulary(documents={_THRESHOLDS: Thresholds}, fields={"usage_thresholds": as_resource})


def estimate(pods: Iterable[Pod]) -> Amounts:
    """Returns the load that koord-scheduler expects of those pods that are its own."""
    load = Counter[str]()
    for pod in (pod for pod in pods if pod.spec.scheduler_name == SCHEDULER):
        for name, percent in _ESTIMATED_PERCENT.items():
            limit = amount(name, sum(each.resources.limits.get(name, 0) for each in pod.spec.containers))
            load[name] += (
                max(limit, pod.requests.get(name, 0)) * percent // 100 or _ESTIMATE_IF_UNSTATED[name]
            )
    return load


def refuse(snapshot: Snapshot, name: str, load: Amounts, leaving: Collection[str] = ()) -> Refusal | None:
    """Judges the node with this much more load, and without the pods whose keys are in `leaving`."""
    node, metric = snapshot.get(Node, name), snapshot.get(NodeMetric, name)
    if not (load and node):
        return None
    if not (metric and metric.status.node_metric):
        return next(
            (odd.refusal for odd in snapshot.unreadable if odd.is_a(NodeMetric) and odd.name == name), None
        )
    usage = Counter(load) + Counter(amounts(metric.status.node_metric.node_usage.resources))
    for pod in metric.status.pods_metric:
        if key(pod.namespace, pod.name) in leaving:
            usage.subtract(amounts(pod.pod_usage.resources))
    for resource, most in _thresholds(node).items():
        total = node.allocatable.get(resource)
        if most and total and (percent := int(100 * usage[resource] / total + 0.5)) > most:
            detail = (
                f"its {resource} would be {percent}% used, and {SCHEDULER} allows {most}% ({_THRESHOLDS})"
            )
            return Refusal(Reason.NODE_LOAD, detail)
    return None


def _thresholds(node: Node) -> dict[str, int]:
    with suppress(ValueError):
        if own := parse_json(node.metadata.annotations.get(_THRESHOLDS, "{}"), Thresholds).usage_thresholds:
            return own
    return _THRESHOLD_PERCENT
