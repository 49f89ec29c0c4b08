import numpy as np
import pytest

from jaxsched.runtime import Buffer, Program, execute, one_to_one
from jaxsched.runtime.programs import example


def ancestors(instruction):
    return {each for parent in instruction.dependencies for each in (parent, *ancestors(parent))}


def kernels_before(instruction):
    return {each.name for each in ancestors(instruction) if each.kind == "kernel"}


def test_instructions_have_only_their_true_dependencies(lowered):
    program, a, b = Program(), Buffer.empty(8), Buffer.empty(8)
    program.submit("low", print, writes=a[:4], home=0)
    program.submit("high", print, writes=a[4:], home=0)
    program.submit("use", print, reads=a, writes=b, home=1)
    program.submit("again", print, writes=a[:4], home=0)
    program.submit("reuse", print, reads=a[4:], home=1)
    _, instructions = lowered(program)
    kernels = {each.name: each for each in instructions if each.kind == "kernel"}
    copies = [each for each in instructions if each.kind == "copy"]
    assert sorted(map(sorted, map(kernels_before, copies))) == [["high"], ["low"]]
    assert kernels_before(kernels["high"]) == set()
    # The task graph makes `again` wait for `use`. Here it waits only until its data has left.
    assert kernels_before(kernels["again"]) == {"low"}
    assert len(ancestors(kernels["again"]) & set(copies)) == 1
    assert kernels_before(kernels["reuse"]) == {"high"}


def test_only_missing_regions_are_copied():
    size, steps, devices = 12, 5, 3
    run = execute(example("wave", devices, size=size, steps=steps).program)
    halo_rows = 2 * (devices - 1)
    assert run.counts["copied_bytes"] == 8 * size * (2 * size + steps * halo_rows)


@pytest.mark.parametrize("steps", [4, 5, 40])
def test_radiosity_allocates_once_a_device_with_lookahead_and_every_step_without(steps):
    chosen = example("radiosity", 4, size=16, steps=steps)
    runs = [execute(chosen.program, None, chosen.outputs, lookahead=n) for n in (64, 0)]
    assert [run.counts["allocate"] for run in runs] == [4, 4 * (steps + 1)]
    assert [run.counts["free"] for run in runs] == [0, 4 * steps]
    assert max(chosen.relative_error(run.outputs) for run in runs) < 1e-12


@pytest.mark.parametrize(("pause", "sizes"), [(2, [64]), (3, [32, 64])])
def test_tasks_are_held_until_the_need_has_stopped_growing(lowered, pause, sizes):
    program, a = Program(), Buffer(np.zeros(8))
    for stop in (2, 4, *[4] * pause, 8):
        program.submit("read", print, reads=a[:stop], home=0)
    _, instructions = lowered(program, lookahead=3)
    assert [each.bytes for each in instructions if each.kind == "allocate"] == sizes


def test_a_buffer_that_is_no_output_is_freed_after_its_last_use():
    program, a, b = Program(), Buffer(np.ones(4)), Buffer.empty(4)
    program.parallel_for("negate", np.negative, 4, 2, reads=one_to_one(a), writes=one_to_one(b))
    run = execute(program, None, [b])
    assert (run.counts["allocate"], run.counts["free"]) == (4, 2)


def test_simple_mode_makes_one_instruction_a_task(lowered):
    program = example("wave", 2, size=4, steps=2).program
    _, instructions = lowered(program, lookahead=0, inline=True)
    assert [each.name for each in instructions] == [task.name for task in program.tasks]
    assert [step.kind for step in instructions[0].inline] == ["allocate", "copy"] * 2
