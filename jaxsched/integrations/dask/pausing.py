"""Stop measuring a job that gains nothing, so that it costs what it does under Dask alone.

Expanding and measuring a graph takes about 20 ms and 0.1 ms a task, which a short job notices.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache

# A pause lasts until the job has run for a thousand times what it costs to measure it again.
PAUSE_SECONDS, PAUSE_SECONDS_A_TASK = 20.0, 0.1
MOST_UNPLANNED = 3  # measured runs in a row, after which a job is paused whatever the reason
GROWTH, GROWTH_SECONDS = 2, 0.25


@dataclass
class Pause:
    """Whether a job is passed straight to Dask, and for how long.

    Attributes:
        reason: why no plan is expected to help.
        usual: the seconds of the run before the pause.
        left: the seconds that the job may still run before it is measured again.
        unplanned: the measured runs since the last plan or pause.
        inputs: those of the latest measured run.
        general: whether the pause holds for other inputs too.
    """

    reason: str = ""
    usual: float = 0.0
    left: float = 0.0
    unplanned: int = 0
    inputs: str = ""
    general: bool = False

    def covers(self, inputs: str) -> bool:
        """Whether the next run goes straight to Dask. A long job is measured every time."""
        return self.left > self.usual and (self.general or inputs == self.inputs)

    def after_paused_run(self, seconds: float) -> None:
        """Count a run against the pause. One that is much longer than usual ends it."""
        self.left = 0.0 if has_grown(self.usual, seconds) else self.left - seconds

    def after_planned_run(self) -> None:
        """This job can gain, so what other inputs showed no longer counts."""
        self.left, self.unplanned, self.inputs, self.general = 0.0, 0, "", False

    def after_unplanned_run(self, seconds: float, tasks: int, inputs: str, verdict: str) -> None:
        """Begin the pause if there is a `verdict` that no plan helps, or if none is ever used.

        Other inputs may be less even, so it covers them only once two sets have gained nothing.
        """
        self.general |= self.inputs not in ("", inputs)
        self.left, self.unplanned, self.inputs = 0.0, self.unplanned + 1, inputs
        if verdict or self.unplanned >= MOST_UNPLANNED:
            self.reason = verdict or f"{self.unplanned} measured runs in a row led to no plan"
            self.usual, self.unplanned = seconds, 0
            self.left = PAUSE_SECONDS + PAUSE_SECONDS_A_TASK * tasks


@lru_cache(maxsize=1000)
def pause_of(*job: Hashable) -> Pause:
    """The process's one `Pause` for the job that these values identify."""
    return Pause()


def has_grown(usual: float, seconds: float) -> bool:
    """Whether a run took so much longer than `usual` that what was measured no longer holds."""
    return seconds > GROWTH * usual + GROWTH_SECONDS
