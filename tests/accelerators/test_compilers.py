"""The real compilers, where they are installed, and the check that runs them."""

import jax
import pytest
from compiler_check import compilers
from compiler_check.cases import CASES
from compiler_check.compilers import TARGETS
from compiler_check.counts import count
from jax import lax

from jaxsched.training.run import targets


def compiled(target_name, case):
    target = TARGETS[target_name]
    try:
        compilers.require(target.platform)
    except compilers.CompilerError as error:
        pytest.skip(str(error))
    return compilers.compile_case(target, case, CASES[case].host_reads)


@pytest.mark.compiler
@pytest.mark.parametrize("case", CASES)
def test_the_tpu_compiler_takes_every_program(case):
    assert compiled("v5e", case).kernels


@pytest.mark.compiler
def test_the_gpu_compiler_takes_training_under_noise_and_leaves_no_host_read():
    counts = compiled("h100", "update-shipped_dispatch")
    assert counts.loops and counts.host_reads == 0


def test_loops_of_unknown_length_and_branches_count_as_host_reads():
    def program(values):
        values = lax.fori_loop(0, 7, lambda _, v: lax.sin(v), values)
        values = lax.while_loop(lambda v: v[0] < 9, lax.exp, values)
        return lax.cond(values[1] > 0, lax.sort, lax.cos, values)

    counts = count(jax.jit(program).lower(jax.numpy.ones(100_000)).compile().as_text())
    assert sorted(passes for passes, _ in counts.loops) == [0, 7]
    assert counts.host_reads == 2
    assert counts.kernels >= sum(kernels for _, kernels in counts.loops) + 2 >= 6


def test_a_registry_without_the_compiler_is_named_and_leaves_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setitem(targets.MODULES, "tpu", "a_module_that_nobody_has")
    with pytest.raises(compilers.CompilerError, match="pip could not install libtpu"):
        compilers.install("tpu")
    with pytest.raises(compilers.CompilerError, match=r"libtpu.* is missing"):
        compilers.require("tpu")
    assert not list(tmp_path.glob("*/*"))
