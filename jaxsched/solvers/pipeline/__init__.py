"""Cut a model's layers into stages, place them, and order their steps. It needs no JAX."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from jaxsched.formats.files import FilePath, located
from jaxsched.formats.pipeline import read_pipeline
from jaxsched.problem import Schedule, check
from jaxsched.problem.pipeline import STEP_KINDS, Outcome, PipelinePlan, Step
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.pipeline.cuts import Placements, even_cut, not_found, packed
from jaxsched.solvers.pipeline.layout import Layout
from jaxsched.solvers.pipeline.orders import Order, one_at_a_time, one_forward_one_backward, replay
from jaxsched.solvers.pipeline.search import Search


def plan_pipeline(
    spec: FilePath | Mapping[str, Any],
    *,
    seconds: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    loop: bool = False,
    stages_per_device: int | None = None,
) -> PipelinePlan:
    """A checked plan for pipeline-parallel training, no slower than 1F1B or ZB-H1 where they fit.

    Ctrl-C ends the search, which then returns its best so far.

    Args:
        spec: a `jaxsched-pipeline/1` file, or its content, such as `profile_layers` gives.
        seconds: the time for the search. With no `iterations` either, 2.
        iterations: a number of orders to try. With this alone, a seed's result repeats.
        loop: put the stages on the devices in turn, equally many on each, as torchtitan does.
        stages_per_device: the most that a device may hold.

    Raises:
        InputError: if the spec is faulty, or its layers do not fit into the devices' memory.
    """
    pipeline, budget = read_pipeline(spec), Budget(seconds, iterations)
    search = Search(Placements(pipeline, loop, stages_per_device), budget, seed)
    usual = even_cut(pipeline, range(min(len(pipeline.devices), len(pipeline.layers))))
    baselines = {}
    for name, zero_bubble in (("1F1B", False), ("ZB-H1", True)):
        order = one_forward_one_backward(usual, zero_bubble)
        baselines[name] = replay(usual, order, fused=not zero_bubble)[0]
        if baselines[name].fits:
            search.offer(usual, baselines[name].makespan, order)
    if not any(outcome.fits for outcome in baselines.values()):
        with located("" if isinstance(spec, Mapping) else spec):
            layout = _fitting(search) if usual.excess else usual
        order = one_at_a_time(layout)
        search.offer(layout, replay(layout, order)[0].makespan, order)
    with budget.catching_interrupt():
        search.run()
    return _plan(*_renumbered(search.layout, search.order), baselines, budget.interrupted)


def _fitting(search: Search) -> Layout:
    """An allowed layout that has room for one microbatch at a time."""
    placements, tried = search.placements, []
    for layout in placements.shapes(by_memory=True):
        if not layout.excess:
            return layout
        tried.append(layout)
    if placements.allow((layout := packed(placements.pipeline)).owners):
        return layout
    if (nearest := min(map(search.balanced, tried), key=lambda each: each.excess)).excess:
        raise not_found(nearest)
    return nearest


def _renumbered(layout: Layout, order: Order) -> tuple[Layout, Order]:
    """Among equal devices, those with earlier stages get the lower numbers."""
    devices = layout.pipeline.devices
    numbers = {each: iter([j for j, x in enumerate(devices) if x == each]) for each in devices}
    by_first_use = dict.fromkeys([*layout.owners, *range(len(devices))])
    new = {j: next(numbers[devices[j]]) for j in by_first_use}
    rows = [order[j] for j in sorted(new, key=new.__getitem__)]
    return Layout(layout.pipeline, [new[j] for j in layout.owners]), rows


def _plan(
    layout: Layout, order: Order, baselines: dict[str, Outcome], interrupted: bool
) -> PipelinePlan:
    pipeline, stages, streams = layout.pipeline, tuple(layout.stages), layout.streams
    outcome, starts = replay(layout, order)
    start = np.ravel(starts)
    device = np.repeat(streams.device, pipeline.microbatches)
    finish = start + np.repeat(streams.duration, pipeline.microbatches)
    problem = pipeline.problem(stages)
    schedule = Schedule(problem, device, start, finish, "pipeline", interrupted=interrupted)
    if faults := check(schedule):
        raise RuntimeError(f"the pipeline's plan is infeasible: {faults[0]}")
    names = [(s, kind, count()) for kind in STEP_KINDS for s in range(len(stages))]
    steps = tuple(tuple(Step(*names[c][:2], next(names[c][2])) for c in row) for row in order)
    return PipelinePlan(pipeline, stages, steps, schedule, outcome, baselines)
