"""TFLite flatbuffers. LiteRT's schema is imported only once such a file is recognised."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlab.backends.format import Format


def record() -> "Format":
    from graphlab.backends.format import Format
    from graphlab.backends.tflite import reader
    from graphlab.backends.tflite.runtime import LiteRT, LiteRTProgram

    return Format(
        name="tflite",
        title="TFLite",
        suffixes=[".tflite", ".lite"],
        read=reader.read,
        recognises=reader.recognises,
        looks_like_model=reader.looks_like_model,
        runtime=LiteRT,
        program=LiteRTProgram,
        constants_job=LiteRT.constants_job,
    )
