"""How slow each device seems, judged only by how long its tasks have taken so far.

A belief gives each device a probability for each of a few levels of slowness. A finished task
updates it by Bayes' rule, and a running one counts as a task that takes at least this long.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erfc

LEVELS = 1.35 ** np.arange(12, dtype=np.float32)
# The deviation of a log time that a level stands for: the slow ones cover the gaps between them.
BLUR = np.where(LEVELS > 1, 0.15, 0.01).astype(np.float32)
CHANGE = 0.03  # the chance that a device has moved to any level since its last task
NEGLIGIBLE = 0.01
MOST_DEVIATIONS = 4.5  # no single task rules a level out


def log_deviation(cv: Array) -> Array:
    """The deviation of the logarithm of a lognormal time."""
    return jnp.sqrt(jnp.log1p(cv**2))


def prior(devices: int) -> Array:
    """`[k, levels]` the belief before any task has run."""
    return jnp.tile(_drifted(jnp.asarray(LEVELS == 1, jnp.float32)), (devices, 1))


def observe(belief: Array, ratio: Array, cv: Array) -> Array:
    """One device's belief after a task took `ratio` times its mean."""
    score, deviation = _scores(ratio, cv)
    posterior = belief * jnp.exp(-jnp.minimum(score**2, MOST_DEVIATIONS**2) / 2) / deviation
    return _drifted(posterior / posterior.sum())


def estimate(belief: Array, ratio: Array, cv: Array) -> tuple[Array, Array]:
    """`[k]` each device's slowness, and the ratio at which its task should end.

    `ratio` is how long that task has run, over its mean; 0 on an idle device.
    """
    score, deviation = _scores(ratio[:, None], cv[:, None])
    capped = jnp.clip(score, -2 * MOST_DEVIATIONS, MOST_DEVIATIONS)
    survival = _survival(capped)
    # The mean of a lognormal, given that it is above the ratio.
    ends = LEVELS * _survival(capped - deviation) / survival
    ends *= jnp.exp(deviation * (jnp.maximum(score, capped) - capped))
    # Squaring keeps levels that are merely possible from making every device look slow.
    weights = (belief * survival) ** 2
    means = ((weights * values).sum(axis=1) / weights.sum(axis=1) for values in (LEVELS, ends))
    # Without noise, estimates must equal the means exactly, or ties would break at random.
    slowness, end = (jnp.where(jnp.abs(mean - 1) < NEGLIGIBLE, 1, mean) for mean in means)
    return slowness, jnp.maximum(end * jnp.maximum(ratio / LEVELS[-1], 1), ratio)


def _survival(score: Array) -> Array:
    return erfc(score * np.float32(0.5**0.5)) / 2


def _scores(ratio: Array, cv: Array) -> tuple[Array, Array]:
    deviation = jnp.sqrt(jnp.log1p(cv**2) + BLUR**2)
    # Far past the top level, all levels would fit equally badly, and the prior would stand.
    logarithm = jnp.log(jnp.clip(ratio, 1e-6, LEVELS[-1])) - np.log(LEVELS)
    return logarithm / deviation + deviation / 2, deviation


def _drifted(belief: Array) -> Array:
    return (1 - CHANGE) * belief + CHANGE / len(LEVELS)
