"""What Dask hands to a scheduler, expanded into single tasks only when they are needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

from dask.blockwise import Blockwise
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.utils import key_split

from jaxsched.integrations.dask.graph import Graph, digest, read_graph


class Expanded(NamedTuple):
    """The tasks, their annotations, and both as a graph to send.

    Once the tasks are numbered they must be sent as they are: the scheduler would name some fused
    tasks differently, if it optimised the graph itself.
    """

    tasks: dict
    annotations: dict
    sendable: Any


class Job:
    """One call's graph, which is an expression, a `HighLevelGraph` or a dict, and its output keys.

    Attributes:
        is_collection: whether it is made of operations on many chunks, as an array's, a dataframe's
            or a bag's is, and not of single tasks.
        outline: a digest that tells jobs apart at little cost. For a collection it covers the
            operations and their numbers of chunks, and otherwise the tasks and their arguments.
        inputs: a digest of the arguments that a collection's outline leaves out.
    """

    def __init__(self, graph: Any, keys: Any) -> None:
        self.graph, self.keys = graph, keys
        operations = [] if isinstance(graph, Mapping) else _operations(graph)
        self.is_collection = any(chunks != 1 for _, chunks in operations)
        self.inputs = digest(sorted(str(name) for name, _ in operations if self.is_collection))
        if self.is_collection:
            # The name of a fused operation lists its parts, in an order that may vary.
            names = [(sorted(key_split(name).split("-")), chunks) for name, chunks in operations]
            self.outline = digest(sorted(names))
        else:
            self.outline = digest(self.numbered.shape, self.numbered.arguments)

    @cached_property
    def numbered(self) -> Graph:
        """The tasks, in an order that repeats when the job is built again."""
        return read_graph(self.expanded.tasks, self.keys)

    @cached_property
    def expanded(self) -> Expanded:
        """Every task. Dask would leave this work to its scheduler."""
        if isinstance(graph := self.graph, HighLevelGraph):
            layers = graph.layers.values()
            annotations = {k: v for layer in layers for k, v in (layer.annotations or {}).items()}
            return Expanded(dict(graph), annotations, graph)
        if isinstance(graph, Mapping):
            return Expanded(tasks := dict(graph), {}, tasks)
        tasks, annotations = dict(graph.__dask_graph__()), graph.__dask_annotations__()
        if not annotations:
            return Expanded(tasks, {}, tasks)
        layer = MaterializedLayer(tasks, {name: by_key.get for name, by_key in annotations.items()})
        return Expanded(tasks, annotations, HighLevelGraph({"tasks": layer}, {"tasks": set()}))

    @property
    def cheapest_form(self) -> Any:
        """The graph to send if no task is measured. An expanded expression would be sent twice."""
        return self.expanded.sendable if "expanded" in vars(self) else self.graph


def _operations(expression: Any) -> list[tuple[str, int]]:
    """The name of each operation, and its number of chunks, or 0 where counting would expand it."""
    operations = []
    for node in expression.walk():
        if graphs := [operand for operand in node.operands if isinstance(operand, HighLevelGraph)]:
            operations += [
                (name, len(layer) if isinstance(layer, Blockwise | MaterializedLayer) else 0)
                for name, layer in graphs[0].layers.items()
            ]
        elif node.dependencies():  # its chunks follow from those that it reads
            operations.append((key_split(node._name), 1))
        else:  # a dataframe's source
            operations.append((node._name, len(node.__dask_keys__())))
    return operations
