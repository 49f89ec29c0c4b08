"""Sets of tasks as bits of uint32 words, so that a step reads `n / 32` numbers and not `n`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsched.env.ops import reduce, running_sum, take

WORD = 32
BLOCK = 32
SHORT_BLOCK = 8  # for many items at once, since each of them adds up its own block


def word_count(size: int) -> int:
    """How many words a set of `size` places takes."""
    return -(-size // WORD)


def pack_bits(flags: Array | np.ndarray) -> Array:
    """`[..., n]` booleans as `[..., words]`. NumPy input stays on the host."""
    xp = flags.__array_namespace__()
    size, words = flags.shape[-1], word_count(flags.shape[-1])
    width = min(size, WORD)
    padded = xp.pad(flags, [(0, 0)] * (flags.ndim - 1) + [(0, words * width - size)])
    bits = padded.reshape(*flags.shape[:-1], words, width).astype(np.uint32)
    bits <<= np.arange(width, dtype=np.uint32)
    return bits.sum(axis=-1, dtype=np.uint32) if xp is np else reduce(jnp.add, bits)


def unpack_bits(words: Array, size: int) -> Array:
    """The first `size` booleans of `[..., words]`."""
    width = min(size, WORD)
    flags = words[..., None] >> jnp.arange(width, dtype=jnp.uint32) & 1 != 0
    return flags.reshape(*words.shape[:-1], -1)[..., :size]


def bit_of(place: Array) -> Array:
    """The word that has only the bit of `place` set."""
    return jnp.uint32(1) << (place & (WORD - 1)).astype(jnp.uint32)


def word_of(place: Array) -> Array:
    """The index of the word that holds a place."""
    return place >> 5


def only(place: Array, words: int, active: Array) -> Array:
    """The set that holds one place; the empty one unless `active`."""
    return jnp.where(active & (jnp.arange(words) == word_of(place)), bit_of(place), 0)


def contains(words: Array, place: Array) -> Array:
    """Whether each of some places is in a `[words]` set."""
    return take(words, word_of(place)) & bit_of(place) != 0


def for_any(sets: Array, chosen: Array) -> Array:
    """The union of the `chosen` rows of `[k, words]`."""
    return reduce(jnp.bitwise_or, jnp.where(chosen[:, None], sets, 0), 0)


def up_to(place: Array, words: int) -> Array:
    """The set of all places up to `place`, and that one."""
    index = jnp.arange(words)
    partial = bit_of(place) | (bit_of(place) - 1)
    return jnp.where(index == word_of(place), partial, (index < word_of(place)) * ~jnp.uint32(0))


def count(words: Array) -> Array:
    """`[...]` the size of each of `[..., words]` sets."""
    return reduce(jnp.add, lax.population_count(words).astype(jnp.int32))


def locate(counts: Array, nth: Array) -> tuple[Array, Array]:
    """Which of some groups, of sizes `counts`, holds the `nth` item; and its place there."""
    if counts.ndim == 1 and len(counts) > BLOCK:  # first find the block of groups
        size = SHORT_BLOCK if nth.ndim else BLOCK
        padding = [(0, -len(counts) % size)]
        totals = lax.reduce_window(counts, np.int32(0), lax.add, (size,), (size,), padding)
        block, nth = locate(totals, nth)
        index, nth = locate(take(counts, block[..., None] * size + jnp.arange(size)), nth)
        return block * size + index, nth
    passed = running_sum(counts) <= nth[..., None]
    before = reduce(jnp.add, jnp.where(passed, counts, 0))
    return reduce(jnp.add, passed.astype(jnp.int32)), nth - before


def nth_member(words: Array, nth: Array) -> Array:
    """The place of the `nth` set bit, counted from 0. `nth` may be an array."""
    index, nth = locate(lax.population_count(words).astype(jnp.int32), nth)
    word, offset = take(words, index), jnp.zeros_like(index)
    for width in (16, 8, 4, 2, 1):
        below = lax.population_count(word << (WORD - width - offset).astype(jnp.uint32))
        offset += jnp.where(below.astype(jnp.int32) <= nth, width, 0)
    return index * WORD + offset
