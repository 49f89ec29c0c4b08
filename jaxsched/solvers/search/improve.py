"""The methods `search` and `random-heft`."""

from functools import partial
from itertools import pairwise

import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.hashing import mix, uniform
from jaxsched.env.ops.times import greatest
from jaxsched.problem import Schedule
from jaxsched.solvers.budget import Budget
from jaxsched.solvers.search.chains import Chains
from jaxsched.solvers.search.completion import anneal_completion
from jaxsched.solvers.search.moves import Chain, anneal, better, sorted_by
from jaxsched.solvers.search.passes import TwoWayGraph, after_inputs, list_schedule

# Short coolings come first, so that an early stop has a good schedule.
COOLINGS = 0.0, 0.02, 0.1, 0.4, 1.0
HOTTEST, COOLING = 0.6, 0.07  # in mean task times; and the last temperature over the first
MOST_HEAT_WITH_RESULTS = 4  # times `HOTTEST`, if there are passes enough
RANK_NOISE = 3.0  # in mean task times


def annealing_chains(start: Schedule, budget: Budget, seed: int) -> Chains:
    """For `improve`."""
    return Chains(
        anneal if start.objective == "makespan" else anneal_completion, start, budget, seed
    )


def improve(chains: Chains, budget: Budget) -> Schedule:
    """Anneal several times, each from the best schedule so far."""
    tasks = chains.start.problem.num_tasks
    # Where results leave little room, the schedules that fit lie far apart.
    most_heat = MOST_HEAT_WITH_RESULTS if chains.start.problem.result_table else 1
    first, used = budget.share, budget.used

    def temperature(begin: float, end: float, share: float) -> float:
        # With few passes for each task there is no time to mend what heat would break.
        passes = (budget.used - used) / max(share - first, 1e-9) * (end - begin) / chains.count
        hot = HOTTEST * min((passes / (300 * tasks)) ** 0.4, most_heat)
        return hot * COOLING ** ((share - begin) / max(end - begin, 1e-9))

    for begin, end in pairwise(first + (1 - first) * share for share in COOLINGS):
        chains.restart()
        chains.run(end, partial(temperature, begin, end))
    return chains.result()


def random_passes(start: Schedule, budget: Budget, seed: int) -> Schedule:
    """The best of `start` and many runs of HEFT with noise on its ranks."""
    kernel = _random_passes if start.objective == "makespan" else _random_completions
    chains = Chains(kernel, start, budget, seed)
    chains.run(1.0, lambda _: RANK_NOISE)
    return chains.result()


def _random_completions(graph: TwoWayGraph, chain: Chain, passes: Array, noise: Array) -> Chain:
    return _random_passes(graph, chain, passes, noise, graph.jobs.release)


def _random_passes(
    graph: TwoWayGraph,
    chain: Chain,
    passes: Array,
    most_noise: Array,
    earliest: Array | None = None,
) -> Chain:
    forwards, top = jnp.int32(0), greatest(graph.rank)

    def one(_: Array, chain: Chain) -> Chain:
        seed = mix(chain.seed, 1)
        noise = most_noise * uniform(seed, 0) * (1 + graph.mean_delay)
        key = top - graph.rank + noise * uniform(mix(seed, 2), jnp.arange(len(graph.rank)))
        key = after_inputs(graph, forwards, graph.order, key)
        order = sorted_by(graph, graph.order, key / jnp.maximum(top + noise, 1e-9))
        trial = list_schedule(
            graph, forwards, order, lambda _: jnp.float32(0), 16, False, earliest=earliest
        )
        return chain._replace(best=better(trial, chain.best), seed=seed)

    return lax.fori_loop(0, passes, one, chain)
