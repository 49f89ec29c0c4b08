"""Place a model's scopes on devices, and run it that way. The devices are simulated CPUs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsched

DEVICES, EXPERTS, WIDTH, BATCH = 3, 4, 256, 128
Call = Callable[..., jax.Array]


def mlp(weights: list[jax.Array], x: jax.Array) -> jax.Array:
    for matrix in weights:
        x = jnp.tanh(x @ matrix)
    return x


def mix(weights: list[jax.Array], gates: jax.Array, *outputs: jax.Array) -> jax.Array:
    return mlp(weights, jnp.einsum("be,ebw->bw", jax.nn.softmax(gates), jnp.stack(outputs)))


def model(call: Call, x: jax.Array) -> jax.Array:
    """A mixture of experts. `call(name, function, *inputs)` runs a part with its weights."""
    hidden = call("embed", mlp, x)
    outputs = [call(f"experts/{i}", mlp, hidden) for i in range(EXPERTS)]
    return call("head", mix, call("gate", mlp, hidden), *outputs)


def initial_weights() -> dict[str, list[np.ndarray]]:
    rng, square = np.random.default_rng(0), (WIDTH, WIDTH)
    shapes = {"embed": [square], "gate": [(WIDTH, EXPERTS)], "head": [square]}
    shapes |= {f"experts/{i}": [square] * (2 + i) for i in range(EXPERTS)}
    draw = partial(rng.normal, 0, WIDTH**-0.5)
    return {name: [draw(each).astype("float32") for each in of] for name, of in shapes.items()}


def plain(weights: dict[str, Any], x: jax.Array) -> jax.Array:
    def call(name: str, function: Call, *inputs: jax.Array) -> jax.Array:
        with jax.named_scope(name):
            return jax.jit(function)(weights[name], *inputs)

    return model(call, x)


def placed(placement: dict[str, Any], weights: dict[str, Any], x: jax.Array) -> jax.Array:
    """JAX runs a function where its arguments are, and does not wait for it."""

    def call(name: str, function: Call, *inputs: jax.Array) -> jax.Array:
        result = jax.jit(function)(weights[name], *jax.device_put(inputs, placement[name]))
        print(f"{name} ran on {result.device}")
        return result

    return model(call, x)


def main() -> None:
    jax.config.update("jax_num_cpu_devices", DEVICES)
    weights = initial_weights()
    x = np.random.default_rng(1).normal(size=(BATCH, WIDTH)).astype("float32")

    problem = jaxsched.group(jaxsched.from_jax(plain, weights, x, devices=f"cpu:{DEVICES}"), 2)
    placement = jaxsched.schedule(problem, "heft").placement(jax.devices("cpu"))
    spread = {name: jax.device_put(weights[name], device) for name, device in placement.items()}

    result = placed(placement, spread, x)
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_array_equal(result, plain(weights, x))
    print("The output equals that of one device, bit for bit.")


if __name__ == "__main__":
    main()
