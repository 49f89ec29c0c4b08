"""What a scheduler knows of a running graph, and how each event changes that.

Nothing here says when an event comes. The simulator draws that, and a real runtime reports it.
After some events, `settle` brings the estimates up to date.
"""

from jaxsched.env.engine.live.estimates import settle
from jaxsched.env.engine.live.events import (
    aborted_by,
    assign,
    fail,
    finish,
    finish_all,
    indexed,
    next_release,
    release,
    release_next,
    restore,
    retimed,
    take_turns,
)
from jaxsched.env.engine.live.state import (
    LOST,
    UNDER_REPAIR,
    UP,
    LiveState,
    choice_test,
    initial,
    slot_count,
)

__all__ = [
    "LOST",
    "UNDER_REPAIR",
    "UP",
    "LiveState",
    "aborted_by",
    "assign",
    "choice_test",
    "fail",
    "finish",
    "finish_all",
    "indexed",
    "initial",
    "next_release",
    "release",
    "release_next",
    "restore",
    "retimed",
    "settle",
    "slot_count",
    "take_turns",
]
