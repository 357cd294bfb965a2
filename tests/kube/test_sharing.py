"""Pods share memory, and read as they did before."""

import json

from defrag.kube.codec import decode
from defrag.kube.pods import Pod
from defrag.kube.sharing import Sharing
from tests import objects

OWNER = objects.replica_set("web", replicas=2)


def read(pod):
    return decode(json.dumps(pod), Pod)


def test_siblings_share_what_is_equal_and_keep_what_is_not():
    written = [objects.pod_of(OWNER, "a", "n1"), objects.pod_of(OWNER, "b"), objects.pod("c", 4, owner=OWNER)]
    pods, sharing = [read(each) for each in written], Sharing()

    for pod in pods:
        sharing.apply(pod)

    assert pods == [read(each) for each in written]
    assert pods[0].spec.containers is pods[1].spec.containers


def test_a_pod_shares_with_its_earlier_version():
    earlier, later = read(objects.pod("a", node="n1")), read(objects.pod("a", node="n1", labels={"k": "v"}))

    Sharing().apply(later, earlier)

    assert later.spec is earlier.spec
    assert later.labels == {"k": "v"}
