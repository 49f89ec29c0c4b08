"""SOAP, against NumPy's eigenvectors and optax's Adam."""

import jax
import numpy as np
import optax
import pytest

from jaxsched import InputError, Recipe, use_ops
from jaxsched.training.algorithms.soap import scale_by_soap, soap


def run(optimizer, gradients):
    """The state before the last step, and that step."""

    def step(state, gradient):
        moves, after = optimizer.update(gradient, state)
        return after, (state, moves)

    first = optimizer.init(jax.tree.map(lambda a: a[0], gradients))
    steps = jax.jit(lambda: jax.lax.scan(step, first, gradients)[1])()
    return jax.tree.map(lambda a: np.asarray(a[-1]), steps)


def correlated(steps, rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (
        np.linalg.qr(rng.normal(size=(side, side)))[0] * np.geomspace(1, 0.05, side)
        for side in (rows, columns)
    )
    return (left @ rng.normal(size=(steps, rows, columns)) @ right.T).astype(np.float32)


@pytest.mark.parametrize("form", ["indexed", "dense"])
def test_it_is_adam_in_the_eigenbasis_of_the_gradients(form):
    gradients = correlated(900, 5, 3)
    with use_ops(form):
        _, found = run(scale_by_soap(), gradients)
    gradients, first, second, left, right = gradients.astype(float), 0, 0, np.eye(5), np.eye(3)
    products = [np.diag(np.arange(side) * 1e-9) for side in (5, 3)]
    for gradient in gradients:  # with exact eigenvectors at every step
        left, right = (np.linalg.eigh(product)[1] for product in products)
        first = 0.9 * first + 0.1 * gradient
        second = 0.99 * second + 0.01 * (left.T @ gradient @ right) ** 2
        sides = gradient @ gradient.T, gradient.T @ gradient
        products = [0.99 * old + 0.01 * new for old, new in zip(products, sides, strict=True)]
    wanted = left @ (left.T @ first @ right / np.sqrt(second)) @ right.T
    assert np.linalg.norm(found - wanted) < 0.05 * np.linalg.norm(wanted)


def test_the_bases_of_a_wide_layer_stay_orthogonal_and_find_the_eigenvectors():
    state, _ = run(scale_by_soap(), correlated(300, 40, 32))
    for basis, product in zip(state.stacks[0].bases, state.stacks[0].products, strict=True):
        basis, product = basis[0], product[0]
        np.testing.assert_allclose(basis.T @ basis, np.eye(len(basis)), atol=5e-3)
        seen = basis.T @ product @ basis
        assert np.linalg.norm(seen - np.diag(np.diag(seen))) < 0.05 * np.linalg.norm(seen)


def test_a_stack_changes_no_matrix_and_other_weights_get_adam():
    tree = {"a": correlated(30, 5, 3), "b": correlated(30, 2, 3, 1), "c": correlated(30, 4, 1)}
    _, together = run(scale_by_soap(), tree)
    for name in "ab":
        np.testing.assert_allclose(together[name], run(scale_by_soap(), tree[name])[1], atol=2e-3)
    _, adam = run(optax.scale_by_adam(b2=0.99), tree["c"])
    np.testing.assert_allclose(together["c"], adam, rtol=1e-4)


def test_every_product_is_at_the_highest_precision():
    weights, optimizer = np.ones((3, 2), "f4"), soap(0.1)
    with use_ops("dense"):
        text = jax.jit(optimizer.update).lower(weights, optimizer.init(weights)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_weight_decay_shrinks_weights_that_get_no_gradient():
    weights, optimizer = np.ones((2, 2), "f4"), soap(0.1, weight_decay=0.5)
    moves, _ = jax.jit(optimizer.update)(0 * weights, optimizer.init(weights), weights)
    np.testing.assert_allclose(optax.apply_updates(weights, moves), 0.95)
    with pytest.raises(InputError, match="the one option of 'soap' is weight_decay"):
        Recipe(optimizer="soap", optimizer_options={"b1": 0.5})
