from dataclasses import dataclass

from graphlab.passes.fuse import attention, formulas, rotary, variants
from graphlab.rewriting.rules import RulePass


@dataclass(frozen=True, repr=False)
class Fuse(
    RulePass,
    of=[*formulas.RULES, *rotary.RULES, *attention.RULES, variants.scale_in_rotation],
    on_request=variants.ON_REQUEST,
):
    """Replace spelled-out GELU, norms, rotary embedding and attention by the format's own ops.

    ONNX has them all from opset 23 on, and TFLite has GELU. Run `simplify` before, and again after,
    which joins the masks and tables that layers share. Where a formula is nearly there, `trace.why`
    on its last node says what differs.

    `scale_in_query`, `heads_in_attention` and `cache_in_attention` run only if `rules` names them.
    They give other forms of an attention, which may be faster or slower.

    ONNX Runtime's Attention stops with an error on an empty batch or sequence, which
    `skip_empty_attention` prevents. It also needs a cache to have the batch of its queries and the
    length of its mask.
    """
