#!/usr/bin/env python
"""Hold the peak memory of `from_jax`'s graphs against XLA's own. Nothing is run or allocated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxsched

Model = tuple[Callable[..., jax.Array], Any, jax.ShapeDtypeStruct]


def array(*shape: int, dtype: str = "float32") -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, dtype)


def mlp(batch: int = 4096, width: int = 1024, depth: int = 6) -> Model:
    def apply(weights: list, x: jax.Array) -> jax.Array:
        for matrix, bias in weights:
            x = jax.nn.relu(x @ matrix + bias)
        return x

    return apply, [(array(width, width), array(width))] * depth, array(batch, width)


def convolutional(batch: int = 32, side: int = 64, width: int = 64, blocks: int = 3) -> Model:
    layout = "NHWC", "HWIO", "NHWC"
    convolve = partial(
        jax.lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=layout,
    )

    def apply(weights: dict, x: jax.Array) -> jax.Array:
        x = convolve(x, weights["stem"])
        for first, second in weights["blocks"]:
            inner = jax.nn.relu(jax.nn.standardize(convolve(x, first), (0, 1, 2)))
            x = jax.nn.relu(x + convolve(inner, second))
        return x.mean((1, 2)) @ weights["head"]

    kernels = [(array(3, 3, width, width),) * 2] * blocks
    weights = {"stem": array(3, 3, 3, width), "blocks": kernels, "head": array(width, 10)}
    return apply, weights, array(batch, side, side, 3)


def transformer(
    batch: int = 8,
    length: int = 512,
    width: int = 512,
    depth: int = 4,
    words: int = 8192,
    scanned: bool = False,
) -> Model:
    """A decoder. If `scanned`, its layers are a scan, and are recomputed for the backward pass."""

    def layer(x: jax.Array, weights: dict) -> jax.Array:
        with jax.named_scope("attention"):
            normed = jax.nn.standardize(x)
            q, k, v = ((normed @ weights[name]).reshape(batch, length, -1, 64) for name in "qkv")
            mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
            x += mixed.reshape(x.shape) @ weights["out"]
        with jax.named_scope("mlp"):
            return x + jax.nn.gelu(jax.nn.standardize(x) @ weights["up"]) @ weights["down"]

    def apply(weights: dict, tokens: jax.Array) -> jax.Array:
        x = weights["embed"][tokens]
        if scanned:
            x, _ = jax.lax.scan(lambda *a: (jax.checkpoint(layer)(*a), None), x, weights["layers"])
        for i in range(0 if scanned else depth):
            x = jax.named_scope(f"layer{i}")(layer)(x, weights["layers"][i])
        with jax.named_scope("logits"):
            return x @ weights["embed"].T

    shapes = dict.fromkeys(("q", "k", "v", "out"), (width, width))
    shapes |= {"up": (width, 4 * width), "down": (4 * width, width)}
    one = {name: array(*[depth] * scanned, *shape) for name, shape in shapes.items()}
    weights = {"embed": array(words, width), "layers": one if scanned else [one] * depth}
    return apply, weights, array(batch, length, dtype="int32")


def training_step(apply: Callable[..., jax.Array]) -> Callable[..., Any]:
    """One step of gradient descent, which returns the new weights."""

    def step(weights: Any, x: jax.Array) -> Any:
        slopes = jax.grad(lambda w: -jax.nn.log_softmax(apply(w, x))[..., 0].mean())(weights)
        return jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, slopes)

    return step


def peak(problem: jaxsched.Problem) -> float:
    """The most memory in use, with the tasks in the program's order on one device."""
    change = np.zeros(problem.num_tasks + 1)
    for result in problem.results:
        change[result.producer] += result.size["memory"]
        change[max(result.readers, default=problem.num_tasks - 1) + 1] -= result.size["memory"]
    running = change.cumsum()[:-1] + problem.needs.get("memory", 0)
    shared = sum(item.keeps["memory"] for item in problem.shared)
    return float(running.max() + np.sum(problem.keeps.get("memory", 0)) + shared)


def xla_peak(fn: Callable[..., Any], *arguments: Any) -> float:
    """The bytes of the compiled function's arguments, outputs and temporaries."""
    # The order of operations decides the peak, so `XLA_FLAGS` must not choose another scheduler.
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_DEFAULT"}
    stats = jax.jit(fn).lower(*arguments).compile(options).memory_analysis()
    given = stats.argument_size_in_bytes - stats.alias_size_in_bytes
    return float(given + stats.output_size_in_bytes + stats.temp_size_in_bytes)


def main() -> None:
    models = {"MLP": mlp(), "Residual convolutions": convolutional(), "Transformer": transformer()}
    models["Transformer, scanned and checkpointed"] = transformer(scanned=True)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| Model | Forward: ours, XLA's | Ratio | Training step: ours, XLA's | Ratio |")
    print("|---|---|---|---|---|")
    for name, (apply, *arguments) in models.items():
        cells = [name]
        for fn in apply, training_step(apply):
            ours, theirs = peak(jaxsched.from_jax(fn, *arguments)), xla_peak(fn, *arguments)
            cells += [f"{ours / 1e6:,.0f}, {theirs / 1e6:,.0f} MB", f"{ours / theirs:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
