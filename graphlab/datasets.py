"""Models to try things on: bundled samples, and generated graphs of any size."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from graphlab.backends import loading
from graphlab.core.editing.apply import check_node_count
from graphlab.core.model import Model
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.files import bundled

__all__ = ["catalog", "gates", "load", "names", "path", "towers"]

_FLOAT = {"T": "float32"}


# Small sample models that ship with graphlab.


class _Sample(NamedTuple):
    file: str
    description: str
    fetch: tuple[str, ...] | None = None  # For the files that name none.


_SAMPLES = {
    "queue_training": _Sample(
        "queue_training.meta", "A TF1 training graph with queue runners, summaries and a saver."
    ),
    "two_towers": _Sample("two_towers.meta", "Two GPU towers that share variables on the CPU."),
    "parameter_servers": _Sample(
        "parameter_servers.meta", "A worker whose variables are on two parameter servers."
    ),
    "frozen_dropout": _Sample(
        "frozen_dropout.pb",
        "A frozen net with dropout and batch norm behind a training flag.",
        ("probabilities",),
    ),
    "dropout_checkpoint": _Sample(
        "dropout_checkpoint/model.ckpt.meta",
        "A TF1 checkpoint: three dense, batch-norm and dropout blocks, trained with Adam.",
    ),
    "conv_checkpoint": _Sample(
        "conv_checkpoint/model.ckpt.meta",
        "A TF1 checkpoint: five convolutions, plain and depthwise, each with a batch norm.",
    ),
    "while_rnn": _Sample("while_rnn.meta", "An RNN in a v1 while loop, with its gradients."),
    "data_pipeline": _Sample("data_pipeline.pb", "A tf.data pipeline with steps that do nothing."),
    "keras_classifier": _Sample("keras_classifier", "A TF2 SavedModel exported from Keras."),
    "tflite_classifier": _Sample(
        "tflite_classifier.tflite", "A TFLite image classifier with a head that nothing reads."
    ),
    "onnx_branches": _Sample(
        "onnx_branches.onnx", "An ONNX classifier with If and Loop bodies and local functions."
    ),
    "onnx_decoder": _Sample(
        "onnx_decoder.onnx", "A tiny language model with a cache, exported from PyTorch to ONNX."
    ),
    "torch_decoder": _Sample("torch_decoder.pt2", "The same language model, from torch.export."),
    "control_gates": _Sample(
        "control_gates.pb", "Gates with many control inputs and many control consumers.", ("y",)
    ),
}


def names() -> list[str]:
    """Return the names of the samples."""
    return list(_SAMPLES)


def catalog() -> pd.DataFrame:
    """Return each sample's name and description."""
    descriptions = [sample.description for sample in _SAMPLES.values()]
    return pd.DataFrame({"name": names(), "description": descriptions})


def path(name: str) -> Path:
    """Return the sample's file or folder."""
    if name not in _SAMPLES:
        raise UsageError(
            f"There is no sample {name!r}.{did_you_mean(str(name), _SAMPLES)} "
            f"There are: {', '.join(_SAMPLES)}."
        )
    return bundled("datasets") / _SAMPLES[name].file


def load(name: str, *, fetch: Sequence[str] | str | None = None, **options: Any) -> Model:
    """Open a sample. The options are those of `graphlab.load`."""
    model = loading.load(path(name), fetch=fetch or _SAMPLES[name].fetch, **options)
    return replace(model, name=name)


# TensorFlow graphs of any size, to study how edges and transfers grow.


class _Builder:
    def __init__(self, name: str, nodes: int) -> None:
        check_node_count(nodes, name)
        self._name = name
        self._nodes: list[tuple[str, str, str, dict[str, object]]] = []
        self._edges: list[tuple[str, str, bool]] = []
        self.add("x", "Placeholder", attributes={"dtype": "float32", "shape": (None, 8)})

    def add(
        self,
        name: str,
        op: str,
        inputs: Sequence[str] = (),
        waits: Sequence[str] = (),
        device: str = "",
        attributes: dict[str, object] | None = None,
    ) -> str:
        given = {**_FLOAT, "N": len(inputs)} if op == "AddN" else attributes or dict(_FLOAT)
        self._nodes.append((name, op, device, given | {"_output_shapes": [(None, 8)]}))
        self._edges += [(src, name, False) for src in inputs] + [(src, name, True) for src in waits]
        return name

    def scale(self, name: str, value: str, factor: int, waits: Sequence[str] = ()) -> str:
        """Add a node that no other computes, so that none is merged."""
        return self.add(name, "LeakyRelu", [value], waits, "", {**_FLOAT, "alpha": 1 / factor})

    def model(self, terms: Sequence[str]) -> Model:
        self.add("y", "AddN", terms)
        nodes = pd.DataFrame(self._nodes, columns=["name", "op", "device", "attributes"])
        edges = pd.DataFrame(self._edges, columns=["src", "dst", "control"])
        edges["dst_port"] = edges.groupby("dst").cumcount()
        return replace(loading.load((nodes, edges), fetch="y"), name=self._name)


def gates(fan_in: int = 10, fan_out: int = 10, length: int = 1) -> Model:
    """Return a chain of Identity gates, each with its own control inputs and control consumers.

    Bypassing one gate joins `fan_in` nodes to `fan_out`. Bypassing the chain also joins each
    gate's control inputs to the consumers of every later gate.
    """
    fan_in, fan_out = whole_number("fan_in", fan_in), whole_number("fan_out", fan_out)
    length = whole_number("length", length)
    graph = _Builder(f"gates({fan_in}, {fan_out}, {length})", length * (fan_in + fan_out + 1))
    gate, terms = "x", []
    for link in range(length):
        first = link * (fan_in + fan_out) + 1
        before = [graph.scale(f"gate_{link}/in_{i}", "x", first + i) for i in range(fan_in)]
        gate = graph.add(f"gate_{link}/gate", "Identity", [gate], before)
        terms += [
            graph.scale(f"gate_{link}/out_{i}", "x", first + fan_in + i, [gate])
            for i in range(fan_out)
        ]
    return graph.model(terms)


def towers(count: int = 2, depth: int = 4) -> Model:
    """Return towers on one GPU each, whose layers read weights that are made on the CPU."""
    count, depth = whole_number("count", count), whole_number("depth", depth)
    graph = _Builder(f"towers({count}, {depth})", (2 * count + 1) * depth)
    weights = [graph.scale(f"weight_{layer}", "x", layer + 1) for layer in range(depth)]
    terms = []
    for tower in range(count):
        value, device = "x", f"/device:GPU:{tower}"
        for layer, weight in enumerate(weights):
            scope = f"tower_{tower}/layer_{layer}"
            read = graph.add(f"{scope}/read", "Identity", [weight], device=device)
            value = graph.add(f"{scope}/mul", "Mul", [value, read], device=device)
        terms.append(value)
    return graph.model(terms)
