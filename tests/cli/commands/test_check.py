import json
from pathlib import Path

import pytest

HEADER = "id,device,start,finish\n"
GOOD = "load,cpu0,0,2\nconv,gpu0,5,6\nsum,gpu0,6,7\n"


@pytest.fixture
def check(cli, tiny):
    def run(text, *options):
        Path("s.txt").write_text(text)
        return cli("check", tiny, "s.txt", *options)

    return run


def test_a_feasible_schedule(check):
    verdict = "s.txt: feasible, makespan 7, lower bound 7 (3 tasks, 2 edges, 2 devices)\n"
    assert check(HEADER + GOOD) == (0, verdict, "")


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("5,6", "4,5", "task 'conv' starts at 4, before its input from 'load' arrives at 5"),
        ("6,7", "6,9", "task 'sum' runs for 3 on 'gpu0', but takes 1"),
        ("load,cpu0", "load,gpu0", "task 'load' cannot run on 'gpu0'"),
        ("sum,gpu0,6,7\n", "", "task 'sum' is not in the schedule"),
        ("7\n", "7\nextra,0,8,9\n", "line 5: the graph has no task 'extra'"),
        ("7\n", "7\nsum,0,8,9\n", "line 5: task 'sum' is already scheduled, at line 4"),
        ("sum,gpu0", "sum,tpu0", "line 4: task 'sum' is on device 'tpu0'; the devices are cpu0, "),
        ("sum,gpu0", "sum,2", "line 4: task 'sum' is on device '2'"),
    ],
)
def test_each_fault_is_named(check, old, new, fault):
    status, out, _ = check(HEADER + GOOD.replace(old, new))
    assert status == 1
    assert out.startswith(f"s.txt: infeasible, 1 fault\n  {fault}")


def test_a_false_makespan_is_a_fault(cli, tiny, check):
    claimed = json.loads(cli("schedule", tiny, "--json").out) | {"makespan": 6}
    status, out, _ = check(json.dumps(claimed), "--json")
    assert status == 1
    assert json.loads(out) == {
        "file": tiny,
        "schedule": "s.txt",
        "feasible": False,
        "makespan": None,
        "lower_bound": None,
        "mean_completion": None,
        "faults": ["the makespan is given as 6, but it is 7"],
        "notes": [],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ('{"tasks": [{"id": "load"', "cut off"),
        (HEADER + "load,cpu0,soon,2\n", "line 2"),
        ("id,start\nload,0\n", "device"),
    ],
)
def test_an_unreadable_schedule_exits_2(check, text, message):
    status, out, err = check(text)
    assert (status, out) == (2, "")
    assert err.startswith("error: s.txt: ") and message in err


def test_swapped_arguments_are_explained(cli, tiny):
    assert "this is a task graph, not a schedule" in cli("check", "s.json", tiny).err


def test_rounded_times_need_a_tolerance(check):
    rounded = HEADER + GOOD.replace("5,6", "4.9999,6")
    status, _, err = check(rounded)
    assert status == 1 and "feasible with --tolerance 0.0001" in err
    assert check(rounded, "--tolerance", "0.0001").status == 0
    assert check(rounded, "--tolerance", "nan").status == 2


@pytest.mark.parametrize("written", ["s.json", "s.csv"])
@pytest.mark.parametrize("devices", ["cpu:6", "a100:3,cpu:2"])
def test_devices_need_not_be_repeated(cli, fan, written, devices):
    cli("schedule", fan, "--devices", devices, "--out", written)
    status, out, _ = cli("check", fan, written)
    assert status == 0 and f"took the schedule's, {devices}\n" in out
    assert cli("check", fan, written, "--devices", "2").status == 1


def test_a_schedule_cannot_add_devices_to_a_graph_that_has_its_own(cli, tiny):
    cli("schedule", tiny, "--devices", "cpu:2,gpu:1", "--out", "s.json")
    status, _, err = cli("check", tiny, "s.json")
    assert status == 1 and "add --devices cpu:2,gpu:1" in err


def test_the_graphs_own_line_is_taken_from_several(cli, tiny, fan):
    Path("all.jsonl").write_text(cli("schedule", tiny, fan, "--json").out)
    assert [cli("check", graph, "all.jsonl").status for graph in (tiny, fan)] == [0, 0]
    status, _, err = cli("check", Path(tiny).rename("third.json"), "all.jsonl")
    assert status == 2 and "2 schedules, none of them for third.json" in err


def test_a_long_list_of_faults_is_cut_but_json_has_all(check):
    strangers = HEADER + GOOD + "".join(f"x{i},0,0,0\n" for i in range(60))
    assert check(strangers).out.endswith("  and 10 more: --json lists them all\n")
    assert len(json.loads(check(strangers, "--json").out)["faults"]) == 60


def test_link_options_must_be_repeated_and_a_hint_says_so(cli, tiny):
    cli("schedule", tiny, "--bandwidth", "3", "--out", "s.json")
    status, _, err = cli("check", tiny, "s.json")
    assert status == 1 and err.startswith("hint: if it was made with --bandwidth")
    assert "feasible, makespan 5," in cli("check", tiny, "s.json", "--bandwidth", "3").out
