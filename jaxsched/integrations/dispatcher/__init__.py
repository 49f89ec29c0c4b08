"""An online rule inside a real runtime. The state is on the host; a compiled rule only advises."""

from jaxsched.integrations.dispatcher.interface import Assignment, Dispatcher, Queued

__all__ = ["Assignment", "Dispatcher", "Queued"]
