"""JAX's own cache as we set it up, each time in a process of its own."""

import os
import re
import subprocess
import sys

import pytest

SUITES_CACHE = re.compile("JAX_(COMPILATION|PERSISTENT)_CACHE_")
COMMAND = """
import warnings
import jax
import numpy as np
from jaxsched.cli.backend import prepare_backend

prepare_backend()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
events = []
jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
for function in jax.lax.sin, jax.lax.cos, jax.lax.exp:
    jax.jit(function)(np.float32(1))
print(sum(name.endswith("cache_hits") for name in events))
print(jax.config.values["jax_persistent_cache_enable_xla_caches"])
warnings.warn("another matter")
"""
RAY_WORKER = """
import sys
import jax
from jaxsched import Config, Sweep
from jaxsched.compilation_cache import options_in_use
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.sweep.ray_workers import Actor

for folder in sys.argv[1:]:
    jax.config.update("jax_compilation_cache_dir", folder)
    leaders = options_in_use()
    jax.config.update("jax_compilation_cache_dir", None)
    Actor(Sweep(Config()), GraphFiles(), "cpu", leaders)
    values = jax.config.values
    print(values["jax_compilation_cache_dir"], values["jax_persistent_cache_enable_xla_caches"])
"""


def run(script, *words, **variables):
    line = sys.executable, "-c", script, *words
    inherited = {name: value for name, value in os.environ.items() if not SUITES_CACHE.match(name)}
    done = subprocess.run(line, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0 and "compilation cache" not in done.stderr, done.stderr
    return done


@pytest.mark.parametrize("variable", ["JAXSCHED_CACHE", "JAX_COMPILATION_CACHE_DIR"])
def test_damaged_entries_are_replaced_and_the_autotuner_gets_no_folder(tmp_path, variable):
    cache = {variable: str(tmp_path)}
    assert run(COMMAND, **cache).stdout.split() == ["0", "none"]
    cut_off, changed, _ = sorted(tmp_path.glob("*-cache"))
    os.truncate(cut_off, 100)
    changed.write_bytes(changed.read_bytes()[::-1])
    for last_use in tmp_path.glob("*-atime"):  # as after a kill between an entry's two files
        last_use.unlink()
    mended = run(COMMAND, **cache)
    assert mended.stdout.split()[0] == "1" and "another matter" in mended.stderr
    assert run(COMMAND, **cache).stdout.split()[0] == "3"


def test_a_ray_worker_takes_the_leaders_folder_only_where_it_can_write(tmp_path):
    """A path under a file stands in for a home that another node lacks."""
    own, shared, file = tmp_path / "own", tmp_path / "shared", tmp_path / "file"
    file.touch()
    done = run(RAY_WORKER, file / "cache", shared, JAXSCHED_CACHE=str(own))
    assert done.stdout.splitlines() == [f"{own} none", f"{shared} none"]
