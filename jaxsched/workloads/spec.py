"""The settings of a random workload. Reading them needs no JAX."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

from jaxsched.problem import InputError
from jaxsched.problem.errors import LIMITS, require_within_limit, suggestion
from jaxsched.settings.checks import check_types

# The classic families, whose times are all of one order.
FAMILIES = (
    "layered",
    "erdos_renyi",
    "fork_join",
    "tree",
    "series_parallel",
    "stencil",
    "cholesky",
    "job_shop",
    "flexible_job_shop",
)
ALL_FAMILIES = (*FAMILIES, "transformer", "workflow", "neural_network")
IntRange = int | tuple[int, int]
Range = float | tuple[float, float]
# The least and the greatest value of each setting: here, those of every family.
ALLOWED = {
    "tasks": (1, LIMITS["tasks"]),
    "devices": (1, LIMITS["devices"]),
    "classes": (1, LIMITS["devices"]),
    "heterogeneity": (0, 1),
    "slowdown": (1, 1e6),
    "communication": (0, 1e6),
    "depth": (0.01, 1000),
    "degree": (0, 25),
}
# The transformer's own settings.
MODEL = {
    "sequence": (1, 10_000_000),
    "chunk": (1, 10_000_000),
    "layers": (1, 1000),
    "heads": (1, 1000),
    "hidden": (1, 1_000_000),
}
STREAM = {"jobs": (1, LIMITS["tasks"]), "load": (1e-6, 1e9)}
RESOURCES = {
    "resources": (0, LIMITS["resources"] - 1),
    "capacity": (1, 1_000_000),
    "needs": (0, 1),
    "keeps": (0, 1),
    "skew": (0, 100),
}
RESULTS = {"memory": (1, 1000)}  # or 0 for none
WHOLE_NUMBERS = ("tasks", "devices", "classes", "jobs", "resources", "capacity", *MODEL)


class Ranges:
    """Settings that may each be a number or a range."""

    def range_of(self, name: str) -> tuple[Any, ...]:
        """A setting's lowest and highest value, which are equal if it is one number."""
        value = getattr(self, name)
        return value if isinstance(value, tuple) else (value, value)

    def _require_within(self, limits: Mapping[str, tuple[float, float]]) -> None:
        for name, (least, most) in limits.items():
            ends = self.range_of(name)
            if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
                rule = f"a number or a range (low, high) within {least:,} to {most:,}"
                raise InputError(f"{name} is {getattr(self, name)}; it must be {rule}")


@dataclass(frozen=True)
class Stream(Ranges):
    """How many jobs a stream draws from given graphs, and its load: both as in `Workload`."""

    jobs: IntRange = 10
    load: Range = 1.0

    def __post_init__(self) -> None:
        check_types(self)
        self._require_within(STREAM)


@dataclass(frozen=True)
class Workload(Ranges):
    """A distribution of problems. Each number may be a range `(low, high)`, drawn per problem.

    A task's work is uniform on 1 to 19. Shops use `devices` as machines and have no communication.
    A Cholesky graph has the most tiles that fit in `tasks`. Its times, slowdown included, are drawn
    for each of its four kernels, and its first class is never slowed. So are those of a `workflow`,
    for each stage, and of a `neural_network`, for each kind of operator. Their work and data span
    two orders of magnitude.

    A transformer's size follows from `sequence`, not `tasks`, and its times, in microseconds, from
    FLOPs and bytes. A class has one factor for each kind of operation, and is slowed separately in
    arithmetic and in memory. Links carry 50 GB/s divided by `communication`.

    Attributes:
        family: the shape of the graph, or several to choose from evenly.
        tasks: the number of tasks.
        devices: the number of devices.
        classes: the number of device classes, at most one a device.
        heterogeneity: `h`. Each task has, for each class, a factor uniform on `1 - h` to `1 + h`.
        slowdown: each class is slower on all tasks, by a factor log-uniform on 1 to this.
        communication: the mean transfer time over the mean task time. A range is log-uniform,
            unless it starts at 0.
        depth: a layered graph has `depth * sqrt(tasks)` layers.
        degree: an Erdős-Rényi graph draws `degree * tasks` edges.
        weight: this workload's share when it is mixed with others.
        sequence: the tokens of a transformer's prompt.
        chunk: the tokens that go through it together.
        layers: its layers.
        heads: the groups of attention heads, and slices of the MLP, that run as separate tasks.
        hidden: its hidden size.
        jobs: how many graphs arrive, each of `tasks` tasks, on the same devices.
        load: the work that arrives, over what the devices can do meanwhile.
        resources: how many each device has, cores first. With 0 it runs one task at a time.
        capacity: a device's units of each.
        needs: a task needs from 1 unit to this share of the capacity.
        keeps: above 0, tasks keep memory, and a random assignment fills this share of a device's.
        skew: above 0, small needs are the most common: their share is uniform to the `1 + skew`.
        memory: from 1 up, each task makes a result, which is also the data of its edges. A device
            has this many times the room for results that a frugal order needs, when it is spread
            over all devices. With 0 there are no results.
    """

    family: str | tuple[str, ...] = "layered"
    tasks: IntRange = 50
    devices: IntRange = 4
    classes: IntRange = 4
    heterogeneity: Range = 0.75
    slowdown: Range = 1.0
    communication: Range = 1.0
    depth: Range = (0.7, 1.4)
    degree: Range = (1.0, 3.0)
    weight: float = 1.0
    sequence: IntRange = 2048
    chunk: IntRange = 512
    layers: IntRange = 2
    heads: IntRange = 2
    hidden: IntRange = 1024
    jobs: IntRange = 1
    load: Range = 1.0
    resources: IntRange = 0
    capacity: IntRange = 32
    needs: Range = 0.5
    keeps: Range = 0.0
    skew: Range = 0.0
    memory: Range = 0.0

    def __post_init__(self) -> None:
        check_types(self)
        if not self.families:
            raise InputError("family must name at least one family")
        for family in self.families:
            if family not in ALL_FAMILIES:
                raise InputError(f"unknown family {family!r}: {suggestion(family, ALL_FAMILIES)}")
        self._require_within(ALLOWED | MODEL | STREAM | RESOURCES)
        if any(self.range_of("memory")):
            self._require_within(RESULTS)
        switches = {"load": "jobs"} | dict.fromkeys(("capacity", "needs", "skew"), "resources")
        for name, switch in switches.items():
            is_off = self.range_of(switch)[1] == getattr(Workload, switch)
            if is_off and getattr(self, name) != getattr(Workload, name):
                raise InputError(
                    f"{name} has no effect unless {switch} is above {getattr(Workload, switch)}"
                )
        require_within_limit("tasks", self.range_of("jobs")[1] * self.range_of("tasks")[1])
        if not 0 < self.weight < inf:
            raise InputError(f"weight is {self.weight}; it must be above 0")
        if "transformer" in self.families:
            for what, size in zip(("tasks", "edges"), self.largest_transformer, strict=True):
                if size > LIMITS[what]:
                    raise InputError(
                        f"this transformer has up to {size:,} {what}, and the limit is "
                        f"{LIMITS[what]:,}: raise chunk, or lower sequence, layers or heads"
                    )

    @property
    def families(self) -> tuple[str, ...]:
        """The names of its families, as a tuple even if there is one."""
        return (self.family,) if isinstance(self.family, str) else self.family

    @property
    def largest_transformer(self) -> tuple[int, int]:
        """The most tasks and the most edges that the transformer's settings can give."""
        layers, heads = self.range_of("layers")[1], self.range_of("heads")[1]
        chunks = -(-self.range_of("sequence")[1] // self.range_of("chunk")[0])
        layer_edges = chunks * (4 * heads + 2) + heads * chunks * (chunks + 1) // 2
        return chunks * (layers * (3 * heads + 2) + 1), layers * layer_edges
