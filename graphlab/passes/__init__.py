"""The passes. Each is a frozen dataclass whose fields are its options."""

from graphlab.backends.onnx.passes import OnnxRuntime, SetOpset, SkipEmptyAttention
from graphlab.backends.tensorflow.passes import Grappler
from graphlab.backends.torch.passes import Functionalize
from graphlab.passes.common_subgraph_elimination import CommonSubgraphElimination
from graphlab.passes.dead_branches import DeadBranches
from graphlab.passes.dependency_optimizer import DependencyOptimizer
from graphlab.passes.expose_state import ExposeState
from graphlab.passes.fold_batch_norms import FoldBatchNorms
from graphlab.passes.fold_constants import FoldConstants
from graphlab.passes.fold_shapes import FoldShapes
from graphlab.passes.freeze_variables import FreezeVariables
from graphlab.passes.fuse import Fuse
from graphlab.passes.inline_functions import InlineFunctions
from graphlab.passes.model_pruner import ModelPruner
from graphlab.passes.noop_elimination import NoopElimination
from graphlab.passes.place_devices import PlaceDevices
from graphlab.passes.reformulate import Reformulate
from graphlab.passes.set_devices import ClearDevices, SetDevices
from graphlab.passes.set_inputs import SetConstants, SetShapes
from graphlab.passes.simplify_arithmetic import SimplifyArithmetic
from graphlab.passes.stripping import DebugStripper, DropTrainingRoots, StripMetadata
from graphlab.passes.unused import PruneUnreachable, RemoveUnusedOps
from graphlab.rewriting.base import Pass

__all__ = [  # noqa: RUF022 - menus and the reference list the passes in this order.
    "Pass",
    "PruneUnreachable",
    "RemoveUnusedOps",
    "NoopElimination",
    "ModelPruner",
    "CommonSubgraphElimination",
    "DependencyOptimizer",
    "SetConstants",
    "SetShapes",
    "DropTrainingRoots",
    "Functionalize",
    "DebugStripper",
    "InlineFunctions",
    "DeadBranches",
    "FreezeVariables",
    "ExposeState",
    "FoldShapes",
    "FoldConstants",
    "FoldBatchNorms",
    "SimplifyArithmetic",
    "SetOpset",
    "Fuse",
    "SkipEmptyAttention",
    "Reformulate",
    "StripMetadata",
    "SetDevices",
    "ClearDevices",
    "PlaceDevices",
    "Grappler",
    "OnnxRuntime",
]
