"""What a policy sees of results, and that it is of no effect on a problem without any."""

from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsched
from jaxsched import Config, Env, Platform, Problem, Result, Workload
from jaxsched.agent.features.columns import RESULTS
from jaxsched.agent.features.sharing import SHARE
from jaxsched.agent.policy import build_actor
from jaxsched.solvers import SHIPPED_POLICY
from jaxsched.training.run.config import Part, with_shape_of_init
from jaxsched.training.run.folder import GraphFiles
from jaxsched.training.run.program import Updater

KEY = jax.random.key(0)
RELEASED = Path(__file__).parents[1] / "released"
# Three long tasks outrank `use`, which frees what `load` made.
PROBLEM = Problem(
    ["long0", "long1", "long2", "load", "use"],
    [[9], [8], [7], [1], [1]],
    *([3], [4], [0]),
    Platform.of(2).replace(capacity={"memory": np.full(2, 10.0)}),
    results=[
        *(Result(f"out{task}", task, [], {"memory": 2}) for task in range(3)),
        Result("loaded", 3, [4], {"memory": 4}),
        Result("used", 4, [], {"memory": 1}),
    ],
)


def test_the_list_has_the_task_that_frees_room_and_its_columns_are_as_worked_by_hand():
    env = Env.fitting([PROBLEM], mode="plan")
    seen = jaxsched.Shortlist(env, 2, 2, True, ["time", "results"])

    @jax.jit
    def after_loading(params):
        state, step = seen.begin(KEY, params)
        inner = env.step(state.inner, 1 + 3 * 2, params)[0]
        return seen.offer(state.replace(inner=inner), step, params)[1].observation

    options = jax.device_get(after_loading(env.pack(PROBLEM)))
    assert options.task.tolist() == [0, 0, 4, 4]
    by_device = np.expm1(options.results[2:][np.argsort(options.device[2:])])
    found = dict(zip(RESULTS, by_device.T, strict=True))
    amounts = {
        "share_stored": [4, 0],
        "mean_share_stored": [2, 2],
        "share_new": [1, 5],
        "share_gained": [1, 1],
        "share_freed": [4, 0],
        "share_freed_in_all": [4, 4],
    }
    for name, wanted in amounts.items():
        assert 10 * found[name] / SHARE == pytest.approx(wanted, abs=1e-4), name


@pytest.mark.slow
def test_the_weights_for_results_change_no_logit_of_a_problem_without_any():
    policy, plain = jaxsched.load_policy(SHIPPED_POLICY), PROBLEM.replace(results=[])
    env = Env.fitting([PROBLEM])
    seen, network = build_actor(policy.architecture, env)
    erased = {
        "params": policy.weights
        | {"results": jax.tree.map(np.zeros_like, policy.weights["results"])}
    }

    @jax.jit
    def logits(variables, params):
        step = seen.reset(KEY, params)[1]
        return network.step(variables, None, step.observation, step.action_mask)

    for problem, is_same in ((plain, True), (PROBLEM, False)):
        found = (logits(variables, env.pack(problem)) for variables in (policy.variables, erased))
        assert np.array_equal(*found) == is_same


@pytest.mark.slow
def test_a_policy_gains_weights_for_the_results_of_one_part_of_a_mixture():
    part = Part((Workload("tree", tasks=3, memory=1.5),))
    settings = {"workloads": (Workload("tree", tasks=3),), "mixture": (part,)}
    config = with_shape_of_init(Config(init=RELEASED / "run-graph", **settings))
    updater = Updater(config, GraphFiles())
    policy = updater.policy(updater.with_init(updater.state_shapes).variables())
    assert "results" in policy.weights and policy.architecture.features[-len(RESULTS) :] == RESULTS
