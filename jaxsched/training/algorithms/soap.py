"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsched.env.ops import dense_or_indexed, take

MOMENTUM, MEMORY, EPSILON = 0.9, 0.99, 1e-8
LONGEST_SIDE = 1024  # of a matrix whose eigenvectors are worth their cost


class Moments(NamedTuple):
    """Of one array, seen as a matrix `G`.

    Attributes:
        first: the running mean of `G`, in the bases; `second` is that of its square.
        products: the running means of `G G'` and `G' G`. With none, it is plain Adam.
        bases: their eigenvectors, as of the last `refreshed`.
    """

    first: Array
    second: Array
    products: tuple[Array, ...]
    bases: tuple[Array, ...]


class State(NamedTuple):
    steps: Array
    moments: list[Moments]


def init(weights: Any) -> State:
    def moments(leaf: Array) -> Moments:
        is_suited = leaf.ndim == 2 and min(leaf.shape) > 1 and max(leaf.shape) <= LONGEST_SIDE
        sides = leaf.shape if is_suited else ()
        products = tuple(jnp.zeros((side, side), leaf.dtype) for side in sides)
        bases = tuple(jnp.eye(side, dtype=leaf.dtype) for side in sides)
        return Moments(jnp.zeros_like(leaf), jnp.zeros_like(leaf), products, bases)

    return State(jnp.int32(0), list(map(moments, jax.tree.leaves(weights))))


def update(gradients: Any, state: State) -> tuple[list[Array], State]:
    """The direction of ascent for each leaf."""
    steps, directions, moments = state.steps + 1, [], []
    for gradient, old in zip(jax.tree.leaves(gradients), state.moments, strict=True):
        turned = _turned(gradient, old.bases)
        first = MOMENTUM * old.first + (1 - MOMENTUM) * turned
        second = MEMORY * old.second + (1 - MEMORY) * turned**2
        deviation = jnp.sqrt(second / (1 - MEMORY**steps)) + EPSILON
        direction = first / (1 - MOMENTUM**steps) / deviation
        directions.append(_turned(direction, [basis.T for basis in old.bases]))
        products = tuple(
            MEMORY * product + (1 - MEMORY) * side @ side.T
            for product, side in zip(old.products, (gradient, gradient.T), strict=False)
        )
        moments.append(Moments(first, second, products, old.bases))
    return directions, State(steps, moments)


def refreshed(state: State) -> State:
    """With new bases. It costs more than a step, and is due only every few dozen."""

    def of_leaf(old: Moments) -> Moments:
        bases = tuple(map(_eigenvectors, old.products, old.bases))
        changes = [before.T @ after for before, after in zip(old.bases, bases, strict=True)]
        second = _turned(old.second, [change**2 for change in changes])
        return Moments(_turned(old.first, changes), second, old.products, bases)

    return state._replace(moments=list(map(of_leaf, state.moments)))


def _eigenvectors(product: Array, before: Array) -> Array:
    """An accelerator takes a step of orthogonal iteration instead, which needs no library."""

    @jax.default_matmul_precision("highest")
    def iterated() -> Array:
        # The shift keeps the columns apart where the product has no full rank.
        stretched = product @ before / (jnp.trace(product) + 1e-30) + 1e-4 * before

        def orthogonalize(nth: Array, basis: Array) -> Array:
            column = take(stretched.T, nth)
            for _ in range(2):
                column -= basis @ (column @ basis)
            unit = column[:, None] / jnp.linalg.norm(column)
            return jnp.where(jnp.arange(len(basis)) == nth, unit, basis)

        return lax.fori_loop(0, len(before), orthogonalize, jnp.zeros_like(before))

    return dense_or_indexed(iterated, lambda: jnp.linalg.eigh(product)[1])


def _turned(matrix: Array, bases: Any) -> Array:
    return bases[0].T @ matrix @ bases[1] if bases else matrix
