import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests import objects
from tests.offline import SIMPLE, waiting_job

ROOT = Path(__file__).parents[2]
ITEMS = [*objects.fragmented(SIMPLE), *waiting_job(4)]


def test_the_json_has_every_key_of_the_contract(defrag, save):
    result = defrag("plan", "-f", save(ITEMS), "-o", "json").json
    [entry] = result["plans"]

    assert result["version"] == 1
    assert {reason["code"] for reason in entry.pop("reasons")} == {"OnlyReplica"}
    assert entry == {
        "gang": {"kind": "Job", "namespace": "ml", "name": "train"},
        "pods": ["ml/train-0"],
        "verdict": "planned",
        "evictions": 2,
        "lowerBound": 2,
        "optimal": True,
        "gpuHoursLost": 0,
        "moves": [
            {"pod": "ml/n1-1", "from": "n1", "to": "n2", "wave": 1, "method": "evict"},
            {"pod": "ml/n1-2", "from": "n1", "to": "n3", "wave": 1, "method": "evict"},
        ],
        "shrinks": [],
        "placements": [{"pod": "ml/train-0", "node": "n1"}],
    }


def test_yaml_output_says_the_same(defrag, save):
    path = save(ITEMS)

    assert (
        yaml.safe_load(defrag("plan", "-f", path, "-o", "yaml").out)
        == defrag("plan", "-f", path, "-o", "json").json
    )


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_the_examples_in_the_docs_print_what_they_show(defrag, monkeypatch, page):
    monkeypatch.chdir(ROOT)
    examples = re.findall(r"```console\n\$ defrag ([^\n]*examples/[^\n]*)\n(.*?)```", page.read_text(), re.S)

    assert [defrag(*shlex.split(command)).out for command, _ in examples] == [shown for _, shown in examples]


def test_names_are_printed_as_text(defrag, save):
    items = [*objects.fragmented(SIMPLE), *waiting_job(4, name="[red]x\x1b[2J:smile:")]

    out = defrag("plan", "-f", save(items)).out

    assert "[red]x\\x1b[2J:smile:" in out
    assert "\x1b" not in out


def test_one_gang_can_be_asked_for(defrag, save):
    path = save([*ITEMS, *waiting_job(8, name="other")])

    [entry] = defrag("plan", "-f", path, "--gang", "ml/other", "-o", "json").json["plans"]

    assert entry["gang"]["name"] == "other"
    assert defrag("plan", "-f", path, "--gang", "ml/n1-0", "-o", "json").json["plans"] == []
    assert defrag("plan", "-f", path, "--gang", "ml/typo").status == 2


def test_flags_win_over_variables_and_those_over_the_file(defrag, save, monkeypatch):
    def verdict(*flags):
        arguments = ("plan", "-f", save(ITEMS), "--config", save("max-evictions: 1\n", "config.yaml"))
        return defrag(*arguments, "-o", "json", *flags).json["plans"][0]["verdict"]

    assert verdict() == "impossible"
    monkeypatch.setenv("DEFRAG_MAX_EVICTIONS", "2")
    assert verdict() == "planned"
    assert verdict("--max-evictions", "0") == "impossible"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("max-eviction: 3", "unknown key 'max-eviction'; did you mean 'max-evictions'"),
        ("min-age: 10", "min-age: '10': expected a duration"),
        ("min-age: 1m\nminAge: 2m", "set twice"),
        ("dry-run: maybe", "expected true or false"),
        ("- a", "expected settings"),
        ("a: [", "malformed YAML"),
    ],
)
def test_a_bad_config_file_is_named_with_the_cause(defrag, save, config, message):
    result = defrag("plan", "-f", save(ITEMS), "--config", save(config, "config.yaml"))

    assert result.status == 2
    assert "config.yaml" in result.err
    assert message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan"], "no cluster found"),
        (["plan", "--kubeconfig", "absent"], "kubeconfig absent"),
        (["plan", "--time-limit", "0s"], "--time-limit"),
        (["plan", "--max-evictions", "-1"], "--max-evictions"),
        (["plan", "--gang", "train"], "NAMESPACE/NAME"),
        (["run", "--gang", "ml/train"], "--once"),
    ],
)
def test_bad_usage_exits_2(defrag, arguments, message):
    result = defrag(*arguments)

    assert result.status == 2
    assert message in result.err


def test_a_repeated_selector_narrows_the_scope(defrag, save):
    flags = ("--pod-selector", "app=n1-1", "--pod-selector", "app")

    assert defrag("plan", "-f", save(ITEMS), "-o", "json", *flags).json["plans"][0]["verdict"] == "impossible"
