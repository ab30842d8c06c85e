"""torch.export programs. Reading and writing them needs no PyTorch, and unpickles nothing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graphlab.backends.format import Format


def record() -> "Format":
    from graphlab.backends.format import Format
    from graphlab.backends.torch import opening
    from graphlab.backends.torch.runtime import PyTorch, TorchProgram

    return Format(
        name="torch",
        title="torch.export",
        suffixes=[".pt2"],
        read=opening.read,
        recognises=opening.recognises,
        open_path=opening.open_path,
        read_live=opening.read_live,
        runtime=PyTorch,
        program=TorchProgram,
        constants_job=PyTorch.constants_job,
    )
