"""What a scheduler knows of a running graph, and how each event changes that.

Nothing here says when an event comes. The simulator draws that, and a real runtime reports it.
After some events, `settle` brings the estimates up to date. No event changes anything unless it is
`active`, so that a batch can go through them together.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxsched.env import bits, ops
from jaxsched.env.engine.queues import Queues
from jaxsched.env.engine.sharing import Sharing
from jaxsched.env.engine.state import DispatchState, View
from jaxsched.env.noise import speeds
from jaxsched.env.noise.draws import Draws
from jaxsched.env.ops import pick, put, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.resources import rows
from jaxsched.env.state import initial_fields, make_ready, only, ready_tasks, send

UP, UNDER_REPAIR, LOST = 0, 1, 2
# A task shorter than this share of the clock says nothing about its device.
CLOCK_ROUNDING = 1e-5


class LiveState(DispatchState):
    """Dispatch with noise, transfers on assignment, resources, releases or queues.

    `pending` and `arrival` count finished parents only, and `finish` is 0 until a task is done.
    With transfers on assignment, `arrival` is how long the data takes. `free` is an estimate.
    Until a queued task has its turn, its `start` is when its data is there.

    Attributes:
        status: `[k]` `UP`, `UNDER_REPAIR` or `LOST`.
        given: `[n]` when each task was assigned.
        belief: `[k, levels]` the chance of each level of slowness.
        slowness: `[k]` how many times their mean a device's tasks seem to take.
        cv: `[k]` the coefficient of variation of task times.
        repair_time: the mean length of a repair.
        on_assignment: whether data leaves only when its consumer is assigned.
        failed: whether the episode is over because no device is left for some task.
        stepped: with releases, whether any action has been taken.
        future: the simulator's draws. No observation reads them.
        is_noisy: whether the run may differ from a schedule.
    """

    status: Array
    given: Array
    belief: Array
    slowness: Array
    cv: Array
    repair_time: Array
    on_assignment: Array
    failed: Array
    stepped: Array | None = None
    future: Draws | None = None
    is_noisy: bool = struct.field(pytree_node=False, default=True)

    @property
    def idle(self) -> Array:
        if self.queues:
            return self.queues.has_room & (self.status == UP)
        return (self.sharing.vacant if self.sharing else self.slots < 0) & (self.status == UP)

    @property
    def can_wait(self) -> Array:
        return self.done | ((self.running >= 0) | (self.status == UNDER_REPAIR)).any()

    @property
    def has_failed(self) -> Array:
        return self.failed

    @property
    def has_begun(self) -> Array | bool:
        return True if self.stepped is None else self.stepped

    @property
    def ends(self) -> Array:
        return jnp.where((self.device >= 0) & ~self.in_progress, self.finish, self.time)

    @property
    def turn(self) -> Array:
        """`[n]` when each task took its room on its device. Without queues, that is `given`."""
        return self.queues.turn if self.queues else self.given

    @property
    def slot_devices(self) -> Array:
        """`[s]` the device of each slot's task. An empty slot may have any."""
        if self.sharing:
            return self.device
        return jnp.arange(len(self.slots), dtype=jnp.int32) % len(self.free)

    def slot_of(self, task: Array, device: Array) -> Array:
        """The slot that a task has on a device, or would get there."""
        if self.sharing or not self.queues:
            return task if self.sharing else device
        preference = (self.slot_devices == device) * (2 * (self.slots == task) + (self.slots < 0))
        return preference.argmax().astype(jnp.int32)

    def on_devices(self, slots: Array) -> Array:
        """`[s, k]` some `[s]` slots, each in the column of its device."""
        return slots[:, None] & (self.slot_devices[:, None] == jnp.arange(len(self.free)))

    def expected_ends(self, params: Params) -> Array:
        """`[s]` when each slot's task should end."""
        queues, device = self.queues, jnp.maximum(self.slot_devices, 0)
        # This is the estimate for a device's next task to end, and allows for its being late.
        ends = take(queues.ends[:, 0] if queues else self.free, device)
        if self.sharing:
            ends = jnp.maximum(ends, self.start + take_along(params.times * self.slowness, device))
        if queues is None:
            return ends
        later = queues.raised(jnp.zeros_like(self.start), queues.tasks >= 0, queues.ends[:, 1:])
        return jnp.maximum(ends, take(later, jnp.maximum(self.slots, 0)))

    def possible(self, params: Params) -> Array:
        """`[k, n / 32]` the tasks that each device could take some time, as bits like `ready`."""
        able = params.runnable
        if self.sharing:
            able = bits.pack_bits(jnp.inf > take(self.sharing.shortage, params.order).T)
        return jnp.where((self.status != LOST)[:, None], able, 0)

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        if not self.sharing:
            return super().admits(params, tasks)
        if self.queues:
            spare, allowed = self.sharing.margins(params, may_queue=True)
            fits = allowed & ops.reduce(jnp.logical_and, self.sharing.used <= spare)
            return rows(fits, tasks) & self.idle
        return (rows(self.sharing.shortage, tasks) == 0) & (self.status == UP)

    def free_for(self, params: Params, tasks: Array) -> Array:
        if not self.sharing:
            return self.free
        shortage = take(self.sharing.shortage, tasks)
        later = self.free + jnp.minimum(shortage, 1) * (self.sharing.drained - self.free)
        at_once = (shortage == 0) & (self.status == UP)
        return jnp.where(at_once, self.time, jnp.where(shortage < jnp.inf, later, jnp.inf))

    def unassigned_parents(self, tasks: Array, running_parents: Array) -> Array:
        return take(self.pending, tasks) - running_parents

    def speed(self, params: Params) -> Array:
        return (self.status == UP) / self.slowness

    def view(self, params: Params) -> View:
        seen = self.status != LOST, self.slowness, self.cv, self.on_assignment
        opens = None
        if self.queues:
            opens = jnp.where(self.idle, self.time, self.queues.ends[:, 0])
        return View(self.time, self.free, self.idle, *seen, opens)


def initial(
    key: Array,
    params: Params,
    cv: ArrayLike,
    on_assignment: ArrayLike,
    repair_time: ArrayLike = 0,
    queue: int = 0,
) -> LiveState:
    """The state at time 0, before `release` and `settle`."""
    n, k = params.times.shape
    return LiveState(
        **initial_fields(key, params),
        slots=jnp.full(slot_count(params, queue), -1, jnp.int32),
        sharing=params.resources and Sharing.empty(params),
        queues=Queues.empty(n, k, queue) if queue else None,
        status=jnp.where(params.device_mask, UP, LOST).astype(jnp.int32),
        given=jnp.zeros(n, jnp.float32),
        belief=speeds.prior(k),
        slowness=jnp.ones(k, jnp.float32),
        cv=jnp.broadcast_to(jnp.float32(cv), k),
        repair_time=jnp.float32(repair_time),
        on_assignment=jnp.bool_(on_assignment),
        failed=jnp.bool_(False),
        stepped=jnp.bool_(False) if params.jobs else None,
    )


def slot_count(params: Params, queue: int) -> int:
    """The most tasks that can be in progress at once."""
    n, k = params.times.shape
    return n if params.resources else k * (1 + queue)


def choice_test(state: LiveState, params: Params) -> Callable[[LiveState], Array]:
    """A test of whether some ready task fits on some device, for this state and for later ones.

    It needs no `settle`, and holds until the next assignment.
    """
    if not state.sharing:
        return lambda later: later.startable(params).any()
    may_queue = state.queues is not None
    margins = state.sharing.margins(params, may_queue)

    def has_choice(later: LiveState) -> Array:
        assert later.sharing
        # A failure changes the safe order, and so where results have room.
        spare, allowed = later.sharing.margins(params, may_queue) if params.results else margins
        fits = allowed & (later.idle if may_queue else later.status == UP)
        fits &= ops.reduce(jnp.logical_and, later.sharing.used <= spare)
        return (ready_tasks(later, params)[:, None] & fits).any()

    return has_choice


def assign(
    state: LiveState, params: Params, task: Array, device: Array, active: Array
) -> LiveState:
    """A ready task goes to a device that admits it. It holds its room from now on, or queues."""
    arrival = take(state.arrival, task, device)
    start = jnp.where(state.on_assignment, state.time + arrival, jnp.maximum(state.time, arrival))
    sharing, queues = state.sharing and state.sharing.occupy(params, task, device, active), None
    if state.queues:
        waits = (sharing.excess(params, device) > 0).any() if sharing else ~_is_empty(state, device)
        queues = state.queues.assign(task, device, state.time, waits, active)
    state = state.replace(
        device=put(state.device, task, device, active),
        given=put(state.given, task, state.time, active),
        start=put(state.start, task, start, active),
        ready=state.ready & ~only(task, params, active),
        assigned=state.assigned + active,
        slots=jnp.where(_at(state.slots, state.slot_of(task, device), active), task, state.slots),
        sharing=sharing,
        queues=queues,
    )
    return _recounted(state, params) if params.results else state


def take_turns(state: LiveState, begun: Array, moments: Array) -> LiveState:
    """The tasks in the `[k, q]` places of the queues that have `begun` do so, at these moments."""
    assert state.queues
    start = state.queues.raised(state.start, begun, moments)
    return state.replace(start=start, queues=state.queues.begin(begun, moments))


def finish(state: LiveState, params: Params, slot: Array, active: Array) -> LiveState:
    """The task in a slot ends now, and its data leaves."""
    task = jnp.maximum(take(state.slots, slot), 0)
    device = jnp.maximum(take(state.device, task), 0) if state.sharing else slot % len(state.free)
    state = state.replace(
        finish=put(state.finish, task, state.time, active),
        slots=jnp.where(_at(state.slots, slot, active), -1, state.slots),
        sharing=state.sharing and state.sharing.vacate(task, device, active),
    )
    state = _recounted(state, params) if params.results else state
    leaves = jnp.where(state.on_assignment, 0, state.time)
    return send(state, params, task, device, leaves, active, make_ready(params))


def finish_all(state: LiveState, params: Params, ended: Array, moments: Array) -> LiveState:
    """`finish` for the `[s]` slots that have `ended`, each at its moment. It reads every edge.

    `ready` is left for `release` to bring up to date.
    """
    n, has_ended = len(state.device), state.by_task(ended.astype(jnp.int32)) > 0
    finishes = jnp.where(has_ended, state.by_task(moments), state.finish)
    state = _emptied(state, params, ended).replace(finish=finishes)
    is_over = (state.device >= 0) & ~state.in_progress
    sender = jnp.maximum(take(state.device, params.source), 0)
    leaves = jnp.where(state.on_assignment, 0, take(finishes, params.source))[:, None]
    arrives = leaves + take(params.latency, sender)
    arrives += params.data[:, None] * take(params.slowness, sender)
    receiver = jnp.where(params.edge_mask & take(is_over, params.source), params.target, n)
    arrival = jax.vmap(ops.max_at, (None, None, 1), 1)(jnp.zeros(n, jnp.float32), receiver, arrives)
    pending = ops.add_at(jnp.asarray(params.num_parents), receiver, -1)
    return state.replace(arrival=jnp.maximum(state.arrival, arrival), pending=pending)


def unblocked(state: LiveState, params: Params) -> Array:
    """`[n]` the unassigned tasks whose parents are all done. Only a release may hold them back."""
    return (state.pending == 0) & (state.device < 0) & params.task_mask


def release(state: LiveState, params: Params) -> LiveState:
    """The tasks that are ready are now those that are `unblocked` and released."""
    ready = unblocked(state, params) & (params.release <= state.time)
    return state.replace(ready=bits.pack_bits(take(ready, params.order)))


def fail(
    state: LiveState, params: Params, device: Array, for_good: Array, active: Array
) -> LiveState:
    """A device goes down now, and its tasks are ready again, the queued ones too."""
    aborted, n = aborted_by(state, device, active), len(state.device)
    place = take(params.position, jnp.maximum(state.slots, 0))
    again = jnp.where(aborted, bits.bit_of(place), 0)
    down = jnp.where(for_good, LOST, UNDER_REPAIR)
    state = state.replace(sharing=state.sharing and state.sharing.abort(params, aborted))
    if queues := state.queues:
        left = jnp.where(_at(queues.tasks, device, active)[:, None], -1, queues.tasks)
        state = state.replace(queues=queues.replace(tasks=left))
    return _emptied(state, params, aborted).replace(
        device=ops.add_at(state.device, jnp.where(aborted, state.slots, n), -1 - device),
        ready=ops.add_at(state.ready, bits.word_of(place), again),
        assigned=state.assigned - ops.reduce(jnp.add, aborted.astype(jnp.int32)),
        status=jnp.where(_at(state.status, device, active), down, state.status),
    )


def aborted_by(state: LiveState, device: Array, active: Array) -> Array:
    """`[s]` the slots whose tasks a device's failure ends."""
    return active & (state.slots >= 0) & (state.slot_devices == device)


def restore(state: LiveState, device: Array, active: Array) -> LiveState:
    """A device is up again."""
    return state.replace(status=jnp.where(_at(state.status, device, active), UP, state.status))


def settle(state: LiveState, params: Params, slots_before: Array) -> LiveState:
    """Bring the estimates up to the clock, after the events since `slots` was `slots_before`."""
    if state.is_noisy:
        state = _learn_speeds(state, params, slots_before)
    if sharing := state.sharing:
        there = state.on_devices(state.begun >= 0)
        ends = state.start[:, None] + params.times * state.slowness
        sharing = sharing.settle(params, ready_tasks(state, params), there, ends)
        state = state.replace(sharing=sharing)
    busy, task = state.running >= 0, jnp.maximum(state.running, 0)
    mean = jnp.where(busy, take_along(params.times.T, task), 0)
    start = jnp.where(busy, take(state.start, task), state.time)
    slowness, length = state.slowness, mean
    if state.is_noisy:
        ratio = jnp.maximum(state.time - start, 0) / jnp.where(mean > 0, mean, jnp.inf)
        slowness, stretch = speeds.estimate(state.belief, ratio, state.cv)
        length = mean * stretch
    free = start + length + jnp.where(state.status == UNDER_REPAIR, state.repair_time, 0)
    free = jnp.maximum(free, state.time)
    sharing = sharing and sharing.replace(drained=jnp.maximum(sharing.drained, free))
    state = state.replace(slowness=slowness, free=free, sharing=sharing)
    return _with_queued_work(state, params, state.queues) if state.queues else state


def _with_queued_work(state: LiveState, params: Params, queues: Queues) -> LiveState:
    """With estimates that count the queued tasks too."""
    tasks = jnp.maximum(queues.tasks, 0)
    times = jax.vmap(take, (1, 0))(params.times, tasks) * state.slowness[:, None]
    shares = jax.vmap(take, (1, 0))(params.shares, tasks) if state.sharing else 1
    queues = queues.settle(state.free, take(state.start, tasks), times, shares)
    last, state = ops.reduce(jnp.maximum, queues.ends), state.replace(queues=queues)
    if sharing := state.sharing:
        return state.replace(sharing=sharing.replace(drained=jnp.maximum(sharing.drained, last)))
    return state.replace(free=last)


def _learn_speeds(state: LiveState, params: Params, slots_before: Array) -> LiveState:
    """Each device on which tasks have finished is judged by the last of them."""
    last = jnp.maximum(slots_before, 0)
    ended = (slots_before >= 0) & (state.slots < 0)
    if state.sharing:  # an aborted task has no device, and so is in no column
        there = state.on_devices(ended).T
        ended, last = there.any(axis=1), jnp.where(there, state.finish, -1).argmax(axis=1)
    else:
        ended &= take(state.device, last) >= 0
        if state.queues:
            ends = jnp.where(ended, take(state.finish, last), -1).reshape(-1, len(state.free))
            ended, last = ends.max(axis=0) >= 0, pick(last.reshape(ends.shape), ends.argmax(axis=0))
    mean, end = take_along(params.times.T, last), take(state.finish, last)
    ratio = (end - take(state.start, last)) / mean
    learnt = jax.vmap(speeds.observe)(state.belief, ratio, state.cv)
    is_telling = ended & (mean > CLOCK_ROUNDING * end)
    return state.replace(belief=jnp.where(is_telling[:, None], learnt, state.belief))


def _emptied(state: LiveState, params: Params, slots: Array) -> LiveState:
    """With some `[s]` slots empty, and their room given back."""
    return _recounted(state.replace(slots=jnp.where(slots, -1, state.slots)), params)


def _recounted(state: LiveState, params: Params) -> LiveState:
    """With the devices' use counted afresh from the tasks in progress."""
    if not (sharing := state.sharing):
        return state
    use_at = sharing.use_at(params, state.device, (state.slots >= 0).astype(jnp.float32))
    return state.replace(sharing=sharing.replace(used=use_at(jnp.float32(0))))


def _is_empty(state: LiveState, device: Array) -> Array:
    return ~((state.slots >= 0) & (state.slot_devices == device)).any()


def _at(array: Array, index: Array, active: Array) -> Array:
    return active & (jnp.arange(len(array)) == index)
