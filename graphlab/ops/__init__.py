"""Ops that mean the same in every format, for rules to match and to return.

Each is a view of one node, which its format decodes on demand. Made by hand, it describes a node
to add, and its operands may be arrays or further ops: `Mul(Add(a, b), 0.5)`. A class also says
what its ops cost, and in which family the map draws them.
"""

# ruff: noqa: F403, F405
from graphlab.ops.base import *
from graphlab.ops.elementwise import *
from graphlab.ops.layers import *
from graphlab.ops.movement import *

__all__ = sorted(
    name for name, kind in vars().items() if isinstance(kind, type) and issubclass(kind, Op | Node)
)
