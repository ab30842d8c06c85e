"""What each of TensorFlow's ops means, with those of gradients and optimizers."""

import math
from collections.abc import Sequence
from typing import Any

from graphlab import ops
from graphlab.core.meaning.dialect import (
    Facts,
    Fields,
    NotPlainError,
    Row,
    inputs,
    integers,
    like,
    means,
    named_alike,
    op_table,
    required,
)
from graphlab.ops import Node
from graphlab.ops import counting as count
from graphlab.ops.counting import Operands

_Fields = Sequence[Any]
_CHANNEL_AXES = {
    "NHWC": -1,
    "NDHWC": -1,
    "CHANNELS_LAST": -1,
    "NCHW": 1,
    "NCDHW": 1,
    "CHANNELS_FIRST": 1,
}
# By optimizer: the operations for each element of its gradient.
_UPDATES = {
    "GradientDescent": count.per_input(2, port=2),
    "Momentum KerasMomentum": count.per_input(4, port=3),
    "Adagrad": count.per_input(6, port=3),
    "AdagradV2": count.per_input(7, port=4),
    "RMSProp": count.per_input(11, port=7),
    "Adam": count.per_input(12, port=9),
    "Adadelta": count.per_input(16, port=6),
    "Ftrl": count.per_input(18, port=3),
    "AdaMax AdagradDA AdamWithAmsgrad AddSign CenteredRMSProp FtrlV2 PowerSign ProximalAdagrad "
    "ProximalGradientDescent": count.unknown,
}


def channel_axis(node: Node | Operands) -> int:
    return _CHANNEL_AXES[node.attributes.get("data_format", "NHWC")]


def _bias_add(node: Node, facts: Facts) -> _Fields:
    if channel_axis(node) != -1:
        raise NotPlainError
    return inputs(2)(node, facts)


def _equal(node: Node, facts: Facts) -> _Fields:
    if not node.attributes.get("incompatible_shape_error", True):
        raise NotPlainError
    return inputs(2)(node, facts)


def _select(node: Node, facts: Facts) -> _Fields:
    """The old Select takes a vector of conditions for rows, where numpy would take columns."""
    condition, a, b = inputs(3)(node, facts)
    rank = facts.type(condition).rank
    if rank is None or (rank == 1 and facts.type(a).rank != 1):
        raise NotPlainError
    return condition, a, b


def _matmul(node: Node, facts: Facts) -> _Fields:
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    flags = [bool(node.attributes.get(name)) for name in names]
    if node.op != "MatMul" and any(flags) and str(node.attributes.get("T")).startswith("complex"):
        raise NotPlainError
    return *inputs(2)(node, facts), None, *flags


def _conv(*output_axes: int) -> Fields:
    return lambda node, facts: (*inputs(2)(node, facts), None, channel_axis(node), output_axes)


def _conv_transpose(axis: int) -> Fields:
    """Its inputs are the output's shape, the kernel and x."""
    return lambda n, _: (required(n, 2), required(n, 1), None, channel_axis(n), (axis,), True)


def _batch_norm(node: Node, facts: Facts) -> _Fields:
    found = node.attributes
    epsilon, training = found.get("epsilon", 1e-4), found.get("is_training", True)
    return *inputs(5)(node, facts), epsilon, channel_axis(node), training


def _old_batch_norm(node: Node, facts: Facts) -> _Fields:
    x, mean, variance, offset, scale = inputs(5)(node, facts)
    scale = scale if node.attributes["scale_after_normalization"] else 1.0
    return x, scale, offset, mean, variance, node.attributes["variance_epsilon"], -1


def _concat(node: Node, facts: Facts) -> _Fields:
    return node.inputs[:-1], integers(node, len(node.inputs) - 1, facts)[0]


def _shapes(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), node.inputs[1:], node.attributes.get("out_type", "int32")


def slice_by_size(node: Node, facts: Facts) -> _Fields:
    bounds = zip(integers(node, 1, facts), integers(node, 2, facts), strict=True)
    index = (slice(start, None if size == -1 else start + size) for start, size in bounds)
    return required(node, 0), tuple(index)


def strided_slice(node: Node, facts: Facts) -> _Fields:
    """Bit i of each mask is about entry i of the index."""
    if node.attributes.get("offset"):
        raise NotPlainError
    index: list[Any] = []
    bounds = zip(*(integers(node, port, facts) for port in (1, 2, 3)), strict=True)
    for bit, (start, stop, step) in enumerate(bounds):
        ellipsis, new_axis, shrink, open_start, open_stop = (
            node.attributes.get(f"{mask}_mask", 0) >> bit & 1
            for mask in ("ellipsis", "new_axis", "shrink_axis", "begin", "end")
        )
        if ellipsis:
            index.append(...)
        elif new_axis:
            index.append(None)
        elif shrink:
            if open_start and start:  # The two runtimes differ on which of them counts.
                raise NotPlainError
            index.append(start)
        else:
            index.append(slice(None if open_start else start, None if open_stop else stop, step))
    return required(node, 0), tuple(index)


def _gather(node: Node, facts: Facts) -> _Fields:
    if node.attributes.get("batch_dims"):
        raise NotPlainError
    return *inputs(2)(node, facts), integers(node, 2, facts)[0]


def product(node: Node, facts: Facts) -> _Fields:
    if facts.type(required(node, 0)).rank != 1 or len(integers(node, 1, facts)) != 1:
        raise NotPlainError
    return [required(node, 0)]


def with_integers(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), integers(node, 1, facts)


def squeeze(node: Node, facts: Facts) -> _Fields:
    return required(node, 0), tuple(node.attributes.get("squeeze_dims", ())) or None


def stack(node: Node, facts: Facts) -> _Fields:
    return node.inputs, node.attributes.get("axis", 0)


def reduce(node: Node, facts: Facts) -> _Fields:
    return *with_integers(node, facts), bool(node.attributes.get("keep_dims"))


def split(node: Node, facts: Facts) -> _Fields:
    return required(node, 1), integers(node, 0, facts)[0], node.outputs


def split_by_size(node: Node, facts: Facts) -> _Fields:
    if -1 in (sizes := integers(node, 1, facts)):
        raise NotPlainError
    return required(node, 0), integers(node, 2, facts)[0], sizes


def _kernel_gradient(node: Operands) -> int:
    return count.convolution(node.input(2), channel_axis(node), node.output())


def _pooling_gradient(port: int) -> Row:
    return like(ops.Reduction, flops=lambda n: n.read(port) * math.prod(n.attributes["ksize"]))


def _block_lstm(node: Operands) -> int:
    return 2 * count.without_axis(node.input(1), -1) * node.read(4)


TABLE = op_table(
    {
        **named_alike(
            "Neg Abs Floor Square Sqrt Rsqrt Reciprocal Exp Log Sin Cos Erf Relu Sigmoid"
        ),
        **named_alike(
            "Tanh Sub Mul Div Pow SquaredDifference Maximum Minimum Greater GreaterEqual"
        ),
        **named_alike("Less LessEqual RandomUniform Reshape Pad Tile Fill Shape Size Rank Range"),
        "AddV2 Add": means(ops.Add),
        "BiasAdd": means(ops.Add, _bias_add),
        "AddN": means(ops.AddN, lambda node, _: [node.inputs]),
        "RealDiv": means(ops.Div),
        "IsNan": means(ops.IsNaN),
        "LogicalNot": means(ops.Not),
        "LogicalAnd": means(ops.And),
        "LogicalOr": means(ops.Or),
        "Equal": means(ops.Equal, _equal),
        "SelectV2": means(ops.Where),
        "Select": means(ops.Where, _select),
        "Cast": means(ops.Cast, lambda node, _: (required(node, 0), node.attributes["DstT"])),
        "StatelessRandomUniformV2": means(ops.RandomUniform),
        "Acos Acosh Asin Asinh Atan Atan2 Atanh BiasAddV1 Ceil Cosh Cumprod Cumsum Digamma "
        "DivNoNan Erfc Expm1 Inv Invert IsFinite IsInf Lgamma Log1p MulNoNan Rint Round Sign "
        "Sinh Tan TruncateDiv Xdivy Xlogy RandomStandardNormal RandomUniformInt TruncatedNormal "
        "StatelessRandomNormalV2 StatelessTruncatedNormalV2 QuantizedAdd QuantizedBiasAdd "
        "QuantizedMul CheckNumerics": like(ops.Elementwise),
        "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift FloorDiv": like(ops.Bitwise),
        "ClipByValue": like(ops.Bounded),
        "FloorMod Mod TruncateMod": like(ops.Remainder),
        "Bitcast": like(ops.Bitcast),
        "NotEqual": like(ops.NotEqual),
        "SqrtGrad": like(ops.Elementwise, flops=count.per_output(2)),
        "ReciprocalGrad InvGrad": like(ops.Elementwise, flops=count.per_output(3)),
        "RsqrtGrad": like(ops.Elementwise, flops=count.per_output(4)),
        "Elu LeakyRelu Relu6 Selu Softplus Softsign ReluGrad Relu6Grad LeakyReluGrad "
        "QuantizedRelu QuantizedRelu6": like(ops.Activation),
        "EluGrad SeluGrad": like(ops.Activation, flops=count.per_output(2)),
        "SigmoidGrad TanhGrad SoftplusGrad": like(ops.Activation, flops=count.per_output(3)),
        "QuantizeV2 Requantize": like(ops.Quantize, weights=[0]),
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantize "
        "QuantizeAndDequantizeV4": like(ops.FakeQuantize),
        "Dequantize": like(ops.Dequantize, weights=[0]),
        # Layers
        "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3": means(ops.MatMul, _matmul),
        "QuantizedMatMul SparseMatMul _FusedMatMul": like(
            ops.MatMul, lambda n, _: (*n.inputs[:2], None, n.attributes.get("transpose_a"))
        ),
        "Conv2D": means(ops.Conv, _conv(3)),
        "Conv3D": means(ops.Conv, _conv(4)),
        "DepthwiseConv2dNative": means(ops.Conv, _conv(2, 3)),
        "Conv QuantizedConv2D QuantizedDepthwiseConv2D _FusedConv2D "
        "_FusedDepthwiseConv2dNative": like(ops.Conv, _conv()),
        "Conv2DBackpropInput": means(ops.Conv, _conv_transpose(2)),
        "Conv3DBackpropInputV2": means(ops.Conv, _conv_transpose(3)),
        "DepthwiseConv2dNativeBackpropInput Conv2DBackpropInputV2": like(
            ops.Conv, _conv_transpose(2)
        ),
        "Conv2DBackpropFilter Conv2DBackpropFilterV2 Conv3DBackpropFilterV2 "
        "DepthwiseConv2dNativeBackpropFilter": like(ops.Layer, flops=_kernel_gradient),
        "Einsum XlaEinsum": like(ops.Layer, flops=count.einsum),
        # All weights are in input 3, with the few biases. The gradient takes two passes.
        "CudnnRNN CudnnRNNV2 CudnnRNNV3 LSTMBlockCell": like(ops.Layer, flops=count.recurrent(3)),
        "CudnnRNNBackprop CudnnRNNBackpropV2 CudnnRNNBackpropV3": like(
            ops.Layer, flops=count.recurrent(3, 3)
        ),
        "GRUBlockCell": like(ops.Layer, flops=count.recurrent(2, 3)),
        "BlockLSTM BlockLSTMV2": like(ops.Layer, flops=_block_lstm),
        "BlockLSTMGrad BlockLSTMGradV2 GRUBlockCellGrad LSTMBlockCellGrad FusedPadConv2D "
        "FusedResizeAndPadConv2D SparseTensorDenseMatMul XlaConv XlaConvV2": like(ops.Layer),
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": means(ops.BatchNorm, _batch_norm),
        "BatchNormWithGlobalNormalization": means(ops.BatchNorm, _old_batch_norm),
        "FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3": like(
            ops.Normalization, flops=count.per_input(9)
        ),
        "LRN": like(
            ops.Normalization,
            flops=count.local_response(lambda n: 2 * n.attributes.get("depth_radius", 5) + 1),
        ),
        "LRNGrad": like(ops.Normalization, flops=count.unknown),
        "Softmax": means(ops.Softmax),
        "LogSoftmax": like(ops.Softmax),
        # A softmax, the loss and its gradient.
        "SoftmaxCrossEntropyWithLogits": like(ops.Softmax, flops=count.per_input(8)),
        "SparseSoftmaxCrossEntropyWithLogits": like(ops.Softmax, flops=count.per_input(6)),
        # Reductions
        "Sum": means(ops.ReduceSum, reduce),
        "Mean": means(ops.ReduceMean, reduce),
        "Max": means(ops.ReduceMax, reduce),
        "Min": means(ops.ReduceMin, reduce),
        "Prod": means(ops.Product, product),
        "All Any ArgMax ArgMin BiasAddGrad Where InTopK InTopKV2 SegmentSum SegmentMean "
        "SegmentMax SegmentMin UnsortedSegmentSum UnsortedSegmentMax": like(ops.Reduction),
        "L2Loss EuclideanNorm RequantizationRange": like(ops.Reduction, flops=count.per_input(2)),
        "MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax QuantizedMaxPool "
        "QuantizedAvgPool": like(
            ops.Reduction, flops=count.pooling(lambda n: n.attributes["ksize"])
        ),
        "MaxPoolV2": like(ops.Reduction, flops=count.pooling(lambda n: n.value(n.inputs[1]))),
        "MaxPoolGrad MaxPool3DGrad": _pooling_gradient(2),
        "AvgPoolGrad AvgPool3DGrad": _pooling_gradient(1),
        "FractionalAvgPool FractionalMaxPool MaxPoolGradV2": like(
            ops.Reduction, flops=count.unknown
        ),
        # Moving data
        "Squeeze": means(ops.Squeeze, squeeze),
        "ExpandDims": means(ops.Unsqueeze, with_integers),
        "Transpose": means(ops.Transpose, with_integers),
        "BatchToSpaceND": means(ops.BatchToSpace),
        "ConcatV2": means(ops.Concat, _concat),
        "Pack": means(ops.Stack, stack),
        "Split": means(ops.Split, split),
        "SplitV": means(ops.Split, split_by_size),
        "Slice": means(ops.Slice, slice_by_size),
        "StridedSlice": means(ops.Slice, strided_slice),
        "Gather": means(ops.Gather, inputs(2, axis=0)),
        "GatherV2": means(ops.Gather, _gather),
        "GatherNd ResourceGather ResourceGatherNd": like(ops.Lookup),
        "PadV2 MirrorPad": means(ops.Pad),
        "BroadcastTo": means(ops.Expand),
        "Concat DepthToSpace DynamicPartition DynamicStitch ExtractImagePatches QuantizedConcat "
        "QuantizedReshape ResizeNearestNeighbor Reverse ReverseSequence ReverseV2 Roll "
        "SpaceToBatchND SpaceToDepth StridedSliceGrad TensorArrayConcatV3 TensorArrayGatherV3 "
        "TensorScatterUpdate Unpack": like(ops.Movement),
        "ResizeBilinear": like(ops.Movement, flops=count.linear_resize),
        "ShapeN": means(ops.Shapes, _shapes),
        "VariableShape": like(ops.Measure),
        "BroadcastArgs BroadcastGradientArgs ConcatOffset DisableCopyOnRead EnsureShape "
        "InvertPermutation LoopCond MatrixBandPart OneHot OnesLike ResourceScatterUpdate "
        "ScatterUpdate Snapshot SparseToDense Stack StackPop StackPopV2 StackPush StackPushV2 "
        "StackV2 TensorArrayGradV3 TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3 "
        "TensorArrayV3 TensorArrayWriteV3 TensorListFromTensor TensorListGetItem TensorListLength "
        "TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem TensorListStack "
        "EmptyTensorList ZerosLike OptionalFromValue OptionalGetValue OptionalNone _Arg "
        "_Retval": like(ops.Bookkeeping),
        # State and training
        "ReadVariableOp": like(ops.ReadVariable),
        "Assign AssignVariableOp": like(ops.Assign),
        "IsVariableInitialized VarIsInitializedOp": like(ops.IsInitialized),
        "AssignAdd AssignSub AssignAddVariableOp AssignSubVariableOp ScatterNd": like(
            ops.Op, flops=count.per_input(1, port=1)
        ),
        "ScatterAdd ScatterSub ResourceScatterAdd ResourceScatterSub TensorScatterAdd": like(
            ops.Op, flops=count.per_input(1, port=2)
        ),
        **{
            f"{kind}Apply{optimizer}": like(ops.OptimizerStep, flops=flops)
            for optimizers, flops in _UPDATES.items()
            for optimizer in optimizers.split()
            for kind in ("", "Resource", "Sparse", "ResourceSparse")
        },
        "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo "
        "QueueDequeueUpToV2 InfeedDequeue InfeedDequeueTuple IteratorGetNext IteratorGetNextSync "
        "IteratorGetNextAsOptional MultiDeviceIteratorGetNextFromShard": like(ops.NextBatch),
        "AudioSummary AudioSummaryV2 HistogramSummary ImageSummary MergeSummary ScalarSummary "
        "TensorSummary TensorSummaryV2 SummaryWriter CreateSummaryFileWriter FlushSummaryWriter "
        "CloseSummaryWriter WriteAudioSummary WriteGraphSummary WriteHistogramSummary "
        "WriteImageSummary WriteRawProtoSummary WriteScalarSummary CreateSummaryDbWriter "
        "StatsAggregatorSummary WriteSummary": like(ops.WriteSummary),
    }
)
