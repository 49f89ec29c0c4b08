"""Data parallelism: an update is cut into shards of graphs, and the devices share those out."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxsched.problem import InputError
from jaxsched.report.text.formatting import counted

ACROSS, WITHIN = "graphs", "shards_of_one_device"


class Layout:
    """The most devices, equally many from each host, that share an update evenly.

    With `shards` 0 each device has one. Otherwise there are that many, on any number of
    devices, so that the minibatches and with them the weights do not depend on the hardware.
    """

    def __init__(self, graphs: int, shards: int = 0, devices: Sequence[Any] = ()) -> None:
        by_host: dict[int, list[Any]] = {}
        for device in devices or jax.devices():
            by_host.setdefault(device.process_index, []).append(device)
        parts, hosts, most = shards or graphs, len(by_host), min(map(len, by_host.values()))
        if parts % hosts:
            name = "shards" if shards else "recipe.graphs"
            raise InputError(f"{hosts} hosts cannot share {name} = {parts} evenly")
        each = max(n for n in range(1, most + 1) if parts % (n * hosts) == 0)
        chosen = [device for own in by_host.values() for device in own[:each]]
        self.mesh = Mesh(np.array(chosen), (ACROSS,), axis_types=(AxisType.Auto,))
        self.devices, self.shards = len(chosen), shards or len(chosen)

    def __str__(self) -> str:
        devices = self.mesh.devices.tolist()
        hosts = len({device.process_index for device in devices})
        named = counted(self.devices, f"{devices[0].platform.upper()} device")
        return f"{named} of {hosts} hosts" if hosts > 1 else named

    @property
    def axis_name(self) -> Any:
        """For `Trainer`, whose gradients are then averaged over all shards."""
        names = (ACROSS,) * (self.devices > 1) + (WITHIN,) * (self.shards > self.devices)
        return names or None

    def spread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Run `function` once for each shard. All get the same arguments and give one result."""
        own, whole = self.on_device(function), PartitionSpec()
        if self.devices == 1:
            return own
        return jax.shard_map(own, mesh=self.mesh, in_specs=whole, out_specs=whole, check_vma=False)

    def on_device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """One device's part of `spread`, for any `shard_map` whose mesh has the axis `ACROSS`."""

        def own_shards(*arguments: Any) -> Any:
            size = self.shards // self.devices
            results = jax.vmap(lambda: function(*arguments), axis_name=WITHIN, axis_size=size)()
            return jax.tree.map(lambda leaf: leaf[0], results)

        return own_shards if self.shards > self.devices else function

    def replicate(self, tree: Any) -> Any:
        """A copy on each device, of arrays that every host has."""
        everywhere = NamedSharding(self.mesh, PartitionSpec())
        if everywhere.is_fully_addressable:
            return jax.device_put(tree, everywhere)
        return jax.make_array_from_process_local_data(everywhere, jax.tree.map(np.asarray, tree))
