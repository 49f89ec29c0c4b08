"""Programs that are kept on disk, each tried in processes of its own."""

import os
import subprocess
import sys
import zlib

import pytest

SCRIPT = """
import sys
import jax
import numpy as np
from jaxsched.compiling import Program

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

def scaled(factor, identity):
    def function(values):
        print("traced", end=" ")
        return {"sum": (factor * values).sum()}
    return Program(function, 1, identity)

for case in sys.argv[2:]:
    factor, identity, size = case.split(",")
    program, values = scaled(int(factor), identity or None), np.ones(int(size), np.float32)
    assert program.prepare(values).output_shapes["sum"].shape == ()
    print(int(program(values)["sum"]))
"""


@pytest.fixture
def run(tmp_path):
    def run(*cases, **variables):
        words = sys.executable, "-c", SCRIPT, tmp_path, *cases
        return subprocess.check_output(words, env=os.environ | variables, text=True).splitlines()

    return run


@pytest.mark.slow
def test_only_the_same_program_on_the_same_shapes_is_not_traced_again(run):
    assert run("2,a,3", "2,,3") == ["traced 6", "traced 6"]
    assert run("2,a,3", "5,b,3", "2,a,4", "7,,3") == ["6", "traced 15", "traced 8", "traced 21"]
    assert run("2,a,3", JAXSCHED_OPS="dense") == ["traced 6"]


def test_a_damaged_program_is_replaced(run, tmp_path):
    """JAX's own cache has seen it by then, and an executable from there could not be stored."""
    run("2,a,3", "5,b,3")
    cut_off, other_content = (tmp_path / "programs").iterdir()
    cut_off.write_bytes(cut_off.read_bytes()[:-9])
    other_content.write_bytes(zlib.compress(b"no program"))
    assert run("2,a,3", "5,b,3") == ["traced 6", "traced 15"]
    assert run("2,a,3", "5,b,3") == ["6", "15"]
