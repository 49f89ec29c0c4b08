"""A quick proof that the results cannot fit, and the error for a problem with no safe order."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.host.packing.orders import Graph
from jaxsched.host.packing.search import against
from jaxsched.host.packing.turns import Attempt, tables
from jaxsched.problem import InputError, Problem
from jaxsched.problem.bounds.lifetimes import pooled_devices
from jaxsched.problem.resources import amount_text

MOST_RESULTS_NAMED = 3


def surely_overfull(graph: Graph, attempts: list[Attempt]) -> bool:
    """Whether what every schedule holds at some moment is too much for the devices together.

    At the end, that is the outputs. While a task runs, it is what was made by then and is read from
    then on, in any order. The tasks looked at are those at which the attempts hold most.
    """
    problem, results = graph.problem, graph.results
    is_output = np.bincount(results.read, minlength=len(results.names)) == 0
    moments = [is_output]
    for task in {int(each.order[each.fill.sum(axis=(0, 1)).argmax()]) for each in attempts}:
        if problem.times[task].min() > 0:
            wanted = is_output.copy()
            wanted[results.read[_reached(task, graph.children)[results.reader]]] = True
            moments.append(wanted & _reached(task, graph.parents)[results.producer])
    return any(
        results.sizes[held & tied[results.producer], r].sum() > room
        for r, tied, room in pooled_devices(problem)
        for held in moments
    )


def _reached(task: int, neighbours: list[list[int]]) -> NDArray[np.bool_]:
    seen, stack = {task}, [task]
    while stack:
        stack += (further := [each for each in neighbours[stack.pop()] if each not in seen])
        seen.update(further)
    return np.isin(np.arange(len(neighbours)), list(seen))


def refusal(problem: Problem, nearest: Attempt, proved: bool) -> InputError:
    """The error that names the fullest device of an attempt, and what fills it."""
    resources, results = tables(problem)
    j, r, turn = map(int, np.unravel_index(nearest.fill.argmax(), nearest.fill.shape))
    name, held = resources.names[r], nearest.held(j, turn)
    largest = held[np.argsort(-results.sizes[held, r], kind="stable")][:MOST_RESULTS_NAMED]
    parts = [
        f"the result {results.names[each]!r} ({amount_text(name, results.sizes[each, r])})"
        for each in largest
        if results.sizes[each, r]
    ]
    if kept := resources.kept(nearest.device)[j, r]:
        parts.append(f"what is kept ({amount_text(name, kept)})")
    return InputError(
        f"no schedule {'exists' if proved else 'was found'} that leaves room for the results: "
        f"in the nearest found, {problem.platform.names[j]!r} must hold "
        f"{against(name, nearest.use[j, r, turn], 'has', resources.capacity[j, r])}, while "
        f"{problem.ids[nearest.order[turn]]!r} runs; that includes {', '.join(parts)}"
    )
