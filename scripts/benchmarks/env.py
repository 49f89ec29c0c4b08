"""Dispatch against Jumanji's JobShop-v0, on that environment's own instances."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import gcd
from operator import itemgetter
from statistics import median
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, PartitionSpec

from jaxsched import Platform, Pool, Problem
from jaxsched.cli.backend import MOST_CPU_DEVICES
from jaxsched.solvers.budget import usable_cores
from jaxsched.wrappers import AutoReset, core_state

BATCH, STEPS = 1024, 500
RATE = itemgetter("tasks_per_second")
Player = Callable[[Array, Pool], tuple[Array, Any]]
Rates = dict[str, dict[str, float]]


class Entrant(NamedTuple):
    side: str
    compiled: Any
    compile_seconds: float
    tasks: float
    seconds: list[float]

    def figures(self) -> dict[str, float]:
        rate = self.tasks / median(self.seconds)
        return {"tasks_per_second": rate, "compile_seconds": self.compile_seconds}


def measure(repeats: int) -> dict[str, Any]:
    with suppress(RuntimeError):  # an earlier part has started the backend
        jax.config.update("jax_num_cpu_devices", min(usable_cores(), MOST_CPU_DEVICES))
    try:
        import jumanji
        from jumanji.wrappers import AutoResetWrapper, VmapAutoResetWrapper, VmapWrapper
    except ImportError:
        return {"skipped": "this part needs Jumanji: pip install '.[jumanji]'"}

    shop = jumanji.make("JobShop-v0")
    keys = jax.random.split(jax.random.key(0), BATCH)
    drawn = jax.device_get(jax.jit(jax.vmap(shop.reset))(keys)[0])
    pool = Pool.of(
        [
            _problem(*ops, shop.num_machines)
            for ops in zip(drawn.ops_machine_ids, drawn.ops_durations, strict=True)
        ]
    )
    env = AutoReset(pool.env())

    players: dict[str, list[Player]] = {
        "jaxsched": [partial(_dispatch, env, observed=False)],
        "jaxsched_with_observations": [partial(_dispatch, env, observed=True)],
        "jumanji": [
            lambda keys, _, peer=peer: _jumanji(peer, keys)
            for peer in (VmapWrapper(AutoResetWrapper(shop)), VmapAutoResetWrapper(shop))
        ],
    }
    one = _race(players, (keys, pool), repeats)
    devices = jax.local_devices()[: gcd(BATCH, jax.local_device_count())]
    split = {name: [_split(play, devices) for play in ways] for name, ways in players.items()}
    shared = _race(split, (keys, pool), repeats) if len(devices) > 1 else one
    best = {name: max(one[name], shared[name], key=RATE) for name in players}
    return _with_ratios(best) | {"devices": len(devices), "on_one_device": _with_ratios(one)}


def _with_ratios(rates: Rates) -> dict[str, Any]:
    theirs = RATE(rates["jumanji"])
    return {
        "ratio_to_jumanji": RATE(rates["jaxsched"]) / theirs,
        "ratio_with_observations": RATE(rates["jaxsched_with_observations"]) / theirs,
        **rates,
    }


def _race(players: dict[str, list[Player]], arguments: tuple[Any, ...], repeats: int) -> Rates:
    """The rate of each side's fastest player. They take turns, so that drift hits all alike."""
    entrants = []
    for name, ways in players.items():
        for play in ways:
            began = time.perf_counter()
            compiled = jax.jit(play).lower(*arguments).compile()
            compile_seconds = time.perf_counter() - began
            tasks = float(compiled(*arguments)[0].sum())
            entrants.append(Entrant(name, compiled, compile_seconds, tasks, []))
    for _ in range(repeats):
        for entrant in entrants:
            began = time.perf_counter()
            jax.block_until_ready(entrant.compiled(*arguments))
            entrant.seconds.append(time.perf_counter() - began)
    return {
        name: max((each.figures() for each in entrants if each.side == name), key=RATE)
        for name in players
    }


def _split(play: Player, devices: list[Any]) -> Player:
    """`play`, with an equal part of the batch on each device."""
    return jax.shard_map(
        lambda keys, pool: jax.tree.map(jnp.atleast_1d, play(keys, pool)),
        mesh=Mesh(np.array(devices), ("batch",)),
        in_specs=(PartitionSpec("batch"), PartitionSpec()),
        out_specs=PartitionSpec("batch"),
        check_vma=False,
    )


def _problem(machines: np.ndarray, durations: np.ndarray, count: int) -> Problem:
    real = machines >= 0
    times = np.where(machines[real][:, None] == np.arange(count), durations[real][:, None], np.inf)
    later = np.flatnonzero(np.nonzero(real)[1] > 0)
    platform = Platform.of({f"m{j}": 1 for j in range(count)})
    return Problem(list(map(str, range(len(times)))), times, later - 1, later, 0 * later, platform)


def _dispatch(env: AutoReset, keys: Array, pool: Pool, observed: bool) -> tuple[Array, Any]:
    """Tasks assigned under a uniform legal policy. Each episode draws its problem anew."""

    def one(key: Array, state: Any) -> tuple[Any, Array, Any]:
        action = env.unwrapped.sample_action(key, core_state(state), state.params)
        state, step = env.step(state, action, pool)
        seen = step.observation
        shown = (seen.progress.sum(), seen.ready.sum(), seen.idle.sum()) if observed else ()
        return state, action > 0, (step.reward, *shown)

    def step(state: Any, keys: Array) -> tuple[Any, Any]:
        state, *outputs = jax.vmap(one)(keys, state)
        return state, jax.tree.map(jnp.sum, outputs)

    first = jax.vmap(lambda key: env.reset(key, pool)[0])(keys)
    _, (assigned, rest) = lax.scan(step, first, jax.random.split(keys[0], (STEPS, len(keys))))
    return assigned.sum(), rest


def _jumanji(env: Any, keys: Array) -> tuple[Array, Any]:
    """Operations started under a uniform legal policy, drawn with one number for each machine."""

    def step(carry: tuple[Any, Array], uniforms: Array) -> tuple[tuple[Any, Array], Any]:
        state, mask = carry
        counts = jnp.cumsum(mask, axis=-1)
        action = (counts <= uniforms * counts[..., -1:]).sum(-1)
        state, seen = env.step(state, action)
        outputs = (action < mask.shape[-1] - 1).sum(), seen.reward.sum()
        return (state, seen.observation.action_mask), outputs

    state, seen = env.reset(keys)
    mask = seen.observation.action_mask
    uniforms = jax.random.uniform(keys[0], (STEPS // 5, *mask.shape[:-1], 1))
    _, (started, rewards) = lax.scan(step, (state, mask), uniforms)
    return started.sum(), rewards
