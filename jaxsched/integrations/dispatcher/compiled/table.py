"""The padded sizes of a compiled rule, and the one block of memory in which it gets its tasks."""

from typing import NamedTuple

import numpy as np

from jaxsched.integrations.dispatcher.run import RECENT


class Bucket(NamedTuple):
    """What a run needs, or a program holds.

    Attributes:
        keeps: the most items that one task keeps.
        arrivals: whether the rule is told of jobs.
        results: whether results take room.
        queue: the places in each device's queue.
    """

    tasks: int
    devices: int
    edges: int
    resources: int
    keeps: int
    arrivals: bool
    results: bool
    queue: int

    def holds(self, other: "Bucket") -> bool:
        return all(own >= wanted for own, wanted in zip(self, other, strict=True))


def table_type(bucket: Bucket) -> np.dtype:
    """A record of float32 and int32 arrays, which is sent as it lies in memory.

    Most fields have the name and meaning of one in `Params`, `Resources`, `Reservations` or
    `LiveState`. The others are:

        job, job_arrival: `Jobs.index` and `Jobs.arrival`.
        is_written: the rows whose progress replaces what the program knows.
        in_progress: the first `num_in_progress` are the rows that a new window must assign.
        is_up, ratios: as in `Devices` and `Run`.
    """
    (n, k, e, r, keeps), items = bucket[:5], bucket.tasks * bucket.keeps + 1
    floats = [
        ((), "lower_bound scale time"),
        ((n,), "rank job_arrival given start finish"),
        ((n, k), "times arrival"),
        ((e,), "data"),
        ((k,), "cores cv"),
        ((k, k), "latency slowness"),
        ((k, RECENT), "ratios"),
    ]
    whole = [
        ((), "num_tasks num_devices num_edges num_in_progress"),
        ((n,), "first_edge num_children num_parents order position job reserved"),
        ((n,), "device pending is_written in_progress"),
        ((e,), "source target"),
        ((k,), "device_class is_up"),
        ((n, r), "needs"),
        ((k, r), "least capacity room peak"),
        ((n, keeps), "keeps"),
        ((items, r), "sizes"),
        ((items, k), "users"),
    ]
    return np.dtype(
        [
            (name, kind, shape)
            for kind, fields in ((np.float32, floats), (np.int32, whole))
            for shape, names in fields
            for name in names.split()
        ]
    )
