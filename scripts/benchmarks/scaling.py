"""How whole random episodes grow with the batch, the tasks, the devices and the edges."""

from functools import partial
from typing import Any

import jax
from jax import Array, lax

from benchmarks.problems import random_problem, shared_problem
from benchmarks.timing import timed
from jaxsched import Env, Params
from jaxsched.env.ops import batch_any


def measure(repeats: int) -> dict[str, Any]:
    def case(
        mode: Any, batch: int = 100, tasks: int = 100, devices: int = 8, degree: int = 2
    ) -> dict[str, float]:
        problem = random_problem(tasks, degree * tasks, devices)
        env = Env.fitting([problem], mode=mode, max_gaps=8)
        keys = jax.random.split(jax.random.key(0), batch)
        episodes = jax.vmap(lambda key, params: _episode(env, key, params), (0, None))
        timing = timed(episodes, keys, env.pack(problem), repeats=repeats if tasks < 10**5 else 1)
        assert (timing.result[0] == tasks).all()
        return {
            "tasks_per_second": batch * tasks / timing.seconds,
            "seconds": timing.seconds,
            "megabytes": timing.megabytes,
        }

    def growth(small: dict[str, float], large: dict[str, float]) -> dict[str, float]:
        return {
            "time": large["seconds"] / small["seconds"],
            "memory": large["megabytes"] / small["megabytes"],
        }

    def with_resources(tasks: int, is_stream: bool, has_keeps: bool) -> dict[str, float]:
        problem = shared_problem(tasks, is_stream, has_keeps)
        env = Env.fitting([problem])
        inputs = jax.random.key(0), env.pack(problem)
        timing = timed(partial(_episode, env), *inputs, repeats=repeats)
        assert timing.result[0] == tasks
        return {"seconds": timing.seconds, "megabytes": timing.megabytes}

    results: dict[str, Any] = {}
    for mode in ("dispatch", "plan"):
        batches = {str(size): case(mode, batch=size) for size in (1, 100, 1000, 10_000)}
        tasks = {str(n): case(mode, batch=1, tasks=n) for n in (1000, 10_000, 100_000)}
        edges = [case(mode, tasks=1000, degree=degree) for degree in (2, 20)]
        results[mode] = {
            "tasks_per_second_by_batch": {
                size: c["tasks_per_second"] for size, c in batches.items()
            },
            "tasks_per_second_by_devices": {
                str(k): case(mode, 1000, devices=k)["tasks_per_second"] for k in (4, 32)
            },
            "seconds_by_tasks": {n: c["seconds"] for n, c in tasks.items()},
            "batch_100_to_1000": growth(batches["100"], batches["1000"]),
            "batch_1000_to_10000": growth(batches["1000"], batches["10000"]),
            "edges_2000_to_20000": growth(*edges),
        }
    for part in ("resources", "keeps"):
        results["dispatch"][f"with_{part}_2000_to_20000_tasks"] = {
            name: growth(
                *(with_resources(n, name == "stream", part == "keeps") for n in (2000, 20_000))
            )
            for name in ("layered", "stream")
        }
    return results


def _episode(env: Env, key: Array, params: Params) -> tuple[Array, Array]:
    keys = jax.random.split(key, env.max_steps)

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        count, state = carry
        action = env.sample_action(keys[count], state, params)
        return count + 1, env.step(state, action, params)[0]

    _, state = lax.while_loop(lambda c: batch_any(~c[1].done), step, (0, env.reset(key, params)[0]))
    return state.assigned, state.time
