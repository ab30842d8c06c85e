"""Other forms of a fused attention. Which is fastest depends on the sizes and the machine."""

from dataclasses import replace

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.ops import Op, Operand
from graphlab.rewriting.match import Match
from graphlab.rewriting.rule_guards import NEEDED_BEFORE
from graphlab.rewriting.rules import rule

_HEADS_FIRST = (0, 2, 1, 3)


@rule(ops.Attention, exact=False)
def scale_in_rotation(op: ops.Attention, match: Match) -> Op | None:
    """Its scale is now in the queries' rotary tables, which all layers share."""
    # ONNX Runtime multiplies a single row much faster if it has no scale to apply.
    rotation = match.peek(op.query, ops.RotaryEmbedding)
    if rotation is None or rotation.features or rotation.positions or op.scale in (None, 1):
        return None
    if match.type(op.query).dtype != "float32":  # Small sines would lose digits.
        return None
    match.absorb(op.query, ops.RotaryEmbedding)
    cos, sin = (ops.Mul(table, op.scale) for table in (rotation.cos, rotation.sin))
    return replace(op, query=replace(rotation, cos=cos, sin=sin), scale=1.0)


@rule(ops.Attention, exact=False)
def scale_in_query(op: ops.Attention, match: Match) -> Op | None:
    """Its queries are scaled beforehand, which `simplify` may fold into their weights."""
    if op.scale in (None, 1):
        return None
    return replace(op, query=ops.Mul(op.query, op.scale), scale=1.0)


@rule(ops.Transpose)
def heads_in_attention(transpose: ops.Transpose, match: Match) -> Op | None:
    """The attention splits and joins its heads itself, in place of four transposes."""
    op = match.peek(transpose.x, ops.Attention)
    if op is None or op.heads or op.past_key or transpose.order != _HEADS_FIRST:
        return None
    query, key, value = (_heads_joined(each, match) for each in (op.query, op.key, op.value))
    if not (query and key and value):
        return None
    match.absorb(transpose.x, ops.Attention)
    shapes = [match.type(each).numbers or () for each in (op.query, op.value)]
    heads, key_heads, size = shapes[0][1], shapes[1][1], shapes[1][3]
    joined = replace(op, query=query, key=key, value=value, heads=heads, key_heads=key_heads)
    return ops.Reshape(joined, [0, 0, heads, size], zero_copies=True)


def _heads_joined(tensor: Tensor, match: Match) -> Operand | None:
    """Return (batch, heads, steps, size) as (batch, steps, heads * size), without a transpose."""
    op, shape = match.peek(tensor, ops.Transpose, ops.RotaryEmbedding), match.type(tensor).shape
    if not (shape and isinstance(heads := shape[1], int) and isinstance(size := shape[-1], int)):
        return None
    if isinstance(op, ops.RotaryEmbedding) and (x := _heads_joined(op.x, match)):
        return replace(op, x=x, heads=heads)
    if isinstance(op, ops.Transpose) and op.order == _HEADS_FIRST:
        return ops.Reshape(op.x, [0, 0, heads * size], zero_copies=True)
    return None


@rule(ops.Attention, guards=[NEEDED_BEFORE])
def cache_in_attention(op: ops.Attention, match: Match) -> Op | None:
    """The attention appends the new keys and values to the cache itself."""
    caches = [match.peek(each, ops.Concat) for each in (op.key, op.value)]
    parts = [each.parts for each in caches if each and each.axis in (2, -2)]
    # A causal mask would then start at the cache's end.
    if op.heads or op.past_key or op.causal or list(map(len, parts)) != [2, 2]:
        return None
    (past_key, key), (past_value, value) = parts
    lengths = {(match.type(each).numbers or (None,) * 2)[-2] for each in (key, value)}
    # The op refuses a run without new keys, so there must be one for each query.
    steps = {(match.type(each).shape or (None,) * 2)[-2] for each in (op.query, key)}
    if len(lengths) > 1 or len(steps) > 1 or None in steps:
        return None
    match.also_replace(op.key, op.value)
    return replace(op, key=key, value=value, past_key=past_key, past_value=past_value)


ON_REQUEST = (scale_in_query, heads_in_attention, cache_in_attention)
