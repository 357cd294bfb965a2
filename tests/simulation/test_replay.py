import json

import pytest

HOUR = 3600


@pytest.fixture
def jobs(tmp_path):
    def write(*rows):
        path = tmp_path / "jobs.csv"
        path.write_text("submitted,duration,gpus\n" + "".join(f"{s},{d},{g}\n" for s, d, g in rows))
        return path

    return write


@pytest.fixture
def replayed(simulate, jobs):
    def replay(rows, *flags):
        status, out, errors = simulate("--jobs", jobs(*rows), "-o", "json", *flags)
        assert (status, errors) == (0, "")
        document = json.loads(out)
        document["results"] = {(each["scheduler"], each["strategy"]): each for each in document["results"]}
        return document

    return replay


def column(document, figure, scheduler="spread"):
    return {name: each[figure] for (s, name), each in document["results"].items() if s == scheduler}


def advised(document):
    return [each["strategy"] for each in document["advice"]]


SPREAD_OUT = [(0, 10 * HOUR, 1), (1, 10 * HOUR - 1, 1), (HOUR, HOUR, 8)]
LEFT_BEHIND = [(0, HOUR, 7), (1, 40 * HOUR, 1), (2, 40 * HOUR, 1), (6 * HOUR, HOUR, 8)]


def test_where_hints_do_it_all_no_evictions_are_needed(replayed, simulate, jobs):
    document = replayed(SPREAD_OUT, "--nodes", 2)
    printed = " ".join(simulate("--jobs", jobs(*SPREAD_OUT), "--nodes", 2)[1].split())

    assert column(document, "gangWaitMeanMinutes") == {
        "none": 540,
        "priority-order": 3,
        "defrag": 3,
        "hints": 0,
        "defrag-and-hints": 0,
        "pooled": 0,
    }
    assert column(document, "gpuHoursWasted")["defrag"] == round((8 * 3 + 61 + 2) / 60, 1)
    assert advised(document) == ["hints", "none"]
    assert "Packing hints alone would have saved 72 GPU-hours" in printed
    assert printed.count("You do not need evictions") == 2


@pytest.mark.parametrize(("checkpoint", "lost"), [("never", 6.0), ("30m", 0.0)])
def test_where_departures_fragment_the_cluster_evictions_are_advised(replayed, checkpoint, lost):
    document = replayed(LEFT_BEHIND, "--nodes", 2, "--checkpoint", checkpoint)

    assert column(document, "gpuHoursLost", "pack")["defrag"] == lost
    assert advised(document)[1] == "defrag"
    assert f"With 1 eviction we would have destroyed {lost:g} GPU-hours" in document["advice"][1]["text"]


def test_pinned_jobs_leave_nothing_to_gain(replayed):
    assert advised(replayed(LEFT_BEHIND, "--nodes", 2, "--pinned", 1))[1] == "none"


@pytest.mark.parametrize(("gpus", "nodes"), [(3, 1), (6, 2), (12, 2), (20, 3), (17, 3)])
def test_a_job_of_any_size_gets_room(replayed, gpus, nodes):
    small = min(8 * nodes - gpus, 8)
    document = replayed(
        [*((n, 10 * HOUR - n, 1) for n in range(small)), (HOUR, HOUR, gpus)], "--nodes", nodes
    )

    wasted = column(document, "gpuHoursWasted")
    assert wasted["pooled"] == wasted["hints"] == 0
    assert wasted["none"] == (9 * gpus if nodes > 1 else 0)
    assert max(wasted["defrag"], wasted["priority-order"]) <= wasted["none"] / 4


def test_the_run_covers_the_whole_file_unless_it_is_cut_short(replayed):
    rows = [(0, 2 * HOUR, 8)] * 3 + [(40 * 24 * HOUR, 60, 1)]
    burst, cut = replayed(rows[:3], "--nodes", 1), replayed(rows, "--nodes", 1, "--duration", "3h")

    assert replayed(rows, "--nodes", 1)["workload"]["seconds"] == 40 * 24 * HOUR + 60
    assert set(column(burst, "gangWaitMeanMinutes").values()) == {(0 + 120 + 240) / 3}
    assert "wait for lack of GPUs" in burst["remarks"][0]
    assert set(column(cut, "gangsNeverStarted").values()) == {1}
    assert cut["remarks"][0] == "Left out 1 job submitted after --duration."


def test_a_job_larger_than_the_cluster_is_left_out_aloud(replayed, simulate, jobs):
    document = replayed([(0, HOUR, 17), (0, HOUR, 8)], "--nodes", 2)
    status, _, errors = simulate("--jobs", jobs((0, HOUR, 17)), "--nodes", 2)

    assert document["remarks"] == ["Left out 1 job larger than the cluster's 16 GPUs; the largest has 17."]
    assert status == 2
    assert "raise --nodes" in errors


@pytest.mark.parametrize(("rows", "nodes"), [([(0, HOUR, 8)] * 8, 10), ([(0, 60, 20), (HOUR, 60, 1)], 3)])
def test_without_a_number_of_nodes_one_is_assumed_aloud(replayed, rows, nodes):
    document = replayed(rows)

    assert document["workload"]["nodes"] == nodes
    assert document["remarks"][0].startswith(f"Assumed {nodes} nodes")


def test_large_figures_stay_whole_in_80_columns(simulate, jobs, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)

    _, out, _ = simulate("--jobs", jobs(*[(0, 100 * HOUR, 256)] * 10), "--nodes", 32)

    assert out.count(f"{256 * 100 * sum(range(10)):,}") >= 10


def test_hints_do_not_pack_pods_that_arrive_in_the_same_second(replayed):
    document = replayed([*[(0, 10 * HOUR, 1)] * 4, (HOUR, HOUR, 8)], "--nodes", 4)

    assert column(document, "gangWaitMeanMinutes")["hints"] == 540
    assert advised(document)[0] == "defrag-and-hints"


def test_the_advice_names_what_it_rests_on(replayed):
    def advice(*flags):
        return replayed(LEFT_BEHIND, "--nodes", 2, *flags)["advice"][1]["text"]

    assert advice().endswith("Use `defrag run`.")
    assert advice("--checkpoint", "30m").endswith("or add `--assume-checkpoint 30m`.")
    assert advice("--loss-ratio", "inf").endswith("This holds for the --loss-ratio that you gave here.")
    assert "do not need" not in advice("--max-evictions", 0)


def test_a_saving_that_is_not_worth_a_setting_is_called_small(replayed):
    [spread, _] = replayed([(0, 100 * HOUR, 104), *SPREAD_OUT], "--nodes", 15)["advice"]

    assert "That is too little to count on" in spread["text"]


def test_one_long_job_does_not_dilute_the_load(replayed):
    steady = [(n * 900, 4 * HOUR, 4) for n in range(96)]

    plain, tailed = (replayed(rows)["workload"] for rows in (steady, [*steady, (0, 480 * HOUR, 1)]))

    assert plain["nodes"] == tailed["nodes"] == 9
