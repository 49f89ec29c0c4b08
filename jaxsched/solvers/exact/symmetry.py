"""Devices that can trade places without changing any schedule's times."""

import numpy as np
from numpy.typing import NDArray

from jaxsched.problem import Platform


def alike_devices(platform: Platform) -> list[list[int]]:
    """Groups of devices of one class and capacity, whose swap leaves the links unchanged."""
    groups: list[list[int]] = []
    for device in range(len(platform)):
        for group in groups:
            if _swappable(platform, group[0], device):
                group.append(device)
                break
        else:
            groups.append([device])
    return groups


def by_first_use(groups: list[list[int]], device: NDArray) -> NDArray[np.int64]:
    """Rename the devices in a list so that those of a group first appear in the group's order."""
    first_use = {j: place for place, j in enumerate(dict.fromkeys(device.tolist()))}
    renamed = np.arange(sum(map(len, groups)))
    for group in groups:
        renamed[sorted(group, key=lambda j: first_use.get(j, len(device)))] = group
    return renamed[device]


def _swappable(platform: Platform, a: int, b: int) -> bool:
    if platform.classes[a] != platform.classes[b]:
        return False
    if any(capacity[a] != capacity[b] for capacity in platform.capacity.values()):
        return False
    swap = np.arange(len(platform))
    swap[[a, b]] = b, a
    return all(
        (links[a] == links[b, swap]).all() and (links[:, a] == links[swap, b]).all()
        for links in (platform.latency, platform.bandwidth)
    )
