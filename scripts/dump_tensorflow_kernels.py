"""Write the list of TensorFlow's ops that have a CPU kernel and no GPU kernel.

Run it with a CUDA build of TensorFlow, such as the wheel for Linux on x86-64. It needs no GPU.
"""

from pathlib import Path
from textwrap import fill

from tensorflow.python.framework import kernels

from graphlab.backends.tensorflow.registry import registry

FOLDER = Path(__file__).parent.parent / "graphlab" / "backends" / "tensorflow"


def cpu_only_ops() -> list[str]:
    known = kernels.get_all_registered_kernels().kernel
    on_cpu = {kernel.op for kernel in known if kernel.device_type == "CPU"}
    on_gpu = {kernel.op for kernel in known if kernel.device_type in ("GPU", "DEFAULT")}
    if "MatMul" not in on_gpu:
        raise SystemExit("This build of TensorFlow has no GPU kernels.")
    return sorted(op for op in on_cpu - on_gpu if op in registry() and not op.startswith("_"))


if __name__ == "__main__":
    (FOLDER / "cpu_only_ops.txt").write_text(fill(" ".join(cpu_only_ops()), 100) + "\n")
