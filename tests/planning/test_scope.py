import pytest

from tests import objects
from tests.objects import fragmented, node, running
from tests.offline import SIMPLE, codes, plan, waiting_job, why_it_stays

ITEMS = [objects.namespace(labels={"team": "a"}), node("n1"), *running("p", "n1")]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"namespaces": "web,ml"}, None),
        ({"namespaces": "web"}, "OutOfScope"),
        ({"namespace_selector": "team=a"}, None),
        ({"namespace_selector": "kubernetes.io/metadata.name!=ml"}, "OutOfScope"),
        ({"pod_selector": "app=p"}, None),
        ({"pod_selector": "app=q"}, "OutOfScope"),
        ({"opt_in": True}, "NotOptedIn"),
    ],
)
def test_only_pods_in_scope_move(flags, reason):
    assert why_it_stays(ITEMS, "p", **flags) == reason


def test_a_namespace_can_opt_in():
    opted_in = objects.namespace(annotations={"gpu-defrag.dev/opt-in": "true"})

    assert why_it_stays([opted_in, *ITEMS[1:]], "p", opt_in=True) is None


@pytest.mark.parametrize("flags", [{"namespaces": "web"}, {"gang_selector": "urgent"}])
def test_a_gang_out_of_scope_is_skipped(flags):
    assert codes(plan([*fragmented(SIMPLE), *waiting_job(4)], **flags)) == ["OutOfScope"]


def test_a_node_out_of_scope_is_neither_emptied_nor_filled():
    items = [*fragmented({"n1": [4], "n2": [4], "n3": [4]}), *waiting_job(8)]

    [move] = plan(items, node_selector="kubernetes.io/hostname!=n1")["moves"]

    assert {move["from"], move["to"]} == {"n2", "n3"}


@pytest.mark.parametrize(("notice", "reason"), [("5m", None), ("10m", "SlowToStop"), ("soon", "UnknownMark")])
def test_a_notice_counts_towards_the_time_to_stop(notice, reason):
    assert (
        why_it_stays([node("n1"), *running("p", "n1", annotations={"gpu-defrag.dev/notice": notice})], "p")
        == reason
    )
