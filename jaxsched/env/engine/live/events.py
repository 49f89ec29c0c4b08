"""How each event changes what a scheduler knows.

No event changes anything unless it is `active`, so that a batch can go through them together.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env import bits, ops
from jaxsched.env.engine.choices import Choices, instant_tasks
from jaxsched.env.engine.live.state import LOST, UNDER_REPAIR, UP, Index, LiveState
from jaxsched.env.ops import Agenda, put, take
from jaxsched.env.ops.times import least
from jaxsched.env.params import Params
from jaxsched.env.state import Release, make_ready, only, send
from jaxsched.env.subsets import Members, over_members


def indexed(state: LiveState, params: Params) -> LiveState:
    """A first state with an `Index`, if that makes its steps quicker. `release` then fills it in.

    Results get none, since their lookahead reads the whole graph anyway.
    """
    if params.is_small or params.is_plain or params.results:
        return state
    sharing = state.sharing and state.sharing.replace(shortage=None)
    choices = Choices.of(params, sharing, has_queues=bool(state.queues))
    return state.replace(sharing=sharing, index=Index(jnp.zeros_like(state.start), choices))


def retimed(state: LiveState, params: Params) -> LiveState:
    """With an index that fits new `params.times`: a task of no time takes no room."""
    if not ((index := state.index) and index.choices.needs):
        return state
    choices = index.choices.replace(instant=instant_tasks(params))
    return retested(_reindexed(state.replace(index=index.replace(choices=choices)), params), params)


def retested(state: LiveState, params: Params) -> LiveState:
    """With the ready tasks that `Keeps` leaves out tested anew, as any event calls for."""
    if not ((index := state.index) and (keeps := index.choices.keeps)):
        return state

    def admitted(tasks: Members) -> Array:
        return tasks.those(state.admits(params, tasks.read(params.order)), len(state.ready))

    def retest(old: Choices) -> Choices:
        assert old.keeps
        tested = over_members(state.ready & old.keeps.left_out, len(state.device), admitted)
        fitting = (old.fitting & ~old.keeps.left_out) | tested
        return old.replace(fitting=fitting, counts=bits.count(fitting & state.ready))

    choices = ops.rarely(keeps.leaves_out, retest, index.choices)
    return state.replace(index=index.replace(choices=choices))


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
        assigned=state.assigned + active,
        slots=put(state.slots, state.slot_of(task, device), task, active),
        sharing=sharing,
        queues=queues,
    )
    if index := state.index:
        times = put(index.times, task, take(params.times, task, device), active)
        choices = index.choices.unreserve(params, state.ready, sharing, task, device, active)
        state = state.replace(index=index.replace(times=times, choices=choices))
    state = _after_move(state, params, task, device, active)
    state = state.replace(ready=state.ready & ~only(task, params, active))
    return _counted(state, take(params.position, task)[None], -jnp.int32(active))


def take_turns(state: LiveState, begun: Array, moments: Array) -> LiveState:
    """The tasks in the `[k, q]` places of the queues that have `begun` do so, at these moments."""
    assert state.queues
    start = state.queues.raised(state.start, begun, moments)
    return state.replace(start=start, queues=state.queues.begin(begun, moments))


def finish(state: LiveState, params: Params, slot: Array, active: Array) -> LiveState:
    """The task in a slot ends now, and its data leaves."""
    task = slot if state.sharing else jnp.maximum(take(state.slots, slot), 0)
    device = jnp.maximum(take(state.device, task), 0) if state.sharing else slot % len(state.free)
    state = state.replace(
        finish=put(state.finish, task, state.time, active),
        slots=put(state.slots, slot, -1, active),
        sharing=state.sharing and state.sharing.vacate(task, device, active),
    )
    state = _after_move(state, params, task, device, active)

    ready_at_once: Release[LiveState] = make_ready(params)

    def unblock(state: LiveState, children: ops.Children, freed: Array) -> LiveState:
        if (index := state.index) and index.held_back:
            assert children.tasks is not None  # the dense form has `finish_all`
            release = children.read(params.release)
            waits = freed & (release > state.time)
            held_back = index.held_back.add(children.tasks, jnp.where(waits, release, jnp.inf))
            state, freed = state.replace(index=index.replace(held_back=held_back)), freed & ~waits
        return _counted(
            ready_at_once(state, children, freed), children.read(params.position), freed
        )

    leaves = jnp.where(state.on_assignment, 0, state.time)
    return send(state, params, task, device, leaves, active, unblock)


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


def release(state: LiveState, params: Params) -> LiveState:
    """The tasks that are ready are now those that are released and wait for no parent."""
    ready = _unblocked(state, params) & (params.release <= state.time)
    return _reindexed(state.replace(ready=bits.pack_bits(take(ready, params.order))), params)


def release_next(state: LiveState, params: Params) -> LiveState:
    """`release`, of at least one task if any is due. Call it until `next_release` lies ahead."""
    if not ((index := state.index) and index.held_back):
        return release(state, params)
    task, is_due = index.held_back.first, index.held_back.soonest <= state.time
    state = state.replace(
        ready=state.ready | only(task, params, is_due),
        index=index.replace(held_back=index.held_back.set(task, jnp.inf, is_due)),
    )
    return _counted(state, take(params.position, task)[None], is_due)


def next_release(state: LiveState, params: Params) -> Array:
    """When a task that waits for no parent is next released; `inf` if none is held back."""
    if state.index and state.index.held_back:
        return state.index.held_back.soonest
    return least(_held_back(state, params))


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
    state = _emptied(state, params, aborted).replace(
        device=ops.add_at(state.device, jnp.where(aborted, state.slots, n), -1 - device),
        ready=ops.add_at(state.ready, bits.word_of(place), again),
        assigned=state.assigned - ops.reduce(jnp.add, aborted.astype(jnp.int32)),
        status=jnp.where(_at(state.status, device, active), down, state.status),
    )
    return _reindexed(state, params)


def aborted_by(state: LiveState, device: Array, active: Array) -> Array:
    """`[s]` the slots whose tasks a device's failure ends."""
    return active & (state.slots >= 0) & (state.slot_devices == device)


def restore(state: LiveState, device: Array, active: Array) -> LiveState:
    """A device is up again."""
    return state.replace(status=jnp.where(_at(state.status, device, active), UP, state.status))


def _unblocked(state: LiveState, params: Params) -> Array:
    """`[n]` the unassigned tasks whose parents are all done. Only a release may hold them back."""
    return (state.pending == 0) & (state.device < 0) & params.task_mask


def _held_back(state: LiveState, params: Params) -> Array:
    """`[n]` the release of each task that waits for nothing else, and `inf` for the others."""
    waits = _unblocked(state, params) & (params.release > state.time)
    return jnp.where(waits, params.release, jnp.inf)


def _after_move(
    state: LiveState, params: Params, task: Array, device: Array, active: Array
) -> LiveState:
    """With all that follows from a task's having come to a shared device, or left it."""
    if params.results:
        return _recounted(state, params)
    if not (state.sharing and (index := state.index)):
        return state
    in_progress = state.occupied ^ bits.only(task, len(state.ready), active)
    choices = index.choices.refit(params, state.ready, state.sharing, device)
    return state.replace(index=index.replace(in_progress=in_progress, choices=choices))


def _counted(state: LiveState, places: Array, changes: Array) -> LiveState:
    """With the index told of a change in `ready`, as in `Choices.count`."""
    if not (index := state.index):
        return state
    return state.replace(index=index.replace(choices=index.choices.count(places, changes)))


def _reindexed(state: LiveState, params: Params) -> LiveState:
    """With the index made afresh, after an event that may have changed many tasks."""
    if state.index is None:
        return state
    index = state.index.replace(
        in_progress=bits.pack_bits(state.slots >= 0) if state.sharing else None,
        held_back=Agenda.of(_held_back(state, params)) if params.jobs else None,
        choices=state.index.choices.recount(params, state.ready, state.sharing),
    )
    return state.replace(index=index)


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
