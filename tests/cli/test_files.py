import io
import json
import re

import pytest
import yaml

from tests import objects
from tests.offline import SIMPLE, changed, waiting_job

ITEMS = [*objects.fragmented(SIMPLE), *waiting_job(4)]
LIST = json.loads(json.dumps({"apiVersion": "v1", "items": ITEMS, "kind": "List"}))
JSON, YAML = json.dumps(LIST, indent=4), yaml.safe_dump(LIST)


def api_list(kind):
    items = [each for each in ITEMS if each["kind"] == kind]
    bare = [
        {key: value for key, value in each.items() if key not in ("kind", "apiVersion")} for each in items
    ]
    return json.dumps({"apiVersion": items[0]["apiVersion"], "kind": f"{kind}List", "items": bare})


SAVED = {
    "yaml": YAML,
    "byte-order mark": JSON.encode("utf-8-sig"),
    "yaml with a byte-order mark": YAML.encode("utf-8-sig"),
    "powershell json": JSON.replace("\n", "\r\n").encode("utf-16"),
    "powershell yaml": YAML.replace("\n", "\r\n").encode("utf-16"),
    "crlf": YAML.replace("\n", "\r\n"),
    "yaml documents": "---\n" + yaml.safe_dump_all(LIST["items"]) + "---\n",
    "json documents": "\n".join(json.dumps(item, indent=2) for item in ITEMS),
    "json array": json.dumps(ITEMS),
    "bare numbers": re.sub(r'"(\d+)"', r"\1", JSON),
    "bare numbers and times in yaml": re.sub(r"'(\d[^']*)'", r"\1", YAML),
    "nulls": JSON.replace('"annotations": {}', '"annotations": null'),
    "another order": json.dumps(ITEMS[::-1]),
    "every object twice": JSON + JSON,
    "the api's own lists": "".join(map(api_list, ("Node", "Pod", "ReplicaSet", "Job"))),
    "other kinds too": json.dumps([*ITEMS, objects.resource("v1", "Service", "web", spec={"ports": 1})]),
}


@pytest.fixture
def expected(defrag, save):
    result = defrag("plan", "-f", save(JSON), "-o", "json").json
    assert result["plans"][0]["evictions"] == 2
    return result


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_plan_however_it_was_saved(defrag, save, expected, form):
    assert defrag("plan", "-f", save(SAVED[form], "saved.txt"), "-o", "json").json == expected


def test_files_folders_and_standard_input_add_up(defrag, save, expected, tmp_path, monkeypatch):
    (tmp_path / "dump").mkdir()
    save(ITEMS[:5], "dump/a.yaml")
    save("notes", "dump/README")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(json.dumps(ITEMS[9:]).encode())))

    result = defrag("plan", "-f", tmp_path / "dump", "-f", save(ITEMS[5:9], "b"), "-f", "-", "-o", "json")

    assert result.json == expected


MERGE_BOMB = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(20)
)
TIGHT_BOMB = '{x: y,"a0":&a0 [x]' + "".join(f',"a{n + 1}":&a{n + 1} [*a{n},*a{n}]' for n in range(40)) + "}"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))
BAD = {
    "alias bomb": (BOMB, "aliases expand"),
    "alias bomb without spaces": (TIGHT_BOMB, "aliases expand"),
    "merge bomb": (MERGE_BOMB, "aliases expand"),
    "deep yaml with closed pairs": ("a: " + "[[]," * 60_000, "nested too deeply"),
    "deep yaml after a comment": ("# " + "]" * 90_000 + "\na: " + "[" * 90_000, "nest"),
    "deep yaml among strings": ("a: " + '["]",' * 36_000, "nested too deeply"),
    "deep yaml among comments": ("a: " + "[ #]\n " * 30_000, "nested too deeply"),
    "endless alias": ("a: &a [*a]", "malformed"),
    "deep yaml": ("a: " + "[" * 100_000, "nest"),
    "yaml lists run together": (YAML + YAML, "put `---` between"),
    "empty": ("", "empty"),
    "only comments": ("# nothing\n---\n", "empty"),
    "truncated json": (JSON[:2000], "truncated"),
    "truncated utf-16": (JSON.encode("utf-16")[:2001], "cut short"),
    "table": ("NAME   STATUS   ROLES\nn1     Ready    <none>\n", "table"),
    "table of all namespaces": ("NAMESPACE   NAME   READY\nml   a   1/1\n", "table"),
    "prose": ("error: You must be logged in", "apiVersion"),
    "no nodes": (json.dumps(waiting_job(4)), "no Node"),
    "bad quantity": (JSON.replace('"512Gi"', '"lots"'), "Node n1"),
    "endless quantity": (JSON.replace('"512Gi"', '"1e999999"'), "Node n1"),
    "bad time": (JSON.replace(objects.LONG_AGO, "yesterday"), "yesterday"),
    "two moments": (json.dumps([*ITEMS, changed(ITEMS[0], spec={"unschedulable": True})]), "differs"),
    "deep nesting": ('{"items":' + "[" * 100_000, "malformed"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_is_named_with_the_cause(defrag, save, fault):
    content, cause = BAD[fault]

    result = defrag("plan", "-f", save(content, "bad.json"))

    assert (result.status, result.out) == (2, "")
    assert "bad.json" in result.err
    assert cause in result.err


def test_yaml_that_is_cut_anywhere_is_refused(defrag, save):
    statuses = {defrag("plan", "-f", save(YAML[:cut])).status for cut in range(1, len(YAML) - 1, 397)}

    assert statuses == {2}


def test_a_missing_file_is_named(defrag, tmp_path):
    result = defrag("plan", "-f", tmp_path / "absent.yaml")

    assert result.status == 2
    assert "absent.yaml: No such file" in result.err


@pytest.mark.parametrize(("items", "warning"), [(ITEMS[1:], "nodes_absent"), (ITEMS[:1], "no_pods_in_files")])
def test_a_file_that_looks_incomplete_is_warned_of(defrag, save, items, warning):
    assert warning in defrag("plan", "-f", save(items)).err


def test_a_file_past_the_size_limit_is_refused_unread(defrag, tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(3 * 2**30)

    result = defrag("plan", "-f", path)

    assert (result.status, "larger than the limit" in result.err) == (2, True)
