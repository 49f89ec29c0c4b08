"""Dispatch: give ready tasks to devices with room, while the graph runs."""

from dataclasses import dataclass

from jax import Array

from jaxsched.env.dynamics.pairs import PairActions
from jaxsched.env.engine import clock, plain
from jaxsched.env.engine.live import LiveState
from jaxsched.env.engine.plain import PlainState
from jaxsched.env.params import Params
from jaxsched.problem.noise import Transfers


@dataclass(frozen=True)
class Dispatch(PairActions):
    """The actions of the event engine. The fields are the settings of `Env` that it depends on."""

    transfers: Transfers
    max_failures: int
    resources: bool
    arrivals: bool
    queue: int

    @property
    def max_steps(self) -> int:
        """A failure can add an assignment and two waits, and a release a wait.

        Where a device has several tasks, each that a failure hands back needs another assignment.
        """
        a_failure = 2 + (self.tasks if self.resources else 1 + self.queue)
        return (2 + self.arrivals) * self.tasks + a_failure * self.max_failures

    def reset(self, key: Array, params: Params) -> PlainState | LiveState:
        is_certain = params.noise is None and self.transfers == "on_finish"
        if params.is_plain and is_certain and not self.queue:
            return plain.initial(key, params)
        return clock.initial(key, params, self.transfers, self.max_failures, self.queue)

    def act(
        self, state: PlainState | LiveState, params: Params, task: Array, device: Array, wait: Array
    ) -> PlainState | LiveState:
        if isinstance(state, PlainState):
            return plain.act(state, params, task, device, wait)
        return clock.act(state, params, task, device, wait)
