import pytest

from tests import kueue_objects as kueue
from tests import objects
from tests.kueue_objects import RACK


def test_flags_repeat_and_zeros_are_listed(defrag, save):
    path = save([kueue.node("a", "r1"), kueue.node("b", "r2"), objects.pod("p", 1, "b")])

    rows = defrag("slots", "-f", path, "--level", RACK, "--size", 8, "--size", 64, "-o", "json").json["slots"]

    assert [(row["domain"], row["size"], row["view"], row["count"]) for row in rows] == [
        ("r1", 8, "scheduler", 1),
        ("r1", 64, "scheduler", 0),
        ("r2", 8, "scheduler", 0),
        ("r2", 64, "scheduler", 0),
    ]


@pytest.mark.parametrize("flags", [("--size", "0"), ("--size", "many"), ("--level", "example.com/typo")])
def test_a_bad_flag_is_named(defrag, save, flags):
    result = defrag("slots", "-f", save([kueue.node("a")]), *flags)

    assert (result.status, flags[1] in result.err) == (2, True)


@pytest.mark.parametrize("nodes", [3, 300])
def test_long_and_odd_names_stay_text_within_100_columns(defrag, save, nodes):
    block, odd = "b" * 63, "[red]\x1b[2J"
    items = [kueue.node(f"n{i}", odd, block) for i in range(nodes)]
    for each in items:
        each["metadata"]["labels"]["nvidia.com/gpu.product"] = "NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition"

    out = defrag("slots", "-f", save([*items, *kueue.queues()])).out

    assert f"{block}/[red]\\x1b[2J" in out
    assert "\x1b" not in out
    assert max(map(len, out.splitlines())) <= 100
    assert out.partition("Nodes with")[2].count(".") >= nodes


def test_the_map_has_the_nodes_that_lack_the_label(defrag, save):
    path = save([kueue.node("a"), objects.node("loose"), objects.pod("p", 3, "loose")])

    assert "(in no domain)  ###....." in defrag("slots", "-f", path, "--level", RACK).out


def test_sizes_that_do_not_fit_go_into_a_second_table(defrag, save):
    sizes = [2**power for power in range(16)]

    out = defrag("slots", "-f", save([objects.node("a")]), "--size", ",".join(map(str, sizes))).out

    headers = [line.split()[5:] for line in out.splitlines() if "DOMAIN" in line]
    assert headers == [[f"x{size}" for size in half] for half in (sizes[:8], sizes[8:])]


def test_a_long_workload_name_leaves_room_for_its_promise(defrag, save):
    workload = kueue.workload(kueue.job("z" * 120, 8), kueue.admitted({"n1": 1}))

    out = defrag("slots", "-f", save([kueue.node("n1"), *kueue.queues(), workload])).out

    assert "admitted  8     n1" in out
    assert out.count("z") == 120
