"""The `Dispatcher`, under a plain runtime whose own record goes to the checker."""

import pytest

from jaxsched import Dispatcher, Platform, Problem


@pytest.mark.slow
@pytest.mark.parametrize("method", ["policy", "sjf"])
def test_capacities_and_releases_are_honoured(method):
    platform = Platform.of(1, capacity={"cores": 4, "memory": 10})
    amounts = {"needs": {"cores": [2, 2, 3], "memory": 3}, "keeps": {"memory": 1}}
    problem = Problem("abc", [[2], [2], [1]], [], [], [], platform, release=[0, 0, 5], **amounts)
    dispatcher = Dispatcher(problem, method=method, objective="mean-completion")
    assert sorted(dispatcher.start(0)) == [("a", 0), ("b", 0)]
    assert dispatcher.finished("b", 2) == [] and dispatcher.next_release == 5
    assert dispatcher.start(5) == [] and dispatcher.finished("a", 6) == [("c", 0)]
