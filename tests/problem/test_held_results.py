"""Results in a problem, in its checkers, and in the problems that are made from it."""

import random
from dataclasses import replace

import numpy as np
import pytest

import jaxsched
from jaxsched.problem import InputError, Platform, Problem, Result, Schedule, check, check_trace
from jaxsched.problem.results import ResultTable
from jaxsched.problem.streams import joined
from tests.held_results import memory_use, random_schedule, random_trace, with_memory


def in_a_row(results, ids="abc", memory=np.inf, **fields):
    n, platform = len(ids), Platform.of(1, capacity={"memory": memory})
    edges = range(n - 1), range(1, n), [0] * (n - 1)
    return Problem(ids, [[1]] * n, *edges, platform, results=results, **fields)


@pytest.mark.parametrize(
    ("draw", "faults"), [(random_schedule, check), (random_trace, check_trace)]
)
def test_a_run_fits_its_peak_and_no_less(draw, faults):
    refused = 0
    for seed in range(150):
        run = draw(seed)
        use = memory_use(run)
        peaks, j = use.max(axis=1), use.max(axis=1).argmax()
        # With so little memory the problem itself may be refused, which leaves nothing to check.
        try:
            exact = with_memory(run.problem, peaks)
            less = with_memory(run.problem, peaks - 0.5 * (np.arange(len(peaks)) == j))
        except InputError:
            continue
        assert faults(replace(run, problem=exact)) == [], seed
        (fault,) = faults(replace(run, problem=less))
        held = f"holds {peaks[j]:g} of memory at {use[j].argmax()},"
        assert f"'cpu{j}'" in fault and (held in fault or "all the time" in fault), seed
        refused += 1
    assert refused > 80


def test_a_table_s_spans_add_up_to_the_memory_in_use():
    for seed in range(60):
        plan = random_schedule(seed)
        n, nothing = plan.problem.num_tasks, {"memory": 0}
        wanted = memory_use(
            replace(plan, problem=plan.problem.replace(needs=nothing, keeps=nothing))
        )
        table, use = ResultTable.of(plan.problem.results, ["memory"], n), np.zeros_like(wanted)
        for i, j, begin, end in zip(
            *table.spans(plan.device, plan.start, plan.finish), strict=True
        ):
            use[j, int(begin) : int(min(end, use.shape[1]))] += table.sizes[i, 0]
        assert use.tolist() == wanted.tolist()


def test_a_fault_names_the_largest_results_first():
    results = [Result("small", 0, [2], {"disk": 1e9}), Result("large", 1, [], {"disk": 3e9})]
    problem = in_a_row(results).replace(platform=Platform.of(1, capacity={"disk": 3.5e9}))
    assert check(Schedule(problem, np.zeros(3, int), np.arange(3.0), np.arange(1.0, 4))) == [
        "'cpu0' has 3.5 GB of disk, but holds 4 GB of disk at 1, with the results 'large', 'small'"
    ]


def test_a_reader_is_accepted_exactly_if_a_path_leads_to_it(monkeypatch):
    monkeypatch.setattr("jaxsched.problem.results.PRODUCERS_AT_ONCE", 2)
    for seed in range(200):
        problem = random_schedule(seed).problem
        n, edges = problem.num_tasks, list(zip(problem.source, problem.target, strict=True))
        producer, reader = random.Random(seed).sample(range(n), 2)
        reached = {producer}
        for _ in range(n):
            reached |= {child for parent, child in edges if parent in reached}
        results = [*problem.results, Result("x", producer, [reader], {})]
        if reader in reached:
            assert problem.replace(results=results).results[-1].readers == (reader,)
        else:
            with pytest.raises(InputError, match=f"'t{reader}' reads the result 'x', but does not"):
                problem.replace(results=results)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([("x", 0, [3], {})], "must name tasks from 0 to 2"),
        ([("x", 0, [0], {})], "task 'a' makes the result 'x', so cannot read it"),
        ([("x", 0.5, [1], {})], "a result must be"),
        ([("x", 0, "12", {})], "a result must be"),
        ([("x", 0, [1], 5)], "a result must be"),
        ([("x", 0, [1], {"memory": np.nan})], "has size nan of memory"),
        ([("x", 0, [1], {}), ("x", 1, [], {})], "'x' is used more than once"),
        ([("x", 0, [1], {"memory": 9})], "of which the result 'x' is 9 of memory"),
    ],
)
def test_bad_results_are_refused(results, message):
    with pytest.raises(InputError, match=message):
        in_a_row(results, memory=8)


def test_a_group_needs_the_peak_of_its_inner_results_and_keeps_the_others():
    sizes = {"first": 4, "second": 2, "third": 1, "both": 8, "output": 16}
    ends = [(0, [1]), (1, [2]), (2, [3]), (1, [2, 4, 5]), (3, [])]
    results = [
        Result(name, *end, {"memory": sizes[name]}) for name, end in zip(sizes, ends, strict=True)
    ]
    ids = ["x/0", "x/1", "x/2", "x/3", "y/0", "y/1"]
    grouped = jaxsched.group(in_a_row(results, ids, needs={"memory": [0, 1, 3, 0, 5, 0]}))
    assert grouped.needs["memory"].tolist() == [4 + 2 + 1, 5]
    assert grouped.results == (("both", 0, (1,), {"memory": 8}), ("output", 0, (), {"memory": 16}))


@pytest.mark.filterwarnings("ignore::jaxsched.InputWarning")
def test_a_group_needs_what_its_members_do_when_they_run_in_turn():
    for seed in range(40):
        problem = random_schedule(seed, shortest=1, devices=(1, 1)).problem
        read = [result for result in problem.results if result.readers]
        problem = problem.replace(results=read, keeps={"memory": 0})
        order = np.argsort(problem.depth * (problem.source > problem.target).any(), kind="stable")
        finish = problem.times[order, 0].cumsum()[np.argsort(order)]
        plan = Schedule(problem, np.zeros(len(order), int), finish - problem.times[:, 0], finish)
        whole = jaxsched.group(problem, lambda _: "all")
        assert (whole.results, whole.needs["memory"][0]) == ((), memory_use(plan).max())


def test_each_job_of_a_stream_has_results_of_its_own():
    one = in_a_row([Result("x", 0, [1, 2], {"memory": 3})], memory=7)
    other = in_a_row([Result("x", 1, [], {"memory": 2})], "de", memory=7)

    def named(problem):
        return [
            (r.name, *(problem.ids[i] for i in (r.producer, *r.readers))) for r in problem.results
        ]

    assert named(joined([other, one])) == [("0/x", "0/e"), ("1/x", "1/a", "1/b", "1/c")]
    drawn = jaxsched.stream(one, load=1, jobs=3)
    assert named(drawn) == [tuple(f"{job}/{name}" for name in "xabc") for job in range(3)]
