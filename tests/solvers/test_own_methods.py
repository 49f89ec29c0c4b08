"""`evaluate` and `schedule` with a user's generator, objective, wrappers, policy and schedules."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, InputWarning, Noise, evaluate, load_policy
from jaxsched.cli import main
from jaxsched.wrappers import CustomTimes, TimeLimit
from tests.env.test_custom_times import FREE, Forbid, after_setup
from tests.reference import heft_paper, random_problem
from tests.solvers.test_decode import untrained


def with_setups(env):
    return CustomTimes(env, after_setup)


def unchanged(env):
    return CustomTimes(env, lambda state, params: params.times)


def total_finish(state, params):
    return state.finish.sum() * params.scale


def last_legal(state, step, params):
    return len(step.action_mask) - 1 - step.action_mask[::-1].argmax()


def two_tasks(key):
    times = jax.random.uniform(key, (2, 1), minval=1, maxval=2)
    return jaxsched.make_params(times, [0], [1], extras={"due": times.sum() - 0.25})


def lateness(state, params):
    return state.time * params.scale - params.extras["due"]


def means(comparison, key="mean_cost"):
    return {name: figures[key] for name, figures in comparison.summary()["methods"].items()}


def test_all_kinds_of_method_are_scored_by_the_users_objective():
    late = jaxsched.Schedule(
        FREE, np.array([0, 0, 0]), np.array([5.0, 1, 0]), np.array([8.0, 3, 1])
    )
    found = evaluate(FREE, ["heft", last_legal, late], objective=total_finish)
    # The function puts task 2 on device 0, and then tasks 1 and 0 on device 1.
    expected = {"heft": 3 + 5 + 6, "last_legal": 1 + 8 + 17, "schedules": 8 + 3 + 1}
    assert means(found) == pytest.approx(expected)
    assert means(found, "ratio_to_heft")["schedules"] == pytest.approx(12 / 14)
    assert "HEFT's mean total_finish, 14" in repr(found)


def test_wrappers_hold_for_heft_for_rules_and_for_schedules():
    plan = jaxsched.schedule(FREE, "heft")
    found = evaluate(FREE, ["heft", "critical-path", plan], wrappers=[with_setups])
    assert means(found, "mean_makespan") == pytest.approx(
        {"heft": 14, "critical-path": 14, "schedules": 3 + 12 + 11}
    )
    assert found.heft == pytest.approx([14]) and "played under: with_setups" in repr(found)


@pytest.mark.slow
def test_a_wrapper_that_changes_nothing_changes_no_result():
    problem, noise = heft_paper(), Noise(cv=0.3)
    plain, played = (
        evaluate(problem, ["heft"], noise, draws=4, wrappers=w) for w in ([], [unchanged])
    )
    np.testing.assert_allclose(played.makespans["heft"], plain.makespans["heft"], rtol=1e-5)
    assert played.heft == pytest.approx([80])


def test_a_generators_extras_reach_the_objective_from_the_command_line(capsys):
    flags = f"--generator {__name__}:two_tasks --objective {__name__}:lateness --graphs 3"
    assert main(["evaluate", *flags.split(), "--methods", f"{__name__}:last_legal", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["heft_costs"] == pytest.approx([0.25] * 3, rel=1e-4)
    [figures] = found["methods"].values()
    assert figures["confidence_interval"] == pytest.approx([0.25, 0.25], rel=1e-3)


def test_schedules_come_from_files_and_count_on_the_problems_clock(tmp_path):
    problem = FREE.replace(release=[100, 100, 101])
    jaxsched.save_schedule(jaxsched.schedule(problem, "heft"), tmp_path / "a.json")
    with pytest.warns(InputWarning, match="knows each job"):
        found = evaluate(problem, {"mine": f"schedules:{tmp_path}/*.json"})
    assert found.makespans["mine"].item() == 106


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("wrapped") / "policy.safetensors"
    replace(untrained(network="mlp", sizes=(10, 3)), wrappers=(Forbid,)).save(path)
    return path


def test_a_policy_is_never_played_without_its_wrappers_in_silence(stored):
    for use in (lambda: load_policy(stored), lambda: jaxsched.schedule(FREE, "policy", stored)):
        with pytest.raises(InputError, match=r"needs the wrappers .*:Forbid.*--trust-code"):
            use()
    policy = load_policy(stored, trust_code=True)
    with pytest.raises(InputError, match="the search cannot apply"):
        jaxsched.schedule(FREE, "search", policy)
    with pytest.raises(InputError, match="the Dispatcher cannot apply"):
        jaxsched.Dispatcher(FREE, policy)
    with pytest.warns(InputWarning, match="under the wrappers Forbid is played under none"):
        load_policy(stored, wrappers=[])
    with pytest.raises(InputError, match="trained under different wrappers"):
        evaluate(FREE, {"a": policy, "b": replace(policy, wrappers=[with_setups])})


def test_schedule_and_evaluate_play_a_policy_under_its_wrappers(stored):
    policy = load_policy(stored, wrappers=[Forbid])
    # With equal logits it takes the first legal action, which would be task 0 on device 0.
    policy = replace(policy, weights=jax.tree.map(jnp.zeros_like, policy.weights))
    assert jaxsched.schedule(FREE, "policy", policy).device.tolist() == [1, 0, 0]
    assert evaluate(FREE, [policy]).makespans["policy"].item() == pytest.approx(9)
    with pytest.raises(InputError, match="it was played on other times"):
        jaxsched.schedule(FREE, "policy", replace(policy, wrappers=[with_setups]))


def test_an_episode_that_is_cut_short_is_incomplete():
    found = evaluate(FREE, [last_legal], wrappers=[lambda env: TimeLimit(env, 2)])
    assert np.isinf(found.makespans["last_legal"]).all()


PLAN = jaxsched.schedule(FREE, "heft")


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ([[PLAN, PLAN]], {}, "2 schedules, 1 problem"),
        ([replace(PLAN, start=0 * PLAN.start)], {}, "is infeasible"),
        ([jaxsched.schedule(random_problem(1), "heft")], {}, "other tasks or devices"),
        ([3], {}, "a method is a name"),
        (["heft"], {"wrappers": "mine:Wrapper"}, "must be a list"),
        (["heft"], {"wrappers": [CustomTimes]}, "with the environment alone"),
        (["heft"], {"wrappers": [lambda env: None]}, "needs an Env or a wrapper"),
        (["heft"], {"objective": lambda state, _: state.finish}, "must return one number"),
        (["heft"], {"graphs": 3}, "how many problems a generator draws"),
        (["heft"], {"wrappers": [Forbid], "check": True}, "check goes with no wrappers"),
        ([lambda state, step, _: step.action_mask], {}, "must return one action"),
    ],
)
def test_mistakes_are_named(methods, options, message):
    with pytest.raises(InputError, match=message):
        evaluate(FREE, methods, **options)
