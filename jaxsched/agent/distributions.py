"""Distributions over masked actions. Leading axes are a batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxsched.env.ops import running_sum


class Categorical(NamedTuple):
    """One of the legal actions."""

    logits: Array
    mask: Array

    def _masked(self) -> Array:
        # -inf would make the entropy and its gradient NaN.
        return jnp.where(self.mask, self.logits, jnp.finfo(self.logits.dtype).min)

    def mode(self) -> Array:
        return jnp.argmax(self._masked(), axis=-1).astype(jnp.int32)

    def sample(self, uniform: Array) -> Array:
        """By the inverse of the cumulative sum, at one number in `[0, 1)`."""
        logits = self._masked()
        weights = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        sums = running_sum(weights)
        # The last legal action whose span starts by then. Rounding can never give an illegal one.
        reached = self.mask & (sums - weights <= uniform[..., None] * sums[..., -1:])
        return jnp.where(reached, jnp.arange(sums.shape[-1], dtype=jnp.int32), 0).max(axis=-1)

    def log_prob(self, action: Array) -> Array:
        chosen = jnp.arange(self.logits.shape[-1]) == action[..., None]
        return jnp.where(chosen, jax.nn.log_softmax(self._masked()), 0).sum(axis=-1)

    def entropy(self) -> Array:
        log_p = jnp.where(self.mask, jax.nn.log_softmax(self._masked()), 0)
        return -(jnp.exp(log_p) * log_p).sum(axis=-1)


class Bernoulli(NamedTuple):
    """An independent yes, with probability `sigmoid(logit)`, for each usable core."""

    logits: Array
    mask: Array

    def mode(self) -> Array:
        return self.mask & (self.logits > 0)

    def sample(self, uniform: Array) -> Array:
        """At one number in `[0, 1)` for each core."""
        return self.mask & (uniform < jax.nn.sigmoid(self.logits))

    def log_prob(self, action: Array) -> Array:
        terms = jax.nn.log_sigmoid(jnp.where(action, self.logits, -self.logits))
        return jnp.where(self.mask, terms, 0).sum(axis=-1)

    def entropy(self) -> Array:
        terms = jax.nn.softplus(self.logits) - self.logits * jax.nn.sigmoid(self.logits)
        return jnp.where(self.mask, terms, 0).sum(axis=-1)


def distribution(mode: str, logits: Array, mask: Array) -> Categorical | Bernoulli:
    """The distribution that an action space takes."""
    return Bernoulli(logits, mask) if mode == "affinity" else Categorical(logits, mask)


def most_likely(choice: Categorical | Bernoulli, observation: Any) -> Array:
    """The greedy action, in validation as in use. On a shortlist, all ways to wait count as one."""
    waits = getattr(observation, "busy", None)
    if waits is None:
        return choice.mode()
    waits = choice.mask & jnp.append(waits, True)
    chances = jax.nn.softmax(jnp.where(choice.mask, choice.logits, jnp.finfo(jnp.float32).min))
    return jnp.where(waits, jnp.where(waits, chances, 0).sum(), chances).argmax().astype(jnp.int32)
