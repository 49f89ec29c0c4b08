"""How a chain gets from one schedule to the next."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.hashing import mix, uniform
from jaxsched.env.ops import dense_or_indexed, put, take
from jaxsched.env.ops.times import TIE
from jaxsched.solvers.search.passes import (
    Solution,
    TwoWayGraph,
    after_inputs,
    for_tasks,
    greatest_of_inputs,
    list_schedule,
)
from jaxsched.solvers.search.scalar import counting_sort

BUCKETS = 4  # for each task, in sorting by time
STAY = 1e6  # a penalty that keeps a task on its device
# Chosen on generated graphs of six kinds. Times are in mean task times.
MIRRORED = 0.9  # the share of passes that turn round
# With results, this share of the moves has a backward pass before the forward one.
THERE_AND_BACK = 0.35
STIRRED_BACKWARDS = 0.5  # of those, the share whose first pass has kicks too
OVERFILL_WEIGHT = 0.02  # for the square of the tasks, since long schedules seldom find a way back
SWAPPED = 0.06  # the share of those moves that begin with two devices trading tasks
NARROWEST_WINDOW = 4  # tasks
MOST_KICKS = 3  # in a pass, on average
CRITICAL_SHARE = 0.85  # of the kicks
CRITICAL_SLACK = 0.05
MOST_WASTE_PRICE = 0.6  # the weight of waste in the choice of a device
WASTE_WEIGHT = 0.3  # and in the choice between two schedules


class Chain(NamedTuple):
    """One annealing chain.

    Attributes:
        critical: `[n]` the tasks of `current` that had no slack when it was last mirrored.
        seed: uint32 random state.
    """

    current: Solution
    best: Solution
    critical: Array
    seed: Array


class Move(NamedTuple):
    """How a pass differs from the last, beside its kicks.

    Attributes:
        mirror: whether it turns round; by default, most do.
        stirred: whether it has kicks and a window at all.
        delay: `[n]` added to each task's moment in the order.
        earliest: as in `list_schedule`.
    """

    mirror: Any = None
    stirred: Any = True
    delay: Array | None = None
    earliest: Array | None = None


def anneal(graph: TwoWayGraph, chain: Chain, passes: Array, temperature: Array) -> Chain:
    """The search for a short makespan."""

    def energy(solution: Solution) -> Array:
        # Many schedules share a makespan; those that waste less leave more room to improve.
        length = solution.makespan + WASTE_WEIGHT * solution.waste / graph.num_devices
        if not graph.has_results:
            return length
        # With little room, the way from one schedule that fits to a better one leads through some
        # that do not. Those cost more and more as the chain cools.
        weight = (
            OVERFILL_WEIGHT * jnp.square(graph.num_tasks * 1.0) / jnp.maximum(temperature, 1e-6)
        )
        return length + weight * solution.overfill

    def one_pass(chain: Chain, seed: Array) -> tuple[Solution, Array]:
        return neighbour(graph, chain.current, chain.critical, seed, Move())

    def ending_forwards(chain: Chain, seed: Array) -> tuple[Solution, Array]:
        """The mirror image ignores results, so a pass over it only gives an order for the next."""
        turns = uniform(seed, 40) < THERE_AND_BACK

        def turn(nth: Array, so_far: tuple[Solution, Array]) -> tuple[Solution, Array]:
            move = Move(turns, (nth == 1) | (uniform(seed, 41) < STIRRED_BACKWARDS))
            new, critical = neighbour(graph, *so_far, mix(seed, 42 + nth), move)
            # A pass in which a task found no room leaves devices that the next must not build on.
            return _choose(so_far[0].makespan < jnp.inf, new, so_far[0]), critical

        first = _with_devices_swapped(graph, chain.current, mix(seed, 45)), chain.critical
        return lax.fori_loop(1 - turns.astype(jnp.int32), 2, turn, first)

    if graph.has_results:
        return metropolis(ending_forwards, energy, chain, (passes + 1) // 2, temperature)
    return metropolis(one_pass, energy, chain, passes, temperature)


def _with_devices_swapped(graph: TwoWayGraph, old: Solution, seed: Array) -> Solution:
    """Now and then two devices trade the tasks of some span, which singly would find no room."""
    luck, centre, reach, *picks = uniform(seed, jnp.arange(5))
    inside = jnp.abs(old.start - centre * old.makespan) <= reach * old.makespan
    one, other = ((pick * graph.num_devices).astype(jnp.int32) for pick in picks)
    swapped = jnp.where(old.device == one, other, jnp.where(old.device == other, one, old.device))
    return old._replace(device=jnp.where(inside & (luck < SWAPPED), swapped, old.device))


def metropolis(
    propose: Callable[[Chain, Array], tuple[Solution, Array]],
    energy: Callable[[Solution], Array],
    chain: Chain,
    count: Array,
    temperature: Array,
) -> Chain:
    """Some proposals of a solution and its critical tasks, each kept by the Metropolis rule."""

    def one(_: Array, chain: Chain) -> Chain:
        seed = mix(chain.seed, 1)
        trial, critical = propose(chain, seed)
        allowance = -temperature * jnp.log(1 - uniform(seed, 99))
        kept = energy(trial) <= energy(chain.current) * (1 + TIE) + allowance
        current, critical = _choose(kept, (trial, critical), (chain.current, chain.critical))
        return Chain(current, better(trial, chain.best), critical, seed)

    return lax.fori_loop(0, count, one, chain)


def better(new: Solution, old: Solution) -> Solution:
    """The solution of lower cost; the old one if they tie."""
    return _choose(new.cost < old.cost * (1 - TIE), new, old)


def sorted_by(graph: TwoWayGraph, tasks: Array, share: Array) -> Array:
    """`tasks` by their `share`, from 0 to 1. Those that nearly tie keep their order."""
    buckets = BUCKETS * graph.num_tasks
    bucket = jnp.clip((share * buckets).astype(jnp.int32), 0, buckets - 1)

    def by_comparing() -> Array:
        keys = jnp.where(jnp.arange(len(tasks)) < graph.num_tasks, take(bucket, tasks), buckets)
        return lax.sort_key_val(keys, tasks, is_stable=True)[1]

    def by_counting() -> Array:
        return counting_sort(tasks, bucket, graph.num_tasks, buckets, BUCKETS * len(tasks))

    return dense_or_indexed(by_comparing, by_counting)


def _choose(flag: Array, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), new, old)


def neighbour(
    graph: TwoWayGraph, old: Solution, was_critical: Array, seed: Array, move: Move
) -> tuple[Solution, Array]:
    """Schedule again in nearly the same order and, outside a time window, on the same devices."""
    count, (n, k) = graph.num_tasks, graph.times.shape
    index, span = jnp.arange(n, dtype=jnp.int32), old.makespan
    turn, width, centre, kicks, jitter, waste_price, move_price = uniform(seed, jnp.arange(7))
    mirror, real = turn < MIRRORED if move.mirror is None else move.mirror, index < count
    side = jnp.where(mirror, 1 - old.side, old.side)
    begin = jnp.where(mirror, span - old.finish, old.start)
    end = jnp.where(mirror, span - old.start, old.finish)
    inside = move.stirred & (
        jnp.abs(begin - centre * span) <= span * jnp.minimum(NARROWEST_WINDOW / count, 1) ** width
    )

    # A few tasks, critical ones above all, are kicked to another moment, another device or both.
    critical = was_critical & real
    chance = (1 - CRITICAL_SHARE) * real / count + CRITICAL_SHARE * critical / jnp.maximum(
        critical.sum(), 1
    )
    luck, kind, shift = (uniform(mix(seed, salt), index) for salt in (20, 21, 22))
    kicked = move.stirred & (luck < chance * kicks * MOST_KICKS)
    shifted, thrown = kicked & (kind < 0.6), kicked & (kind >= 0.4)
    if k == 1:
        shifted, thrown = kicked, kicked & False

    # Any moment within each task's own span gives an order in which inputs come first.
    key = jnp.minimum(begin + (end - begin) * inside * shift * jitter, end)
    visit = jnp.where(mirror & real, take(old.order, jnp.maximum(count - 1 - index, 0)), old.order)
    key = _shift_keys(graph, side, visit, key, begin, shifted, shift, span)
    last = span
    if move.delay is not None:
        key, last = after_inputs(graph, side, visit, key + move.delay), span + move.delay.max()
    order = sorted_by(graph, visit, key / jnp.maximum(last, 1e-9))

    unit, devices = 1 + graph.mean_delay, jnp.arange(k, dtype=jnp.int32)
    moving_costs = jnp.where(inside, unit * move_price**2, STAY)

    def penalty(task: Array) -> Array:
        moved, waste = devices != take(old.device, task), take(graph.waste, task)
        usual = MOST_WASTE_PRICE * waste_price * waste + moved * take(moving_costs, task)
        noise = 2 * unit * uniform(mix(seed, 23), task * k + devices)
        return jnp.where(take(thrown, task), ~moved * STAY + waste + noise, usual)

    # When a move sends a task to another device, its reserved room is released first, so that
    # two tasks can trade places.
    reserved = jnp.where(thrown, -1, old.device)
    # In half of the passes, a task that has no room stays and overfills its device; else it moves.
    overfilling = STAY * jnp.where(uniform(seed, 44) < 0.5, 0.5, 2.0)
    trial = list_schedule(
        graph, side, order, penalty, 4, True, reserved, move.earliest, overfilling
    )
    # The mirrored schedule starts each task as late as it can, and the new one as early.
    slack = begin - trial.start + trial.makespan - span
    return trial, jnp.where(mirror, slack <= CRITICAL_SLACK, was_critical)


def _shift_keys(
    graph: TwoWayGraph,
    side: Array,
    visit: Array,
    key: Array,
    begin: Array,
    shifted: Array,
    uniforms: Array,
    span: Array,
) -> Array:
    """Give each `shifted` task a random key between its inputs' keys and its successors' starts."""

    def extreme(side: Array, task: Array, values: Array, sign: float, limit: Array) -> Array:
        signed, active = (lambda _, value: sign * value), take(shifted, task)
        return sign * greatest_of_inputs(graph, side, task, signed, (values,), sign * limit, active)

    def one(index: Array, key: Array) -> Array:
        task = take(visit, index)
        low, high = (
            extreme(side, task, key, 1, jnp.float32(0)),
            extreme(1 - side, task, begin, -1, span),
        )
        drawn = jnp.clip(low + (high - low) * take(uniforms, task), low, high)
        return put(key, task, jnp.where(take(shifted, task), drawn, take(key, task)))

    return for_tasks(graph, one, key)
