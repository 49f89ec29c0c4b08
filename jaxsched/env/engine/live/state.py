"""What a scheduler knows of a running graph."""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from jaxsched.env import bits, ops
from jaxsched.env.engine.choices import Choices
from jaxsched.env.engine.queues import Queues
from jaxsched.env.engine.sharing import Sharing
from jaxsched.env.engine.state import DispatchState, View
from jaxsched.env.noise import speeds
from jaxsched.env.noise.draws import Draws
from jaxsched.env.ops import Agenda, take, take_along
from jaxsched.env.params import Params
from jaxsched.env.state import initial_fields, ready_tasks
from jaxsched.env.subsets import Members, over_members

UP, UNDER_REPAIR, LOST = 0, 1, 2
T = TypeVar("T")


class Index(struct.PyTreeNode):
    """What spares a step on a large graph from reading every task. The rest of a state implies it.

    Attributes:
        times: `[n]` each assigned task's mean time on its device. A CPU would start threads to read
            even a few entries of a table as large as `params.times`.
        choices: the tasks that each device admits.
        in_progress: with resources, `[n / 32]` the tasks in progress, as bits by their numbers.
        held_back: with releases, that of each task which waits for nothing else.
    """

    times: Array
    choices: Choices
    in_progress: Array | None = None
    held_back: Agenda | None = None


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
        index: `None` unless the simulator has `indexed` the state.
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
    index: Index | None = None
    is_noisy: bool = struct.field(pytree_node=False, default=True)

    @property
    def idle(self) -> Array:
        if self.queues:
            return self.queues.has_room & (self.status == UP)
        return (self.sharing.vacant if self.sharing else self.slots < 0) & (self.status == UP)

    @property
    def is_open(self) -> Array:
        """`[k]` the devices that take any task for which they have room. It needs no `settle`."""
        return self.status == UP if self.sharing and not self.queues else self.idle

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

    @property
    def occupied(self) -> Array:
        """The `slots` in their most compact form, which `over_slots` and `settle` read."""
        in_progress = self.index.in_progress if self.index else None
        return self.slots if in_progress is None else in_progress

    def over_slots(self, summary: Callable[[Members], T], occupied: Array | None = None) -> T:
        """`summary` of the slots that hold a task, or that did when the state had `occupied`."""
        occupied = self.occupied if occupied is None else occupied
        if self.index and self.sharing:
            return over_members(occupied, len(self.slots), summary)
        return summary(Members(occupied >= 0))

    def on_devices(self, slots: Members) -> Array:
        """`[w, k]` some slots, each in the column of its device."""
        devices = slots.read(self.slot_devices)
        return slots.real[:, None] & (devices[:, None] == jnp.arange(len(self.free)))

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
            able = bits.pack_bits(jnp.inf > self.sharing.shortage_of(params, params.order).T)
        return jnp.where((self.status != LOST)[:, None], able, 0)

    def admits(self, params: Params, tasks: Array | None = None) -> Array:
        if not self.sharing:
            return super().admits(params, tasks)
        if self.queues:
            spare, allowed = self.sharing.margins(params, tasks, may_queue=True)
            return allowed & ops.reduce(jnp.logical_and, self.sharing.used <= spare) & self.is_open
        return (self.sharing.shortage_of(params, tasks) == 0) & self.is_open

    def startable(self, params: Params) -> Array:
        if self.index is None:
            return super().startable(params)
        return jnp.where(self.is_open[:, None], self.ready & self.index.choices.fitting, 0)

    def count_startable(self, params: Params) -> Array:
        if self.index is None:
            return super().count_startable(params)
        return self.index.choices.counts * self.is_open

    def free_for(self, params: Params, tasks: Array) -> Array:
        if not self.sharing:
            return self.free
        shortage = self.sharing.shortage_of(params, tasks)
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
    if state.index:
        return lambda later: later.count_startable(params).any()
    if not state.sharing:
        return lambda later: later.startable(params).any()
    may_queue = state.queues is not None
    margins = state.sharing.margins(params, None, may_queue)

    def has_choice(later: LiveState) -> Array:
        assert later.sharing
        # A failure changes the safe order, and so where results have room.
        spare, allowed = (
            later.sharing.margins(params, None, may_queue) if params.results else margins
        )
        fits = allowed & later.is_open & ops.reduce(jnp.logical_and, later.sharing.used <= spare)
        return (ready_tasks(later, params)[:, None] & fits).any()

    return has_choice
