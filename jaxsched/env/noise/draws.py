"""An episode's random draws, which the scheduler may not see.

Each follows from the key and the index of a task or a device. So neither the padding nor the
scheduler's choices change them, and methods can be compared on the same draws.
"""

import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.scipy.special import ndtri

from jaxsched.env import hashing
from jaxsched.env.noise.speeds import log_deviation
from jaxsched.env.ops import put, take
from jaxsched.env.params import Params
from jaxsched.problem.noise import Noise

TASKS, STRAGGLERS, ONSETS, FAILURES, SINGLES = range(5)  # independent streams
EDGE = 2.0**-24  # keeps uniform numbers off 0 and 1


class Draws(struct.PyTreeNode):
    """`f` is the most failures an episode may have, and `s` the number of `state.slots`.

    Attributes:
        wake: `[s]` when each slot's task really ends; `inf` without one.
        turns: `[k, q]` with queues, when the task in each place really has its turn. That of an
            empty place is past.
        back_at: `[k]` when each device's repair ends; `inf` without one.
        slowed_at: `[k]` when each device becomes a straggler; `inf` for never.
        fail_at: `[f]` the moments of the failures; `inf` in an unused slot.
        fail_device: `[f]`.
        repair_at: `[f]` `inf` for a failure that is for good.
        struck: `[f]` which failures have happened.
        aborted: `[f, s]` the tasks that each of those ended, in their slots; -1 in the others.
        aborted_times: `[f, s, 3]` when such a task was assigned, had its turn, and was to start.
    """

    seed: Array
    wake: Array
    turns: Array | None
    back_at: Array
    slowed_at: Array
    fail_at: Array
    fail_device: Array
    repair_at: Array
    struck: Array
    aborted: Array
    aborted_times: Array


def draw(key: Array, params: Params, max_failures: int, slots: int, queue: int) -> Draws:
    """What a key decides of an episode on `params`, which must have noise."""
    seed, failures = hashing.seed_of(key), max(max_failures, 1)
    fail_at, fail_device, repair_at = _failures(seed, params, failures)
    return Draws(
        seed=seed,
        wake=jnp.full(slots, jnp.inf, jnp.float32),
        turns=jnp.zeros((len(params.device_class), queue), jnp.float32) if queue else None,
        back_at=jnp.full(params.device_class.shape, jnp.inf, jnp.float32),
        slowed_at=_stragglers(seed, params),
        fail_at=jnp.where(max_failures > 0, fail_at, jnp.inf),
        fail_device=fail_device,
        repair_at=repair_at,
        struck=jnp.zeros(failures, bool),
        aborted=jnp.full((failures, slots), -1, jnp.int32),
        aborted_times=jnp.zeros((failures, slots, 3), jnp.float32),
    )


def coin(drawn: Draws) -> Array:
    """A fair coin of this episode."""
    return _uniform(drawn.seed, SINGLES, 1) < 0.5


def work(drawn: Draws, params: Params, task: Array, device: Array, attempt: Array) -> Array:
    """How long an attempt at a task takes on a device at its full speed."""
    quantile = _uniform(hashing.mix(drawn.seed, attempt), TASKS, task)
    factor = _factor(params.noise, take(params.noise.cv, device), quantile)
    return take(params.times, task, device) * factor


def end_of(drawn: Draws, params: Params, device: Array, start: Array, work: Array) -> Array:
    """When that work is done. A straggler also slows the task that it is running."""
    slowed = jnp.clip(start + work - take(drawn.slowed_at, device), 0, work)
    return start + work + slowed * (params.noise.straggler_factor - 1)


def ceiling(drawn: Draws, params: Params) -> Array:
    """A time past the end of every episode that can be completed, whatever its draws."""
    noise, failures = params.noise, len(drawn.fail_at)
    longest = jnp.where(params.eligible, params.times, 0).max(axis=1)
    longest *= _factor(noise, noise.cv, 1 - EDGE).max()
    longest *= jnp.where(noise.stragglers > 0, noise.straggler_factor, 1)
    transfers = params.data.sum() + params.num_edges * params.latency.max()
    repair = noise.repair_time * params.horizon * -jnp.log(EDGE)
    again = longest.max() + params.data.max() + params.latency.max() + repair
    return 1 + longest.sum() + transfers + failures * again


def _factor(noise: Noise, cv: Array, quantile: Array | float) -> Array:
    deviation = log_deviation(cv)
    lognormal = jnp.exp(deviation * (ndtri(jnp.float32(quantile)) - deviation / 2))
    return jnp.where(noise.exponential > 0, -jnp.log1p(-quantile), lognormal)


def _stragglers(seed: Array, params: Params) -> Array:
    noise, devices = params.noise, jnp.arange(len(params.device_class))
    lots = jnp.where(params.device_mask, _uniform(seed, STRAGGLERS, devices), 2)
    lots = jnp.where(devices == noise.straggler_device, -1, lots)
    count = jnp.floor(noise.stragglers) + (_uniform(seed, SINGLES, 0) < noise.stragglers % 1)
    onset = _uniform(seed, ONSETS, devices) * noise.straggler_onset * params.horizon + params.origin
    return jnp.where((lots < lots[:, None]).sum(axis=1) < count, onset, jnp.inf)


def _failures(seed: Array, params: Params, slots: int) -> tuple[Array, Array, Array]:
    """The first arrivals of a Poisson process. One that finds its device down is left out."""
    noise = params.noise
    gap, victim, length, fate = _uniform(seed, FAILURES, jnp.arange(4 * slots).reshape(-1, 4)).T
    share = jnp.cumsum(-jnp.log(gap)) / noise.failures
    moment = jnp.where(share < 1, params.origin + share * params.horizon, jnp.inf)
    device = jnp.minimum((victim * params.num_devices).astype(jnp.int32), params.num_devices - 1)
    repair = moment - jnp.log(length) * noise.repair_time * params.horizon
    repair = jnp.where(fate < noise.permanent, jnp.inf, repair)

    def strike(up_at: Array, failure: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        moment, device, repair = failure
        real = moment > take(up_at, device)
        return put(up_at, device, repair, real), jnp.where(real, moment, jnp.inf)

    up_at = jnp.zeros(params.device_class.shape, jnp.float32)
    return lax.scan(strike, up_at, (moment, device, repair))[1], device, repair


def _uniform(seed: Array, stream: int, index: Array | int) -> Array:
    return jnp.maximum(hashing.uniform(hashing.mix(seed, stream + 2**16), index), EDGE)
