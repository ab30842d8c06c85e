"""Live ONNX models: an onnx-ir model, and the result of `torch.onnx.export`, which holds one."""

import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from graphlab.backends import onnx
from graphlab.backends.content import Content
from graphlab.backends.reading import Reading, Selection
from graphlab.support.errors import UsageError, import_extra
from graphlab.support.limits import MAX_PROTOBUF_BYTES

_MOST_INLINE_BYTES = MAX_PROTOBUF_BYTES * 3 // 4  # The rest is room for the nodes.


def ir_model(source: Any) -> Any:
    """Return the onnx-ir model that an object is or holds, or None. No library is imported."""
    model = source.model if hasattr(type(source), "model_proto") else source
    return model if hasattr(model, "opset_imports") and hasattr(model, "graphs") else None


def read_live(source: Any, selection: Selection) -> tuple[Content, Reading]:
    """Copy the weights as they are now, to a folder that lasts as long as the model."""
    model, label = ir_model(source), f"The {type(source).__name__}"
    folder = Path(tempfile.mkdtemp(prefix="graphlab-"))
    try:
        content = Content.of_file(_export(model, folder / "model.onnx", label))
        content.label = label
        reading = onnx.read(content, selection)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    assert reading is not None
    weakref.finalize(reading.source, shutil.rmtree, folder, ignore_errors=True)
    content.path = None
    return content, reading


def _export(model: Any, path: Path, label: str) -> Path:
    ir = import_extra("onnx_ir", "onnx", "Loading a live model")
    weights = {
        name: value.const_value
        for graph in model.graphs()
        for name, value in graph.initializers.items()
    }
    if lacking := [name for name, weight in weights.items() if weight is None]:
        raise UsageError(f"{label} has no value for the weight {lacking[0]!r}. Give it one.")
    is_large = sum(weight.nbytes for weight in weights.values()) > _MOST_INLINE_BYTES
    is_external = any(isinstance(weight, ir.ExternalTensor) for weight in weights.values())
    try:
        ir.save(model, path, external_data="weights.data" if is_large or is_external else None)
    except Exception as error:  # A lazy weight runs the user's code, which may raise anything.
        raise UsageError(f"{label} cannot be serialized: {error}") from error
    return path
