"""Where a node came from: its module in the user's network, and the line of code that made it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphlab.core.columns import NONE, Ids, Mask, Strings, strings
from graphlab.core.graph import Graph
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import follow, reach

_FLAT_SHARE = 0.9  # With so many layers in no scope, only the weights' names tell of any.
# Of joined names, the layer's counts. A `Conv2D` may be that of another, which shares a shape.
_NAMES_OF_LAYERS = ("BiasAdd", "(?:Conv2D|MatMul|depthwise)")
_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)[^\n]*(?:\n\s*(?!\s|File ")([^\n]*))?')
# A user's project or environment may be called "torch" too.
_INSIDE_PYTORCH = re.compile(r"(^|-packages/)torch/|/torch/(nn|fx|export|_[a-z_]+)/|^<")


class Stated(NamedTuple):
    """What a file says of one node. PyTorch's modules are dotted, and its outermost is ""."""

    module: str
    source: str = ""


class Provenance(NamedTuple):
    """Columns by node id. "" is the top level, or a source that the file does not tell."""

    module: Strings  # As users know it: "model.layers.3.mlp", or "block1/dense".
    scope: Strings  # The same with a slash between levels: "model/layers.3/mlp".
    source: Strings

    def inside(self, module: str) -> Mask:
        """Select the nodes of a module, in either spelling, and of the modules in it."""
        found = np.zeros(len(self.module), bool)
        for column, separator in ((self.module, "."), (self.scope, "/")):
            found |= np.asarray(pc.equal(column, module))
            is_spelled_so = separator == "/" or np.asarray(pc.not_equal(self.module, self.scope))
            found |= np.asarray(pc.starts_with(column, module + separator)) & is_spelled_so
        # Both spellings have a dot between a list and its members: `layers.3`.
        next_one = pc.utf8_slice_codeunits(self.scope, len(module) + 1, len(module) + 2)
        is_member = pc.and_(pc.starts_with(self.scope, module + "."), pc.utf8_is_digit(next_one))
        found |= np.asarray(is_member)
        return found


def source_line(stack_trace: str) -> str:
    """Return the innermost line of the model's own code, as "modeling_llama.py:258"."""
    for path, line, code in reversed(_FRAME.findall(stack_trace)):
        path = path.replace("\\", "/")
        if not (_INSIDE_PYTORCH.search(path) or "(*args, **kwargs)" in code):
            return f"{path.rpartition('/')[2]}:{line}"
    return ""


def provenance_in_file(
    graph: Graph, stated: Mapping[int, Stated], *, scopes_are_complete: bool
) -> Provenance:
    """Take each node's module from what is stated, or else its name, or else its neighbours."""
    rows = np.fromiter(stated, np.intp, len(stated))
    modules = strings([entry.module for entry in stated.values()])
    named = _scopes_in(graph.name)
    found = Provenance(
        _overlaid(named, rows, modules),
        _overlaid(named, rows, scopes_of(modules)),
        _overlaid(
            pa.repeat(pa.scalar("", named.type), graph.size),
            rows,
            strings([entry.source for entry in stated.values()]),
        ),
    )
    is_placed = graph.mask(rows) | np.asarray(pc.not_equal(found.scope, ""))
    lender = _lenders(graph, found.scope, is_placed, scopes_are_complete)
    return Provenance(found.module.take(lender), found.scope.take(lender), found.source)


def provenance_after_edits(graph: Graph, original: Graph, in_file: Provenance) -> Provenance:
    """A node keeps what it had in the file. A new one has that of the node it was made for."""
    if graph.name is original.name:
        return in_file
    nodes = ancestors(graph)
    origin, names = graph.origin[nodes], graph.name.take(nodes)
    rows = pa.array(origin, mask=origin == NONE)
    kept = Provenance(*(column.take(rows).fill_null("") for column in in_file))
    # An inlined copy is named after its call, which tells more than the function's own scopes.
    is_copy = pc.not_equal(names, original.name.take(rows)).fill_null(True)
    goes_by_name = pc.and_(is_copy, pc.equal(kept.source, ""))
    named = _scopes_in(names)
    module, scope = (pc.if_else(goes_by_name, named, column) for column in kept[:2])
    return Provenance(module, scope, kept.source)


def scopes_of(modules: Strings) -> Strings:
    """Spell dotted modules with slashes. A number stays with its list: `layers.3/mlp`."""
    slashed = pc.replace_substring_regex(modules, r"\.(\D)", r"/\1")
    return pc.if_else(pc.match_substring(modules, "/"), modules, slashed)


def paths_in_modules(names: Strings, scopes: Strings) -> Strings:
    """Return each node's scope and the last part of its name. For most, that is the name."""
    names = pc.utf8_ltrim(names, "/")
    is_moved = pc.or_(pc.not_equal(scopes, _scopes_in(names)), pc.match_substring(names, ";"))
    if not is_moved.true_count:
        return names
    leaves = pc.replace_substring_regex(names, r"^[^;]*/|;.*", "")
    moved = pc.binary_join_element_wise(scopes, leaves, pa.scalar("/", names.type))
    return pc.if_else(is_moved, pc.utf8_ltrim(moved, "/"), names)


def ancestors(graph: Graph) -> Ids:
    """By node: the one that it was made for, and so on back to one that was made for none."""
    pointer = np.arange(graph.size)
    pointer[list(graph.made_for)] = list(graph.made_for.values())
    return follow(pointer)


def _scopes_in(names: Strings) -> Strings:
    """Converters join fused names with ";", and inlining puts "Func/" before a call's ends."""
    if pc.match_substring(names, ";").true_count:
        for layer in _NAMES_OF_LAYERS:
            names = pc.replace_substring_regex(names, f"^(?:[^;]*;)*?([^;]*/{layer})(;.*)?$", r"\1")
        names = pc.replace_substring_regex(names, ";.*", "")
    halves = pc.split_pattern(pc.utf8_ltrim(names, "/"), "/", max_splits=1, reverse=True)
    has_scope = pc.equal(pc.list_value_length(halves), 2)
    scopes = pc.if_else(has_scope, pc.list_element(halves, 0), pa.scalar("", names.type))
    if pc.starts_with(scopes, "Func/").true_count:
        scopes = pc.replace_substring_regex(scopes, "^Func/", "")
    return scopes


def _overlaid(column: Strings, rows: Ids, values: Strings) -> Strings:
    if not len(rows):
        return column
    index = np.arange(len(column))
    index[rows] = len(column) + np.arange(len(rows))
    return pa.concat_arrays([column, values]).take(index)


def _lenders(graph: Graph, scopes: Strings, is_placed: Mask, scopes_are_complete: bool) -> Ids:
    """By node: the one whose module it shares.

    A node without one joins its weights, or else its latest input, or else its first reader.
    """
    lender: Ids = np.arange(graph.size)
    if scopes_are_complete and is_placed[graph.ops].sum() > _FLAT_SHARE * graph.ops.sum():
        return lender
    edges = graph.edges[graph.edges.data]
    given = graph.of_kind(Kind.INPUT, Kind.ARGUMENT) | graph.has(Trait.PLACEHOLDER)
    varies = reach(given, edges.src, edges.dst)
    layers = varies & graph.ops
    # A pass names what it adds after a node, as in `n5/constant`, and that is no scope.
    is_helper = np.asarray(pc.is_in(scopes, graph.name.filter(layers & ~is_placed)))
    is_placed = is_placed & ~is_helper
    is_flat = (layers & ~is_placed).sum() >= _FLAT_SHARE * layers.sum() > 0
    if scopes_are_complete and not is_flat:
        return lender

    def borrow(borrowers: Ids, lenders: Ids) -> Mask:
        """Of several edges the last counts. Return which nodes have a module now."""
        nonlocal lender
        is_free = ~is_placed[lender[borrowers]] & ~given[borrowers]
        pointer = lender.copy()
        pointer[borrowers[is_free]] = lenders[is_free]
        pointer = follow(pointer)
        lender = np.where(is_placed[pointer], pointer, lender)
        has_module: Mask = is_placed[lender]
        return has_module

    into_ops = edges[graph.ops[edges.dst]]
    into_ops = into_ops[np.argsort(into_ops.src, kind="stable")]
    fixed, flowing = into_ops[~varies[into_ops.src]], into_ops[varies[into_ops.src]]
    if is_flat:
        preparing = fixed[~varies[fixed.dst]]
        weights = fixed[borrow(preparing.dst, preparing.src)[fixed.src]]
        # A call of a whole block is not in the module of the block's last weight.
        codes = np.asarray(scopes.dictionary_encode().indices)[lender[weights.src]]
        pairs = np.unique(np.column_stack([weights.dst, codes]), axis=0)
        is_block = graph.has(Trait.CALL) & (graph.count(pairs[:, 0]) > 1)
        weights = weights[~is_block[weights.dst]]
        has_module = borrow(weights.dst, weights.src)
        # A layer whose own weights are in no scope is no part of the layer before it.
        stands_alone = graph.mask(fixed.dst[~is_helper[fixed.src]]) & ~has_module
        # Nor does a scope that is named go on past its own nodes.
        flowing = flowing[~stands_alone[flowing.dst] & ~is_placed[flowing.src]]
    borrow(flowing.dst, flowing.src)
    back = into_ops[np.argsort(into_ops.dst, kind="stable")[::-1]]
    back = back[~varies[back.src]] if is_flat else back
    borrow(back.src, back.dst)
    return lender
