import numpy as np
import pytest

import jaxsched
from jaxsched import InputError, Platform, Problem, check, contended, schedule_under_contention
from tests.heft_schedules import feasible_schedules
from tests.tight_memory import tiny, with_memory


def scatter(leaves=8):
    """A root sends 4 to each of `leaves` tasks of 5, with a device for each."""
    ids, times = [f"t{i}" for i in range(leaves + 1)], [[1]] + [[5]] * leaves
    edges = [0] * leaves, range(1, leaves + 1), [4] * leaves
    return Problem(ids, times, *edges, Platform.of(leaves))


def test_it_keeps_at_home_what_one_link_cannot_carry():
    """With `m` leaves sent away, the root's device ends at 1 + 5 (8 - m), and they at 6 + 4 m."""
    assert contended(jaxsched.schedule(scatter(), "heft")).makespan == pytest.approx(6 + 4 * 7)
    reported = []
    found = schedule_under_contention(
        scatter(), "heft", iterations=100, on_best=lambda _, cost: reported.append(cost)
    )
    assert found.makespan == reported[-1] == pytest.approx(6 + 4 * 4)
    assert found.method == "heft under contention"


def test_the_objective_decides_the_plan():
    """A long job would end soonest if it had the link to itself, which the short one needs."""
    times = [[1, np.inf], [np.inf, 20], [1, np.inf], [np.inf, 1], [np.inf, 1]]
    edges = [0, 2, 2], [1, 3, 4], [1, 1, 1]
    problem = Problem("abcde", times, *edges, Platform.of({"cpu": 1, "gpu": 1}))
    by_makespan, by_mean = (
        schedule_under_contention(problem, "heft", iterations=300, objective=objective)
        for objective in ("makespan", "mean-completion")
    )
    assert (by_makespan.makespan, by_makespan.mean_completion) == (24, 23)
    assert by_mean.mean_completion < 17 and by_mean.objective == "mean-completion"


@pytest.mark.parametrize("objective", ["makespan", "mean-completion"])
def test_plans_are_feasible_replay_as_they_say_and_beat_the_methods_own(objective):
    gains = 0
    for heft in feasible_schedules(range(20), tasks=(8, 16), devices=(2, 4)):
        found = schedule_under_contention(heft.problem, "heft", iterations=20, objective=objective)
        assert check(found) == []
        np.testing.assert_allclose(contended(found).start, found.start, atol=1e-9)
        assert found.cost() <= contended(heft).cost(objective) + 1e-9
        gains += found.cost() < contended(heft).cost(objective) - 1e-9
    assert gains >= 3


def test_a_seed_repeats():
    first, again = (
        schedule_under_contention(scatter(), "heft", iterations=30, seed=3) for _ in "12"
    )
    assert first.device.tolist() == again.device.tolist()


def test_results_fit_on_shared_links_too_or_else_it_says_so():
    planned = gains = 0
    for seed in range(10):
        problem = tiny(seed, 10, 3)
        problem = with_memory(problem.replace(data=4 * problem.data), 48)
        try:
            found = schedule_under_contention(problem, "heft", iterations=30)
        except InputError as error:
            assert "planning for contention found no schedule" in str(error)
            continue
        assert problem.result_table and check(found) == []
        planned += 1
        gains += found.makespan < contended(jaxsched.schedule(problem, "heft")).makespan
    assert planned >= 7 and gains >= 3
