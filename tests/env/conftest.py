import pytest

from jaxsched import use_ops


@pytest.fixture(autouse=True)
def indexed_unless_asked():
    """Left to choose, a program traces both forms, and then compiles only this one."""
    with use_ops("indexed"):
        yield


@pytest.fixture(params=["indexed", "dense"])
def form(request, indexed_unless_asked):
    with use_ops(request.param):
        yield request.param
