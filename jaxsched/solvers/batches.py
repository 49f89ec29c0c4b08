"""How many episodes or chains go into one compiled call, on the device that JAX will use."""

import jax

from jaxsched.env import ops

MOST = 2**14  # enough to keep every core of a large GPU busy
MEMORY_SHARE = 0.125
UNKNOWN_BYTES = 2**24  # for a device that does not say, which is a CPU asked to be dense
BYTES_A_PAIR = 128  # a generous count of the state and its temporaries, for each (task, device)


def on_accelerator() -> bool:
    """Whether work should be laid out for one: in wide batches, and tightly padded."""
    return ops.platform() != "cpu" or ops.current_form() == "dense"


def batch_size(pairs: int, cpu_pairs: int) -> int:
    """For episodes of this many (task, device) pairs. A CPU's batch should stay in its cache."""
    if not on_accelerator():
        return max(cpu_pairs // pairs, 1)
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", UNKNOWN_BYTES)
    fitting = max(int(memory * MEMORY_SHARE) // (pairs * BYTES_A_PAIR), 1)
    return min(1 << (fitting.bit_length() - 1), MOST)
