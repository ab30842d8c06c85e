"""ONNX models. Recognising one needs no extra; nearly all other modules import `onnx`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlab.backends.format import Format


def record() -> "Format":
    from graphlab.backends.format import Format
    from graphlab.backends.onnx import opening
    from graphlab.backends.onnx.program import OnnxProgram, checked_providers
    from graphlab.backends.onnx.runtime import OnnxRunner

    return Format(
        name="onnx",
        title="ONNX",
        suffixes=[".onnx", ".onnxtxt"],
        also_saves=[".json"],
        read=opening.read,
        recognises=opening.is_evident,
        read_live=opening.read_live,
        looks_like_model=opening.looks_like_model,
        runtime=OnnxRunner,
        program=OnnxProgram,
        checked_providers=checked_providers,
        constants_job=OnnxRunner.constants_job,
    )
