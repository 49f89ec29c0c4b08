"""What a scheduler knows of a running graph, and how each event changes that.

Nothing here says when an event comes. The simulator draws that, and a real runtime reports it.
After some events, `retested` brings an index's choices up to date, and `settle` the estimates.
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
    retested,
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
    "retested",
    "retimed",
    "settle",
    "slot_count",
    "take_turns",
]
