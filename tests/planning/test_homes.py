"""A replacement gets the hardware that its pod has."""

import pytest

from defrag import keys
from tests import objects
from tests.objects import node, pod, running
from tests.offline import codes, plan, waiting_job, why_it_stays

PRODUCT, ARCH, TYPE = "nvidia.com/gpu.product", "kubernetes.io/arch", "node.kubernetes.io/instance-type"
GKE, SLICE = "cloud.google.com/gke-accelerator", "cloud.google.com/gke-gpu-partition-size"
H100, T4 = {PRODUCT: "H100"}, {PRODUCT: "T4"}
MIG = {PRODUCT: "H100-MIG-1g.10gb"}
ANY = {"annotations": {keys.ACCEPTS: "other-hardware"}}


def a100(memory):
    return {
        "karpenter.k8s.aws/instance-gpu-name": "a100",
        "karpenter.k8s.aws/instance-gpu-memory": str(memory),
    }


def naming(key, *values):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def from_to(source, home, gpus=2, **options):
    """The gang needs all of n1, and the only other node is small."""
    nodes = [node("n1", labels=source), node("n2", 4, labels=home)]
    return [*nodes, *running("serve", "n1", gpus, cpu="8", **options), *waiting_job(8, cpu="60")]


@pytest.mark.parametrize(
    ("source", "home", "options", "moves"),
    [
        (H100, H100, {}, True),
        (H100, T4, {}, False),
        (H100, {}, {}, False),
        (H100, T4, ANY, True),
        (H100, T4, naming(PRODUCT, "H100", "T4"), True),
        (H100 | {GKE: "gpu"}, T4 | {GKE: "gpu"}, naming(GKE, "gpu"), False),
        (H100, T4, {"gpus": 0}, True),
        ({TYPE: "p5.48xlarge"}, {TYPE: "g4dn.12xlarge"}, {}, False),
        (H100 | {TYPE: "large"}, H100 | {TYPE: "small"}, {}, True),
        ({ARCH: "amd64"}, {ARCH: "arm64"}, ANY, False),
        ({ARCH: "amd64"}, {ARCH: "arm64"}, {"gpus": 0}, False),
        ({ARCH: "amd64"}, {ARCH: "arm64"}, naming(ARCH, "amd64", "arm64"), True),
        (H100, MIG, ANY, False),
        (H100, MIG, naming(PRODUCT, "H100", MIG[PRODUCT]), False),
        ({GKE: "a100"}, {GKE: "a100", SLICE: "1g.5gb"}, ANY, False),
        ({GKE: "a100", SLICE: "3g.20gb"}, {GKE: "a100", SLICE: "1g.5gb"}, {}, False),
        (MIG, MIG, {}, True),
        (a100(81920), a100(40960), {}, False),
        (a100(81920), a100(81920), {}, True),
    ],
)
def test_a_home_has_the_hardware_that_the_pod_has(source, home, options, moves):
    assert plan(from_to(source, home, **options))["verdict"] == ("planned" if moves else "impossible")


def test_the_reason_names_both_models_and_the_mark():
    [reason] = [each for each in plan(from_to(H100, T4))["reasons"] if each["code"] == "OtherHardware"]

    assert "its GPU model is H100, not T4 (gpu-defrag.dev/accepts=other-hardware" in reason["message"]


def test_siblings_on_different_models_each_keep_their_own():
    owner = objects.replica_set("serve", 2, 2)
    pods = [objects.pod_of(owner, "on-h100", "h"), objects.pod_of(owner, "on-t4", "t")]
    nodes = [
        node("h", labels=H100),
        node("t", labels=T4),
        node("t2", 2, labels=T4),
        node("h2", 4, labels=H100),
    ]

    moves = plan([*nodes, owner, *pods, *waiting_job(8, pods=2)])["moves"]

    assert {move["from"]: move["to"] for move in moves} == {"h": "h2", "t": "t2"}


@pytest.mark.parametrize(("options", "fenced"), [({"schedulerName": "another-scheduler"}, True), ({}, False)])
def test_a_replacement_that_we_cannot_steer_stays_while_an_unsuitable_node_has_room(options, fenced):
    items = [*from_to(H100, H100, **options), node("t4", 2, labels=T4)]

    assert why_it_stays(items, "serve", fenced=fenced) == "Unsteerable"
    assert why_it_stays([*items, pod("filler", 2, "t4")], "serve", fenced=fenced) is None


def test_so_does_one_in_the_namespace_that_the_fence_exempts():
    entry = plan([*from_to(H100, H100, namespace="kube-system"), node("t4", 2, labels=T4)])

    assert "Unsteerable" in codes(entry)


def needing(app, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def test_a_pod_that_a_neighbour_requires_stays_on_its_node():
    client = pod("client", 0, "n1", cpu="0", **needing("serve", "kubernetes.io/hostname"))

    assert "NeededNearby" in codes(plan([*from_to({}, {}), client]))


@pytest.mark.parametrize(("zone", "verdict"), [("a", "planned"), ("b", "impossible")])
def test_or_in_its_zone(zone, verdict):
    client = pod("client", 0, "n1", cpu="0", **needing("serve", "zone"))

    assert plan([*from_to({"zone": "a"}, {"zone": zone}), client])["verdict"] == verdict
