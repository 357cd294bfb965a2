"""One ProvisioningRequest for each gang that lacks nodes.

All names derive from the gang. Templates are created before their request and deleted after it, so what a
kill leaves is templates without a request, which the next cycle deletes.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from defrag import keys
from defrag.cluster.objects import Resource
from defrag.growth.store import Create, Delete, PodTemplate, Write
from defrag.growth.templates import INERT, is_pinned, pod_sets
from defrag.policy.cause import lacks_nodes
from defrag.policy.decision import Decision
from defrag.policy.scale_ups import request_name
from defrag.policy.situation import Situation
from defrag.policy.waiting import Waiting, find_waiting, refuse_held
from defrag.settings import spoken
from defrag.workloads.autoscaling import ProvisioningRequest

_MOST_POD_SETS = 32
_MOST_REQUESTS = 16
"""At once. Each pending replica of a Deployment is a gang of its own."""
_ENDED = "-ended"
"""A template with this suffix outlives a request that came to nothing, and dates the back-off."""


def reconcile(
    existing: Sequence[Resource], situation: Situation, decisions: Mapping[str, Decision], *, may_create: bool
) -> Iterator[list[Write]]:
    """The writes for each gang. `existing` has the requests before the templates."""
    groups: dict[str, list[Resource]] = defaultdict(list)
    for each in existing:
        groups[each.metadata.labels[keys.GROWTH]].append(each)
    asked = sum(isinstance(each, ProvisioningRequest) for each in existing)
    for waiting in find_waiting(situation) if situation.settings.provisioning_class else ():
        decision = decisions.get(waiting.key)
        ask = may_create and asked < _MOST_REQUESTS and decision is not None and lacks_nodes(decision)
        ask = ask and not refuse_held(waiting, situation)  # The decision may be older than the snapshot.
        writes = list(_follow(waiting, groups.pop(request_name(waiting.key), []), situation, ask))
        asked += any(isinstance(each, Create) and each.kind == ProvisioningRequest.KIND for each in writes)
        yield writes
    for own in groups.values():
        yield [Delete(each, "its gang no longer waits") for each in own]


def _follow(waiting: Waiting, own: Sequence[Resource], situation: Situation, ask: bool) -> Iterator[Write]:
    name, settings, now = request_name(waiting.key), situation.settings, situation.snapshot.now
    request = next((each for each in own if isinstance(each, ProvisioningRequest)), None)
    ended = next((each for each in own if each.name == name + _ENDED), None)
    if ended and now < ended.created + settings.back_off:
        yield from (Delete(each, "it came to nothing") for each in own if each is not ended)
    elif request and not ended:
        if why := _outcome(request, situation):
            marker = {"template": {"spec": {"containers": [INERT]}}}
            yield Create(PodTemplate.KIND, name + _ENDED, name, marker, f"{waiting.gang.ref}: {why}")
            yield from (Delete(each, "it came to nothing") for each in own)
    else:
        yield from (Delete(each, "it is left from an earlier request") for each in own)
        yield from _ask(waiting, name, situation) if ask else ()


def _outcome(request: ProvisioningRequest, situation: Situation) -> str:
    """Empty while it may yet bring nodes."""
    if ending := request.ending:
        return ": ".join(filter(None, (ending.type, ending.message[:500])))
    if situation.snapshot.now >= request.since + (timeout := situation.settings.scale_up_timeout):
        return f"{request.state}, and no room after {spoken(timeout)}"
    return ""


def _ask(waiting: Waiting, name: str, situation: Situation) -> Iterator[Create]:
    # For all of its pods: the autoscaler first fits what it can on the nodes that there are.
    sets, why = pod_sets(waiting.pods, situation), f"{waiting.gang.ref} lacks nodes"
    # A request cannot say which rack, or which of a queue's flavors, and other nodes would be of no use.
    if waiting.gang.confinements or any(map(is_pinned, waiting.pods)) or len(sets) > _MOST_POD_SETS:
        return
    for index, (template, _) in enumerate(sets):
        yield Create(PodTemplate.KIND, f"{name}-{index}", name, {"template": template}, why)
    spec = {
        "provisioningClassName": situation.settings.provisioning_class,
        "podSets": [{"podTemplateRef": {"name": f"{name}-{i}"}, "count": n} for i, (_, n) in enumerate(sets)],
    }
    yield Create(ProvisioningRequest.KIND, name, name, {"spec": spec}, why)
