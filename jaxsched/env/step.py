"""What an environment hands back."""

from typing import Any

from flax import struct
from jax import Array


class Observation(struct.PyTreeNode):
    """What an agent may see. Under `jit`, a field that nothing reads costs nothing.

    Attributes:
        progress: `[n + k]` the state vector, in `[0, 1]`; 0 on padding.
        ready: `[n]` the tasks that may be assigned now.
        idle: `[k]` the devices that may take one. `(i, j)` is legal when
            `ready[i] & idle[j] & params.eligible[i, j]`, and with resources, `i` has room there.
        can_wait: whether action 0 is legal.
        device_class: `[k]` class indices; -1 on padding.
        time: the clock, or the makespan so far, in the problem's units.
        features: `[2k]` for Affinity, the current task's times and data waits; otherwise `[0]`.
        speed: `[k]` each device's observed speed: 1 at mean times, 0 when down and on padding.
    """

    progress: Array
    ready: Array
    idle: Array
    can_wait: Array
    device_class: Array
    time: Array
    features: Any
    speed: Array

    def scale_free(self) -> "Observation":
        """Without the fields that a network could not use as they are."""
        return self.replace(time=None, device_class=None)


class Step(struct.PyTreeNode):
    """The result of `reset` or `step`.

    Attributes:
        observation: an `Observation`, unless a wrapper replaces it.
        action_mask: `[num_actions]` the legal actions; for Affinity, `[k]` the usable cores.
        reward: a float32 scalar.
        done: whether the episode is over, for any reason.
        truncated: whether it was cut short before its last task.
        info: `makespan` so far in the problem's units, whether the action was `illegal`, and
            whether the episode `failed`: no device is left for some task. With arrivals, also the
            `mean_completion` so far.
    """

    observation: Any
    action_mask: Array
    reward: Array
    done: Array
    truncated: Array
    info: dict[str, Any]
