"""A PyTorch module's task graph. PyTorch is imported only when one is asked for."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from jaxsched.formats.files import FilePath, located
from jaxsched.formats.graphs.build import build, overrides
from jaxsched.formats.graphs.measured import MeasuredTimes, read_measured
from jaxsched.formats.platforms.capacity import Capacity
from jaxsched.formats.platforms.hardware import Devices
from jaxsched.problem import InputError, Problem

if TYPE_CHECKING:
    from torch.nn import Module


def from_torch(
    module: "Module",
    *inputs: object,
    backward: bool = False,
    devices: Devices | None = None,
    bandwidth: ArrayLike | None = None,
    latency: ArrayLike | None = None,
    platform: FilePath | None = None,
    times: MeasuredTimes | None = None,
    capacity: Capacity | None = None,
) -> Problem:
    """Trace `module(*inputs)` with `torch.export`, without running it. The options are `load`'s.

    The module and its inputs may be on the `meta` device, which allocates nothing. Each kernel is
    a task, with an id such as `layers/0/linear1/addmm_2` for the submodule `layers.0.linear1`.
    Tasks keep the parameters, buffers and inputs that they read, and the tensors that they make
    are the problem's results.

    Args:
        backward: add the backward pass, under scopes such as `backward(layers)/0`. It starts from
            the first output that is a scalar, or else from all outputs, and ends in a gradient
            for each parameter and input that requires one.

    Raises:
        InputError: if PyTorch is not installed, or cannot export the module.
    """
    try:
        from jaxsched.formats.graphs.pytorch.tracing import trace
    except ImportError as error:
        advice = "pip install 'jaxsched[torch]'"
        raise InputError(f"tracing a PyTorch module needs an extra: {advice} ({error})") from None
    options = overrides(devices, bandwidth, latency, platform, capacity)
    measured, name = read_measured(times), type(module).__name__
    with located(name):
        return build(trace(module, inputs, backward), options, measured, origin=name)
