"""Another form of ONNX's matrix products.

With few rows, a product takes as long as its weights take to come from memory. ONNX Runtime's
convolution reads them in several streams at once, which is faster.
"""

import numpy as np

from graphlab import ops
from graphlab.ops import Node, Op, Operand
from graphlab.passes.reformulate.convolutions import BLOCK, CHANNELS_FIRST, CHANNELS_LAST, ints
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import OPEN_SIZE, QUANTIZED
from graphlab.rewriting.rules import rule

_LEAST_WEIGHTS = 1 << 14  # Fewer are read in less time than the added nodes take.
_DEQUANTIZING = ("DequantizeLinear", "com.microsoft::DequantizeLinear")
_KEEPING_SCALE = ("Identity", "MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")


@rule(ops.MatMul, exact=False, guards=[OPEN_SIZE])
def product_as_convolution(product: ops.MatMul, match: Match) -> Op | None:
    """It is now a 1x1 convolution, over an image with a pixel for each row."""
    given, weights = match.type(product.a), match.type(product.b)
    sides = weights.fixed_shape or ()
    if product.transpose_a or product.activation or (product.alpha, product.beta) != (1, 1):
        return None
    if weights.dtype != "float32" or len(sides) != 2 or (given.rank or 0) < 2:
        return None
    inputs, outputs = sides[::-1] if product.transpose_b else sides
    if inputs % BLOCK or outputs % BLOCK or inputs * outputs < _LEAST_WEIGHTS:
        return None
    if product.bias and match.type(product.bias).shape != (outputs,):
        return None
    if (kernel := _kernel(product, match)) is None:
        return None
    match.unless(_is_dequantized(product.a, match), QUANTIZED)

    outer = match.shape((given.shape or ())[:-1], [product.a])
    rows = Node("ReduceProd", [outer])
    # A convolution refuses an image without pixels, but takes a batch without images.
    shape = ops.Concat([ints(-1), ops.Maximum(rows, ints(1)), ints(1, inputs)], 0)
    image = ops.Transpose(ops.Reshape(product.a, shape, zero_copies=True), CHANNELS_FIRST)
    convolved = Node("Conv", [image, kernel, product.bias], {"kernel_shape": [1, 1]})
    result = ops.Transpose(convolved, CHANNELS_LAST)
    return ops.Reshape(result, ops.Concat([outer, ints(outputs)], 0))


def _is_dequantized(x: Operand, match: Match) -> bool:
    """ONNX Runtime rounds a convolution's float weights to 8 bits between quantized tensors."""
    while moved := match.peek(x, *_KEEPING_SCALE):
        x = moved.inputs[0]
    return match.peek(x, *_DEQUANTIZING) is not None


def _kernel(product: ops.MatMul, match: Match) -> Operand | None:
    """Shared weights, as of a tied embedding or a repeated layer, are not copied."""
    weights, is_transposed = product.b, product.transpose_b
    if (swap := match.peek(weights, ops.Transpose)) and swap.order == (1, 0):
        weights, is_transposed = swap.x, not is_transposed
    if not match.is_constant(weights):
        return None
    if is_transposed:
        return ops.Unsqueeze(weights, (2, 3))
    if not (match.is_only_reader(product.b) and match.is_only_reader(weights)):
        return ops.Unsqueeze(ops.Transpose(weights, (1, 0)), (2, 3))
    return np.ascontiguousarray(match.constants(weights)[0].T)[:, :, None, None]
