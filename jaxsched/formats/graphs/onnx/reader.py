"""ONNX models: operations become tasks, and tensors the data on edges."""

from collections.abc import Mapping

import onnx
from google.protobuf.message import DecodeError

from jaxsched.formats.graphs.dataflow import Dataflow, Tensor
from jaxsched.formats.graphs.onnx.costs import DOMAINS, ELEMENTWISE, VIEWS, operation
from jaxsched.formats.graphs.onnx.functions import inlined
from jaxsched.formats.graphs.onnx.shapes import Shapes, drop_weights
from jaxsched.formats.graphs.onnx.structure import inputs_of, sort_nodes, stored_names, subgraphs
from jaxsched.formats.graphs.onnx.weights import bytes_inside
from jaxsched.formats.graphs.parsed import ParsedGraph
from jaxsched.formats.graphs.roofline import DEVICE_LINKS
from jaxsched.problem.errors import InputError, require_within_limit

# A runtime keeps the first input of these, and not their result beside it.
_SAME_WEIGHT = frozenset(
    {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "DequantizeLinear"}
)
_UPDATES = frozenset({"Scatter", "ScatterElements", "ScatterND", "TensorScatter"})


def read(content: bytes, dims: Mapping[str, int]) -> ParsedGraph:
    """A task for each node of a serialised model that depends on the model's inputs.

    `dims` gives sizes to its symbolic dimensions. Tasks keep the weights and inputs that they read.
    """
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise InputError("the ONNX model is cut off or damaged") from None
    if not model.graph.node or not model.opset_import:
        raise InputError("the ONNX model has no nodes or no operator set; is it cut off?")
    require_within_limit("tasks", len(model.graph.node))
    drop_weights(model.graph)
    model = inlined(model)
    graph, parsed = model.graph, ParsedGraph(links=DEVICE_LINKS)
    positions = sort_nodes(graph)
    shapes = Shapes(model, dims, positions, parsed)
    constants = stored_names(graph)
    given = {value.name for value in graph.input}
    flow, tensors = Dataflow(parsed), dict[str, Tensor]()
    stored_as: dict[str, str] = {}
    for position, node in zip(positions, shapes.nodes, strict=True):
        place, inputs = f"graph.node[{position}]", list(dict.fromkeys(inputs_of(node)))
        if isinstance(node.name, bytes) or isinstance(node.op_type, bytes):
            raise InputError(f"{place}: its name or kind is not UTF-8; is the model damaged?")
        for name in inputs:
            if name not in constants and name not in tensors and name not in given:
                raise InputError(f"{place}: {node.op_type} reads {name!r}, which nothing has made")
        if _is_constant(node, inputs, constants, shapes):
            constants.update(node.output)
            if node.op_type in _SAME_WEIGHT and inputs:
                stored_as |= dict.fromkeys(node.output, stored_as.get(inputs[0], inputs[0]))
            continue
        for name in filter(None, node.output):
            if name in shapes.guessed:
                case = f"{place}: the shape of tensor {name!r} cannot be inferred"
                parsed.odd("gave such tensors the shape of their node's largest input", case)
        if subgraphs(node):
            case = f"{place}: {node.op_type} runs a subgraph"
            parsed.odd("such a node is one task, timed by its inputs and outputs alone", case)
        task = node.name or f"{node.op_type}_{position}"
        while task in parsed.times:  # node names need not be unique
            task = f"{task}_{position}"
        stored = [stored_as.get(name, name) for name in inputs]
        tensors |= {name: Tensor(name, shapes.size(name)) for name in stored if name not in tensors}
        reads = [tensors[name] for name in stored]
        if size := bytes_inside(node):
            reads.append(Tensor(f"the subgraphs of {place}", size))
        kind = node.op_type if node.domain in DOMAINS else ""
        makes = _outputs(node, kind, task, tensors, shapes)
        fuses = kind in ELEMENTWISE or kind.startswith(("Reduce", "Expand"))
        flow.add(task, operation(node, inputs, shapes), reads, makes, place, fuses=fuses)
    flow.finish([tensors[value.name] for value in graph.output if value.name in tensors])
    return parsed


def _outputs(
    node: onnx.NodeProto, kind: str, task: str, tensors: dict[str, Tensor], shapes: Shapes
) -> list[Tensor]:
    """The tensors that a node makes, which are added to `tensors`. The first may reuse memory."""
    made = {name: Tensor(str(name), shapes.size(name), task) for name in node.output if name}
    for name in made.keys() & tensors.keys():  # ONNX forbids this, but names must stay apart
        made[name].name = f"{name} of {task}"
    if node.input and node.output and (first := made.get(node.output[0])):
        if kind in VIEWS or kind == "Expand":
            first.view_of = tensors.get(node.input[0])
        elif kind in ELEMENTWISE or kind in _UPDATES:
            names = node.input if kind in ELEMENTWISE else node.input[:1]
            alike = (name for name in names if shapes.shape(name) == shapes.shape(node.output[0]))
            first.may_replace = [tensors[name] for name in alike if name in tensors]
    tensors |= made
    return list(made.values())


def _is_constant(
    node: onnx.NodeProto, inputs: list[str], constants: set[str], shapes: Shapes
) -> bool:
    if node.op_type in ("Shape", "Size") and inputs:
        return shapes.shape(inputs[0]) is not None
    return constants.issuperset(inputs) and not node.op_type.startswith("Random")
