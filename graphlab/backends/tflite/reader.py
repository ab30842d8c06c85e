"""From a TFLite file to a graph, its roots and its source."""

from collections import Counter
from pathlib import Path

import numpy as np

from graphlab.backends.content import Content
from graphlab.backends.format import Reading, Selection
from graphlab.backends.tflite import ops
from graphlab.backends.tflite.document import ABSENT, TFLiteDocument, flex_functions
from graphlab.backends.tflite.metadata import has_broken_archive, unexplained
from graphlab.backends.tflite.naming import subgraph_names, tensor_names
from graphlab.backends.tflite.ops import is_custom
from graphlab.backends.tflite.payload import Site, TFLitePayload
from graphlab.backends.tflite.schema import IDENTIFIER, Table, items, text
from graphlab.backends.tflite.source import TFLiteSource
from graphlab.backends.tflite.values import CASTABLE, dtype_of, tensor_meaning
from graphlab.core.columns import Edges
from graphlab.core.editing.apply import check_node_count
from graphlab.core.graph import MAIN, Graph, Tensor
from graphlab.core.roots import Root
from graphlab.core.traits import Kind, Trait
from graphlab.core.walks import with_callers
from graphlab.support.errors import FormatError, UsageError, listing, quoted
from graphlab.support.files import stamp_of

_UNSIGNED = "subgraph"  # The source of the inputs and outputs that no signature names.
_NOT_PURE = Trait.STATEFUL | Trait.NO_INLINE  # Only the order of operators orders their effects.


def recognises(content: Content) -> bool:
    return content.data[4:8] == IDENTIFIER and not content.is_text


def looks_like_model(path: Path) -> bool:
    """Some TFLite models end in .bin, but most such files are bare weights."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(8)[4:] == IDENTIFIER


def read(content: Content, selection: Selection) -> Reading | None:
    if not recognises(content):
        return None
    selection.refuse_saver(content)
    if selection.tags is not None:
        raise UsageError(f"{content.label} is a TFLite model. Only a SavedModel has tags.")
    document = TFLiteDocument.parse(content.data, content.label)
    signatures = _choose_signatures(document, selection.signature)
    main = 0 if selection.signature is None else signatures[0].subgraphIndex
    payload = _read_graph(document, main, signatures)
    graph = payload.original
    if content.path is not None:
        files = [content.path.absolute().parent / name for name in _weight_files(document)]
        payload.stamps = {file: stamp_of(file) for file in files}
    roots = _main_roots(graph, payload) + _function_roots(graph, payload)
    roots += _named_from_outside(graph, payload)
    return Reading(graph, TFLiteSource(payload), roots, _warnings(document))


def _choose_signatures(document: TFLiteDocument, key: str | None) -> list[Table]:
    keys = [text(signature.signatureKey) for signature in document.signatures]
    if key is None:
        return document.signatures
    if key not in keys:
        known = quoted(keys, most=20) or "none"
        raise UsageError(f"There is no signature {key!r}. The model has: {known}.")
    return [document.signatures[keys.index(key)]]


def _main_roots(graph: Graph, payload: TFLitePayload) -> list[Root]:
    roots, first = [], payload.document.first_id[payload.main]
    for role, kind, field in (("fetch", Kind.RESULT, "outputs"), ("feed", Kind.INPUT, "inputs")):
        keys: dict[int, list[tuple[str, str]]] = {}
        for signature in payload.signatures:
            if signature.subgraphIndex == payload.main:
                for entry in items(getattr(signature, field)):
                    named = (text(signature.signatureKey), text(entry.name))
                    keys.setdefault(first + entry.tensorIndex, []).append(named)
        for row in np.flatnonzero(graph.of_kind(kind) & (graph.scope == MAIN)).tolist():
            for source, key in keys.pop(payload.sites[row].tensors[0], [(_UNSIGNED, "")]):
                roots.append(Root(graph.name_of(row), role, source, row, 0, key, role == "feed"))
    return roots


def _function_roots(graph: Graph, payload: TFLitePayload) -> list[Root]:
    """The outputs of the other signatures. Each keeps its whole subgraph."""
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION)).tolist()
    row_of = {payload.sites[row].subgraph: row for row in functions}
    roots = []
    for signature in payload.signatures:
        if (row := row_of.get(signature.subgraphIndex)) is not None:
            first = payload.document.first_id[signature.subgraphIndex]
            source = text(signature.signatureKey)
            outputs = [
                (payload.names[first + entry.tensorIndex], text(entry.name))
                for entry in items(signature.outputs)
            ]
            for name, key in outputs or [(graph.name_of(row), "")]:
                roots.append(Root(name, "fetch", source, row, key=key))
    return roots


def _named_from_outside(graph: Graph, payload: TFLitePayload) -> list[Root]:
    """The subgraphs that nothing is seen to call, if a custom op may name them in its options.

    It would name one by index, so those before it must stay too.
    """
    document = payload.document
    if not any(
        is_custom(document.op_names[site.operator.opcodeIndex])
        and document.custom_options(site.operator).size
        for site in payload.sites
        if site.operator is not None
    ):
        return []
    functions = np.flatnonzero(graph.of_kind(Kind.FUNCTION)).tolist()
    called = graph.mask(graph.calls.src)
    uncalled = [
        row
        for row in functions
        if not (called[row] or document.signatures_of(payload.sites[row].subgraph))
    ]
    last = max(uncalled, default=-1)
    return [Root(graph.name_of(row), "keep", "custom_ops", row) for row in functions if row <= last]


def _weight_files(document: TFLiteDocument) -> list[str]:
    return [text(group.name) for group in items(document.model.externalBufferGroups)]


def _warnings(document: TFLiteDocument) -> list[str]:
    warnings = []
    if document.newer:
        warnings.append(
            f"It has fields that the installed schema lacks, in {listing(sorted(document.newer))}. "
            "Upgrade ai-edge-litert to save it with changes."
        )
    if groups := list(map(repr, _weight_files(document))):
        warnings.append(
            f"Some weights are in other files ({listing(groups)}), which graphlab neither reads "
            "nor copies. Keep them with the saved model."
        )
    if has_broken_archive(document):
        warnings.append(
            "The files appended to it are cut short or damaged, so a changed model is saved "
            "without them. Copy the model again."
        )
    if size := unexplained(document).size:
        warnings.append(
            f"It ends in {size:,} bytes that graphlab does not understand. A changed model keeps "
            "them, at their offset if there is room. Check the tool that reads them."
        )
    return warnings


# From a document's subgraphs to the columns of a graph.


def _read_graph(document: TFLiteDocument, main: int, signatures: list[Table]) -> TFLitePayload:
    """Read subgraph `main` as the main graph, and each of the others as a function."""
    reader = _Reader(document, main)
    for subgraph in sorted(range(len(document.subgraphs)), key=lambda index: index != main):
        reader.read(subgraph)
    check_node_count(len(reader.rows), document.label)
    calls = Edges.of_calls([(reader.functions[callee], *rest) for callee, *rest in reader.calls])
    graph = Graph.as_read(zip(*reader.rows, strict=True), Edges.of_rows(reader.edges), calls)
    graph, opaque = _with_effects(graph), graph.mask(reader.opaque)
    return TFLitePayload(document, graph, main, signatures, reader.sites, reader.names, opaque)


class _Reader:
    def __init__(self, document: TFLiteDocument, main: int) -> None:
        self.document, self.main = document, main
        self.names, self.subgraph_names = tensor_names(document), subgraph_names(document)
        self.op_traits = [ops.op_traits(op) for op in document.op_names]
        self.by_name = {
            text(each.name): n for n, each in enumerate(document.subgraphs) if n != main
        }
        self.rows: list[tuple[str, str, str, int, int, int]] = []
        self.sites: list[Site] = []
        self.edges: list[tuple[int, int, int, int]] = []
        self.calls: list[tuple[int, int, int]] = []
        self.functions: dict[int, int] = {}
        self.opaque: list[int] = []
        self.producer: dict[int, Tensor] = {}  # By tensor id: its latest writer so far.

    def read(self, subgraph: int) -> None:
        document, table = self.document, self.document.subgraphs[subgraph]
        self.subgraph, self.scope = subgraph, MAIN
        if subgraph != self.main:
            self.scope = self.functions[subgraph] = len(self.rows)
            self._add(self.subgraph_names[subgraph], "Function", Kind.FUNCTION, 0, Site(subgraph))
        contract = 0 if self.scope == MAIN else Trait.MUST_RUN

        inputs = document.ids(subgraph, table.inputs)
        for tensor in inputs:
            if self.scope == MAIN:
                self._add_tensor(tensor, ops.INPUT, Kind.INPUT, Trait.PLACEHOLDER)
            else:
                self._add_tensor(tensor, "Argument", Kind.ARGUMENT, contract)
        operators = items(table.operators)
        written = Counter(t for o in operators for t in document.ids(subgraph, o.outputs))
        del written[ABSENT]
        tensors = range(document.first_id[subgraph], document.first_id[subgraph + 1])
        self.rewritten = {
            tensor
            for tensor, count in written.items()
            if count > 1 or tensor in self.producer or document.tensors[tensor].isVariable
        }
        results = self._results(table)
        self._add_stored(tensors, written, operators, results)

        # In a file that is out of order, an operator reads what a later one writes.
        for row, operator in enumerate(operators, start=len(self.rows)):
            for port, tensor in enumerate(document.ids(subgraph, operator.outputs)):
                self.producer.setdefault(tensor, Tensor(row, port))
        for operator in operators:
            self._add_operator(operator)
        for tensor in results:
            site = Site(subgraph, (tensor,))
            row = self._add(
                self.names[tensor], "Output", Kind.RESULT, Trait.NAMED_OUTPUT | contract, site
            )
            self.edges.append((*self.producer[tensor], row, 0))

    def _results(self, table: Table) -> list[int]:
        """A signature can return a tensor that its subgraph does not list as an output."""
        listed = items(table.outputs)
        signed = [
            entry.tensorIndex
            for signature in self.document.signatures_of(self.subgraph)
            for entry in items(signature.outputs)
        ]
        return self.document.ids(self.subgraph, listed + sorted(set(signed) - set(listed)))

    def _add_stored(
        self, tensors: range, written: Counter[int], operators: list[Table], results: list[int]
    ) -> None:
        """Add rows for the tensors that are there before any operator runs."""
        document = self.document
        read, may_be_blank = set(results), set()
        for operator in operators:
            inputs = document.ids(self.subgraph, operator.inputs)
            read.update(inputs)
            if document.op_names[operator.opcodeIndex] == "RESHAPE":
                may_be_blank.update(inputs[1:])  # The shape is then in the options.
        parts = {part for tensor in tensors for part in document.scale_tensors(tensor).values()}
        parts.update(t for o in operators for t in document.ids(self.subgraph, o.intermediates))
        for tensor in tensors:
            table = document.tensors[tensor]
            if tensor in self.producer or (tensor in parts and tensor not in read):
                continue
            if table.isVariable:
                self._add_tensor(tensor, ops.STATE, Kind.WEIGHT, ops.op_traits(ops.STATE))
            elif tensor in written:
                continue
            elif document.has_data(tensor) or (tensor in read and 0 in items(table.shape)):
                self._add_tensor(tensor, ops.WEIGHT, Kind.WEIGHT, Trait.CONSTANT)
            elif tensor in may_be_blank:
                self._add_tensor(tensor, ops.WEIGHT, Kind.WEIGHT, 0)
            elif tensor in read:
                self._add_tensor(tensor, "Missing", Kind.MISSING, 0)

    def _add_operator(self, operator: Table) -> None:
        document, row = self.document, len(self.rows)
        op, traits = document.op_names[operator.opcodeIndex], self.op_traits[operator.opcodeIndex]
        inputs = document.ids(self.subgraph, operator.inputs)
        outputs = document.ids(self.subgraph, operator.outputs)
        callees = ops.called_subgraphs(operator)
        if self.main in callees.values():
            raise FormatError(
                f"In {document.label}, a {op} calls subgraph {self.main}, which is the main graph. "
                "Open another signature, or export the model again."
            )
        self.calls += [(callee, row, selector) for selector, callee in callees.items()]
        if op.startswith("Flex"):
            named = sorted(flex_functions(document.options_data(operator)) & self.by_name.keys())
            self.calls += [(self.by_name[name], row, n) for n, name in enumerate(named)]
        self.edges += [
            (*self.producer[tensor], row, port)
            for port, tensor in enumerate(inputs)
            if tensor != ABSENT
        ]
        self.producer.update({tensor: Tensor(row, port) for port, tensor in enumerate(outputs)})

        if self._has_own_effect(op, traits, inputs, outputs, is_caller=bool(callees)):
            traits |= Trait.EFFECT | _NOT_PURE
            if op not in ops.WRITERS:
                self.opaque.append(row)
        if any(document.tensors[tensor].isVariable for tensor in inputs if tensor != ABSENT):
            traits |= Trait.TAKES_REF | Trait.EFFECT | _NOT_PURE
        if callees and not self._fits(traits, inputs, outputs, list(callees.values())):
            traits |= Trait.NO_INLINE
        if op == "CAST" and not traits and self._changes_nothing(inputs, outputs):
            traits |= Trait.IDENTITY
        is_named = outputs and outputs[0] != ABSENT
        name = self.names[outputs[0]] if is_named else f"{op}#{row}"
        self._add(name, op, Kind.OP, traits, Site(self.subgraph, tuple(outputs), operator))

    def _has_own_effect(
        self, op: str, traits: Trait, inputs: list[int], outputs: list[int], *, is_caller: bool
    ) -> bool:
        if Trait.EFFECT in traits or not self.rewritten.isdisjoint(inputs + outputs):
            return True
        if is_caller and op != "STABLEHLO_CUSTOM_CALL":
            return False  # It has those of its subgraphs.
        if Trait.STATEFUL not in traits or op in ops.READERS:
            return False
        return not outputs or "resource" in self._dtypes(inputs)

    def _fits(
        self, traits: Trait, inputs: list[int], outputs: list[int], callees: list[int]
    ) -> bool:
        """Tell whether the subgraphs could stand in the operator's place, joined by casts."""
        given = inputs[1:] if Trait.BRANCH in traits else inputs
        if ABSENT in inputs + outputs or not CASTABLE.issuperset(self._dtypes(outputs)):
            return False
        bodies = [self.document.subgraphs[callee] for callee in callees]
        return all(
            (len(items(body.inputs)), len(items(body.outputs))) == (len(given), len(outputs))
            for body in bodies
        )

    def _changes_nothing(self, inputs: list[int], outputs: list[int]) -> bool:
        if (len(inputs), len(outputs)) != (1, 1) or ABSENT in inputs + outputs:
            return False
        before, after = (tensor_meaning(self.document, ends[0]) for ends in (inputs, outputs))
        return before == after

    def _dtypes(self, tensors: list[int]) -> list[str | None]:
        return [dtype_of(self.document.tensors[tensor]) for tensor in tensors if tensor != ABSENT]

    def _add_tensor(self, tensor: int, op: str, kind: Kind, traits: int) -> None:
        row = self._add(self.names[tensor], op, kind, traits, Site(self.subgraph, (tensor,)))
        self.producer[tensor] = Tensor(row)

    def _add(self, name: str, op: str, kind: Kind, traits: int, site: Site) -> int:
        self.rows.append((name, op, "", self.scope, kind, int(traits)))
        self.sites.append(site)
        return len(self.rows) - 1


def _with_effects(graph: Graph) -> Graph:
    """Give callers the state and effects of their subgraphs, and make every effect stay."""
    effects = with_callers(graph, graph.has(Trait.EFFECT)) & graph.ops
    return graph.with_traits(
        (with_callers(graph, graph.has(Trait.STATEFUL)) & graph.ops, _NOT_PURE),
        (effects & (graph.scope == MAIN), Trait.EFFECT | Trait.PINNED),
        (effects & (graph.scope != MAIN), Trait.EFFECT | Trait.MUST_RUN),
    )
