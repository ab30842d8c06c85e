"""The arithmetic of TensorFlow's ops, with those of gradients and optimizers."""

import math

from graphlab.backends import formulas as count
from graphlab.backends.formulas import Formula, Operands, each

# By optimizer: the port of its gradient, and the operations that its update takes for one weight.
_UPDATES = {
    "GradientDescent": (2, 2),
    "Momentum": (3, 4),
    "KerasMomentum": (3, 4),
    "Adagrad": (3, 6),
    "AdagradV2": (4, 7),
    "RMSProp": (7, 11),
    "Adam": (9, 12),
    "Adadelta": (6, 16),
    "Ftrl": (3, 18),
}


def _channel_axis(node: Operands) -> int:
    return 1 if str(node.attributes.get("data_format")).startswith("NC") else -1


def _conv(node: Operands) -> int:
    return count.convolution(node.output(), _channel_axis(node), node.input(1))


def _kernel_gradient(node: Operands) -> int:
    return count.convolution(node.input(2), _channel_axis(node), node.output())


def _input_gradient(node: Operands) -> int:
    return count.convolution(node.input(2), _channel_axis(node), node.input(1))


def _matmul(node: Operands) -> int:
    return count.matrix_product(node, node.input(0), bool(node.attributes.get("transpose_a")))


def _pooling_gradient(port: int) -> Formula:
    return lambda node: node.read(port) * math.prod(node.attributes["ksize"])


def _cudnn_rnn(passes: int) -> Formula:
    """All weights are in input 3, with the few biases. The gradient takes two passes."""
    return lambda node: passes * count.recurrent(3)(node)


FORMULAS: dict[str, Formula] = {
    **each(
        "Abs Acos Acosh Asin Asinh Atan Atan2 Atanh BiasAddV1 BitwiseAnd BitwiseOr BitwiseXor Ceil "
        "ClipByValue Cos Cosh Cumprod Cumsum Digamma DivNoNan Elu Erf Erfc Exp Expm1 FloorDiv "
        "FloorMod Greater Inv Invert IsFinite IsInf IsNan LeakyRelu LeftShift Less LessEqual "
        "Lgamma Log Log1p LogicalAnd LogicalOr Maximum Minimum Mod MulNoNan NotEqual Reciprocal "
        "Relu6 RightShift Rint Round Rsqrt Selu Sign Sin Sinh Softplus Softsign Sqrt Square Tan "
        "TruncateDiv TruncateMod Xdivy Xlogy RandomStandardNormal RandomUniformInt TruncatedNormal "
        "StatelessRandomNormalV2 StatelessTruncatedNormalV2 ReluGrad Relu6Grad LeakyReluGrad "
        "QuantizedAdd QuantizedBiasAdd QuantizedMul QuantizedRelu QuantizedRelu6",
        count.ELEMENTWISE,
    ),
    **each("SquaredDifference EluGrad SeluGrad SqrtGrad", count.per_output(2)),
    **each("SigmoidGrad TanhGrad ReciprocalGrad InvGrad SoftplusGrad", count.per_output(3)),
    "RsqrtGrad": count.per_output(4),
    **each(
        "Sum Mean Max Min All Any ArgMax ArgMin BiasAddGrad CheckNumerics Where InTopK InTopKV2 "
        "SegmentSum SegmentMean SegmentMax SegmentMin UnsortedSegmentSum UnsortedSegmentMax",
        count.REDUCTION,
    ),
    **each("L2Loss EuclideanNorm RequantizationRange", count.per_input(2)),
    **each("Softmax LogSoftmax", count.SOFTMAX),
    # A softmax, the loss and its gradient.
    "SoftmaxCrossEntropyWithLogits": count.per_input(8),
    "SparseSoftmaxCrossEntropyWithLogits": count.per_input(6),
    **each("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3", count.per_input(9)),
    "LRN": count.local_response(lambda node: 2 * node.attributes.get("depth_radius", 5) + 1),
    **each(
        "MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax QuantizedMaxPool QuantizedAvgPool",
        count.pooling(lambda node: node.attributes["ksize"]),
    ),
    **each("MaxPoolGrad MaxPool3DGrad", _pooling_gradient(2)),
    **each("AvgPoolGrad AvgPool3DGrad", _pooling_gradient(1)),
    **each(
        "Conv QuantizedConv2D QuantizedDepthwiseConv2D _FusedConv2D _FusedDepthwiseConv2dNative",
        _conv,
    ),
    **each(
        "Conv2DBackpropFilter Conv3DBackpropFilterV2 DepthwiseConv2dNativeBackpropFilter",
        _kernel_gradient,
    ),
    "DepthwiseConv2dNativeBackpropInput": _input_gradient,
    **each("QuantizedMatMul SparseMatMul _FusedMatMul", _matmul),
    "Einsum": count.einsum,
    **each("CudnnRNN CudnnRNNV2 CudnnRNNV3", _cudnn_rnn(1)),
    **each("CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3", _cudnn_rnn(2)),
    "LSTMBlockCell": count.recurrent(3),
    "GRUBlockCell": count.recurrent(2, 3),
    **each(
        "BlockLSTM BlockLSTMV2",
        lambda node: 2 * count.without_axis(node.input(1), -1) * node.read(4),
    ),
    **each("QuantizeV2 Dequantize Requantize", count.QUANTIZATION),
    **each(
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4",
        count.per_input(4),
    ),
    "ResizeBilinear": count.LINEAR_RESIZE,
    **each("AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp", count.per_input(1, 1)),
    **each(
        "ScatterAdd ScatterSub ResourceScatterAdd ResourceScatterSub TensorScatterAdd",
        count.per_input(1, 2),
    ),
    "ScatterNd": count.per_input(1, 1),
    **{
        f"{kind}Apply{optimizer}": count.per_input(operations, port)
        for optimizer, (port, operations) in _UPDATES.items()
        for kind in ("", "Resource", "Sparse", "ResourceSparse")
    },
    **each(
        "Assign AssignVariableOp BatchToSpaceND Bitcast BroadcastArgs BroadcastGradientArgs Concat "
        "ConcatOffset DepthToSpace DisableCopyOnRead DynamicPartition DynamicStitch EnsureShape "
        "ExtractImagePatches Gather GatherNd InvertPermutation IsVariableInitialized LoopCond "
        "MatrixBandPart OneHot OnesLike QuantizedConcat QuantizedReshape ResizeNearestNeighbor "
        "ResourceScatterUpdate Reverse ReverseSequence ReverseV2 Roll ScatterUpdate ShapeN "
        "Snapshot SpaceToBatchND SpaceToDepth SparseToDense Split SplitV Stack StackPop StackPopV2 "
        "StackPush StackPushV2 StackV2 StridedSliceGrad TensorArrayConcatV3 TensorArrayGatherV3 "
        "TensorArrayGradV3 TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3 TensorArrayV3 "
        "TensorArrayWriteV3 TensorListFromTensor TensorListGetItem TensorListLength "
        "TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem TensorListStack "
        "EmptyTensorList TensorScatterUpdate Unpack VarIsInitializedOp VariableShape ZerosLike "
        "OptionalFromValue OptionalGetValue OptionalNone _Arg _Retval",
        count.free,
    ),
}
