import pytest

from jaxsched.runtime.compiler.lookahead import Lookahead
from jaxsched.runtime.compiler.lowering import Lowering
from jaxsched.runtime.executor.memory import Allocation


@pytest.fixture
def lowered():
    """A program's instructions, with its tasks at home and nothing run."""

    def lower(program, lookahead=64, inline=False):
        instructions = []
        lowering = Lowering([Allocation] * 4, instructions.append, inline)
        held = Lookahead(lowering, lookahead)
        for task in program.tasks:
            held.add(task, task.home)
        held.flush()
        return lowering, instructions

    return lower
