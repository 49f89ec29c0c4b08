"""The chips to compile for, and all that differs between a GPU and a TPU."""

from dataclasses import dataclass
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

MODULES = {"gpu": "jax_cuda13_plugin", "tpu": "libtpu"}
VARIABLES = {
    "gpu": {
        "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
        # Autotuning and the library sort both ask a real device.
        "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_enable_cub_radix_sort=false",
    },
    "tpu": {
        # Without these three, libtpu asks a cloud's metadata server what it runs on.
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": "v5litepod-4",
        "TPU_WORKER_HOSTNAMES": "localhost",
        "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
        "TPU_LOG_DIR": "disabled",
    },
}


@dataclass(frozen=True)
class Target:
    name: str
    platform: str
    topology: str

    def device(self) -> Any:
        """One that can be compiled for, and cannot run anything."""
        from jax.experimental.topologies import get_topology_desc

        if self.platform == "tpu":
            return get_topology_desc(self.topology, "tpu").devices[0]
        chip = Path(__file__).with_name(f"{self.name}.txtpb").read_text()
        found = get_topology_desc(platform="cuda", topology=self.topology, target_config=chip)
        return found.devices[0]


TARGETS = {
    target.name: target
    for target in (
        Target("h100", "gpu", "1x1x1"),
        Target("v4", "tpu", "v4:2x2x1"),
        Target("v5e", "tpu", "v5e:2x2"),
        Target("v5p", "tpu", "v5p:2x2x1"),
        Target("v6e", "tpu", "v6e:2x2"),
    )
}


def requirements(platform: str) -> list[str]:
    """The packages that hold the compiler for the installed JAX."""
    if platform == "gpu":
        return [f"jax-cuda13-{part}=={version('jax')}" for part in ("pjrt", "plugin")]
    listed = (line.partition(";")[0].strip() for line in requires("jax") or ())
    return [next(line for line in listed if line.startswith("libtpu"))]
