import json
from dataclasses import replace
from datetime import timedelta

import pytest

from defrag.export.listing import as_json
from defrag.kube.files import read_files
from defrag.kube.snapshot import Snapshot
from defrag.migration.creation import new_plan
from defrag.migration.record import KINDS, Progress
from defrag.planning.decide import decide
from defrag.reasons import Reason, Refusal
from defrag.state.demand import find_demands
from tests import objects, offline
from tests.export.checks import A_YEAR_LATER, check_export, plans
from tests.offline import NOW, SIMPLE, changed, codes, waiting_job
from tests.scheduling.generator import mounting, volume


def simple(**options):
    return [*objects.fragmented(SIMPLE, **options), *waiting_job(4)]


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_it_leaves_out_what_planning_does_not_read(defrag, save, output):
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2", "gpu-defrag.dev/new": "x"}
    container = objects.pod_spec()["containers"][0] | {
        "image": "hunter2",
        "command": ["hunter2"],
        "env": [{"name": "TOKEN", "value": "hunter2"}],
    }
    labels = {"a": "1e3", "b": "0o7", "c": "no", "d": "null", "e": "2024-01-01", "f": "007"}
    more = objects.running("web", "n2", annotations=annotations, labels=labels, containers=[container])
    dump = save([*simple(), *more])

    printed = defrag("snapshot", "-f", dump, "-o", output).out
    saved = save(printed, f"saved.{output}")

    assert "hunter2" not in printed
    assert printed.count("gpu-defrag.dev/new") == 2
    assert defrag("plan", "-f", saved, "-o", "json").json == defrag("plan", "-f", dump, "-o", "json").json
    assert defrag("snapshot", "-f", saved, "-o", output).out == printed


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_one_that_was_cut_short_is_refused(defrag, save, output):
    lines = defrag("snapshot", "-f", save(simple()), "-o", output).out.splitlines(keepends=True)

    result = defrag("plan", "-f", save("".join(lines[:-3]), "cut"))

    assert (result.status, "truncated" in result.err) == (2, True)


def test_nothing_private_survives_anonymizing(defrag, save):
    mark = {"key": "acme.example/acme", "value": "acme", "effect": "NoSchedule"}
    owner = objects.resource("acme.example/v1", "AcmeJob", "acme")
    pod = objects.pod(
        *("acme-pod", 1, "acme-node"),
        owner=owner,
        namespace="acme",
        labels={"acme": "acme", "gpu-defrag.dev/gang": "acme", "app.kubernetes.io/name": "acme"},
        annotations={
            "gpu-defrag.dev/move": "acme",
            "yunikorn.apache.org/task-groups": '[{"name": "acme", "minMember": 1, "labels": {"a": "acme"}}]',
            "gang.scheduling.koordinator.sh/groups": '["acme',
        },
        schedulerName="acme",
        priorityClassName="acme",
        schedulingGates=[{"name": "kueue.x-k8s.io/acme"}, {"name": "acme"}],
        tolerations=[mark],
        volumes=mounting("acme"),
        overhead={"acme.example/nic": "1"},
    )
    condition = {"type": "Acme", "status": "True", "reason": "Acme", "message": "ask acme"}
    pod = changed(pod, metadata={"finalizers": ["acme"], "uid": "acme"}, status={"conditions": [condition]})
    disk = volume("acme", csi={"driver": "csi.acme.example"})
    dump = save([*simple(), objects.node("acme-node", taints=[mark]), pod, *disk])

    result = defrag("snapshot", "--anonymize", "-f", dump)

    assert (result.status, result.err) == (0, "")
    assert "acme" not in result.out.lower()
    assert defrag("plan", "-f", save(result.out, "saved"), "-o", "json").json["plans"][0]["evictions"] == 2


def test_it_warns_of_what_renaming_changes(defrag, save):
    numbered = [objects.node("9"), objects.node("10")]

    assert "the order of the nodes" in defrag("snapshot", "--anonymize", "-f", save(numbered)).err


def test_it_tells_the_alias_of_a_private_gpu_resource(defrag, save, monkeypatch):
    monkeypatch.setenv("DEFRAG_GPU_RESOURCES", "acme.example/npu")
    dump = save(json.loads(json.dumps(simple()).replace(objects.GPU, "acme.example/npu")))

    result = defrag("snapshot", "--anonymize", "-f", dump)
    advice = json.loads(result.err)["detail"].split()[-2:]

    [plan] = defrag("plan", "-f", save(result.out, "saved"), *advice, "-o", "json").json["plans"]
    assert plan["evictions"] == 2


@pytest.mark.parametrize(("minutes", "code"), [(1, Reason.BACKING_OFF), (20, Reason.COOLING_DOWN)])
def test_back_offs_and_cool_downs_stay_as_they_were(tmp_path, minutes, code):
    items = [*objects.fragmented({"n1": [4], "n2": [4]}), *waiting_job(8)]
    items[-3] = changed(items[-3], metadata={"annotations": {"gpu-defrag.dev/move": "never"}})
    seen = offline.context(items)
    [decision] = decide(seen, find_demands(seen.state))
    record = new_plan(decision, seen, "abc")
    asked = {uid: Progress(requested=True) for uid in record.status.progress}
    record = record.with_status(progress=asked).releasing(Refusal(Reason.NOT_REPLACED, "ml/n1-0")).closed(NOW)
    others = (each for kind in seen.snapshot.objects for each in seen.snapshot.all(kind))
    snapshot = Snapshot.of([*others, record], NOW + timedelta(minutes=minutes))

    assert code in codes(plans(snapshot)[0])
    check_export(snapshot, tmp_path)


def test_the_time_of_several_files_is_the_latest_that_they_record(save):
    snapshot, later = offline.snapshot(simple()), NOW + timedelta(hours=1)
    first = save("".join(as_json(snapshot)), "first")
    second = save("".join(as_json(replace(snapshot, now=later))), "second")
    undated = save([objects.node("n4")], "undated")

    def now(*paths):
        return read_files(paths, KINDS, A_YEAR_LATER).now

    assert (now(undated), now(first, undated), now(second, first)) == (A_YEAR_LATER, NOW, later)


def test_a_time_that_is_none_is_refused(defrag, save):
    listing = {"kind": "List", "metadata": {"takenAt": "yesterday"}, "items": simple()}

    result = defrag("plan", "-f", save(json.dumps(listing)))

    assert (result.status, "takenAt" in result.err) == (2, True)


def test_an_imagined_gang_still_tolerates_the_gpu_taint(defrag, save):
    dump = save([objects.node("n1", taints=[{"key": objects.GPU, "value": "acme", "effect": "NoSchedule"}])])

    printed = defrag("snapshot", "--anonymize", "-f", dump).out

    [plan] = defrag("plan", "-f", save(printed, "saved"), "--what-if", "1x8", "-o", "json").json["plans"]
    assert (plan["verdict"], "acme" in printed) == ("fits", False)
