"""The child processes that compile and run a `Dispatcher`'s method."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import flax.linen as nn
import jax.numpy as jnp
import pytest

from jaxsched import Architecture, Dispatcher, InputError, Policy
from jaxsched.integrations.dispatcher.compiled import child
from tests.integrations.dispatcher.test_dispatcher import finish_all
from tests.reference import make_problem

pytestmark = pytest.mark.slow
RELEASED = Path(__file__).parents[2] / "released"
JOB = make_problem([[1, 2]] * 40, [(i, i + 1, 0) for i in range(39)])
# It has no `__main__` guard, and ends while its child is still importing or compiling.
SCRIPT = """
import os, sys, jaxsched
from jaxsched.integrations.dispatcher.compiled.child import _processes

job = jaxsched.from_arrays([1, 1], [(0, 1)], ids=["a", "b"], devices=2)
dispatcher = jaxsched.Dispatcher(job, policy=sys.argv[1] or None)
known = set(sys.modules)
answers = dispatcher.start(0) + dispatcher.finished("a", 1) + dispatcher.add(job, 1, "2")
assert len(answers) == 3 and "jax" not in known and set(sys.modules) == known
(process,) = _processes
if not os.fork():
    sys.exit()
assert os.wait()[1] == 0 and process.popen.poll() is None
print(process.popen.pid, flush=True)
sys.stdin.read()
"""


def own_policy(failure=None):
    """It prefers the last legal action. No other process can import its class."""

    class Last(nn.Module):
        @nn.compact
        def __call__(self, observation, mask):
            print("this is no reply")
            if failure:
                raise failure
            return self.param("scale", nn.initializers.ones, ()) * jnp.arange(mask.shape[-1])

    return Policy(Architecture("dispatch", Last, actions="all"), {"scale": jnp.float32(1)})


@pytest.mark.parametrize(
    ("policy", "is_killed"), [("", True), (RELEASED / "graph-dispatch.safetensors", False)]
)
def test_no_call_imports_anything_and_no_child_outlives_its_parent(tmp_path, policy, is_killed):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script, policy]
    with subprocess.Popen(command, env=os.environ | cache, **pipes) as parent:
        pid = parent.stdout.readline()
        if is_killed:
            parent.kill()
        assert parent.communicate() == (b"", b"")  # the child had the second pipe open too
    assert not list(Path(tmp_path, "cache").glob("*react*"))
    if not is_killed:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def test_the_rule_takes_over_grows_ahead_of_need_and_outlives_its_process():
    dispatcher = Dispatcher(JOB, method="critical-path")
    started = dispatcher.start(0) + dispatcher.add(JOB, 0, "b/")
    assert dispatcher.started_by == {"heuristic": 2}
    dispatcher.wait()
    other = Dispatcher(JOB, method="critical-path")  # it shares the child, and so is ready
    assert other.start(0) == [("t0", 0)]
    for prefix in "cde":  # past the first size
        started += dispatcher.add(JOB, 0, prefix)
    assert len(set(finish_all(dispatcher, started, 0))) == 200
    assert dispatcher.started_by == {"heuristic": 2, "critical-path": 198}
    assert other.finished("t0", 1) == [("t1", 0)] and other.started_by == {"critical-path": 2}

    del dispatcher
    for process in list(child._processes):
        process.popen.kill()
        process.thread.join()
    with pytest.warns(RuntimeWarning, match="its process has ended; a heuristic answers while"):
        assert other.finished("t1", 2) == [("t2", 0)]
    other.wait()
    assert other.finished("t2", 3) == [("t3", 0)]
    assert other.started_by == {"critical-path": 3, "heuristic": 1}


def test_a_network_of_ones_own_runs_in_the_child_or_says_why_not():
    job = make_problem([[1, 2]])
    (dispatcher := Dispatcher(job, own_policy())).wait()
    assert dispatcher.start(0) == [("t0", 1)] and dispatcher.started_by == {"policy": 1}
    dispatcher = Dispatcher(job, own_policy(KeyError("weights")))
    with pytest.warns(RuntimeWarning, match="KeyError: 'weights'; a heuristic answers instead"):
        dispatcher.wait()
    assert dispatcher.start(0) == [("t0", 0)]
    with pytest.raises(InputError, match=r"cannot be sent .*lock.* with wait=True"):
        Dispatcher(job, own_policy(threading.Lock()))
