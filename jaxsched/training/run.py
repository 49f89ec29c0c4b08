"""A training run on its hosts: strides of compiled updates, with the keeper's work between."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from typing import Any

import jax
import numpy as np
from flax.serialization import from_state_dict, to_state_dict

from jaxsched.agent.policy import Policy, load_policy
from jaxsched.problem import InputError, Problem
from jaxsched.training import hosts, memory
from jaxsched.training.config import Config
from jaxsched.training.folder import RunFolder, load_graphs
from jaxsched.training.hosts import DivergedError as DivergedError
from jaxsched.training.keeper import Keeper, SavingError
from jaxsched.training.lock import locked
from jaxsched.training.log import Row
from jaxsched.training.pacing import Stride
from jaxsched.training.program import Program
from jaxsched.training.trainer import TrainState

OnChunk = Callable[[list[Row]], bool | None]


@dataclass(frozen=True)
class Result:
    """The policy that did best on validation, the rows of `metrics.jsonl`, and the updates done."""

    policy: Policy
    metrics: list[Row]
    updates: int


@hosts.same_programs()
def run_training(
    config: Config,
    out: str | PathLike[str],
    *,
    problems: Sequence[Problem] = (),
    resume: bool = False,
    overwrite: bool = False,
    on_chunk: OnChunk | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Result:
    """Train into a run folder, as `jaxsched train` does.

    `problems` stand in for `config.graphs`. `on_chunk` gets all rows so far, at the start and
    after each new one, and `should_stop` is asked every few seconds. If either returns true,
    the run saves and stops. With `overwrite`, the old run stays until the new one has done an
    update; a stop before then gives a result with no rows.

    After `jax.distributed.initialize`, every host calls this with the same config and problems.
    Only the first touches the folder and calls `on_chunk`; any may ask to stop.
    """
    began, folder = time.monotonic(), RunFolder(out)
    problems = problems or load_graphs(config)
    hosts.from_first(lambda: folder.require_usable(config, problems, resume, overwrite))
    memory.require_room(config, problems)
    with memory.explaining(config), ExitStack() as stack:
        program = Program(config, problems)
        keeper: Any = None
        require_lock: Any = None

        def lock_folder() -> dict[str, Any] | None:
            """The first state, if the run is new."""
            nonlocal require_lock
            is_new = not resume or folder.saved_update() is None
            state = program.start() if is_new else None
            if state and config.init:
                state = starting_from(config.init, state, program)
            require_lock = stack.enter_context(locked(folder.path))
            folder.require_usable(config, problems, resume, overwrite)
            return to_state_dict(state)

        state = program.state_shapes
        if first := hosts.from_first(lock_folder):  # a new run must work before it writes
            state = from_state_dict(state, first)
            _prepare(program, state, lambda: program.validate(state.weights["actor"]))
        if overwrite:
            if config.updates:
                program.updates(state, 1)
            if hosts.on_any(should_stop()):
                return Result(program.policy(state.weights["actor"]), [], 0)

        def open_folder() -> dict[str, Any]:
            nonlocal keeper
            require_lock()
            if overwrite:
                folder.clear()
            keeper = Keeper(folder, program, problems, state, require_lock, began)
            return to_state_dict(keeper.progress.state)

        state = from_state_dict(state, hosts.from_first(open_folder))
        try:
            if first:
                hosts.from_first(lambda: keeper.start())
            else:
                _prepare(program, state, lambda: keeper.start())
            _train(program, state, keeper, on_chunk, should_stop)
        except BaseException as error:
            if keeper and not isinstance(error, SavingError):
                keeper.rescue()
            raise

        def finish() -> list[Any]:
            keeper.finish()
            return [keeper.progress.best, keeper.rows, keeper.progress.update]

        best, rows, updates = hosts.from_first(finish)
        return Result(program.policy(best), rows, updates)


def _prepare(program: Program, state: TrainState, validate: Callable[[], Any]) -> None:
    """The updates compile during the first validation, on the cores that tracing leaves idle."""
    with ThreadPoolExecutor(1) as pool:
        compiling = None
        if state.update < program.config.updates:
            compiling = pool.submit(program.chunk.lower(*program.arguments(state, 0)).compile)
        hosts.from_first(validate)
        if compiling:
            memory.require_room_for(compiling.result(), program)


def _train(
    program: Program,
    state: TrainState,
    keeper: Keeper,
    on_chunk: OnChunk | None,
    should_stop: Callable[[], bool],
) -> None:
    stride, shown = Stride(), 0
    outcome: tuple[TrainState, dict[str, np.ndarray], float] | None = None

    def next_stride() -> int:
        nonlocal shown
        if outcome:
            keeper.take(*outcome)
        is_new, shown = len(keeper.rows) > shown, len(keeper.rows)
        if is_new and on_chunk and on_chunk(keeper.rows):
            return 0
        return min(stride.updates, keeper.updates_to_row)

    while (updates := hosts.from_first(next_stride)) and not hosts.on_any(should_stop()):
        began = time.monotonic()
        state, metrics = program.updates(state, updates)
        outcome = state, metrics, time.monotonic() - began
        stride.took(updates, outcome[2])


def starting_from(path: str, state: TrainState, program: Program) -> TrainState:
    given, fresh = load_policy(path), program.policy(state.weights["actor"])

    def shape(policy: Policy) -> Any:
        return policy.architecture.mode, jax.tree.map(np.shape, policy.weights)

    if shape(given) != shape(fresh):
        raise InputError(
            f"{path}: this policy does not fit the run. It is {given.architecture} for sizes "
            f"{given.sizes or 'any'}; the run has {fresh.architecture} for {fresh.sizes or 'any'}"
        )
    return state.replace(weights=state.weights | {"actor": given.weights})
