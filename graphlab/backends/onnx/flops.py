"""The arithmetic of ONNX's ops, and of those that ONNX Runtime fuses them into."""

from graphlab.backends import formulas as count
from graphlab.backends.formulas import Formula, Operands, each
from graphlab.core.meaning.dialect import NotPlainError


def _conv(kernel_port: int) -> Formula:
    return lambda node: count.convolution(node.output(), 1, node.input(kernel_port))


def _matmul(node: Operands) -> int:
    if node.attributes.get("transBatchA"):
        raise NotPlainError
    return count.matrix_product(node, node.input(0), bool(node.attributes.get("transA")))


def _dropout(node: Operands) -> int:
    """Outside training it hands on its input. In training it draws, compares and scales."""
    if len(node.inputs) < 3 or (mode := node.inputs[2]) is None:
        return 0
    if (is_training := node.draft.value(mode)) is None:
        raise NotPlainError
    return 3 * node.written() if is_training.any() else 0


def _resize(node: Operands) -> int:
    mode = node.attributes.get("mode", "nearest")
    if mode == "cubic":
        raise NotPlainError
    return 0 if mode == "nearest" else count.LINEAR_RESIZE(node)


def _scatter(node: Operands) -> int:
    return 0 if node.attributes.get("reduction", "none") == "none" else node.read(2)


def _attention(node: Operands) -> int:
    """Queries times keys, and scores times values. Input 4 has the keys of earlier steps."""
    keys = node.input(1)[-2] + (node.input(4)[-2] if node.has(4) else 0)
    return 2 * keys * (node.read(0) + node.written())


FORMULAS: dict[str, Formula] = {
    **each(
        "Abs Acos Acosh And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr "
        "BitwiseXor Ceil Celu Clip Cos Cosh Elu Erf Exp Gelu Greater HardSigmoid HardSwish IsInf "
        "IsNaN LeakyRelu Less LessOrEqual Log Mish Mod Or PRelu Reciprocal Round Selu Shrink Sign "
        "Sin Sinh Softplus Softsign Sqrt Swish Tan ThresholdedRelu Xor CumSum Bernoulli "
        "RandomNormal RandomNormalLike RandomUniform RandomUniformLike FastGelu QuickGelu "
        "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu",
        count.ELEMENTWISE,
    ),
    **each("Max Min", count.variadic),
    "Mean": lambda node: len(node.inputs) * node.written(),
    **each(
        "ArgMax ArgMin ReduceMax ReduceMean ReduceMin ReduceSum ReduceLogSum GlobalAveragePool "
        "GlobalMaxPool QLinearGlobalAveragePool Hardmax NonZero",
        count.REDUCTION,
    ),
    **each("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp GlobalLpPool", count.per_input(2)),
    **each("Softmax LogSoftmax SoftmaxCrossEntropyLoss QLinearSoftmax", count.SOFTMAX),
    **each(
        "LayerNormalization InstanceNormalization GroupNormalization MeanVarianceNormalization",
        count.NORMALIZATION,
    ),
    "SkipLayerNormalization": count.per_input(8),
    **each("RMSNormalization SimplifiedLayerNormalization LpNormalization", count.ROOT_MEAN_SQUARE),
    "LRN": count.local_response(lambda node: node.attributes["size"]),
    **each(
        "AveragePool MaxPool LpPool QLinearAveragePool",
        count.pooling(lambda node: node.attributes["kernel_shape"]),
    ),
    **each("QuantizeLinear DequantizeLinear", count.QUANTIZATION),
    "DynamicQuantizeLinear": count.per_input(4),  # It first finds the minimum and the maximum.
    **each("ConvInteger FusedConv", _conv(1)),
    "QLinearConv": _conv(3),
    **each(
        "MatMulInteger QLinearMatMul QGemm FusedMatMul FusedGemm MatMulIntegerToFloat "
        "DynamicQuantizeMatMul MatMulNBits",
        _matmul,
    ),
    "Einsum": count.einsum,
    "Attention": _attention,
    **each("LSTM GRU RNN DynamicQuantizeLSTM", count.recurrent(1, 2)),
    "Dropout": _dropout,
    **each("Resize Upsample", _resize),
    **each("Scatter ScatterElements ScatterND", _scatter),
    **each(
        "Split GatherElements GatherND DepthToSpace SpaceToDepth OneHot EyeLike Trilu Compress "
        "ReverseSequence CenterCropPad MaxUnpool SequenceAt SequenceConstruct SequenceEmpty "
        "SequenceErase SequenceInsert SequenceLength SplitToSequence ConcatFromSequence Optional "
        "OptionalGetElement OptionalHasElement ZipMap",
        count.free,
    ),
}
