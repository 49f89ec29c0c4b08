"""Jittable `key -> params`: from random workloads, or from a pool of given problems."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from jaxsched.env.assemble import assemble
from jaxsched.env.core import Env
from jaxsched.env.embedding import standard_promotion
from jaxsched.env.ops import take
from jaxsched.env.packing import Sizes, pack_on_host
from jaxsched.env.params import Params, stack
from jaxsched.problem import InputError, Problem
from jaxsched.workloads import transformer
from jaxsched.workloads.amounts import draw_resources
from jaxsched.workloads.applications import APPLICATIONS, Application
from jaxsched.workloads.results import with_results
from jaxsched.workloads.shapes import SHAPES, Draw, between, cholesky_table
from jaxsched.workloads.spec import ALLOWED, RESOURCES, RESULTS, STREAM, WHOLE_NUMBERS, Workload
from jaxsched.workloads.streams import end_to_end, released

OF_EACH_JOB = "tasks", "depth", "degree"  # the other settings are drawn once for a stream
Arrays = tuple[Array, Array, Array, Array, Array, Array]  # the arguments of `assemble`


@jax.tree_util.register_static
@dataclass(frozen=True, init=False)
class Generator:
    """Draws a problem from one of some workloads, chosen by their weights.

    `Generator(function)` draws with your own jittable `key -> params` instead.
    """

    workloads: tuple[Workload, ...]
    function: Callable[[Array], Params] | None

    def __init__(self, *workloads: Any) -> None:
        is_own = len(workloads) == 1 and callable(workloads[0])
        if not is_own and not (workloads and all(isinstance(w, Workload) for w in workloads)):
            raise InputError("a Generator needs at least one Workload, or one function of a key")
        object.__setattr__(self, "workloads", () if is_own else workloads)
        object.__setattr__(self, "function", workloads[0] if is_own else None)

    def env(self, **options: Any) -> Env:
        """The environment that holds what this draws. `options` go to `Env`."""
        if self.function:
            sizes = Sizes.held_by(jax.eval_shape(self, jax.random.key(0)))
        else:
            n, k, room = self._graph_sizes
            jobs, keeps = self._most("jobs"), self._most("keeps") > 0
            resources = max(self._most("resources"), self._has_memory) + self._has_memory
            sizes = Sizes(jobs * n, k, jobs * n * room, int(resources), int(keeps), jobs > 1)
            if self._most("memory"):
                sizes = sizes._replace(results=sizes.tasks, reads=sizes.edges)
        if (env := Env.holding(sizes, **options)).arrivals and not sizes.arrivals:
            raise InputError("arrivals and the mean completion need a generator that draws jobs")
        return env

    @jax.jit
    @standard_promotion
    def __call__(self, key: Array) -> Params:
        if self.function:
            if not isinstance(params := self.function(key), Params):
                made = type(params).__name__
                raise InputError(f"a generator must return what make_params does, not a {made}")
            return params
        env = self.env()
        if env.arrivals:
            choice, graph, output, job = self._stream(key)
        else:
            choice, graph, output = self._graph(key)
        if not (env.arrivals or env.max_resources):
            return assemble(*graph)
        drawn, resources = self._sharing(key, choice), None
        if env.max_resources:
            columns = env.max_resources - self._has_memory, self._has_memory
            resources = draw_resources(jax.random.fold_in(key, 12), graph[0], drawn, *columns)
            if not env.max_keeps:
                nothing = {"sizes": resources.sizes[-1:], "keeps": resources.keeps[:, :0]}
                resources = resources.replace(**nothing)
        params = assemble(*graph, resources=resources)
        if env.max_results:
            uniforms = jax.random.uniform(jax.random.fold_in(key, 15), (1,))
            params = with_results(params, output, *self._drawn(choice, RESULTS, uniforms).values())
        if not env.arrivals:
            return params
        # A workload without jobs, mixed with streams, starts at once.
        load = jnp.where(drawn["jobs"] > 1, drawn["load"], jnp.inf)
        return released(jax.random.fold_in(key, 13), params, job, load)

    def _stream(self, key: Array) -> tuple[Array, Arrays, Array, Array]:
        """Like `_graph`, for several end to end; and each task's job."""
        most, n = self._most("jobs"), self._graph_sizes[0]
        keys = jax.random.split(jax.random.fold_in(key, 10), most)
        choice, graphs, output = jax.vmap(self._graph, (0, None))(keys, key)
        times, source, target, data, real, classes = graphs
        wanted = jnp.arange(most) < self._sharing(key, choice[0])["jobs"]
        counts = wanted * (times < jnp.inf).any(axis=2).sum(axis=1, dtype=jnp.int32)
        task, job, exists = end_to_end(jnp.arange(most) * n, counts, most * n)
        times = jnp.where(exists[:, None], take(times.reshape(most * n, -1), task), jnp.inf)
        first, real = (jnp.cumsum(counts) - counts)[:, None], real & wanted[:, None]
        source, target = (jnp.ravel(real * (first + ends)) for ends in (source, target))
        graph = times, source, target, data.ravel(), real.ravel(), classes[0]
        return choice[0], graph, take(output.ravel(), task), job

    def _sharing(self, key: Array, choice: Array) -> dict[str, Array]:
        names = [*STREAM, *RESOURCES]
        return self._drawn(
            choice, names, jax.random.uniform(jax.random.fold_in(key, 11), (len(names),))
        )

    def _graph(self, key: Array, platform_key: Array | None = None) -> tuple[Array, Arrays, Array]:
        """An index in `_choices`, a graph, and `[n]` the relative size of each task's result."""
        n, k, room = self._graph_sizes
        shapes: dict[str, tuple[int, ...]] = {
            "settings": (len(ALLOWED) + 1,),
            "edges": (n, max(room, 3), 2),
            "spare": (2,),
            "data": (n * room,),
            "pairs": (n, k, 3),
            "tasks": (n, 2),
            "classes": (k + 1,),
        }
        uniforms = _uniforms(key, shapes)
        uniforms["deal"] = uniforms["pairs"][0, :, 1]
        if platform_key is not None:
            shapes = {"common": shapes["settings"], "classes": (k + 1,), "deal": (k,)}
            uniforms |= _uniforms(platform_key, shapes)
            is_own = np.array([name in OF_EACH_JOB for name in [*ALLOWED, "choice"]])
            uniforms["settings"] = jnp.where(is_own, uniforms["settings"], uniforms["common"])
        choice, family, drawn = self._settings(uniforms["settings"])
        device = jnp.arange(k, dtype=jnp.int32)
        # Tasks of one kind share their times. In most families, each task is its own kind.
        kind, slowness, has_kinds = jnp.arange(n), uniforms["classes"][:k], jnp.bool_(False)
        if "cholesky" in self._families:
            tiled, (_, kernels, whole) = self._is(family, "cholesky"), cholesky_table(n)
            drawn["tasks"] = jnp.where(
                tiled, take(jnp.asarray(whole), drawn["tasks"] - 1), drawn["tasks"]
            )
            kind, has_kinds = jnp.where(tiled, kernels, kind), tiled
        applications = {
            name: APPLICATIONS[name](jax.random.fold_in(key, 14), drawn["tasks"], n)
            for name in self._families
            if name in APPLICATIONS
        }
        for name, shape in applications.items():
            kind = jnp.where(self._is(family, name), shape.kind, kind)
            has_kinds |= self._is(family, name)
        slowness = jnp.where(
            has_kinds, take(uniforms["pairs"][..., 2], kind) * (device > 0), slowness
        )
        if "transformer" in self._families:
            is_model = self._is(family, "transformer")
            ranges = jnp.array([transformer.model_ranges(w) for w, _ in self._choices], jnp.int32)
            model = transformer.draw_model(key, take(ranges, choice))
            own_deal, slow_uniforms, stage_uniforms = transformer.draw_hardware(
                key if platform_key is None else platform_key, k
            )
            drawn["tasks"] = jnp.where(is_model, model.tasks, drawn["tasks"])
            uniforms["deal"] = jnp.where(is_model, own_deal, uniforms["deal"])
        settings = drawn["tasks"], drawn["devices"], drawn["depth"], drawn["degree"]
        draw = Draw(*settings, uniforms["edges"], uniforms["spare"])
        source, target, real = self._edges(family, draw, room, applications)

        classes = jnp.minimum(drawn["classes"], draw.devices)
        # Every class has a device, and the others are dealt to the classes at random.
        dealt = jnp.where(device < classes, device, between(0, classes - 1, uniforms["deal"]))
        device_class = jnp.sort(jnp.where(device < draw.devices, dealt, k))
        factors = 1 + drawn["heterogeneity"] * (2 * take(uniforms["pairs"][..., 0], kind) - 1)
        work = 1 + 18 * take(uniforms["tasks"][:, :1], kind)
        sizes = 2 * uniforms["data"]
        # Each step of a Cholesky factorisation makes the next version of one tile.
        output = jnp.where(self._is(family, "cholesky"), 1, 0.1 + 0.9 * sizes[:n])
        if self._most("memory"):
            has_results = jnp.array([any(w.range_of("memory")) for w, _ in self._choices])
            sizes = jnp.where(take(has_results, choice), take(output, source), sizes)
        for name, shape in applications.items():
            sent = take(shape.output, source)
            sent /= jnp.where(real, sent, 0).sum() / jnp.maximum(real.sum(), 1) + 1e-9
            work = jnp.where(self._is(family, name), shape.work[:, None], work)
            sizes = jnp.where(self._is(family, name), sent, sizes)
            output = jnp.where(self._is(family, name), shape.output, output)
        times = take((work * factors * drawn["slowdown"] ** slowness).T, device_class).T
        runs = (draw.task < draw.tasks)[:, None] & (device < draw.devices)
        mean_time = jnp.where(runs, times, 0).sum() / runs.sum()
        data = sizes * drawn["communication"] * mean_time

        if "transformer" in self._families:
            positions = transformer.positions(model, n)
            suits = 1 + drawn["heterogeneity"] * (2 * stage_uniforms - 1)
            own = transformer.class_times(
                model, positions, drawn["slowdown"] ** slow_uniforms, suits
            )
            times = jnp.where(is_model, take(own.T, device_class).T, times)
            output = jnp.where(is_model, transformer.output_bytes(model, positions), output)
            producer, consumer, delay, exists = transformer.edges(model, positions, n * room)
            source, target, data, real = jax.tree.map(
                lambda a, b: jnp.where(is_model, a, b),
                (producer, consumer, delay * drawn["communication"], exists),
                (source, target, data, real),
            )

        flexible = self._is(family, "flexible_job_shop")
        shop = flexible | self._is(family, "job_shop")
        if any(name.endswith("job_shop") for name in self._families):
            others = flexible & (uniforms["pairs"][..., 1] < 0.1 + 0.4 * uniforms["classes"][k])
            runs &= ~shop | others | (_machines(draw, uniforms["tasks"][:, 1])[:, None] == device)
            times = jnp.where(shop, work * jnp.where(flexible, factors, 1), times)
            data, device_class = jnp.where(shop, 0, data), jnp.where(shop, device, device_class)
        device_class = jnp.where(device < draw.devices, device_class, -1)
        times = jnp.where(runs, times, jnp.inf)
        return choice, (times, source, target, data, real, device_class), output

    def _most(self, name: str) -> Any:
        return max(workload.range_of(name)[1] for workload in self.workloads)

    @property
    def _has_memory(self) -> bool:
        return bool(self._most("keeps") or self._most("memory"))

    @property
    def _graph_sizes(self) -> tuple[int, int, int]:
        """Of one job: the most tasks, devices, and edges a task."""
        tasks = max(_most_tasks(w, name) for w, name in self._choices)
        room = max(_edges_per_task(w, name, tasks) for w, name in self._choices)
        return tasks, self._most("devices"), room

    @property
    def _choices(self) -> list[tuple[Workload, str]]:
        return [(w, name) for w in self.workloads for name in w.families]

    @property
    def _families(self) -> list[str]:
        return list(dict.fromkeys(name for _, name in self._choices))

    def _is(self, family: Array, name: str) -> Array:
        return family == (self._families.index(name) if name in self._families else -1)

    def _settings(self, uniforms: Array) -> tuple[Array, Array, dict[str, Array]]:
        """An index in `_choices`, its family's in `_families`, and a value for each range."""
        choices = self._choices
        shares = np.cumsum([w.weight / len(w.families) for w, _ in choices])
        choice = (uniforms[-1] >= (shares[:-1] / shares[-1]).astype(np.float32)).sum()
        family = take(jnp.array([self._families.index(name) for _, name in choices]), choice)
        return choice, family, self._drawn(choice, list(ALLOWED), uniforms[:-1])

    def _drawn(self, choice: Array, names: Iterable[str], uniforms: Array) -> dict[str, Array]:
        drawn, choices = {}, self._choices
        for name, uniform in zip(names, uniforms, strict=True):
            dtype = jnp.int32 if name in WHOLE_NUMBERS else jnp.float32
            low, high = take(jnp.array([w.range_of(name) for w, _ in choices], dtype), choice)
            drawn[name] = (
                between(low, high, uniform)
                if name in WHOLE_NUMBERS
                else low + (high - low) * uniform
            )
            if name == "communication":
                growth = (high / jnp.where(low > 0, low, 1)) ** uniform
                drawn[name] = jnp.where(low > 0, low * growth, drawn[name])
        return drawn

    def _edges(
        self, family: Array, draw: Draw, room: int, applications: dict[str, Application]
    ) -> tuple[Array, Array, Array]:
        tables = []
        for name in self._families:
            # A transformer's edges do not come a few to a task, and are laid over these later.
            edges = SHAPES[name](draw) if name in SHAPES else [0 * draw.task[:, None]] * 3
            edges = applications[name][:3] if name in applications else edges
            table = jnp.stack(jnp.broadcast_arrays(*edges)).astype(jnp.int32)
            tables.append(jnp.pad(table, [(0, 0), (0, 0), (0, room - table.shape[2])]))
        source, target, wanted = take(jnp.stack(tables), family).reshape(3, -1)
        real = (wanted > 0) & (source >= 0) & (source < target) & (target < draw.tasks)
        return jnp.where(real, source, 0), jnp.where(real, target, 0), real


def _most_tasks(workload: Workload, family: str) -> int:
    if family == "transformer":
        return workload.largest_transformer[0]
    return int(workload.range_of("tasks")[1])


def _edges_per_task(workload: Workload, family: str, tasks: int) -> int:
    if family == "transformer":
        return ceil(workload.largest_transformer[1] / tasks)
    known = {"layered": 3, "stencil": 3, "cholesky": 3, "fork_join": 2, "series_parallel": 2}
    known["erdos_renyi"] = max(3, ceil(workload.range_of("degree")[1]))
    return known.get(family, 3 if family in APPLICATIONS else 1)


def _uniforms(key: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Arrays of uniform numbers from one draw, which compiles faster than a draw for each."""
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    parts = jnp.split(jax.random.uniform(key, (sum(sizes),), jnp.float32), np.cumsum(sizes)[:-1])
    return {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}


def _machines(draw: Draw, uniforms: Array) -> Array:
    """`[n]` for each job, a random order of the machines."""
    job = draw.task // draw.devices
    return jnp.lexsort((uniforms, job)) - job * draw.devices


class Pool(struct.PyTreeNode):
    """Draws evenly from given problems. It is a pytree: pass it to `jit` as an argument."""

    problems: Params

    @classmethod
    def of(cls, problems: Sequence[Problem], env: Env | None = None) -> "Pool":
        """A pool of these problems, padded for `env`, or by default as little as possible."""
        env = env or Env.fitting(problems)
        return cls(stack([pack_on_host(problem, env.sizes) for problem in problems]))

    def env(self, **options: Any) -> Env:
        """The environment that holds what this draws. `options` go to `Env`."""
        return Env.holding(Sizes.held_by(self.problems), **options)

    def __call__(self, key: Array) -> Params:
        choice = jax.random.randint(key, (), 0, len(self.problems.scale))
        return jax.tree.map(lambda leaf: leaf[choice], self.problems)
