"""Run real programs under a schedule. The core imports nothing from here."""

from jaxsched.runtime.calibration import measure
from jaxsched.runtime.execution import Run, execute
from jaxsched.runtime.executor.out_of_order import TaskError
from jaxsched.runtime.graph.buffers import Buffer, neighbourhood, one_to_one
from jaxsched.runtime.graph.program import Program
from jaxsched.runtime.stream import Runtime

__all__ = [
    "Buffer",
    "Program",
    "Run",
    "Runtime",
    "TaskError",
    "execute",
    "measure",
    "neighbourhood",
    "one_to_one",
]
