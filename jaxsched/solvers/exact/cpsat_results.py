"""Results in the CP-SAT model: an interval for each device that may hold one."""

from itertools import product
from typing import NamedTuple

from ortools.sat.python.cp_model import CpModel, IntervalVar, IntVar, LinearExprT

from jaxsched.problem.results import ResultTable

MOST_CLAUSES = 10_000  # for `at_starts`


class Task(NamedTuple):
    """A task's variables, with a literal for each allowed pool, and their values in the hint."""

    start: IntVar
    end: LinearExprT
    picks: dict[int, IntVar]
    hinted_start: int
    hinted_end: int
    hinted_device: int


class ResultIntervals:
    """An interval may outlast its result, which only takes more room. `horizon` is the last tick.

    Attributes:
        lives: each result's interval, from its producer's start to its last reader's end.
        at_starts: for each task of a small problem, a literal for each result that holds if it is
            on the task's device at its start. The intervals say the same, but with them alone the
            solver refutes an order that does not fit tick by tick.
    """

    def __init__(self, cp: CpModel, table: ResultTable, tasks: list[Task], horizon: int) -> None:
        self._cp, self._never = cp, horizon + 1
        self._results = [
            (tasks[producer], [tasks[reader] for reader in readers])
            for producer, readers in zip(table.producer.tolist(), table.readers, strict=True)
        ]
        self._spans = [self._life(*result) for result in self._results]
        self.lives = [cp.new_interval_var(*span, "") for span in self._spans]
        pairs = sum((1 + len(readers)) ** 2 for readers in table.readers)
        is_small = pairs * sum(len(task.picks) for task in tasks) <= MOST_CLAUSES
        self.at_starts = [self._at_start(task, tasks) for task in tasks] if is_small else []

    def on_device(self, j: int) -> list[tuple[int, IntervalVar]]:
        """The results that may be on a device, each with an optional interval. Some come twice."""
        held = []
        for result, (producer, readers) in enumerate(self._results):
            if j in producer.picks:
                life = self._spans[result]
                held += [(result, self._cp.new_optional_interval_var(*life, producer.picks[j], ""))]
            there = [reader for reader in readers if j in reader.picks]
            if there and [*producer.picks] != [j]:
                held += [(result, self._copy(producer, there, j))]
        return held

    def _at_start(self, task: Task, tasks: list[Task]) -> list[IntVar]:
        cp = self._cp
        begun = {id(each): self._is_by(each.start, task.start) for each in tasks}
        over = {id(each): self._is_by(each.end, task.start) for each in tasks}
        held = [cp.new_bool_var("") for _ in self._results]
        for (j, pick), (result, (producer, readers)) in product(
            task.picks.items(), enumerate(self._results)
        ):
            if j in producer.picks:
                unless = [~pick, ~producer.picks[j], ~begun[id(producer)]]
                for gone in [[over[id(reader)]] for reader in readers] or [[]]:
                    cp.add_bool_or([*unless, *gone, held[result]])
            for first, last in product([each for each in readers if j in each.picks], repeat=2):
                unless = [~pick, ~first.picks[j], ~last.picks[j], ~begun[id(first)]]
                cp.add_bool_or([*unless, over[id(last)], held[result]])
        return held

    def _is_by(self, moment: LinearExprT, limit: IntVar) -> IntVar:
        literal = self._cp.new_bool_var("")
        self._cp.add(limit >= moment).only_enforce_if(literal)
        self._cp.add(limit < moment).only_enforce_if(~literal)
        return literal

    def _life(self, producer: Task, readers: list[Task]) -> tuple[IntVar, IntVar, LinearExprT]:
        last = max((reader.hinted_end for reader in readers), default=self._never)
        end = readers[0].end if readers else self._never
        if len(readers) > 1:
            self._cp.add_max_equality(end := self._tick(last), [each.end for each in readers])
        return producer.start, self._tick(last - producer.hinted_start), end

    def _copy(self, producer: Task, readers: list[Task], j: int) -> IntervalVar:
        cp, is_there = self._cp, self._cp.new_bool_var("")
        hinted = [reader for reader in readers if reader.hinted_device == j]
        cp.add_hint(is_there, bool(hinted) and producer.hinted_device != j)
        first = min(reader.hinted_start for reader in hinted or readers)
        last = max(reader.hinted_end for reader in hinted or readers)
        begin, end = readers[0][:2] if len(readers) == 1 else (self._tick(first), self._tick(last))
        for reader in readers:
            at_home = [producer.picks[j]] if j in producer.picks else []
            cp.add_bool_or([~reader.picks[j], is_there, *at_home])
            if len(readers) > 1:
                cp.add(begin <= reader.start).only_enforce_if(reader.picks[j])
                cp.add(end >= reader.end).only_enforce_if(reader.picks[j])
        return cp.new_optional_interval_var(begin, self._tick(last - first), end, is_there, "")

    def _tick(self, hint: int) -> IntVar:
        variable = self._cp.new_int_var(0, self._never, "")
        self._cp.add_hint(variable, hint)
        return variable
