"""TensorFlow graphs, read and written without importing TensorFlow."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlab.backends.format import Format


def record() -> "Format":
    from graphlab.backends.format import Format
    from graphlab.backends.tensorflow import containers, reader, registry
    from graphlab.backends.tensorflow.program import TensorFlowProgram
    from graphlab.backends.tensorflow.runtime import TensorFlow

    return Format(
        name="tensorflow",
        title="TensorFlow",
        suffixes=[".meta"],  # ONNX files are called .pb and .pbtxt too.
        read=reader.read,
        open_path=containers.open_path,
        read_live=reader.read_live,
        looks_like_model=containers.looks_like_model,
        runtime=TensorFlow,
        cpu_only_ops=registry.cpu_only_ops,
        program=TensorFlowProgram,
        constants_job=TensorFlow.constants_job,
    )
