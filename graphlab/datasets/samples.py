"""Small sample models that ship with graphlab."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from graphlab.backends import loading
from graphlab.core.model import Model
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.support.files import bundled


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
