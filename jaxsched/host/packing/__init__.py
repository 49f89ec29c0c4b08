"""Finds a device for each task such that all that the tasks keep fits: a kind of bin packing."""

from jaxsched.host.packing.search import reserved_devices, safe_order

__all__ = ["reserved_devices", "safe_order"]
