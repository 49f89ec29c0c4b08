"""What one ONNX node costs, in FLOPs and bytes."""

import math

import onnx

from jaxsched.formats.graphs.onnx.contrib import attributes, describe
from jaxsched.formats.graphs.onnx.shapes import Shapes
from jaxsched.formats.graphs.parsed import Operation
from jaxsched.formats.graphs.roofline import einsum_flops

VIEWS = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout"})
_SELECTIONS = frozenset(
    {"Gather", "GatherElements", "GatherND", "Slice", "GatherBlockQuantized"}
    | {"EmbedLayerNormalization"}
)
_PRODUCTS = frozenset({"MatMul", "MatMulInteger", "QLinearMatMul"})
_WEIGHT_INPUT = dict.fromkeys(("Conv", "ConvInteger", "DeformConv", "FusedConv", "NhwcConv"), 1)
_WEIGHT_INPUT |= {"QLinearConv": 3}
_ELEMENTWISE = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BatchNormalization BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip Cos Cosh DequantizeLinear Div Elu Equal Erf
    Exp Expm1 Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Log1p Max Mean Min Mish Mod Mul Neg Not Or PRelu Pow QLinearAdd QLinearMul
    QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
    Sub Sum Swish Tan Tanh ThresholdedRelu Where Xor
"""
_ONE_STEP_AN_ELEMENT = """
    AffineGrid ArgMax ArgMin Bernoulli BitCast CenterCropPad Col2Im Compress Concat
    ConcatFromSequence ConstantOfShape CumProd CumSum DepthToSpace DynamicQuantizeLinear Expand
    EyeLike GeGLU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample GroupNormalization Hardmax
    InstanceNormalization LayerNormalization LogCumSumExp LogSoftmax LpNormalization MaxUnpool
    MeanVarianceNormalization NegativeLogLikelihoodLoss NonZero OneHot Pad QLinearConcat
    QLinearGlobalAveragePool RMSNormalization RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike Range ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum ReduceSumSquare Resize ReverseSequence RotaryEmbedding Scatter
    ScatterElements ScatterND SequenceAt SequenceConstruct Shape Size Softmax
    SoftmaxCrossEntropyLoss SpaceToDepth Split SplitToSequence SwiGLU TensorScatter Tile Transpose
    Trilu Upsample
"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
_SIMPLE = ELEMENTWISE.union(_ONE_STEP_AN_ELEMENT.split())
# In any other domain, a familiar name may mean anything.
DOMAINS = ("", "ai.onnx", "com.microsoft")


def operation(node: onnx.NodeProto, inputs: list[str], shapes: Shapes) -> Operation:
    """The FLOPs and bytes moved of a node that reads the tensors named in `inputs`."""
    kind, written = node.op_type, sum(map(shapes.size, node.output))
    familiar = node.domain in DOMAINS
    if familiar and kind in VIEWS:
        return Operation(kind, 0.0, 0.0)
    if familiar and kind in _SELECTIONS:  # they read only what they return
        return Operation(kind, 0.0, 2 * written)
    fused = describe(node, list(map(shapes.shape, node.input)))
    try:
        flops = fused.flops if fused else _flops(node, shapes)
    except (LookupError, TypeError, ValueError):  # a shape was guessed, or the node is odd
        flops = None
    known = familiar and (flops is not None or fused is not None or kind in _SIMPLE)
    if flops is None:
        flops = max(map(shapes.elements, [*inputs, *node.output]), default=0)
    return Operation(kind, float(flops), written + sum(map(shapes.size, inputs)), not known)


def _flops(node: onnx.NodeProto, shapes: Shapes) -> float | None:
    """Two for each multiply-add. None for an operator that has no formula."""
    kind, results, options = node.op_type, shapes.elements(node.output[0]), attributes(node)
    operands = [shapes.shape(name) or () for name in node.input]
    if kind in _PRODUCTS:
        return 2 * results * operands[0][-1]
    if kind in ("Gemm", "QGemm"):
        return 2 * results * operands[0][0 if options.get("transA") else 1]
    if kind in _WEIGHT_INPUT:
        return 2 * results * math.prod(operands[_WEIGHT_INPUT[kind]][1:])
    if kind == "ConvTranspose":
        return 2 * math.prod(operands[0]) * math.prod(operands[1][1:])
    if kind in ("MaxPool", "AveragePool", "LpPool", "QLinearAveragePool"):
        return results * math.prod(options["kernel_shape"])
    if kind == "LRN":
        return 2 * results * options["size"]
    if kind == "TopK":
        return math.prod(operands[0]) * math.log2(max(operands[0][options.get("axis", -1)], 2))
    if kind in ("RNN", "GRU", "LSTM", "DynamicQuantizeLSTM"):
        return 2 * math.prod(operands[0][:2]) * (math.prod(operands[1]) + math.prod(operands[2]))
    if kind == "Attention" and not node.domain:
        past = operands[4][-2] if len(operands) > 4 and operands[4] else 0
        return 2 * (math.prod(operands[0]) + results) * (past + operands[1][-2])
    return einsum_flops(options["equation"].decode(), operands) if kind == "Einsum" else None
