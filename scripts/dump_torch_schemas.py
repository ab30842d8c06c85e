"""Write the signatures of PyTorch's ops, so that a program can be read without PyTorch.

Run it with the newest torch: `python scripts/dump_torch_schemas.py`.
"""

import gzip
import json
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed

TARGET = Path(__file__).parent.parent / "graphlab/backends/torch/schemas.txt.gz"
NAMESPACES = ("aten::", "prims::", "quantized_decomposed::")


def describe(argument):
    alias = argument.alias_info
    flags = {
        "aliased": alias is not None,
        "written": alias is not None and alias.is_write,
        "keyword": argument.kwarg_only,
        "optional": argument.has_default_value(),
    }
    default = argument.default_value
    is_plain = isinstance(default, int | float | str | list)
    return [argument.name, str(argument.real_type), default if is_plain else None, chosen(flags)]


def chosen(flags):
    return [name for name, holds in flags.items() if holds]


def line(qualified):
    namespace, _, rest = qualified.partition("::")
    name, _, overload = rest.partition(".")
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    flags = {
        "pointwise": torch.Tag.pointwise in op.tags,
        "random": torch.Tag.nondeterministic_seeded in op.tags,
        "composite": op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd),
    }
    schema = op._schema
    returns = [str(each.real_type) for each in schema.returns]
    row = [list(map(describe, schema.arguments)), returns, chosen(flags)]
    return f"{op}\t{json.dumps(row, separators=(',', ':'))}\n"


if __name__ == "__main__":
    names = sorted(n for n in torch._C._dispatch_get_all_op_names() if n.startswith(NAMESPACES))
    TARGET.write_bytes(gzip.compress("".join(map(line, names)).encode(), mtime=0))
