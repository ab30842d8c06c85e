"""Strings that a model's own decoders accept: sounds, images and tf.Examples."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from graphlab.core.graph import MAIN
from graphlab.core.model import Model
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in, fan_out

_SAMPLES = 4
_SOUND_RATE = 16_000
_IMAGE_SHAPE = (64, 64, 3)
_MOST_FEATURE_VALUES = 1 << 20
_IMAGE_DECODERS = ("DecodeJpeg", "DecodePng", "DecodeImage")  # Each takes the others' formats.
_EXAMPLE_PARSERS = ("ParseExample", "ParseExampleV2", "ParseSingleExample")


class Feature(NamedTuple):
    dtype: str
    size: int


class Encoding(NamedTuple):
    kind: str  # "sound", "image" or "example"
    features: Mapping[str, Feature]


def expected_encoding(model: Model, feed: int) -> Encoding | None:
    """Judge by the decoders downstream of a feed, and in the functions that it reaches."""
    graph = model.graph
    below = fan_out(graph, graph.mask([feed]))
    called = graph.mask(graph.calls.src[below[graph.calls.dst]])
    below |= fan_in(graph, called) & (graph.scope != MAIN)

    def among(*ops: str) -> list[int]:
        return list(np.flatnonzero(graph.op.where(ops.__contains__) & below).tolist())

    if parsers := among(*_EXAMPLE_PARSERS):
        return Encoding("example", dict(f for node in parsers for f in _features(model, node)))
    if among("DecodeWav"):
        return Encoding("sound", {})
    return Encoding("image", {}) if among(*_IMAGE_DECODERS) else None


def _features(model: Model, parser: int) -> Iterator[tuple[str, Feature]]:
    graph, source = model.graph, model.source
    attributes: dict[str, Any] = source.attributes(graph, parser)
    shapes = attributes.get("dense_shapes") or []
    sizes = [math.prod(size or 1 for size in shape or ()) for shape in shapes]
    features = [  # In the order in which each of the ops lists its keys.
        *(Feature(dtype, 2) for dtype in attributes.get("sparse_types") or []),
        *map(Feature, attributes.get("Tdense") or [], sizes),
        *(Feature(dtype, 2) for dtype in attributes.get("ragged_value_types") or []),
    ]
    keys = [*attributes.get("sparse_keys", []), *attributes.get("dense_keys", [])]
    for node, _ in graph.inputs(parser)[2:] if not keys else ():
        value = source.constant(graph, node) if graph.node_has(node, Trait.CONSTANT) else None
        if value is None or value.dtype != object:
            break
        keys += [key.decode(errors="replace") for key in value.flat]
    yield from zip(keys, features, strict=False)  # The inputs go on with the default values.


def encode(encoding: Encoding, seed: int) -> list[bytes]:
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
