"""The arithmetic of TFLite's operators. A quantized one counts as its float twin does."""

from graphlab.backends import formulas as count
from graphlab.backends.formulas import Formula, Operands, each
from graphlab.backends.tensorflow import flops as tensorflow

_LSTM_WEIGHTS = (*range(1, 9), 16)  # Four gates, from the input and the state; the projection.
_BACKWARD_LSTM_WEIGHTS = tuple(port + 17 for port in _LSTM_WEIGHTS)


def _lstm(node: Operands) -> int:
    """The basic kernel has all of its weights in one matrix."""
    is_basic = node.attributes.get("kernel_type") in ("BASIC", 1)
    return (count.recurrent(2) if is_basic else count.recurrent(*_LSTM_WEIGHTS))(node)


FORMULAS: dict[str, Formula] = {
    **{f"Flex{name}": formula for name, formula in tensorflow.FORMULAS.items()},
    **each("FlexAdd FlexAddV2 FlexSub FlexMul FlexRealDiv", count.ELEMENTWISE),
    **each(
        "ABS ATAN2 BITWISE_XOR CEIL COS CUMSUM ELU EXP FLOOR_DIV FLOOR_MOD GELU GREATER HARD_SWISH "
        "LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM NOT_EQUAL PRELU "
        "RANDOM_STANDARD_NORMAL RELU6 RELU_0_TO_1 RELU_N1_TO_1 RIGHT_SHIFT ROUND RSQRT SELECT SIGN "
        "SIN SQRT SQUARE",
        count.ELEMENTWISE,
    ),
    "SQUARED_DIFFERENCE": count.per_output(2),
    **each(
        "SUM MEAN REDUCE_MAX REDUCE_MIN REDUCE_ALL REDUCE_ANY ARG_MAX ARG_MIN WHERE SEGMENT_SUM "
        "UNSORTED_SEGMENT_SUM",
        count.REDUCTION,
    ),
    **each("SOFTMAX LOG_SOFTMAX", count.SOFTMAX),
    "L2_NORMALIZATION": count.ROOT_MEAN_SQUARE,
    "LOCAL_RESPONSE_NORMALIZATION": count.local_response(
        lambda node: 2 * node.attributes["radius"] + 1
    ),
    **each(
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        count.pooling(
            lambda node: (node.attributes["filter_height"], node.attributes["filter_width"])
        ),
    ),
    # It flattens its input first, so only the weights tell the length of a row.
    "FULLY_CONNECTED": lambda node: count.matrix_product(node, node.input(1)),
    "CONV_3D_TRANSPOSE": lambda node: count.convolution(node.input(2), -1, node.input(1)),
    **each("RNN UNIDIRECTIONAL_SEQUENCE_RNN SVDF", count.recurrent(1, 2)),
    "BIDIRECTIONAL_SEQUENCE_RNN": count.recurrent(1, 2, 5, 6),
    "LSTM": _lstm,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": count.recurrent(*_LSTM_WEIGHTS),
    "BIDIRECTIONAL_SEQUENCE_LSTM": count.recurrent(*_LSTM_WEIGHTS, *_BACKWARD_LSTM_WEIGHTS),
    **each("QUANTIZE DEQUANTIZE", count.QUANTIZATION),
    "FAKE_QUANT": count.per_input(4),
    "RESIZE_BILINEAR": count.LINEAR_RESIZE,
    "SCATTER_ND": count.per_input(1, 1),
    **each(
        "ASSIGN_VARIABLE BATCH_TO_SPACE_ND BITCAST BROADCAST_ARGS CALL_ONCE DENSIFY DEPTH_TO_SPACE "
        "DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT "
        "RESIZE_NEAREST_NEIGHBOR REVERSE_SEQUENCE REVERSE_V2 SPACE_TO_BATCH_ND SPACE_TO_DEPTH "
        "SPARSE_TO_DENSE SPLIT SPLIT_V UNPACK VAR_HANDLE ZEROS_LIKE FlexStridedSlice",
        count.free,
    ),
}
