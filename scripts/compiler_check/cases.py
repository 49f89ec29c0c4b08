"""The programs that must compile. Arguments are shapes, so building one runs nothing."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import yaml
from jax import Array, lax

import jaxsched
from jaxsched import Config, Env, Generator, Noise, Noisy, Params, Pool, Trainer, Workload
from jaxsched.agent.episode import play
from jaxsched.agent.policy import build_actor
from jaxsched.solvers.online import OPPONENTS
from jaxsched.solvers.online.choice import online_rule
from jaxsched.solvers.online.simulation import episode
from jaxsched.solvers.search.completion import anneal_completion
from jaxsched.solvers.search.moves import Chain, anneal
from jaxsched.solvers.search.passes import Solution, two_way
from jaxsched.workloads.spec import ALL_FAMILIES
from jaxsched.wrappers import core_state

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
BATCH, TRIALS = 4096, 8
SMALL, LARGE = Env(128, 8, 512, max_gaps=32), Env(16_384, 16, 65_536, max_gaps=32)
CLUSTER = Env(64, 4, 256, max_resources=2, max_keeps=1, objective="mean-completion")
SHARING = {"tasks": 10, "jobs": 5, "resources": 2, "keeps": 0.5}
TWO_TASKS = jaxsched.from_arrays([[1, 2], [2, 1]], [(0, 1)])
Program = tuple[Callable[..., Any], tuple[Any, ...]]


class Case(NamedTuple):
    """`host_reads` is the most that it may have on a GPU; `None` for any number."""

    build: Callable[[], Program]
    host_reads: int | None = 0


def shapes(tree: Any, *batch: int) -> Any:
    return jax.tree.map(lambda a: jax.ShapeDtypeStruct((*batch, *a.shape), a.dtype), tree)


def keys(*batch: int) -> Any:
    return shapes(jax.eval_shape(jax.random.key, 0), *batch)


def config_of(name: str) -> Config:
    if name == "default":
        return Config()
    path = CONFIGS / f"{name}.yaml"
    is_sweep = "sweep" in yaml.safe_load(path.read_text())
    return jaxsched.load_sweep(path).config if is_sweep else jaxsched.load_config(path)


def steps(mode: str, **sharing: Any) -> Program:
    """Whole episodes on 50 tasks and 4 devices. Each step reads the mask and the state vector."""
    generator = Generator(Workload(**{"tasks": 50, "devices": 4} | sharing))
    env = generator.env(mode=mode)

    def run(key: Array, params: Params, salts: Array) -> Array:
        def act(carry: Any, salt: Array) -> tuple[Any, Array]:
            state, step = carry
            liking = jnp.arange(env.num_actions) ^ salt
            state, step = env.step(state, jnp.where(step.action_mask, liking, -1).argmax(), params)
            return (state, step), step.observation.progress.sum() + step.reward

        return lax.scan(act, env.reset(key, params), salts)[1]

    salts = jax.ShapeDtypeStruct((BATCH, env.max_steps), jnp.int32)
    return jax.vmap(run), (keys(BATCH), shapes(jax.eval_shape(generator, keys()), BATCH), salts)


def generate(*families: str) -> Program:
    return jax.vmap(Generator(Workload(families))), (keys(BATCH),)


def update(name: str) -> Program:
    config = config_of(name)
    trainer, source = _trainer(config)
    state = jax.eval_shape(trainer.init, keys(), source)
    return trainer.update, (state, source, _floats(config.ppo))


def sweep_group() -> Program:
    function, (state, source, hyper) = update("sweep")
    return jax.vmap(function, (0, None, 0)), (shapes(state, TRIALS), source, shapes(hyper, TRIALS))


def validation(name: str) -> Program:
    config = config_of(name)
    trainer, source = _trainer(config)

    def against_heft(weights: Any, key: Array, params: Params) -> Array:
        actor = trainer.networks["actor"].actor({"params": weights}, params)
        final = core_state(play(trainer.env, actor, key, params, greedy=True))
        return final.time / jaxsched.heft(params).time

    weights = jax.eval_shape(trainer.init, keys(), source).weights["actor"]
    graph = jax.eval_shape(lambda source, key: source(key), source, keys())
    batch = shapes((keys(), graph), config.validation_graphs)
    return jax.vmap(against_heft, (None, 0, 0)), (weights, *batch)


def decoding(size: Env, samples: int = 0) -> Program:
    """One greedy pass of the shipped architecture, or a batch of samples."""
    env, network = build_actor(config_of("shipped").policy, size)

    def decode(weights: Any, key: Array, params: Params) -> tuple[Array, ...]:
        actor = network.actor({"params": weights}, params)
        final = core_state(play(env, actor, key, params, greedy=not samples))
        return final.device, final.start, final.finish

    params = shapes(size.pack(TWO_TASKS))
    step = jax.eval_shape(env.reset, keys(), params)[1]
    seen = jax.eval_shape(network.graph, params), step.observation, step.action_mask
    weights = jax.eval_shape(network.init, keys(), *seen)["params"]
    if samples:
        return jax.vmap(decode, (None, 0, None)), (weights, keys(samples), params)
    return decode, (weights, keys(), params)


def evaluation(method: str) -> Program:
    rule, env = online_rule(TWO_TASKS, method)
    params = jax.eval_shape(partial(jaxsched.with_noise, noise=Noise()), env.pack(TWO_TASKS))

    def run(rule: Any, key: Array, params: Params) -> Any:
        return episode(rule, env, key, params)

    return jax.vmap(run, (None, 0, None)), (shapes(rule), keys(BATCH), params)


def search(size: Env, kernel: Any = anneal) -> Program:
    params = shapes(size.pack(TWO_TASKS))
    graph = jax.eval_shape(partial(two_way, dense=params.is_small), params)
    whole, time, tasks, times = params.num_tasks, params.scale, params.order, params.rank
    solution = Solution(whole, tasks, tasks, times, times, time, time, time)
    critical, seed = jax.ShapeDtypeStruct(tasks.shape, bool), jax.ShapeDtypeStruct((), jnp.uint32)
    chains = shapes(Chain(solution, solution, critical, seed), BATCH if params.is_small else 64)
    return jax.vmap(kernel, (None, 0, None, None)), (graph, chains, whole, time)


def _floats(tree: Any) -> Any:
    return jax.tree.map(lambda _: jax.ShapeDtypeStruct((), jnp.float32), tree)


def _trainer(config: Config) -> tuple[Trainer, Any]:
    source: Any = Generator(*config.workloads)
    options = {name: value for name, value in asdict(config.env).items() if name != "wrappers"}
    env = source.env(**options, objective=config.objective or "makespan")
    parts = jaxsched.build(config.policy, env)
    if config.fixed_graphs:
        source = Pool(shapes(jax.eval_shape(source, keys()), config.fixed_graphs))
    if config.noise:
        source = Noisy(source, _floats(config.noise))
    return Trainer(*parts, config.recipe), source


CASES = {
    **{f"step-{mode}": Case(partial(steps, mode)) for mode in ("plan", "dispatch")},
    **{
        f"step-{mode}-sharing": Case(partial(steps, mode, **SHARING))
        for mode in ("plan", "dispatch")
    },
    "step-plan-results": Case(partial(steps, "plan", memory=1.5), None),
    "step-dispatch-results": Case(partial(steps, "dispatch", memory=1.5)),
    **{f"generate-{family}": Case(partial(generate, family)) for family in ALL_FAMILIES},
    **{
        # Plan goes through each task's results in a loop of unknown length.
        f"update-{name}": Case(partial(update, name), None if name == "shipped_results" else 0)
        for name in ("default", *sorted(path.stem for path in CONFIGS.glob("*.yaml")))
    },
    "sweep-group": Case(sweep_group),
    "validate-plan": Case(partial(validation, "gpu")),
    "validate-dispatch": Case(partial(validation, "shipped_dispatch")),
    "decode-greedy": Case(partial(decoding, SMALL)),
    "decode-sampled": Case(partial(decoding, SMALL, BATCH)),
    "decode-large": Case(partial(decoding, LARGE), None),
    **{
        f"evaluate-{method}": Case(partial(evaluation, method), int(method in ("dmdas", "replan")))
        for method in ("policy", "heft", *OPPONENTS)
    },
    "search": Case(partial(search, SMALL), 1),  # its number of passes is an argument
    "search-sharing": Case(partial(search, CLUSTER, anneal_completion), 1),
    "search-large": Case(partial(search, LARGE), None),
}
