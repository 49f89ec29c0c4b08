"""Finds devices on which all that the tasks keep fits, and an order in which their results do."""

from jaxsched.host.packing.least import least_capacity
from jaxsched.host.packing.safe import has_safe_order, reserved_devices, safe_order
from jaxsched.host.packing.turns import SafeOrder

__all__ = ["SafeOrder", "has_safe_order", "least_capacity", "reserved_devices", "safe_order"]
