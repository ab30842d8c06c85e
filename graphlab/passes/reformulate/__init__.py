from dataclasses import dataclass

from graphlab.passes.reformulate import convolutions
from graphlab.passes.reformulate.products import product_as_convolution
from graphlab.passes.reformulate.rows import head_by_head, rows_taken_first
from graphlab.rewriting.rules import RulePass


@dataclass(frozen=True, repr=False)
class Reformulate(
    RulePass,
    of=[rows_taken_first],
    on_request=[head_by_head, product_as_convolution, *convolutions.RULES],
):
    """Compute the same values in another way, which may be faster or slower.

    `gl.tune` measures which of these forms pay on your machine. Only `rows_taken_first`, which
    always saves work, runs unless `rules` names others. Those with convolutions are for ONNX.

    A form that widens a kernel with zeros lets an infinity or a NaN in its input reach a few more
    columns of its output. The zeros may add up to 16 MiB to the model.
    """

    _further_growth = 16 << 20
