"""How many trials a device runs at once. The compiler's memory analysis decides."""

from collections.abc import Callable, Mapping
from math import inf

from jaxsched.problem import InputError
from jaxsched.training.run import memory
from jaxsched.training.run.config import Config
from jaxsched.training.run.memory import Footprint
from jaxsched.training.sweep.plan import even_width


def most_at_once(
    shape: Config,
    footprints: Callable[[int], Mapping[str, Footprint]],
    trials: int,
    lanes: int,
    room: float,
    limit: int,
    guess: int,
) -> int:
    """The width, up to `limit`, at which `trials` take the fewest rounds and fit in `room` bytes.

    Each width that `footprints` is asked for is a compilation. A good `guess` needs just one, and
    that is the program which then runs.
    """
    width, may_grow = even_width(trials, lanes, max(1, min(guess, limit))), True
    while True:
        needed, part = max((one.size, name) for name, one in footprints(width).items())
        if needed > room and width == 1:
            takes = "more than a device has" if needed == inf else f"about {needed / 1e9:.3g} GB"
            raise InputError(
                f"one trial takes {takes}, and a device has {room / 1e9:.3g} GB for trials; "
                f"{memory.advice(shape, part)}, or raise sweep.memory_gb"
            )
        fitting = width // 2 if needed == inf else int(room * width / needed)
        better = even_width(trials, lanes, max(1, min(fitting, limit)))
        if needed <= room and not (may_grow and better > width):
            return width
        width, may_grow = better, False
