import numpy as np
import pytest

from jaxsched.host.packing import exhaustive, least_capacity, relief, safe, safe_order
from jaxsched.problem import InputError, Platform, Problem, Result
from tests.tight_memory import least_memory, peak_in_turn, tiny, with_memory


def graph(edges, sizes, platform, times=1.0, **more) -> Problem:
    """Each task makes one result, which its children read."""
    n, (source, target) = len(sizes), np.reshape(edges, (-1, 2)).T.astype(int)
    results = [Result(f"r{i}", i, target[source == i], {"memory": sizes[i]}) for i in range(n)]
    times = np.broadcast_to(times, (n, len(platform.class_names)))
    ids = [f"t{i}" for i in range(n)]
    return Problem(ids, times, source, target, 0 * source, platform, results=results, **more)


def devices(count: int, memory: float) -> Platform:
    return Platform.of(count, capacity={"memory": memory})


def training(layers: int, platform: Platform) -> Problem:
    """A chain forward and back, whose second half reads each result of the first again."""
    edges = {(i, i + 1) for i in range(2 * layers - 1)}
    edges |= {(i, 2 * layers - 1 - i) for i in range(layers)}
    return graph(sorted(edges), [10] * layers + [1] * layers, platform)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("only_exhaustive", [False, True])
def test_tiny_problems_are_refused_exactly_when_brute_force_finds_nothing(
    seed, only_exhaustive, monkeypatch
):
    if only_exhaustive:
        monkeypatch.setattr(safe, "FILL_LIMITS", ())
        monkeypatch.setattr(relief, "MOST_WORK", 0)
    least = least_memory(problem := tiny(seed, 5))
    assert least_capacity(problem) == least
    if (problem := with_memory(problem, least)).result_table:
        order, device = safe_order(problem)
        assert peak_in_turn(problem, order, device) == least
        assert np.isfinite(problem.times[range(5), device]).all()
    with pytest.raises(InputError, match=r"no schedule exists|fits on no device"):
        safe_order(with_memory(problem, least - 0.5))


def test_a_binary_tree_takes_as_many_registers_as_sethi_and_ullman_say():
    edges = [(i, (i - 1) // 2) for i in range(1, 255)]
    problem = graph(edges, [1] * 255, devices(1, 100))
    assert peak_in_turn(problem, *safe_order(problem)) == 8 + 1  # one more, as none is in place


def test_the_subtree_with_the_higher_peak_goes_first():
    problem = graph([(0, 3), (1, 2), (2, 3)], [5, 9, 1, 1], devices(1, 10))
    assert safe_order(problem).order.tolist() == [1, 2, 0, 3]


def test_with_room_tasks_are_spread_over_their_quick_devices():
    platform = Platform.of({"cpu": 1, "gpu": 4}, capacity={"memory": 30})
    problem = graph([], [1] * 40, platform, times=[100, 1])
    assert np.bincount(safe_order(problem).device).tolist() == [0, 10, 10, 10, 10]


def test_activations_are_spread_over_devices_that_they_nearly_fill(monkeypatch):
    monkeypatch.setattr(relief, "MOST_WORK", 0)
    problem = training(100, devices(4, 270))
    assert peak_in_turn(problem, *safe_order(problem)) <= 270


def test_annealing_finds_what_the_greedy_passes_miss(monkeypatch):
    monkeypatch.setattr(exhaustive, "MOST_TASKS", 0)
    problem = tiny(1, 30, 3)
    with monkeypatch.context() as patch:
        patch.setattr(relief, "MOST_WORK", 0)
        less = least_capacity(problem) - 1
    first, second = (safe_order(with_memory(problem, less)) for _ in range(2))
    assert peak_in_turn(problem, *first) <= less
    assert np.array_equal(first, second)


def test_each_resource_has_room_and_one_that_is_not_stated_has_no_limit():
    capacity = {"memory": [np.inf, 4, 4], "disk": [4, np.inf, 0.5]}
    results = [Result(f"r{i}", i, [], {"disk" if i % 2 else "memory": 3}) for i in range(8)]
    problem = graph([], [0] * 8, Platform.of(3, capacity=capacity)).replace(results=results)
    device = safe_order(problem).device
    assert (np.bincount(device[::2], minlength=3)[1:] <= 1).all()
    assert (np.bincount(device[1::2], minlength=3)[[0, 2]] <= [1, 0]).all()


def test_a_task_with_a_thousand_parents():
    problem = graph([(i, 1000) for i in range(1000)], [1] * 1001, devices(4, 5000))
    assert least_capacity(problem) == 1001


def test_a_large_problem_is_proved_impossible_by_what_lives_across_one_task():
    with pytest.raises(InputError, match=r"no schedule exists.*'cpu\d' must hold 2\d\d of memory"):
        safe_order(training(100, devices(4, 240)))


def test_a_refusal_names_the_device_both_amounts_and_the_largest_results():
    with pytest.raises(InputError) as error:
        safe_order(graph([], [3e8, 1e8, 2e8], devices(1, 4e8)))
    for part in ("exists", "'cpu0'", "hold 600 MB", "has 400 MB", "includes the result 'r0' (300"):
        assert part in str(error.value)


def test_what_is_not_proved_is_not_claimed(monkeypatch):
    three_into_two = graph([], [2, 2, 2], devices(2, 3))
    with pytest.raises(InputError, match="no schedule exists"):
        safe_order(three_into_two)
    with pytest.raises(InputError, match="no schedule was found"):  # an instant holds nothing
        safe_order(graph([(0, 1)], [5, 1], devices(1, 3), times=0))
    monkeypatch.setattr(exhaustive, "MOST_WORK", 0)
    with pytest.raises(InputError, match="no schedule was found"):
        safe_order(three_into_two)


def test_the_least_capacity_goes_to_the_devices_that_state_it_or_else_to_all():
    assert least_capacity(graph([], [2, 2, 3], Platform.of(2))) == 4
    platform = Platform(["a", "b"], ["a", "b"], capacity={"memory": [9, np.inf]})
    assert least_capacity(graph([], [2, 7], platform, times=[[1, np.inf], [1, 2]])) == 2
    assert least_capacity(graph([], [2, 7], platform)) == 0
    with pytest.raises(InputError, match="takes any disk"):
        least_capacity(graph([], [1], platform), "disk")
