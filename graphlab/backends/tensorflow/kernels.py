"""Which ops need a CPU. `scripts/dump_tensorflow_kernels.py` takes the list from TensorFlow."""

from functools import cache
from importlib.resources import files


@cache
def cpu_only_ops() -> frozenset[str]:
    return frozenset(files(__package__).joinpath("cpu_only_ops.txt").read_text().split())
