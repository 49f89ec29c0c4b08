"""Each device's use of its resources over time, where tasks share devices."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from jaxsched.env.ops import put, reduce, take
from jaxsched.env.ops.times import at_most, greatest, greatest_so_far, index_of_least, least
from jaxsched.env.resources import Resources


def most_segments(resources: Resources) -> int:
    """On one device. A task adds its start and its finish, and results may end just beside that."""
    return (3 if resources.results else 2) * len(resources.needs) + 1


class Profile(struct.PyTreeNode):
    """Up to `g` segments of constant use on each device. The last has no end, and only results.

    A device with more joins its two shortest neighbours, at the greater of their uses.

    Attributes:
        begins: `[k, g]` rising from 0; `inf` in a spare slot.
        use: `[k, g, r]`.
        is_bounded: whether there are too few slots for all that may come.
    """

    begins: Array
    use: Array
    is_bounded: bool = struct.field(pytree_node=False)

    @classmethod
    def empty(cls, devices: int, segments: int, resources: Resources) -> "Profile":
        """Of devices that have had no task."""
        r, never = resources.needs.shape[1], jnp.float32(jnp.inf)
        begins = jnp.tile(jnp.where(jnp.arange(segments) == 0, 0, never), (devices, 1))
        is_bounded = segments < most_segments(resources)
        return cls(begins, jnp.zeros((devices, segments, r), jnp.int32), is_bounded)

    @property
    def ends(self) -> Array:
        """`[k, g]` where each segment ends."""
        return _shifted(self.begins, -1, jnp.inf)

    def of(self, device: Array) -> "Profile":
        """One device's `[g]` segments."""
        return self.replace(begins=take(self.begins, device), use=take(self.use, device))

    def earliest_fit(self, free: Array, arrival: Array, time: Array, most: Array) -> Array:
        """`[..., k]` the first start from which the use is at `most` `[..., k, r]` for `time`."""
        ends, full = self.ends, reduce(jnp.logical_or, self.use > most[..., None, :])
        start = jnp.maximum(greatest_so_far(jnp.where(full, ends, 0)), arrival[..., None])
        fits = (start < ends) & at_most(start + time[..., None], ends)
        return jnp.where(time > 0, least(jnp.where(fits, start, jnp.inf)), arrival)

    def clear_from(self, most: Array) -> Array:
        """`[..., k]` the moment after which the use is always at `most` `[..., k, r]`."""
        full = reduce(jnp.logical_or, self.use > most[..., None, :]) & (self.begins < jnp.inf)
        return greatest(jnp.where(full, self.ends, 0))

    def greatest_from(self, moments: Array) -> Array:
        """`[m, k, r]` the greatest use from each of `[m, k]` moments on."""

        def of_device(begins: Array, use: Array, moments: Array) -> Array:
            ahead = lax.cummax(jnp.where((begins < jnp.inf)[:, None], use, 0), 0, reverse=True)
            return take(
                ahead, jnp.searchsorted(begins, moments, "right", method="scan_unrolled") - 1
            )

        return jax.vmap(of_device, (0, 0, 1), 1)(self.begins, self.use, moments)

    def add_from(
        self, device: Array, moment: Array, amounts: Array, active: Array
    ) -> tuple["Profile", Array]:
        """With `[r]` amounts more from a moment on; and `[r]` the greatest use from then on."""
        moment = jnp.where(active, moment, 0)
        begins, use = _split(take(self.begins, device), take(self.use, device), moment)
        later = (active & (moment <= begins) & (begins < jnp.inf))[:, None]
        use += later * amounts
        peak = (later * use).max(axis=0)
        if self.is_bounded:
            begins, use = _joined(begins, use)
        begins, use = put(self.begins, device, begins), put(self.use, device, use)
        return self.replace(begins=begins, use=use), peak

    def use_at(self, moment: Array) -> Array:
        """`[..., k, r]` the use at a `[..., k]` moment on each device."""
        within = (self.begins <= moment[..., None]) & (moment[..., None] < self.ends)
        return jnp.where(within[..., None], self.use, 0).sum(axis=-2)

    def occupy(
        self, device: Array, free: Array, fit: tuple[Array], time: Array, held: Array, active: Array
    ) -> tuple["Profile", Array]:
        """With a task that starts at `fit`; and `[r]` the greatest use while that runs."""
        start, finish = jnp.where(active, fit[0], 0), jnp.where(active, fit[0] + time, 0)
        begins, use = take(self.begins, device), take(self.use, device)
        # A task that is short beside the clock would span no time in float32, and so take no room.
        finish = jnp.maximum(finish, start * (1 + jnp.finfo(jnp.float32).eps))
        # A finish that overlaps a later segment by a rounding error stops at its beginning.
        is_touched = (start < begins) & at_most(finish, begins)
        finish = least(jnp.where(is_touched, jnp.minimum(begins, finish), finish))
        begins, use = _split(*_split(begins, use, start), finish)
        during = ((start <= begins) & (begins < finish))[:, None]
        use += during * held
        peak = (during * use).max(axis=0)
        for _ in range(2 * self.is_bounded):
            begins, use = _joined(begins, use)
        begins, use = put(self.begins, device, begins), put(self.use, device, use)
        return self.replace(begins=begins, use=use), peak


def _shifted(values: Array, by: int, fill: float) -> Array:
    """Moved `by` places along the last axis."""
    widths = [(0, 0, 0)] * (values.ndim - 1) + [(by, -by, 0)]
    return lax.pad(values, jnp.asarray(fill, values.dtype), widths)


def _split(begins: Array, use: Array, moment: Array) -> tuple[Array, Array]:
    """With a segment that begins at `moment`."""
    later = (begins > moment) & (begins != moment).all()
    begins = jnp.where(later, jnp.maximum(_shifted(begins, 1, 0), moment), begins)
    return begins, jnp.where(later, _shifted(use.T, 1, 0), use.T).T


def _joined(begins: Array, use: Array) -> tuple[Array, Array]:
    """With one segment fewer, unless two slots are spare."""
    spans = jnp.where(begins < jnp.inf, _shifted(begins, -2, jnp.inf) - begins, jnp.inf)
    slots = jnp.arange(len(begins))
    first = jnp.where(begins[-2] < jnp.inf, index_of_least(spans), len(begins))
    following = _shifted(use.T, -1, 0)
    use = jnp.where(slots > first, following, jnp.maximum(use.T, (slots == first) * following)).T
    return jnp.where(slots > first, _shifted(begins, -1, jnp.inf), begins), use
