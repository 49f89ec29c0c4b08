"""A model's operations and tensors, and the memory that those take: for JAX, ONNX and PyTorch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from jaxsched.formats.graphs.parsed import Operation, ParsedGraph
from jaxsched.problem.resources import MEMORY


@dataclass(eq=False)
class Tensor:
    """A value of `size` bytes.

    Attributes:
        producer: the task that makes it, or None for a weight or an input.
        view_of: the tensor whose memory it shares. If it is larger than that, it is a broadcast.
        may_replace: the inputs of its producer that it could be written over.
        kept: whether a weight or an input stays all the time, or only while a task reads it.
    """

    name: str
    size: float
    producer: str | None = None
    view_of: "Tensor | None" = field(default=None, repr=False)
    may_replace: Sequence["Tensor"] = field(default=(), repr=False)
    kept: bool = True


class _Step(NamedTuple):
    task: str
    parents: list[int]
    reads: list[Tensor]
    makes: Sequence[Tensor]
    fuses: bool
    workspace: float


@dataclass
class _Buffer:
    """Memory that holds the tensor `first`, its views, and the tensors that are written over it.

    Attributes:
        readers: the steps that read any of these, in order.
        output: the one that the model returns, if any.
    """

    first: Tensor
    readers: list[int] = field(default_factory=list)
    output: Tensor | None = None


class Dataflow:
    """Takes a model's operations in the program's order, and adds them to `parsed` as tasks."""

    def __init__(self, parsed: ParsedGraph) -> None:
        self.parsed = parsed
        self._steps: list[_Step] = []
        self._index: dict[str | None, int] = {}

    def add(
        self,
        task: str,
        operation: Operation,
        reads: Iterable[Tensor],
        makes: Sequence[Tensor],
        place: str,
        *,
        after: Iterable[str] = (),
        fuses: bool = False,
        workspace: float = 0.0,
    ) -> None:
        """Add a task, with an edge from the producer of each tensor that it reads.

        Args:
            after: more tasks that it waits for, as a write waits for the reads before it.
            fuses: it can read a broadcast that was never written out, as a sum can.
            workspace: the bytes that it takes while it runs, beside its inputs and outputs.
        """
        reads = list(dict.fromkeys(reads))
        edges = [(tensor.producer, tensor.size) for tensor in reads if tensor.producer]
        edges += [(parent, 0.0) for parent in after]
        self.parsed.add_operation(task, operation, edges, place)
        parents = [self._index[parent] for parent, _ in edges]
        self._index[task] = len(self._steps)
        self._steps.append(_Step(task, parents, reads, makes, fuses, workspace))

    def finish(self, outputs: Sequence[Tensor]) -> None:
        """State what the tasks keep, need and make, given the tensors that the model returns."""
        buffers, demands = self._buffers(outputs), self.parsed.demands
        tasks = [step.task for step in self._steps]
        for task, need in zip(tasks, self._needs(buffers), strict=True):
            demands.add_amount(task, "needs", MEMORY, need or None, task)
        weights = {}
        for buffer in buffers:
            first, readers = buffer.first, [tasks[i] for i in buffer.readers]
            if not first.producer:
                weights[first.name] = first.size * first.kept, readers
                continue
            size = {MEMORY: first.size}
            if readers:
                demands.add_result(first.name, first.producer, readers, size, first.name)
            if buffer.output:
                # A result either has readers or is held to the end. So an output that is read
                # is handed on to a second result, which its last reader makes.
                last = readers[-1] if readers else first.producer
                name = buffer.output.name + " (output)" * bool(readers)
                demands.add_result(name, last, (), size, name)
        demands.add_weights(weights)

    def workspace(self, outputs: Sequence[Tensor]) -> float:
        """The peak of these operations in their order, less what they are given and return.

        That is what a loop or a branch takes, beside its inputs and outputs, if it is one task.
        """
        buffers, change = self._buffers(outputs), [0.0] * (len(self._steps) + 1)
        for buffer in buffers:
            if buffer.first.producer and not buffer.output:
                change[self._index[buffer.first.producer]] += buffer.first.size
                change[buffer.readers[-1] + 1] -= buffer.first.size
        use = zip(accumulate(change), self._needs(buffers), strict=False)
        return max(map(sum, use), default=0.0)

    def _needs(self, buffers: list[_Buffer]) -> list[float]:
        needs = [step.workspace for step in self._steps]
        for buffer in buffers:
            for i in () if buffer.first.kept else buffer.readers:
                needs[i] += buffer.first.size
        return needs

    def _buffers(self, outputs: Sequence[Tensor]) -> list[_Buffer]:
        """Those that are read or returned. A compiler drops any other."""
        own = self._with_views(outputs)
        shared: dict[Tensor, _Buffer] = {}
        for i, (step, ancestors) in enumerate(zip(self._steps, self._ancestors(), strict=True)):
            inputs = [own[tensor] for tensor in step.reads]
            for tensor in step.makes:
                if own[tensor].first is not tensor:
                    continue
                for old in tensor.may_replace:
                    dying = own[old]
                    if (
                        tensor.size == old.size == dying.first.size
                        and dying.first.producer
                        and not dying.output
                        and sum(each is dying for each in inputs) == 1  # not so in `x + x.T`
                        # Any other reader comes first in every order that the graph allows.
                        and dying.readers[-1] == i
                        and all(ancestors >> reader & 1 for reader in dying.readers[:-1])
                    ):
                        inputs = [each for each in inputs if each is not dying]
                        shared[tensor] = shared.get(dying.first, dying)
                        break
        for tensor, buffer in shared.items():
            buffer.readers += own[tensor].readers
            buffer.output = own[tensor].output
        firsts = (each for tensor, each in own.items() if each.first is tensor)
        used = (each for each in firsts if each.readers or each.output)
        return [each for each in used if each.first.size and each.first not in shared]

    def _with_views(self, outputs: Sequence[Tensor]) -> dict[Tensor, _Buffer]:
        """Each tensor's buffer, if nothing were written over anything."""
        written_out = {tensor for step in self._steps if not step.fuses for tensor in step.reads}
        written_out.update(outputs)
        buffers: dict[Tensor, _Buffer] = {}

        def buffer_of(tensor: Tensor) -> _Buffer:
            if tensor not in buffers:
                base = tensor.view_of
                if base is None or (tensor.size > base.size and tensor in written_out):
                    buffers[tensor] = _Buffer(tensor)
                else:
                    buffers[tensor] = buffer_of(base)
            return buffers[tensor]

        for i, step in enumerate(self._steps):
            for buffer in map(buffer_of, step.reads):
                if buffer.readers[-1:] != [i]:
                    buffer.readers.append(i)
            for tensor in step.makes:
                buffer_of(tensor)
        for tensor in outputs:
            buffer_of(tensor).output = tensor
        return buffers

    def _ancestors(self) -> Iterator[int]:
        """Each step's ancestors as a bit set. Sets are dropped early, or they would fill memory."""
        last_child = {parent: i for i, step in enumerate(self._steps) for parent in step.parents}
        sets: dict[int, int] = {}
        for i, step in enumerate(self._steps):
            ancestors = 0
            for parent in set(step.parents):
                ancestors |= sets.pop(parent) if last_child[parent] == i else sets[parent]
            yield ancestors
            if i in last_child:
                sets[i] = ancestors | 1 << i
