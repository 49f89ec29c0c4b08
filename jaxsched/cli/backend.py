"""The JAX options that a command sets for its own process. The library itself sets none."""

import gc
import os
from contextlib import suppress
from pathlib import Path

CACHE_BYTES = 2**30
MOST_CPU_DEVICES = 8


def prepare_backend(cpu_devices: int | None = None) -> None:
    """Keep compiled programs between runs, and split the CPU into `cpu_devices` devices.

    A number of devices that the user has set in the environment stands.
    """
    gc.set_threshold(100_000)  # importing and tracing make millions of objects, and few cycles
    import jax

    if not jax.config.values["jax_compilation_cache_dir"] and (folder := _cache_folder()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    chosen = "force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if cpu_devices and not chosen and "JAX_NUM_CPU_DEVICES" not in os.environ:
        with suppress(RuntimeError):  # the backend has started: `main` was called from Python
            jax.config.update("jax_num_cpu_devices", cpu_devices)


def _cache_folder() -> Path | None:
    chosen = os.environ.get("JAXSCHED_CACHE")
    if chosen in ("", "off"):
        return None
    try:
        folder = Path(
            chosen or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxsched")
        )
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # no home, or a read-only one
        return None
    return folder if os.access(folder, os.W_OK) else None
