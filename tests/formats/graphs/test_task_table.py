import pytest

TIMES = {"load data": 1500.5, "=SUM(A1)": 2, "größe": 0.25}
EDGES = {("load data", "=SUM(A1)"): 0, ("load data", "größe"): 0, ("=SUM(A1)", "größe"): 0}
TABLE = "id,time,dependencies\nload data,1500.5,\n=SUM(A1),2,load data\ngröße,0.25,{}\n"
PLAIN = TABLE.format("load data;=SUM(A1)")
GERMAN = TABLE.replace(",", ";").replace(".", ",").format("load data, =SUM(A1)")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        GERMAN,
        GERMAN.replace("1500,5", "1.500,5"),
        GERMAN.replace("1500,5", "1\xa0500,5"),
        "sep=;\n" + GERMAN,
        PLAIN.replace("1500.5", '"1,500.5"'),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " , "),
        PLAIN.replace("1500.5,", "1500.5,-"),
        PLAIN.replace("1500.5,", "1500.5"),
        PLAIN.replace("\n", ",,\n,,,,\n\n"),
        PLAIN.replace("id,time,dependencies", "Task ID,Duration (s),Depends on"),
        "[Draft] Plan; week 3,,\nName,Jo,\n\n" + PLAIN + "# the end\n",
        TABLE.format('"load data, =SUM(A1)"'),
        TABLE.format('"load data\n=SUM(A1)"'),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(load, graph_of, text):
    assert graph_of(load(text)) == (TIMES, EDGES)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (PLAIN + "Total,1502.75,\n", "line 5: the last row is a total"),
        (TABLE.format("Load  Data;=sum(a1)"), "is not quite the id 'load data' (and 1 more)"),
        (PLAIN.replace("dependencies", "dependencies,owner"), "column 'owner' has no meaning"),
    ],
)
def test_odd_tables(load, graph_of, text, warning):
    assert graph_of(load(text, warns=warning)) == (TIMES, EDGES)


def test_classes_and_data(load, graph_of):
    text = "task,CPU,gpu time,output,parents\n1,4,,10,\n2,n/a,1,20,1.0\n3,6,2,,1:5 2\n"
    times = {"1": {"cpu": 4}, "2": {"gpu": 1}, "3": {"cpu": 6, "gpu": 2}}
    assert graph_of(load(text, warns="'1.0' is not quite the id '1'")) == (
        times,
        {("1", "2"): 10, ("1", "3"): 5, ("2", "3"): 20},
    )


def test_an_unfamiliar_column_of_numbers_is_a_class_only_on_request(load):
    text = "id,cpu,dsp\na,4,1\n"
    assert load(text, warns="'dsp' is not the class of any device").times.min() == 4
    assert load(text, devices="cpu:1,dsp:1").times.tolist() == [[4, 1]]
    assert load("id,P1,P2\na,4,1\n", warns="took 'p1', 'p2' as times").times.tolist() == [[4, 1]]


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("id;time\na;1,500", [1.5]),
        ("id;time\na;1.500\nb;2,5", [1500, 2.5]),
        ("id;time\na;1.500\nb;2.5", [1.5, 2.5]),
        ('id,time\na,"1,500"\nb,2.5', [1500, 2.5]),
    ],
)
def test_other_cells_settle_what_a_mark_means(load, text, times):
    assert load(text).class_times.ravel().tolist() == times


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;time\na;1.500", "line 2: '1.500' is ambiguous"),
        ('id,time\na,"1,500"', "line 2: '1,500' is ambiguous"),
        ("id,time\na,1,5", "line 2: the row has more cells"),
        ("id,time\na,1\n\na,2", "line 4: task id 'a' is already used at line 2"),
        ("id,time\na,soon", "line 2: task 'a': the time is 'soon'"),
        ("id,time\na,", "line 2: task 'a' has no time"),
        ("id,time\n,1", "line 2: the row has no id"),
        ("id,time,time\na,1,2", "two columns have the heading 'time'"),
        ("id,owner\na,me", "line 1: the header has no time column"),
        ("id,time,dependancies\na,1,", "if 'dependancies' holds dependencies"),
        ("id,time,deps\na,1,old step", "line 2: task 'a' has the unknown parent 'old step'"),
        ('id,time,deps\na,1,\nb,1,"a', "line 3: a quote is never closed"),
    ],
)
def test_faults(refusal, text, message):
    assert message in refusal(text)


@pytest.mark.parametrize("header", ["Task,Hours,People", "Task,Days,Cost"])
def test_a_column_named_by_its_unit_is_the_time(load, header):
    problem = load(f"{header},Depends on\nA,5,1,\nB,10,2,A\n", warns="has no meaning here")
    assert problem.class_times.tolist() == [[5], [10]]


def test_columns_that_are_not_one_set_of_times_are_refused(refusal):
    assert "no time column" in refusal("Task,Start time,End time,Depends on\nA,0,5,\nB,5,15,A\n")
    assert "differ in unit" in refusal("id,cpu (s),gpu (ms),deps\nA,5,900,\nB,10,800,A\n")
