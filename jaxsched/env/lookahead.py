"""Which tasks may overtake the safe order. `host/lookahead.py` is the NumPy twin.

Results could fill the devices so that no task has room to run. To rule that out, the tasks that
are not placed can always be run one at a time, in the safe order and on its devices. A task may go
sooner, or elsewhere, only if the rest of that order still fits, as in the banker's algorithm.

Say the order is a, b, c, d, where b reads a result of a, and d one of c. If c goes first, its
result is there during a and b too. So c may overtake only if their turns have that much to spare.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from flax import struct
from jax import Array

from jaxsched.env.ops import add_at, greatest_within, max_at, reduce, take
from jaxsched.env.resources import Reservations, Resources, offer

# A task's turn is one of these two, or else `FIRST_TURN` plus its place in the safe order.
PLACED, ABORTED, FIRST_TURN = 0, 1, 2


class Spans(NamedTuple):
    """From which turn to which each device holds each result. Fields are `[m + 1, k]`.

    Attributes:
        last: -1 on a device that never holds it.
        readers: how many tasks that are not placed keep it there.
        is_made: whether that is its producer's device.
    """

    first: Array
    last: Array
    readers: Array
    is_made: Array

    @classmethod
    def of(cls, resources: Resources, device: Array, turn: Array) -> "Spans":
        """With the tasks on these `[n]` devices, at these `[n]` turns."""
        results, k, end = resources.results, len(resources.capacity), len(turn) + FIRST_TURN
        slot, own = results.result * k + take(device, results.task), take(turn, results.task)
        waits = (results.task != take(results.producer, results.result)) & (own != PLACED)
        zeros = jnp.zeros(len(results.sizes) * k, jnp.int32)
        first = max_at(zeros - end - 1, slot, -own).reshape(-1, k)
        last = max_at(zeros - 1, slot, own).reshape(-1, k)
        readers = add_at(zeros, slot, waits).reshape(-1, k)
        is_made = take(device, results.producer)[:, None] == jnp.arange(k)
        anywhere = jnp.where(results.num_readers > 0, reduce(jnp.maximum, last), end)
        return cls(
            -first,
            jnp.where(is_made, anywhere[:, None], last),
            jnp.where(is_made, reduce(jnp.add, readers)[:, None], readers),
            is_made,
        )

    @property
    def is_open(self) -> Array:
        """Where a result is now, and stays until a task that is not placed has run."""
        return (self.first <= ABORTED) & (self.last >= ABORTED)


class Outlook(struct.PyTreeNode):
    """What results mean for each task on each device. It holds only for the tasks that are ready.

    Attributes:
        turn: `[n]` as above.
        next_task: the one that may always go to its device, even if rounding says otherwise.
        stored: `[k, r]` the results that outlast the placed tasks.
        new: `[n, k, r]` the room that a task's inputs and outputs would newly take.
        returning: `[n, k, r]` the part of that for copies which the device had dropped.
        growth: `[n, k, r]` how much more the device would store once the task is over.
        spare: `[n, k, r]` the room then left at the fullest moment that the task has a part in.
        allowed: `[n, k]` where it fits once the placed tasks are over, and leads to no dead end.
    """

    turn: Array
    next_task: Array
    stored: Array
    new: Array
    returning: Array
    growth: Array
    spare: Array
    allowed: Array


def total_size(resources: Resources, there: Array) -> Array:
    """`[k, r]` the size of the results that `[m + 1, k]` says are on each device."""
    sizes = jnp.where(there[..., None], resources.results.sizes[:, None], 0)
    return sizes.sum(axis=0) * resources.stated


def look_ahead(
    resources: Resources,
    times: Array,
    reservations: Reservations | None,
    progress: tuple[Array, Array, Array],
    spans: Spans,
    use_since: Array,
) -> Outlook:
    """The outlook of all tasks at once. It reads every touch.

    Args:
        progress: `[n]` each task's device, `[n]` its turn, and the `next_task`.
        spans: those of that progress.
        use_since: `[m + 1, k, r]` for a copy that a device has dropped, its greatest use since.
            A device holds a copy from its first reader to its last, so one that comes back needs
            room all the while.
    """
    results, (device, turn, next_task), (n, k) = resources.results, progress, times.shape
    held, room, admitted = offer(resources, times, reservations, None)
    on_own = device[:, None] == jnp.arange(k)

    def by_task(values: Array, combine: Callable[..., Array] = add_at) -> Array:
        return combine(jnp.zeros((n, *values.shape[1:]), jnp.int32), results.task, values)

    # These are `[v, k]`: for each touch, were its task to go to each device next.
    span = Spans(*(take(field, results.result) for field in spans))
    here, own = take(on_own, results.task), take(turn, results.task)[:, None]
    is_read = (results.task != take(results.producer, results.result))[:, None]
    # The task `holds` a result if it is one of the readers for which the device has it.
    holds, missing = is_read & (here | span.is_made), ~span.is_open
    has_others = span.readers > holds
    # A missing result `lasts` past the task, and `returns` if the device has dropped its copy.
    lasts, returns = missing & (has_others | ~is_read), is_read & (span.last == PLACED)
    # What lasts is extra `until` the order holds it there anyway, or has no more use for it.
    final = reduce(jnp.maximum, span.last)[:, None]
    until = jnp.where(is_read | (span.last == final), span.first, final + 1) * lasts
    # In the safe order itself, the result comes to the device, or leaves it, with this task.
    begins, ends = here & (own == span.first), holds & (own == span.last)

    kinds = jnp.stack([missing, lasts, ~missing & holds & ~has_others, returns, begins, ends], 1)
    sizes = take(results.sizes, results.result)[:, None, None] * resources.stated
    amounts = by_task(jnp.where(kinds[..., None], sizes, 0))
    new, gain, freed, returning, begun, ended = jnp.unstack(amounts, axis=1)
    since = by_task(returns[..., None] * take(use_since, results.result), max_at)

    stored, needs = (
        total_size(resources, spans.is_open),
        on_own[..., None] * held * resources.stated,
    )
    # `use` is `[n + 2, k, r]`: what each device holds at each turn of the rest of the order.
    is_aborted, is_left = (turn == ABORTED)[:, None, None], (turn >= FIRST_TURN)[:, None, None]
    change, during = (take(a * is_left, results.order) for a in (begun - ended, ended + needs))
    in_turn = total_size(resources, spans.is_open & (spans.last > ABORTED)) + change.cumsum(0)
    at_first = stored + (needs * is_aborted).sum(axis=0)
    use = jnp.concatenate([jnp.stack([0 * stored, at_first]), in_turn + during])

    # A move must fit at the turns that it overtakes, where its freed inputs are gone too; at later
    # turns, until its results end; while the task runs; and where a returning copy was away.
    own_turn = jnp.broadcast_to(turn[:, None], (n, k))
    # On its own device, a task's results were counted from its turn on.
    horizon = jnp.where(on_own, 0, jnp.minimum(by_task(until, max_at), len(use)))
    begin = jnp.stack([jnp.full_like(own_turn, ABORTED), own_turn + (own_turn > ABORTED)])
    more, end = jnp.stack([gain - freed, gain]), jnp.stack([own_turn, horizon])
    counts = (more > 0) & (begin < end)[..., None]
    peaks = [*jnp.where(counts, greatest_within(use, begin, end) + more, 0)]
    peaks += [stored + new + held, jnp.where(returning > 0, since + returning, 0)]
    if reservations is not None:  # what a task keeps takes room at all times
        peaks.append(jnp.where(room < reservations.room, use.max(axis=0), 0))
    spare = room - jnp.stack(peaks).max(axis=0)
    allowed = reduce(jnp.logical_and, spare >= 0) | (on_own & (jnp.arange(n) == next_task)[:, None])
    allowed &= admitted & (times < jnp.inf)
    return Outlook(turn, next_task, stored, new, returning, gain - freed, spare, allowed)
