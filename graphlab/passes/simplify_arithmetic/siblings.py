"""Joining the products of one tensor with several weights, as for queries, keys and values."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphlab import ops
from graphlab.core.graph import Tensor
from graphlab.rewriting.match import Match
from graphlab.rewriting.rules import rule

_MOST_BYTES = 64 << 20  # Of the joined weights, which are in memory at once.


class _Sibling(NamedTuple):
    product: ops.MatMul
    columns: int
    bias: Tensor | None
    output: Tensor  # Behind the bias.


@rule(ops.MatMul, ops.Add, exact=False)
def siblings_joined(last: ops.MatMul | ops.Add, match: Match) -> ops.Op | None:
    """Products of one tensor with several weights are now one, which is split, in fewer nodes."""
    first = last.a if isinstance(last, ops.Add) else match.output
    if (product := match.peek(first, ops.MatMul)) is None or match.is_only_reader(product.a):
        return None
    own, rank = _sibling(first, product, match), match.type(product.a).rank
    if own is None or own.output != match.output or not rank:
        return None
    if not match.is_one_node(ops.Split(product.a, rank - 1, (1, 1))):
        return None
    group, size = [own], match.type(product.b).bytes or 0
    for reader in match.readers(product.a):
        if reader != first and (sibling := _sibling(reader, product, match)):
            if (size := size + (match.type(sibling.product.b).bytes or 0)) > _MOST_BYTES:
                break
            group.append(sibling)
    has_bias = any(sibling.bias is not None for sibling in group)
    saved = sum(_node_count(each.product, each.bias, match) for each in group) - 1
    some_bias = next((each.bias for each in group if each.bias is not None), None)
    if saved <= _node_count(product, some_bias, match):
        return None
    weights = np.concatenate(
        match.constants(*(each.product.b for each in group)), 0 if product.transpose_b else 1
    )
    biases = [  # Adding -0.0 changes no number.
        np.full(each.columns, -0.0, weights.dtype)
        if each.bias is None
        else match.constants(each.bias)[0]
        for each in group
    ]
    joined = replace(product, b=weights, bias=np.concatenate(biases) if has_bias else None)
    match.also_replace(*(each.output for each in group[1:]))
    return ops.Split(joined, rank - 1, tuple(each.columns for each in group))


def _sibling(reader: Tensor, like: ops.MatMul, match: Match) -> _Sibling | None:
    """Return a product of the same kind, with weights of its own and perhaps a constant bias."""
    product = match.peek(reader, ops.MatMul)
    if product is None or _kind(product) != _kind(like) or product.activation:
        return None
    shape = match.type(product.b).fixed_shape or ()
    if len(shape) != 2 or not match.is_constant(product.b) or not match.is_only_reader(product.b):
        return None
    columns, readers = shape[0 if product.transpose_b else 1], match.readers(reader)
    if not (columns and readers):
        return None

    def is_bias(operand: Tensor) -> bool:
        return match.type(operand).shape == (columns,) and match.value(operand) is not None

    if product.bias is not None:
        return _Sibling(product, columns, product.bias, reader) if is_bias(product.bias) else None
    for after in readers if match.is_only_reader(reader) and product.beta == 1 else ():
        add = match.peek(after, ops.Add)
        if add and is_bias(bias := add.b if add.a == reader else add.a):
            match.absorb(reader, ops.MatMul)
            return _Sibling(product, columns, bias, after)
    return _Sibling(product, columns, None, reader)


def _kind(product: ops.MatMul) -> tuple[object, ...]:
    return product.a, product.transpose_a, product.transpose_b, product.alpha, product.beta


def _node_count(product: ops.MatMul, bias: Tensor | None, match: Match) -> int:
    return 1 if match.is_one_node(replace(product, bias=bias)) else 2
