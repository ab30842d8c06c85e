"""TensorFlow as a runtime. Only the child process imports it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.format import Job
from graphlab.backends.running.base import (
    ONLY_SETS_UP,
    Call,
    Inlet,
    Observations,
    Outputs,
    RunSettings,
    Runtime,
    Value,
    piece_calls,
)
from graphlab.backends.running.child import RunError
from graphlab.backends.tensorflow import session, taps
from graphlab.backends.tensorflow.document import checkpoint_prefix
from graphlab.backends.tensorflow.hazards import blocked, hazardous, live_edges
from graphlab.backends.tensorflow.savers import ASSIGN_OPS
from graphlab.backends.tensorflow.source import TensorFlowSource
from graphlab.core.columns import Mask
from graphlab.core.editing.apply import apply
from graphlab.core.editing.edit import Edit
from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.names import split_port
from graphlab.core.pieces import Piece
from graphlab.core.roots import INFERRED, LOCAL_VARIABLES
from graphlab.core.traits import Trait
from graphlab.core.types import Array, TensorType
from graphlab.core.walks import fan_in, fan_out
from graphlab.support.notes import Note

_SAMPLES = 4
_SOUND_RATE = 16_000
_IMAGE_SHAPE = (64, 64, 3)
_MOST_FEATURE_VALUES = 1 << 20
_IMAGE_DECODERS = ("DecodeJpeg", "DecodePng", "DecodeImage")  # Each takes the others' formats.
_EXAMPLE_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


class TensorFlow(Runtime):
    library = session.LIBRARY
    feeds_any_tensor = True
    orders_outputs = False
    _earlier: "TensorFlow | None" = None

    def run(self, model: Model, calls: Sequence[Call]) -> list[Outputs]:
        return self._in_child(session.run, *self.prepare(model), calls, self.settings.optimizes)

    def watch(
        self, model: Model, calls: Sequence[Call], nodes: Mask, inlets: Sequence[Inlet]
    ) -> Observations:
        plan = taps.plan(model, nodes, inlets)
        calls = [call._replace(fetches=[]) if call.reads_state else call for call in calls]
        ran, values = self._in_child(taps.watch, *self.prepare(model), calls, plan)
        return Observations(model.graph.mask(ran), values)

    def run_piece(
        self, model: Model, piece: Piece, trials: Sequence[Sequence[Array]], *, whole: bool = False
    ) -> list[list[Value]]:
        refused = hazardous(model, allow_side_effects=self.settings.allow_side_effects)
        for node in np.flatnonzero(refused & (piece.nodes | piece.bodies))[:1]:
            raise RunError(f"it needs {model.graph.label(node)!r}, which must not run")
        inputs, outputs, calls = piece_calls(piece, trials)
        written = self._write(model).read_bytes() if piece.bodies.any() else b""
        path = self.settings.folder / "piece.pb"
        path.write_bytes(taps.piece_graph(model, piece, inputs, outputs, written))
        return self._in_child(taps.run_piece, path, calls)

    @staticmethod
    def constants_job(model: Model, piece: Piece, fetch: Call, path: Path) -> Job:
        content = taps.piece_graph(model, piece, [], fetch.fetches, b"")
        path.write_bytes(content)
        return Job(content, session.run, (path, None, [], [fetch], False))

    def seed_attributes(self, model: Model, node: int, seed: int) -> Mapping[str, object] | None:
        signature = _source(model).payload.signature(model.graph.op[node])
        if signature is None or not any(attribute.name == "seed2" for attribute in signature.attr):
            return None
        given = model.attributes(node)
        return None if given.get("seed") or given.get("seed2") else {"seed": 1, "seed2": seed}

    def for_other(self, model: Model, settings: RunSettings) -> Runtime:
        """A model that came without values for its variables gets the first model's."""
        if _source(model).document.checkpoint is None and self._checkpoint is not None:
            settings = replace(settings, checkpoint=Path(self._checkpoint))
        other = TensorFlow(model, settings)
        other._earlier = self
        return other

    def foreign_ops(self, model: Model) -> set[str]:
        graph = model.graph
        return set(graph.op.take(np.flatnonzero(graph.has(Trait.UNKNOWN) & graph.ops)).to_pylist())

    def obstacles(self, model: Model, fed: Collection[str]) -> dict[str, str]:
        graph, roots = model.graph, model.root_table
        reasons = self._blocked(model, fed)
        fetches = roots[roots["role"] == "fetch"]
        resets = fan_out(graph, _initializers(model))
        for node in fetches["id"][(fetches["source"] == INFERRED) & resets[fetches["id"]]]:
            reasons[node] = Note(ONLY_SETS_UP, "it would reset the variables")
        return {
            name: reasons[node]
            for name, node in zip(fetches["name"], fetches["id"], strict=True)
            if node in reasons and name not in fed
        }

    def input_types(self, model: Model, names: Sequence[str]) -> list[TensorType]:
        declared = super().input_types(model, names)
        if all(described.shape is not None for described in declared):
            return declared
        inferred = self._in_child(session.infer_shapes, self._write(model), names)
        return [
            TensorType(described.dtype, shape) if described.shape is None else described
            for described, shape in zip(declared, inferred, strict=True)
        ]

    def encoded_strings(self, model: Model, name: str) -> list[bytes]:
        feed = model.source.find_tensor(model.graph, name).node
        if (encoding := _expected_encoding(model, feed)) is None:
            return []
        return self._in_child(_encode, encoding, self.settings.seed)

    def readable_state(self, model: Model) -> Mask:
        graph = model.graph
        in_main: Mask = graph.ops & (graph.scope == MAIN)
        return graph.op.where((*session.VARIABLE_OPS, *session.TABLE_OPS).__contains__) & in_main

    def prepare(self, model: Model) -> tuple[Path, Path, list[Call]]:
        """Return the files of the graph and of its variables, and the calls that set it up."""
        values, is_restored = self.initial_state
        setup = [self._restore(model) if is_restored else None, self._initialize(model)]
        return self._write(model), values, [call for call in setup if call]

    @cached_property
    def initial_state(self) -> tuple[Path, bool]:
        """A file of the values that the model does not restore itself, and whether it does."""
        model, path = self.first, self.settings.folder / "variables.pickle"
        graph, restore = model.graph, self._restore(model)
        if restore is None and not self.readable_state(model).any():
            return path, False
        # They are made roots only to learn whether they may run.
        initializers = graph.names_of(np.flatnonzero(_initializers(model)))
        if initializers:
            refused = self._blocked(model.with_roots(fetch=initializers), ())
            unwanted = set(graph.names_of(np.array(list(refused), int)))
            initializers = [name for name in initializers if name not in unwanted]
        roots = model.root_table
        local = [split_port(key)[0] for key in roots["key"][roots["source"] == LOCAL_VARIABLES]]
        earlier = self._earlier.initial_state[0] if self._earlier else None
        sources = (restore, self._checkpoint, initializers, local, earlier, self.settings.seed)
        return path, self._in_child(session.choose_values, self._write(model), *sources, path)

    @cached_property
    def _checkpoint(self) -> str | None:
        prefix = self.settings.checkpoint or _source(self.first).document.checkpoint
        return None if prefix is None else str(checkpoint_prefix(prefix))

    def _restore(self, model: Model) -> Call | None:
        roots = model.root_table
        restores = roots[roots["role"] == "restore"]
        filenames = roots[(roots["role"] == "save") & roots["fed"]]
        if self._checkpoint is None or restores.empty or filenames.empty:
            return None
        feeds = {filenames["name"].iloc[0]: _text(self._checkpoint)}
        if restores["id"].iloc[0] in self._blocked(model, feeds):
            return None
        return Call(feeds, [restores["name"].iloc[0]])

    def _initialize(self, model: Model) -> Call | None:
        """Fill the lookup tables, as a loader would."""
        roots, folder = model.root_table, _source(model).document.folder
        inits = roots[(roots["role"] == "init") & ~roots["sets_variable"]]
        if inits.empty:
            return None
        assets = roots[(roots["source"] == "assets") & (folder is not None)]
        feeds = {
            name: _text(Path(str(folder), "assets", file))
            for name, file in zip(assets["name"], assets["key"], strict=True)
        }
        allowed = ~inits["id"].isin(list(self._blocked(model, feeds)))
        return Call(feeds, inits["name"][allowed].unique().tolist())

    def _blocked(self, model: Model, fed: Collection[str]) -> dict[int, str]:
        allow = self.settings.allow_side_effects
        return blocked(model, live_edges(model, fed), allow_side_effects=allow)

    def _write(self, model: Model) -> Path:
        """Save the graph, less the unknown ops, for which TensorFlow would refuse all of it."""
        graph, path = model.graph, self.settings.folder / "graph.pb"
        if (unknown := graph.has(Trait.UNKNOWN) & graph.ops).any():
            edit = Edit(model).remove(fan_out(graph, unknown), "unknown")
            model = apply(edit, protect_roots=False).model
        model.source.save(model, path)
        return path


def _source(model: Model) -> TensorFlowSource:
    assert isinstance(model.source, TensorFlowSource)
    return model.source


def _text(path: object) -> Array:
    return np.array(bytes(Path(str(path))), object)


def _initializers(model: Model) -> Mask:
    """Select the nodes that give variables their first value, as listed or by customary name."""
    graph, roots = model.graph, model.root_table
    edges = graph.edges
    assigns = graph.op.where(ASSIGN_OPS.__contains__) & (graph.scope == MAIN)
    links = edges[assigns[edges.dst] & (edges.dst_port == 0)]
    pairs = zip(links.dst, graph.names_of(links.src), graph.names_of(links.dst), strict=True)
    named = [node for node, variable, name in pairs if name == f"{variable}/Assign"]
    return graph.mask(named) | graph.mask(roots["id"][roots["sets_variable"]])


# Strings that a model's own decoders accept: sounds, images and tf.Examples.


class _Feature(NamedTuple):
    dtype: str
    size: int


class _Encoding(NamedTuple):
    kind: str  # "sound", "image" or "example"
    features: Mapping[str, _Feature]


def _expected_encoding(model: Model, feed: int) -> _Encoding | None:
    """Judge by the decoders downstream of a feed, and in the functions that it reaches."""
    graph = model.graph
    below = fan_out(graph, graph.mask([feed]))
    called = graph.mask(graph.calls.src[below[graph.calls.dst]])
    below |= fan_in(graph, called) & (graph.scope != MAIN)

    def among(*ops: str) -> list[int]:
        return list(np.flatnonzero(graph.op.where(ops.__contains__) & below).tolist())

    if parsers := among(*_EXAMPLE_PARSERS):
        return _Encoding("example", dict(f for node in parsers for f in _features(model, node)))
    if among("DecodeWav"):
        return _Encoding("sound", {})
    return _Encoding("image", {}) if among(*_IMAGE_DECODERS) else None


def _features(model: Model, parser: int) -> Iterator[tuple[str, _Feature]]:
    graph, source = model.graph, model.source
    attributes: dict[str, Any] = source.attributes(graph, parser)
    shapes = attributes.get("dense_shapes") or []
    sizes = [math.prod(size or 1 for size in shape or ()) for shape in shapes]
    features = [  # In the order in which each of the ops lists its keys.
        *(_Feature(dtype, 2) for dtype in attributes.get("sparse_types") or []),
        *map(_Feature, attributes.get("Tdense") or [], sizes),
        *(_Feature(dtype, 2) for dtype in attributes.get("ragged_value_types") or []),
    ]
    keys = [*attributes.get("sparse_keys", []), *attributes.get("dense_keys", [])]
    for node, _ in graph.inputs(parser)[2:] if not keys else ():
        value = source.constant(graph, node) if graph.node_has(node, Trait.CONSTANT) else None
        if value is None or value.dtype != object:
            break
        keys += [key.decode(errors="replace") for key in value.flat]
    yield from zip(keys, features, strict=False)  # The inputs go on with the default values.


def _encode(encoding: _Encoding, seed: int) -> list[bytes]:
    """In the child process: make a few values."""
    import tensorflow as tf

    generator = np.random.default_rng(seed)

    def sample() -> bytes:
        if encoding.kind == "sound":
            noise = generator.uniform(-0.5, 0.5, (_SOUND_RATE, 1)).astype("float32")
            return bytes(tf.audio.encode_wav(noise, _SOUND_RATE).numpy())
        if encoding.kind == "image":
            pixels = generator.integers(256, size=_IMAGE_SHAPE, dtype="uint8")
            return bytes(tf.io.encode_jpeg(pixels).numpy())
        example = tf.train.Example()
        for key, (dtype, size) in encoding.features.items():
            feature, size = example.features.feature[key], min(size, _MOST_FEATURE_VALUES)
            if dtype == "float32":
                feature.float_list.value.extend(generator.normal(size=size))
            elif dtype == "int64":
                feature.int64_list.value.extend(generator.integers(2, size=size))
            else:
                feature.bytes_list.value.extend(b"%d" % n for n in generator.integers(3, size=size))
        return bytes(example.SerializeToString(deterministic=True))

    return [sample() for _ in range(_SAMPLES)]
