"""What TensorFlow's ops are: their signatures, their traits, and where they have kernels."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from graphlab.backends.tensorflow.schema import Message, data_file, full
from graphlab.core.traits import UNKNOWN_OP, Trait

_OPS_BY_TRAIT = {
    Trait.IDENTITY: "Identity RefIdentity",
    Trait.IDENTITY_N: "IdentityN",
    Trait.STOP_GRADIENT: "StopGradient PreventGradient",
    Trait.SUM: "AddN",
    Trait.NO_OP: "NoOp",
    Trait.CONSTANT: "Const",
    Trait.PLACEHOLDER: "Placeholder PlaceholderV2",
    Trait.OPTIONAL_INPUT: "PlaceholderWithDefault",
    Trait.COMMUTATIVE: "Add",  # The registry leaves it out, because it also joins strings.
    Trait.INITIALIZER: "InitializeTable InitializeTableV2 InitializeTableFromTextFile "
    "InitializeTableFromTextFileV2 InitializeTableFromDataset "
    "LookupTableImport LookupTableImportV2",
    Trait.CONFIGURED_STATE: "MutableDenseHashTable MutableDenseHashTableV2 "
    "AnonymousMutableDenseHashTable",
    Trait.LOOP: "While StatelessWhile",
    Trait.VARIABLE: "Variable VariableV2 AutoReloadVariable VarHandleOp _VarHandlesOp",
    Trait.VARIABLE_READ: "ReadVariableOp _ReadVariablesOp ResourceGather ResourceGatherNd",
    Trait.SWITCH: "Switch RefSwitch _SwitchN",
    Trait.MERGE: "Merge RefMerge _XlaMerge",
    Trait.ENTER: "Enter RefEnter",
    Trait.EXIT: "Exit RefExit",
    Trait.NEXT_ITERATION: "NextIteration RefNextIteration",
    Trait.CONTROL_TRIGGER: "ControlTrigger",
    Trait.SEND: "_Send _HostSend Send",
    Trait.RECEIVE: "_Recv _HostRecv Recv",
    Trait.CALL: "PartitionedCall StatefulPartitionedCall",
    Trait.BRANCH: "If StatelessIf Case StatelessCase",
    Trait.DEBUG_SINK: "Assert PrintV2",
    Trait.DEBUG_TAP: "CheckNumerics Print",
    Trait.ASSERTION: "Assert",
    Trait.TAKE: "TakeDataset",
    Trait.SKIP: "SkipDataset",
    Trait.REPEAT: "RepeatDataset",
    Trait.SHARD: "ShardDataset",
    Trait.MAP: "MapDataset",
    Trait.PARALLEL_MAP: "ParallelMapDataset ParallelMapDatasetV2",
}

# Not pure functions of their inputs, although the registry does not call them stateful.
_IMPURE = re.compile(
    r"Placeholder.*|.*Queue.*|LoopCond|TPU(Execute|Compile|Replicate).*|Submodel.*"
    r"|_ParallelConcatUpdate|PyFuncStateless|(Stack|TensorArray).*"
)
_NEVER_FOLDED = re.compile(r"Stateless(?!If|While|Case)|Random|^Debug|^_|^Xla|PyFunc|Collective")
# Stateful or ref-taking ops that only create or read state. All others count as having effects.
_HARMLESS = re.compile(
    r"Variable(V2|Shape)?|_?VarHandles?Op|AutoReloadVariable|_?ReadVariables?Op|ResourceGather(Nd)?"
    r"|VarIsInitializedOp|IsVariableInitialized|DisableCopyOnRead|GuaranteeConst"
    r"|Ref(Identity|Switch|Merge|Enter|Exit|NextIteration)|_(Device)?(Arg|Retval)"
    r"|Random(Uniform(Int)?|StandardNormal|Gamma|Poisson(V2)?|Shuffle)|Multinomial"
    r"|(Parameterized)?TruncatedNormal|StatelessRandomGetAlg|Empty|.*Dataset(V\d)?"
    r"|LookupTable(Find|Size|Export)(V2)?|(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?"
)
_CONSUMES_DATASET = {"DatasetToSingleElement", "ReduceDataset"}


class OutputRun(NamedTuple):
    """The outputs that one argument of an op stands for."""

    argument: str
    length: int
    dtypes: Sequence[int]  # One for each, or one for all.

    def dtype_at(self, position: int) -> int:
        return self.dtypes[position if len(self.dtypes) > 1 else 0]


class Output(NamedTuple):
    """One flat output port. Function bodies spell it `node:argument:position`."""

    argument: str
    position: int
    dtype: int  # A DataType, or 0 if unknown.


@cache
def registry() -> dict[str, Message]:
    return {op.name: op for op in full("OpList").FromString(data_file("ops")).op}


@cache
def op_traits(op: str) -> Trait:
    if (signature := registry().get(op)) is None:
        return UNKNOWN_OP
    traits = Trait(sum(trait for trait, ops in _OPS_BY_TRAIT.items() if op in ops.split()))
    takes_ref = any(argument.is_ref for argument in signature.input_arg)
    in_place = "inplace" in op.lower()
    touches_state = signature.is_stateful or takes_ref or op in _CONSUMES_DATASET
    # Some ops draw random numbers without being registered as stateful, as FractionalMaxPool does.
    is_random = any(attr.name == "seed" for attr in signature.attr)
    has_effect = op in _CONSUMES_DATASET or (touches_state and not _HARMLESS.fullmatch(op))
    for trait, applies in (
        (Trait.COMMUTATIVE, signature.is_commutative),
        (Trait.REF_OUTPUT, any(argument.is_ref for argument in signature.output_arg)),
        (Trait.TAKES_REF, takes_ref),
        (Trait.IN_PLACE, in_place),
        (Trait.NEVER_FOLDED, _NEVER_FOLDED.search(op)),
        (Trait.STATEFUL, touches_state or in_place or is_random or _IMPURE.fullmatch(op)),
        (Trait.EFFECT, has_effect or in_place),
    ):
        if applies:
            traits |= trait
    return traits


def must_run_in_body(op: str) -> bool:
    """TensorFlow runs a function's stateful ops even if no result needs them."""
    signature = registry().get(op)
    return signature is None or signature.is_stateful or bool(op_traits(op) & Trait.EFFECT)


@cache
def has_output_lists(op: str) -> bool:
    return any(arg.number_attr or arg.type_list_attr for arg in registry()[op].output_arg)


def has_fixed_outputs(signature: Message) -> bool:
    """Tell whether all but the last output argument are single tensors."""
    return not any(arg.number_attr or arg.type_list_attr for arg in signature.output_arg[:-1])


def output_runs(signature: Message, attr: Mapping[str, Message]) -> Iterator[OutputRun]:
    """Yield a node's outputs by argument."""

    def value(name: str) -> Message:
        if name in attr:
            return attr[name]
        defaults = (declared.default_value for declared in signature.attr if declared.name == name)
        return next(defaults, None) or full("AttrValue")()

    for argument in signature.output_arg:
        if argument.type_list_attr:
            dtypes = value(argument.type_list_attr).list.type
            yield OutputRun(argument.name, len(dtypes), dtypes)
        else:
            count = max(value(argument.number_attr).i, 0) if argument.number_attr else 1
            dtype = value(argument.type_attr).type if argument.type_attr else argument.type
            yield OutputRun(argument.name, count, [dtype])


def output_at(signature: Message, attr: Mapping[str, Message], port: int) -> Output | None:
    for run in output_runs(signature, attr):
        if port < run.length:
            return Output(run.argument, port, run.dtype_at(port))
        port -= run.length
    return None


def first_port(signature: Message, attr: Mapping[str, Message], argument: str) -> int | None:
    """Return the flat port at which an output argument starts."""
    port = 0
    for run in output_runs(signature, attr):
        if run.argument == argument:
            return port
        port += run.length
    return None


# Which ops need a CPU. `scripts/dump_tensorflow_kernels.py` takes the list from TensorFlow.


@cache
def cpu_only_ops() -> frozenset[str]:
    return frozenset(files(__package__).joinpath("cpu_only_ops.txt").read_text().split())
