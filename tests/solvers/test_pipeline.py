from dataclasses import replace
from itertools import pairwise, product
from math import inf
from random import Random

import pytest

from jaxsched import InputError, check, plan_pipeline
from jaxsched.formats.pipeline import read_pipeline
from jaxsched.solvers.pipeline import search
from jaxsched.solvers.pipeline.greedy import Rule, greedy
from jaxsched.solvers.pipeline.layout import Layout
from jaxsched.solvers.pipeline.orders import replay

FIELDS = "forward", "backward", "weight", "activations", "kept", "parameters"


def spec_of(layers, devices, microbatches, transfer=0):
    return {
        "microbatches": microbatches,
        "transfer": transfer,
        "layers": [dict(zip(FIELDS, layer, strict=False)) for layer in layers],
        "devices": [{"speed": speed, "memory": memory} for speed, memory in devices],
    }


def uneven(layers=16, devices=4, memory=50):
    sizes = [1.5 if i % 3 == 1 else 1 for i in range(layers)]
    model = [(4 * size, 4 * size, 2.6 * size, 2, 1, 3) for size in sizes] + [(12, 12, 12, 4, 1, 8)]
    return spec_of(model, [(1, memory)] * devices, 2 * devices, 0.3)


def drawn(seed):
    """A tiny spec that may not fit, with some times and amounts of 0."""
    draw, unit = Random(seed), 0.1 if seed % 2 else 1
    layers = []
    for _ in range(draw.randint(1, 6)):
        times, activations = [draw.choice([0, 1, 2.5, 4]) for _ in range(3)], draw.randint(0, 5)
        amounts = activations, draw.randint(0, activations), draw.randint(0, 4)
        layers.append((times[0] or 1 - len(layers[:1]), *times[1:], *(unit * x for x in amounts)))
    devices = [(draw.choice([1, 0.6]), unit * draw.randint(4, 22)) for _ in range(1 + seed % 3)]
    return spec_of(layers, devices, draw.randint(1, 6), draw.choice([0, 0.5, 3]))


def played(spec, plan):
    """The makespan and the peaks of a plan's stages and order, from the rules alone."""
    layers, owner = iter(spec["layers"]), [stage.device for stage in plan.stages]
    parts = [[next(layers) for _ in range(stage.layers)] for stage in plan.stages]
    assert next(layers, None) is None and all(parts)
    sums = [{key: sum(layer[key] for layer in part) for key in FIELDS} for part in parts]
    rows, clock, ends = [list(row) for row in plan.order], [0] * len(plan.order), {}
    held = [0] * len(rows)
    for j, total in zip(owner, sums, strict=True):
        held[j] += total["parameters"]
    peaks = held[:]

    def before(s, kind, m):
        source = {"F": (s - 1, "F"), "I": (s + 1, "I"), "W": (s, "I")}[kind]
        wanted = [(*source, m), (s, kind, m - 1), *[(s, "F", m)] * (kind == "I")]
        return [step for step in wanted if 0 <= step[0] < len(owner) and step[2] >= 0]

    while any(rows):
        j = next(j for j, row in enumerate(rows) if row and {*before(*row[0])} <= ends.keys())
        s, kind, m = step = rows[j].pop(0)
        assert owner[s] == j and step not in ends and m < spec["microbatches"]
        arrivals = [ends[x] + spec["transfer"] * (owner[x[0]] != j) for x in before(*step)]
        time = sums[s][FIELDS["FIW".index(kind)]] / spec["devices"][j]["speed"]
        clock[j] = ends[step] = max([clock[j], *arrivals]) + time
        activations, kept = sums[s]["activations"], sums[s]["kept"]
        held[j] += {"F": activations, "I": kept - activations, "W": -kept}[kind]
        peaks[j] = max(peaks[j], held[j])
    assert len(ends) == 3 * len(owner) * spec["microbatches"]
    return max(clock), peaks


def fitting_owners(spec):
    sizes = [layer["parameters"] + layer["activations"] for layer in spec["layers"]]
    for owners in product(range(len(spec["devices"])), repeat=len(sizes)):
        left = [device["memory"] for device in spec["devices"]]
        for j, size in zip(owners, sizes, strict=True):
            left[j] -= size
        if min(left) > -1e-9:
            yield list(owners)


def test_tiny_specs_get_a_legal_plan_unless_no_placement_fits():
    refused = 0
    for seed in range(90):
        spec = drawn(seed)
        if not any(fitting_owners(spec)):
            refused += 1
            with pytest.raises(
                InputError, match=r"(fits on no device|no placement exists).*'device"
            ):
                plan_pipeline(spec, iterations=0)
            continue
        plan = plan_pipeline(spec, iterations=seed % 4 * 4)
        makespan, peaks = played(spec, plan)
        assert plan.makespan == pytest.approx(makespan) == plan.schedule.makespan
        assert plan.outcome.peaks == pytest.approx(peaks) and check(plan.schedule) == []
        assert all(p <= d["memory"] + 1e-9 for p, d in zip(peaks, spec["devices"], strict=True))
        assert all(plan.makespan <= x.makespan for x in plan.baselines.values() if x.fits)
    assert 15 < refused < 60


def test_the_greedy_order_never_deadlocks_and_fits_whatever_its_rule():
    draw, tried = Random(0), 0
    for spec in map(drawn, range(0, 200, 2)):  # those in whole numbers
        layouts = list(fitting_owners(spec))
        for owners in draw.sample(layouts, min(len(layouts), 5)):
            layout, tried = Layout(read_pipeline(spec), owners), tried + 1
            makespan, order = greedy(layout, Rule(*(draw.uniform(-1, 5) for _ in Rule._fields)))
            outcome = replay(layout, order)[0]
            assert outcome.fits and outcome.makespan <= makespan + 1e-9
            assert (
                greedy(layout, Rule(), limit=spec["microbatches"] * max(layout.load) - 0.1) is None
            )
    assert tried > 150


def test_the_baselines_have_the_published_bubble_rates():
    """Qi et al., "Zero Bubble Pipeline Parallelism": the 1.5B model with 24 microbatches."""
    spec = spec_of([(18.522, 18.086, 9.337, 10, 4, 0)] * 8, [(1, 80)] * 8, 24, 0.601)
    plan = plan_pipeline(spec, iterations=0)
    plain, zero_bubble = plan.baselines["1F1B"], plan.baselines["ZB-H1"]
    assert (plain.bubble, zero_bubble.bubble) == pytest.approx((0.2431, 0.1585), abs=1e-4)
    assert plain.peaks == tuple(range(80, 0, -10)) and max(zero_bubble.peaks) == 80
    assert plan.makespan <= zero_bubble.makespan


def test_several_stages_on_a_device_beat_zero_bubble_in_its_own_memory():
    known = plan_pipeline(uneven(memory=inf), iterations=0).baselines["ZB-H1"]
    plan = plan_pipeline(spec := uneven(memory=max(known.peaks)), iterations=600)
    makespan, peaks = played(spec, plan)
    assert makespan < 0.93 * known.makespan and max(peaks) <= max(known.peaks)
    assert len(plan.stages) > 4 and plan.stages[0].device == 0
    for step, following in pairwise(plan.order[0]):  # PyTorch does the first stage's I in its W
        assert step[:2] != (0, "I") or following == (0, "W", step.microbatch)


def test_the_problem_holds_the_memory_that_the_plan_states():
    plan = plan_pipeline(uneven(8, 2), iterations=20)
    problem, peaks = plan.schedule.problem, plan.outcome.peaks

    def faults(memory):
        changed = problem.replace(platform=problem.platform.replace(capacity={"memory": memory}))
        return check(replace(plan.schedule, problem=changed))

    assert faults(peaks) == [] and len(faults([peak - 0.5 for peak in peaks])) == 2


def test_a_seed_repeats_and_the_shape_can_be_limited():
    spec = uneven(9, 3)
    one, other = (plan_pipeline(spec, iterations=30, seed=4).order for _ in range(2))
    assert one == other
    devices = [stage.device for stage in plan_pipeline(spec, iterations=60, loop=True).stages]
    assert devices == [0, 1, 2] * (len(devices) // 3) and len(devices) > 3
    assert len(plan_pipeline(spec, iterations=30, stages_per_device=1).stages) == 3


def test_a_device_that_would_only_delay_the_others_gets_no_stage():
    plan = plan_pipeline(
        spec_of([(1, 1, 1)] * 6, [(1, inf), (0.01, inf), (1, inf)], 8), iterations=60
    )
    assert [bool(row) for row in plan.order] == [True, False, True]


@pytest.mark.parametrize(
    ("sizes", "limits", "message"),
    [
        ([3, 11], {}, r"'layers\[1\]' fits on no device: it takes 11 GB.*'device 0', has 10 GB"),
        ([6, 6, 6], {}, "no placement exists.*'device 0' must hold 12 GB of memory and has 10 GB"),
        ([5, 8, 5], {"stages_per_device": 1}, "the layers fit.*'device 0' must hold 13 GB.*10 GB"),
        ([5], {"loop": True}, "a loop needs a layer for each device"),
        ([5], {"stages_per_device": 0}, "must be 1 or more"),
    ],
)
def test_a_refusal_names_the_device_and_both_amounts(sizes, limits, message):
    spec = spec_of(
        [(1, 1, 1, 1e9, 0, (size - 1) * 1e9) for size in sizes], [(1, 1e10), (1, 9e9)], 4
    )
    with pytest.raises(InputError, match=message):
        plan_pipeline(spec, iterations=0, **limits)


def test_ctrl_c_keeps_the_best_plan_so_far(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "greedy", interrupt)
    plan = plan_pipeline(uneven(), seconds=1000)
    assert plan.schedule.interrupted and plan.makespan == plan.baselines["ZB-H1"].makespan
