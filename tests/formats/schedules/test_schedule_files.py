import csv
import gzip
import io
import json

import numpy as np
import pytest

from jaxsched.formats.schedules.loading import load_schedule
from jaxsched.formats.schedules.schedule_csv import schedule_to_csv
from jaxsched.problem import InputError, Platform, Problem, Schedule, check
from jaxsched.report.outputs import save_schedule

PROBLEM = Problem(
    ["Größe", "007"], [[1.5, 9], [9, 1000]], [0], [1], [1], Platform(["c", "g"], "xy")
)
TABLE = "id,device,start,finish\nGröße,c,0,1.5\n007,g,2.5,1002.5\n"
ODD_NAMES = ["=SUM(A1)", "+1", "-2", "@x", "'a", "a", "a ", " a", "a '", "'=b", "#c", "total"]
ODD_NAMES += ["id", "<b>&", "$x$", "[red]", "数据", 'q"u,o;te', "two\nlines", "7", "007", " ", "\t"]


@pytest.fixture
def read(tmp_path):
    def run(content, problem=PROBLEM):
        path = tmp_path / "s"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_schedule(path, problem)

    return run


def as_json(first, second, **top):
    tasks = [{"id": "Größe", "start": 0, **first}, {"id": "007", "start": 2.5, **second}]
    return json.dumps({"tasks": tasks, **top} if top else tasks, indent=1)


def odd_schedule():
    n = len(ODD_NAMES)
    problem = Problem(ODD_NAMES, np.full((n, 1), 1 / 3), [], [], [], Platform(["=d", "0"], "cc"))
    return Schedule(problem, np.arange(n) % 2, np.arange(n) / 3, np.arange(1, n + 1) / 3)


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
        TABLE.replace(",", "\t").encode("utf-16"),
        gzip.compress(TABLE.encode(), mtime=0),
        "sep=;\n" + TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace("1002.5", '"1,002.50"'),
        f"[Plan] for Monday,,,\n,,,\n{TABLE}\n# checked, twice\nTotal,,2.5,1004\n",
        "Start (s),Task ID,Machine,End time,Colour\n2.5,7,G,1002.5,red\n0,größe,C,1.5,blue\n",
        "id,device,start\n,,(s)\nGröße,0,0\n007,1.0,2.5\n",
        "id,device,start,duration\nGröße,0,0,1.5\n007,g,2.5,1000\n",
        as_json({"device": 0, "finish": 1.5}, {"device": "g", "end": "1002.5"}),
        as_json({"device": 1}, {"device": 0}, devices=["g", "c"]),
    ],
)
def test_every_spelling_gives_the_same_schedule(read, content):
    schedule = read(content)
    assert schedule.device.tolist() == [0, 1]
    assert (schedule.start.tolist(), schedule.finish.tolist()) == ([0, 2.5], [1.5, 1002.5])


@pytest.mark.parametrize("name", ["s.csv", "s.json"])
def test_what_was_written_reads_back_exactly(tmp_path, name):
    written = odd_schedule()
    save_schedule(written, tmp_path / name)
    again = load_schedule(tmp_path / name, written.problem)
    for field in ("device", "start", "finish"):
        assert getattr(again, field).tolist() == getattr(written, field).tolist()


def test_no_cell_is_a_formula():
    content = schedule_to_csv(odd_schedule())
    assert content.startswith(b"\xef\xbb\xbf")
    rows = list(csv.reader(io.StringIO(content.decode("utf-8-sig"))))
    assert rows[1] == ["'=SUM(A1)", "'=d", "0", "0.3333333333333333"]
    assert not any(cell.startswith(tuple("=+-@\t")) for row in rows for cell in row)


@pytest.mark.parametrize(("cells", "devices"), [("12", [0, 1]), ("01", [0, 1]), ("21", [1, 0])])
def test_numbers_are_device_names_only_if_all_are(read, cells, devices):
    problem = Problem("ab", [[1], [1]], [], [], [], Platform("12", "cc"))
    table = "id,device,start\na,{},0\nb,{},0\n".format(*cells)
    assert read(table, problem).device.tolist() == devices


def test_times_are_kept_as_given_for_the_checker(read):
    assert check(read("id,device,start,duration\nGröße,c,0,1\n007,g,2,1000\n")) == [
        "task 'Größe' runs for 1 on 'c', but takes 1.5"
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("just words", "neither JSON nor a table"),
        ("title\nid,device,finish\n", "line 2: the header has no start column"),
        ("id,device,start,Start\n", "two start columns"),
        (TABLE.replace("2.5,", "soon,"), "line 3: start is 'soon'"),
        (TABLE.replace("g,", ","), "line 3: the row has no device"),
        (TABLE.replace(".", ","), "line 2: the row has 5 cells and the header 4"),
        (TABLE.replace("007", '"007'), "line 3: a quote is never closed"),
        ('id,device,start\nGröße,c,0\n007,g,"2,500"\n', "line 3: '2,500' is ambiguous"),
        ("id,device,start\n", r"task 'Größe' is not in the schedule \(and 1 more\)"),
        (as_json({"device": 0}, {}), r"tasks\[1\]: 'device' is missing"),
        (as_json({"device": True}, {"device": 1}), r"tasks\[0\].device is True"),
        (as_json({"device": -1}, {"device": 1}), "is on device -1"),
        (as_json({"device": 0, "start": float("nan")}, {"device": 1}), "not a number"),
        ('{"traceEvents": []}', "Perfetto trace"),
        ('{"tasks": []}\n{"tasks": []}\n', "2 schedules, not one"),
    ],
)
def test_faults_name_the_file_place_and_cause(read, tmp_path, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert str(caught.value).startswith(f"{tmp_path / 's'}: ")
