"""Task tables with everyday headings and cells."""

import json

import pytest

import jaxsched
from jaxsched.cli import main
from jaxsched.formats.graphs.measured import read_measured

GRAPH = {"a": 3, "b": 5, "c": 2}, {("a", "b"): 0, ("a", "c"): 0, ("b", "c"): 0}


def table(header, b="a", c="a;b", times=(3, 5, 2)):
    rows = zip("abc", times, ("", b, c.replace('"', '""')), strict=True)
    return "\n".join([header, *(f'{task},"{time}","{needs}"' for task, time, needs in rows)])


def with_column(text, heading, *cells):
    lines = zip(text.split("\n"), (heading, *cells), strict=True)
    return "\n".join(f"{line},{cell}" for line, cell in lines)


PLAIN = table("id,time,deps")


@pytest.mark.parametrize(
    "header",
    [
        "Activity,Duration,Predecessor",
        "Activity ID,Estimated Duration (days),Immediate Predecessor(s)",
        "Step,Processing Time,Prerequisites",
        "job_id,duration_sec,blocked_by",
        "taskName,runtimeInSeconds,parentIds",
        "Task,Est. Hours,Preceding activities",
        "No.,Time in minutes,Depends on",
        "name,time_s,parent",
        ",duration,dependencies",
    ],
)
def test_everyday_headings(load, graph_of, header):
    problem = load(table(header))
    assert (graph_of(problem), problem.platform.class_names) == (GRAPH, ("cpu",))


@pytest.mark.parametrize(
    "heading", ["Due Time", "Setup time", "Cost", "Cost ($)", "cpu", "Priority", "People", "Node"]
)
@pytest.mark.parametrize("time", ["Duration", "Processing Time", "duration_ms", "Baking time"])
def test_other_numbers_are_not_the_time_and_are_named(load, graph_of, time, heading):
    if (time, heading) == ("Baking time", "cpu"):
        heading = "workers"  # two device classes otherwise
    text = with_column(table(f"Task,{time},Predecessors"), heading, 70, 80, 90)
    assert graph_of(load(text, warns=f"{heading!r} has no meaning")) == GRAPH


def test_every_ignored_column_is_named(load):
    load("id,time,due,owner\na,1,4,8", warns="each of 'due', 'owner' has no meaning")


@pytest.mark.parametrize("header", ["cpu_ms,gpu_ms,cost", "cpu time,gpu time,cost", "cpu,gpu,work"])
def test_times_by_class_beat_a_cost(load, header):
    problem = load(f"id,{header}\na,4,1,900", warns="has no meaning")
    assert (problem.platform.class_names, problem.times.tolist()) == (("cpu", "gpu"), [[4, 1]])


def test_a_letter_is_a_device_among_other_letters(load):
    assert load("id,time_c,time_d\na,4,1").platform.class_names == ("c", "d")


@pytest.mark.parametrize(
    "cell", ["['a', 'b']", '["a","b"]', "['a' 'b']", "{a,b}", "('a', 'b')", "a and b", "aFS,b"]
)
def test_lists_of_dependencies(load, graph_of, cell):
    assert graph_of(load(table("id,time,deps", b="('a',)", c=cell))) == GRAPH


def test_a_list_keeps_the_separators_in_its_names(load, graph_of):
    text = """id,time,deps\n"x, y",1,[]\nx,1,set()\n[z],1,nan\né,1,"['x, y']"\nw,1,[z]\n"""
    text += 'v,1,"[""\\u00e9""]"'
    assert graph_of(load(text))[1].keys() == {("x, y", "é"), ("[z]", "w"), ("é", "v")}


def test_successors_and_several_columns_of_links(load, graph_of):
    successors = "id,time,Successors\na,3,b;c\nb,5,c\nc,2,"
    assert graph_of(load(successors)) == GRAPH
    assert graph_of(load(with_column(successors, "Predecessors", "", "a", "b"))) == GRAPH
    text = with_column(table("id,time,Predecessor 1", c="a"), "Predecessor 2", "", "", "b")
    assert graph_of(load(text)) == GRAPH


def test_beside_predecessors_a_parent_is_an_outline(load, graph_of):
    assert graph_of(load(with_column(PLAIN, "Parent", "", "c", ""), warns="'Parent'")) == GRAPH


def test_reverse_swaps_the_ends_and_so_whose_output_moves(load, graph_of):
    text = "id,time,output,deps\na,1,10,\nb,1,20,a"
    assert graph_of(load(text, reverse=True))[1] == {("b", "a"): 20}


def test_the_id_is_the_column_that_the_dependencies_name(load, graph_of):
    text = "#,Task,Duration,Predecessors\n1,Pack,3,\n2,Drive,5,{}"
    assert graph_of(load(text.format(1)))[1].keys() == {("1", "2")}
    assert graph_of(load(text.format("Pack")))[1].keys() == {("Pack", "Drive")}


def test_an_id_may_begin_like_a_comment(load):
    assert load("id,time\n#1,2 days\n# later, maybe\n#2,1 day").ids == ("#1", "#2")


def test_a_lag_is_named_as_ignored(load, graph_of):
    problem = load(table("id,time,deps", c="aFS+2 days;b"))
    assert graph_of(problem) == GRAPH
    assert problem.notes[0] == "ignored the lags of the links: 'aFS+2 days'"


@pytest.mark.parametrize(
    ("heading", "cells", "times", "unit"),
    [
        ("time", ("2 days?", "1 day", "0"), [2, 1, 0], "days"),
        ("time", ("1h 30m", "45 min", "1,5 hrs"), [90, 45, 90], "minutes"),
        ("time", ("0:00:01.500", "1-00:00:00", "1 days 01:00:00"), [1.5, 86400, 90000], "seconds"),
        ("time (s)", ("250 ms", "2", "1 min"), [0.25, 2, 60], "seconds"),
    ],
)
def test_units_in_cells(load, heading, cells, times, unit):
    problem = load(table(f"id,{heading},deps", times=cells))
    assert (problem.class_times.ravel().tolist(), problem.notes[0]) == (
        times,
        f"times are in {unit}",
    )


def test_units_of_data(load):
    problem = load("id,time,output,deps\na,1,2 GB,\nb,1,5 MB,a\nc,1,,b")
    assert (problem.data.tolist(), problem.notes[0]) == ([2000, 5], "data is in MB")


def test_measured_times_become_seconds(tmp_path):
    (tmp_path / "t").write_text("op,time (ms)\nConv,250\nRelu,2 s")
    assert read_measured(tmp_path / "t") == {"Conv": 0.25, "Relu": 2}


def test_a_total_row_may_sum_the_predecessors_too(load):
    text = "id,time,deps\n1,3,\n2,5,1\n3,2,2\nTotal,{},3"
    assert load(text.format(10), warns="the last row is a total").num_tasks == 3
    assert load(text.format(""), warns="the last row is a total").num_tasks == 3
    assert load(text.format(4), warns="but is no sum").num_tasks == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("id,time,Vorgänger"), "if 'Vorgänger' holds dependencies"),
        ("id,time,link\n1,3,\n2,5,1", "if 'link' holds dependencies"),
        ("id,Planned duration,Actual duration\na,1,2", "each of 'Planned duration', 'Actual"),
        ("id,cpu,gpu,cost\na,4,1,900", "each of 'cost', 'cpu', 'gpu' may be the time"),
        ("Activity,From,To,Duration\nA,1,2,3\nB,2,3,4", "as in an arrow diagram"),
        ("id,Cost (USD)\na,900", "the header has no time column"),
        ("id,Due time\na,9", "the header has no time column"),
        ("#,task,time,deps\n1,2,1,\n2,1,1,\n3,3,1,1", "may refer to 'task' or to '#'"),
        (table("id,time,deps", c="aSS"), "line 4: the link to 'a' is of kind SS"),
        ("id,time\na,2 days\nb,4 hours", "line 3: '4 hours' is in hours, and other times are in"),
        ("id,time\na,2 h\nb,30", "line 3: '30' is not a number with a unit, as '2 h' is"),
        ("id,time\na,1:30", "line 2: '1:30' is ambiguous: write 1:30:00 or 0:01:30"),
    ],
)
def test_what_is_ambiguous_is_refused(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.parametrize(
    "columns",
    [
        "id=Vorgang, time=dauer (std, netto),dependencies=Vorgänger,ignore=time",
        {
            "id": "Vorgang",
            "duration": "Dauer (Std, netto)",
            "needs": ["Vorgänger"],
            "ignore": "time",
        },
    ],
)
def test_columns_names_the_roles(load, graph_of, columns):
    text = with_column(table('Vorgang,"Dauer (Std, netto)",Vorgänger'), "time", 7, 7, 7)
    assert graph_of(load(f"Plan,2026\n{text}", columns=columns)) == GRAPH


def test_columns_names_classes(load):
    problem = load(
        "id,Xeon,A100,time\na,4,1,9", columns="time_cpu=Xeon,time_gpu=A100", warns="time"
    )
    assert (problem.platform.class_names, problem.times.tolist()) == (("cpu", "gpu"), [[4, 1]])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("time=Effort", "names 'Effort' for time, but the headings are 'id', 'time', 'deps'"),
        ("tme=time", "'tme' is an unknown role; did you mean 'time'?"),
        ("time", "give 'time' a heading"),
        ("id=id,id=deps", "id is given twice"),
        ("id=id,time=ID", "the heading 'ID' is given twice"),
        ("time=time,time_gpu=deps", "not both"),
    ],
)
def test_wrong_columns(load, columns, message):
    with pytest.raises(jaxsched.InputError) as caught:
        load(PLAIN, columns=columns)
    assert message in str(caught.value)


def test_columns_is_not_dropped_in_silence(load):
    load("digraph { a [time=1] }", columns="id=x", warns="--columns applies only to tables")


def test_the_command_line_takes_columns_and_reverse(tmp_path, capsys):
    (tmp_path / "t").write_text(table("Was,Dauer,Danach"))
    columns = "id=Was,time=Dauer,dependencies=Danach"
    options = ["--columns", columns, "--reverse", "--method", "heft", "--json"]
    assert main(["schedule", str(tmp_path / "t"), *options]) == 0
    tasks = json.loads(capsys.readouterr().out)["tasks"]
    assert {task["id"]: task["start"] for task in tasks} == {"c": 0, "b": 2, "a": 7}


def test_a_class_may_be_named_after_a_resource(load):
    text = "id,time_big_core,high_mem,size_mb\na,4,1,9"
    problem = load(text, devices="big_core:1,high_mem:1", warns="'size_mb' has no meaning")
    assert problem.times.tolist() == [[4, 1]]


@pytest.mark.parametrize("name", ["12.0", "12.00", "1.2E+01"])
def test_a_numbered_task_may_be_named_as_a_float(load, name):
    assert load(f"id,time,deps\n12,1,\n13,1,{name}", warns="is not quite the id").num_edges == 1
