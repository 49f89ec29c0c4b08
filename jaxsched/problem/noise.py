"""What can go wrong while a graph runs. Reading it needs no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from numbers import Integral
from typing import Literal

from jaxsched.problem.errors import InputError, counted
from jaxsched.problem.graph import Problem

Transfers = Literal["on_finish", "on_assignment", "either"]
MOST_QUEUED = 100  # so that the needs of a full queue add up within an int32


def checked_queue(places: int) -> int:
    """The places in a device's queue, or an `InputError`."""
    if (
        isinstance(places, bool)
        or not isinstance(places, Integral)
        or not 0 <= places <= MOST_QUEUED
    ):
        raise InputError(f"queue is {places!r}; it must be a whole number from 0 to {MOST_QUEUED}")
    return int(places)


def usual_queue(transfers: Transfers) -> int:
    """The places in a device's queue by default. Only data that leaves on assignment gains."""
    return 4 if transfers == "on_assignment" else 0


@dataclass(frozen=True)
class Noise:
    """How a run strays from its mean times. The fields are pytree leaves, so a sweep is a `vmap`.

    Moments and repairs are measured in HEFT's makespan at mean times.

    Attributes:
        cv: the coefficient of variation of the lognormal task times; or one for each device class.
        exponential: 1 draws exponential task times, whatever `cv` is.
        stragglers: how many devices are slowed. A fraction is the chance of one more.
        straggler_factor: how many times longer their work then takes.
        straggler_onset: each is slowed for good from a moment uniform on 0 to this.
        straggler_device: the index of the first straggler; below 0, a random device.
        failures: the mean number of failures, which strike random devices at moments on 0 to 1.
        repair_time: the mean of a failure's exponential length.
        permanent: the chance that a failure is for good.
        spread: in training, each graph scales `cv` and the logarithm of `straggler_factor` by
            factors uniform on `1 - spread` to `1 + spread`.
    """

    cv: float | tuple[float, ...] = 0.0
    exponential: float = 0.0
    stragglers: float = 0.0
    straggler_factor: float = 5.0
    straggler_onset: float = 0.5
    straggler_device: float = -1.0
    failures: float = 0.0
    repair_time: float = 0.1
    permanent: float = 0.0
    spread: float = 0.0

    def validate(self) -> None:
        """Raise `InputError` if a field is out of range.

        Construction does not check, because under `jit` or `vmap` the fields are not numbers yet.
        """
        ranges = {"cv": (0, 10), "straggler_factor": (1, 1e6), "straggler_device": (-1, inf)}
        ranges |= dict.fromkeys(("exponential", "permanent", "spread"), (0, 1))
        if self.cv == ():
            raise InputError("cv must hold at least one number")
        for name, values in vars(self).items():
            low, high = ranges.get(name, (0, inf))
            for value in values if isinstance(values, tuple | list) else [values]:
                if isinstance(value, str | Mapping | None):
                    raise InputError(f"{name} is {value!r}; it must be a number")
                if not (low <= value <= high and value < inf):
                    rule = f"from {low} to {high:,.0f}" if high < inf else f"finite, {low} or more"
                    raise InputError(f"{name} is {value}; it must be {rule}")

    def validate_for(self, problem: Problem) -> None:
        """`validate`, and raise `InputError` if a field names a class or device that is lacking."""
        self.validate()
        classes = problem.platform.class_names
        if isinstance(self.cv, tuple | list) and len(self.cv) not in (1, len(classes)):
            numbers = counted(len(self.cv), "number")
            raise InputError(f"cv has {numbers} for the classes {', '.join(classes)}")
        if self.straggler_device not in range(-1, problem.num_devices):
            raise InputError(f"{problem} has no device {self.straggler_device:g} to slow")
