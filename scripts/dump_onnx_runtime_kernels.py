"""Write the types for which ONNX Runtime has a CPU kernel, by standard op and range of opsets."""

from collections import defaultdict
from pathlib import Path

from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

FOLDER = Path(__file__).parent.parent / "graphlab" / "backends" / "onnx"


def lines() -> list[str]:
    """Each has an op, its first and last version, a type variable, and that variable's types."""
    types = defaultdict(set)
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider" and not kernel.domain:
            for variable, allowed in kernel.type_constraints.items():
                types[kernel.op_name, *kernel.version_range, variable].update(
                    name[7:-1] for name in allowed if name.startswith("tensor(")
                )
    return [" ".join(map(str, [*key, *sorted(names)])) for key, names in sorted(types.items())]


if __name__ == "__main__":
    (FOLDER / "kernels.txt").write_text("\n".join(lines()) + "\n")
