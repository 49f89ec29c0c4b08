"""A tiled factorisation on Dask's threaded scheduler: the same tiles, and the same kernels."""

import time
from functools import partial
from typing import Any

import dask.threaded
import numpy as np
from numpy.typing import NDArray

from jaxsched.runtime import Program
from jaxsched.runtime.executor.worker import one_thread_a_kernel
from jaxsched.runtime.graph.boxes import Box
from jaxsched.runtime.graph.tasks import Task


class DaskRival:
    """Runs a program whose every task updates one tile of one matrix.

    Dask gets the best case: a tile is copied from the input once, into memory that is reused from
    run to run, and then changed in place. All threads share it, so there are no other copies.
    """

    def __init__(self, program: Program) -> None:
        (matrix,) = program.buffers
        self._input = matrix.initial
        self._tiles: dict[Box, NDArray] = {}
        self._graph: dict[str, Any] = {}
        latest: dict[Box, str] = {}
        for task in program.tasks:
            (tile,) = task.updates
            self._tiles.setdefault(tile.box, np.ones(tile.shape))
            parents = [latest[region.box] for region in task.regions if region.box in latest]
            self._graph[task.name] = (partial(self._call, task, tile.box not in latest), *parents)
            latest[tile.box] = task.name
        self._last = list(latest.values())

    def run(self, workers: int) -> float:
        """The seconds until every tile is final."""
        with one_thread_a_kernel():
            began = time.perf_counter()
            dask.threaded.get(self._graph, self._last, num_workers=workers)
            return time.perf_counter() - began

    def result(self) -> NDArray:
        matrix = self._input.copy()
        for box, tile in self._tiles.items():
            matrix[_slices(box)] = tile
        return matrix

    def _call(self, task: Task, first: bool, *parents: None) -> None:
        if first:
            box = task.updates[0].box
            self._tiles[box][...] = self._input[_slices(box)]
        task.kernel(*(self._tiles[region.box] for region in task.regions))


def _slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in box)
