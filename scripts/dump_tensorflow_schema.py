"""Write the two data files that let graphlab read TensorFlow graphs without TensorFlow.

Run it with the `tensorflow` extra installed, to follow a new TensorFlow release.
"""

import gzip
from pathlib import Path

from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import FileDescriptor
from tensorflow.core.framework import op_def_pb2, variable_pb2
from tensorflow.core.protobuf import (
    control_flow_pb2,
    queue_runner_pb2,
    saved_model_pb2,
    trackable_object_graph_pb2,
)
from tensorflow.core.util import event_pb2
from tensorflow.python.client import pywrap_tf_session

FOLDER = Path(__file__).parent.parent / "graphlab" / "backends" / "tensorflow"
MODULES = (
    saved_model_pb2,
    event_pb2,
    variable_pb2,
    queue_runner_pb2,
    control_flow_pb2,
    trackable_object_graph_pb2,
)


def descriptors() -> descriptor_pb2.FileDescriptorSet:
    """Collect the modules' files, each after those that it imports."""
    files = descriptor_pb2.FileDescriptorSet()

    def add(file: FileDescriptor) -> None:
        if all(known.name != file.name for known in files.file):
            for dependency in file.dependencies:
                add(dependency)
            file.CopyToProto(files.file.add())

    for module in MODULES:
        add(module.DESCRIPTOR)
    return files


def registry() -> op_def_pb2.OpList:
    ops = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    for op in ops.op:
        for documented in (op, *op.input_arg, *op.output_arg, *op.attr):
            documented.ClearField("description")
        op.ClearField("summary")
    return op_def_pb2.OpList(op=sorted(ops.op, key=lambda op: op.name))


if __name__ == "__main__":
    for name, message in (("descriptors", descriptors()), ("ops", registry())):
        data = gzip.compress(message.SerializeToString(deterministic=True), mtime=0)
        (FOLDER / f"{name}.binpb.gz").write_bytes(data)
