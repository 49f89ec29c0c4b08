"""The nodes of the instruction graph, and the record of one that has run."""

from collections.abc import Callable
from typing import Literal, NamedTuple

Kind = Literal["allocate", "copy", "kernel", "free"]


class Instruction:
    """One step on one device.

    Attributes:
        name: the task that it is for.
        dependencies: what must finish first. The executor takes these over.
        inline: in simple mode, the steps that a kernel does itself when it starts.
    """

    __slots__ = (
        "action",
        "bytes",
        "dependencies",
        "device",
        "done",
        "inline",
        "kind",
        "name",
        "priority",
        "successors",
        "waiting",
    )

    def __init__(
        self, kind: Kind, device: int, name: str, action: Callable[[], object], size: int = 0
    ) -> None:
        self.kind, self.device, self.name, self.action, self.bytes = (
            kind,
            device,
            name,
            action,
            size,
        )
        self.dependencies: list[Instruction] = []
        self.inline: list[Instruction] = []
        self.successors: list[Instruction] = []
        self.done, self.waiting, self.priority = False, 0, 0

    def __repr__(self) -> str:
        return f"Instruction({self.kind} on {self.device} for {self.name!r})"


class Event(NamedTuple):
    """An instruction that has run. `name` is its task's, and times are in seconds."""

    kind: Kind
    device: int
    name: str
    bytes: int
    start: float
    finish: float


def nothing() -> None:
    """The action of an instruction that has run, so that it keeps no data alive."""


def remember(history: list[Instruction], instruction: Instruction) -> None:
    """Append, and now and then drop what has finished, so that the list does not grow for ever."""
    history.append(instruction)
    if not len(history) % 32 and history[0].done:
        history[:] = [earlier for earlier in history if not earlier.done]
