"""Room for what tasks keep: a home for each task, and the rule by which a task may leave it."""

from jaxsched.problem.packing.reservations import Reservations, has_room
from jaxsched.problem.packing.search import homes

__all__ = ["Reservations", "has_room", "homes"]
