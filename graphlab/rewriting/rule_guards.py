"""The guards that every rule needs."""

import numpy as np

from graphlab import ops
from graphlab.core.columns import Mask, pair_keys
from graphlab.core.dataflow import HANDS_ON_INPUT
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.reasons import Guard
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import downstream, reach, upstream
from graphlab.support.limits import MAX_GROWTH

_VIEWS = (ops.Reshape, ops.Squeeze, ops.Unsqueeze, ops.Transpose, ops.Slice, ops.Cast)


def with_meaning(model: Model, *kinds: type[ops.Op]) -> Mask:
    """Select the nodes whose op decodes to one of these classes, if it decodes."""
    decoders = model.source.dialect.decoders
    return model.graph.op.where(
        lambda op: op in decoders and issubclass(decoders[op].meaning, kinds)
    )


def _may_share_a_buffer(model: Model) -> Mask:
    """Select the nodes whose output can be their input's own buffer."""
    graph, is_view = model.graph, with_meaning(model, *_VIEWS)
    return is_view | graph.has(HANDS_ON_INPUT | Trait.IDENTITY_N | Trait.MERGE | Trait.SUM)


def _reads_a_variable_buffer(model: Model) -> Mask:
    graph, edges = model.graph, model.graph.edges
    buffers = downstream(graph, graph.producers(graph.ref_edges()), _may_share_a_buffer(model))
    return graph.consumers(buffers[edges.src] & edges.data)


def _is_overwritten(model: Model) -> Mask:
    graph, edges = model.graph, model.graph.edges
    written = graph.producers(graph.has(Trait.IN_PLACE)[edges.dst] & edges.data)
    return upstream(graph, written, _may_share_a_buffer(model))


def _has_several_readers(model: Model) -> Mask:
    graph, edges = model.graph, model.graph.edges
    _, distinct = np.unique(pair_keys(edges.src, edges.dst)[edges.data], return_index=True)
    return graph.count(edges.src[edges.data][distinct]) > 1


def _has_other_outputs(model: Model) -> Mask:
    graph, roots = model.graph, model.root_table
    return graph.producers(graph.edges.src_port > 0) | graph.mask(roots["id"][roots["port"] > 0])


def _is_sealed(model: Model) -> Mask:
    graph = model.graph
    sealed = graph.has(Trait.NO_INLINE) & graph.of_kind(Kind.FUNCTION)
    return graph.has(Trait.PINNED) | graph.inside(sealed)


def _is_in_a_failing_branch(model: Model) -> Mask:
    graph, calls = model.graph, model.graph.calls
    if not graph.has(Trait.NESTED).any():
        return graph.mask([])
    inner = calls[graph.has(Trait.NESTED)[calls.src] & (graph.scope[calls.dst] != MAIN)]
    failing = graph.mask(list(model.types.proved_here.failing_branches))
    return graph.inside(reach(failing, graph.scope[inner.dst], inner.src))


BRANCH_FAILS = Guard(
    "branch_fails",
    "Its branch cannot run at these sizes. If the runtime saw that, it would not load the model.",
    _is_in_a_failing_branch,
)
SEALED = Guard("sealed", "The file asks for it, or its function, to stay as it is.", _is_sealed)
CUSTOM_GRADIENT = Guard(
    "custom_gradient",
    "The file gives it a gradient of its own, which a new node would not have.",
    lambda model: model.graph.has(Trait.CUSTOM_GRADIENT),
)
RECEIVES_REF = Guard(
    "receives_ref",
    "It reads a variable's own buffer, so a new node could see a later write.",
    _reads_a_variable_buffer,
)
OVERWRITTEN = Guard(
    "overwritten",
    "An in-place op overwrites its output, which must therefore be a buffer of its own.",
    _is_overwritten,
)
OF_ANY_NODE = (SEALED, CUSTOM_GRADIENT, RECEIVES_REF, OVERWRITTEN)

FED = Guard("fed", "Callers may feed the node that it would absorb.", lambda model: model.fed)
ROOT = Guard(
    "root",
    "The node that it would absorb is a root, which has to be computed anyway.",
    lambda model: model.preserved,
)
SHARED = Guard(
    "shared",
    "The node that it would absorb has other readers, so that work would be done twice.",
    _has_several_readers,
)
AWAITED = Guard(
    "awaited",
    "Others wait for the node that it would absorb.",
    lambda model: model.graph.producers(model.graph.edges.control),
)
OF_AN_ABSORBED_NODE = (FED, ROOT, SHARED, AWAITED)

# These depend on the match, and not on one node alone.
OTHER_DEVICE = Guard("other_device", "The node that it would absorb is on another device.")
OTHER_FUNCTION = Guard(
    "other_function", "The node that it would absorb is outside its body, and may run less often."
)
QUANTIZED = Guard("quantized", "It reads or gives a quantized tensor.")
TOO_LARGE = Guard(
    "too_large",
    f"With its new constants, all folds together would add more than {MAX_GROWTH >> 20} MiB to the "
    "model, or than the max_growth of an earlier fold_constants.",
)
NO_KERNEL = Guard(
    "no_kernel", "The format's runtime has no kernel for what would replace it, at these types."
)
NOT_CONSTANT = Guard(
    "not_constant", "An input that must be a constant is not one, or cannot be read.", required=True
)
OTHER_OUTPUTS = Guard(
    "other_outputs",
    "More than its first output is used, and a rule gives one.",
    _has_other_outputs,
    required=True,
)
NAMED_OUTPUTS = Guard(
    "named_outputs",
    "It is a root with several outputs, and a constant has one.",
    lambda model: model.preserved,
    required=True,
)
CHANGES_TYPE = Guard(
    "changes_type", "What would replace it has another dtype or shape.", required=True
)
INEXPRESSIBLE = Guard(
    "inexpressible",
    "The model's format or opset has no op for the result, at these types.",
    required=True,
)
OPEN_SIZE = Guard("open_size", "It needs a size that no tensor at hand has.", required=True)
NEEDED_BEFORE = Guard(
    "needed_before", "The new node would need one of its own outputs as an input.", required=True
)
ALL = (
    *OF_ANY_NODE,
    *OF_AN_ABSORBED_NODE,
    *(BRANCH_FAILS, OTHER_DEVICE, OTHER_FUNCTION, QUANTIZED, TOO_LARGE, NO_KERNEL),
    *(NOT_CONSTANT, OTHER_OUTPUTS, CHANGES_TYPE, INEXPRESSIBLE),
)
