"""In the child process: LiteRT's profiler, which only the C interface of its library offers."""

import ctypes
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from difflib import SequenceMatcher
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.running.program import Engine, NoProfilerError, Span, TimedCall
from graphlab.core.types import Array

OPERATOR, DELEGATE_KERNEL = 2, 4 | 8  # Bits of an event's kind.
_CPU, _FOR_WRITING = 1, 1
_MOST_AXES = 8
_KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, c_void_p)(lambda payload: None)
_PRODUCT = "product"
_KINDS = {  # Where the names of operators and of XNNPACK's kernels differ.
    name: kind
    for kind, names in {
        _PRODUCT: "conv2d depthwiseconv2d transposeconv fullyconnected batchmatmul convolution "
        "deconvolution batchmatrixmultiply dynamicfullyconnected",
        "reshape": "expanddims squeeze copy",
        "slice": "stridedslice",
        "pad": "constantpad padv2",
        "concatenation": "concatenate",
        "convert": "quantize dequantize",
        "clamp": "relu relu6 relun1to1",
        "mul": "multiply",
        "sub": "subtract",
        "div": "divide",
        "neg": "negate",
        "logistic": "sigmoid",
        "sqrt": "squareroot",
        "rsqrt": "reciprocalsquareroot",
        "maxpool2d": "maxpooling",
        "averagepool2d": "averagepooling",
    }.items()
    for name in names.split()
}


class Event(NamedTuple):
    tag: str
    kind: int
    start: float
    seconds: float
    operator: int
    subgraph: int


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_uint32),
        ("start", c_uint64),
        ("microseconds", c_uint64),
        ("memory", c_size_t * 6),
        ("operator", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_uint32),
    )


class _Layout(ctypes.Structure):
    _fields_ = (
        ("rank", c_uint32),
        ("sizes", c_int32 * _MOST_AXES),
        ("strides", c_uint32 * _MOST_AXES),
    )


class _TensorType(ctypes.Structure):
    _fields_ = (("element", c_int32), ("layout", _Layout))


def library_path() -> Path:
    import ai_edge_litert

    found = sorted(Path(ai_edge_litert.__file__).parent.glob("libLiteRt.*"))
    return found[0] if found else Path("libLiteRt")


def no_profiler(why: object) -> NoProfilerError:
    return NoProfilerError(f"LiteRT's profiler gives no times by operator here: {why}.")


class Profiler(ExitStack):
    """A compiled model that records its runs. Whatever the library refuses is `NoProfilerError`."""

    def open(self, path: Path, engine: Engine) -> None:
        try:
            self._library = ctypes.CDLL(str(library_path()))
        except OSError:
            raise no_profiler("its library cannot be loaded") from None
        self._environment = self._create("Environment", 0, None)
        self._model = self._create("Model", self._environment, os.fsencode(path), how="FromFile")
        options = self._create("Options")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        kernels = "" if engine.optimizes else 'kernel_mode = "builtin"\n'
        for_cpu = f"{kernels}num_threads = {engine.threads}\n".encode()
        self._payloads = {  # The library borrows them, and ignores a name that it does not know.
            b"runtime_options_string": b"enable_profiling = true\n",
            b"cpu_options": for_cpu,  # LiteRT 2.4's name.
            b"xnnpack": for_cpu,  # That of 2.1 and 2.5.
        }
        for name, payload in self._payloads.items():
            more = self._get(c_void_p, "CreateOpaqueOptions", name, payload, _KEEP_PAYLOAD)
            self._call("AddOpaqueOptions", options, more)
        self._compiled = self._create("CompiledModel", self._environment, self._model, options)
        self._profiler = self._get(c_void_p, "CompiledModelGetProfiler", self._compiled)

    def bind(self, signature_key: str, feeds: Mapping[str, Array]) -> Callable[[], list[Event]]:
        """Return a run of a signature that has no outputs."""
        number, signature = self._signature(signature_key)
        inputs = self._inputs(signature)
        values = []
        for index, (key, _) in enumerate(inputs):
            value = feeds.get(key)
            if value is None or value.dtype == object:
                raise no_profiler(f"it cannot be given the input {key!r}")
            values.append(np.asarray(value, order="C"))
            sizes, rank = (c_int32 * value.ndim)(*value.shape), c_size_t(value.ndim)
            at = self._compiled, number, c_size_t(index)
            layout = self._get(_Layout, "GetCompiledModelInputTensorLayout", *at)
            if tuple(layout.sizes[: layout.rank % 128]) != value.shape:
                self._call("CompiledModelResizeInputTensorNonStrict", *at, sizes, rank)
        taken = self._buffers(number, inputs, [value.shape for value in values])
        buffers = c_size_t(len(taken)), taken, c_size_t(0), (c_void_p * 1)()

        def run() -> list[Event]:
            for buffer, value in zip(map(c_void_p, taken), values, strict=True):
                address = c_void_p()
                self._call("LockTensorBuffer", buffer, byref(address), _FOR_WRITING)
                room = self._get(c_size_t, "GetTensorBufferSize", buffer).value
                ctypes.memmove(address, value.ctypes.data, min(value.nbytes, room))
                self._call("UnlockTensorBuffer", buffer)
            self._call("ResetProfiler", self._profiler)
            self._call("StartProfiler", self._profiler)
            self._call("RunCompiledModel", self._compiled, number, *buffers)
            return self._events()

        return run

    def _signature(self, key: str) -> tuple[c_size_t, c_void_p]:
        count = self._get(c_size_t, "GetNumModelSignatures", self._model).value
        for number in map(c_size_t, range(count)):
            signature = self._get(c_void_p, "GetModelSignature", self._model, number)
            if _text(self._get(c_char_p, "GetSignatureKey", signature).value) == key:
                return number, signature
        raise no_profiler(f"it does not find the signature {key!r}")

    def _inputs(self, signature: c_void_p) -> list[tuple[str, c_void_p]]:
        count = self._get(c_size_t, "GetNumSignatureInputs", signature).value
        return [
            (
                _text(self._get(c_char_p, "GetSignatureInputName", signature, index).value),
                self._get(c_void_p, "GetSignatureInputTensorByIndex", signature, index),
            )
            for index in map(c_size_t, range(count))
        ]

    def _buffers(
        self,
        number: c_size_t,
        tensors: Sequence[tuple[str, c_void_p]],
        shapes: Sequence[tuple[int, ...]],
    ) -> Any:
        buffers = []
        for index, ((_, tensor), shape) in enumerate(zip(tensors, shapes, strict=True)):
            type_ = self._get(_TensorType, "GetRankedTensorType", tensor)
            type_.layout = _Layout(len(shape), shape)
            at = self._compiled, number, c_size_t(index)
            needs = self._get(c_void_p, "GetCompiledModelInputBufferRequirements", *at)
            create = "CreateManagedTensorBufferFromRequirements"
            buffers.append(self._get(c_void_p, create, self._environment, byref(type_), needs))
            self.callback(self._function("DestroyTensorBuffer"), buffers[-1])
        return (c_void_p * len(buffers))(*buffers)

    def _events(self) -> list[Event]:
        count = self._get(c_int32, "GetNumProfilerEvents", self._profiler).value
        events = (_Event * (2 * count))()  # With room to spare, in case its records have grown.
        self._call("GetProfilerEvents", self._profiler, count, events)
        return [
            Event(_text(e.tag), e.kind, e.start / 1e6, e.microseconds / 1e6, e.operator, e.subgraph)
            for e in events[:count]
        ]

    def _create(self, what: str, *arguments: object, how: str = "") -> Any:
        made = self._get(c_void_p, f"Create{what}{how}", *arguments)
        self.callback(self._function(f"Destroy{what}"), made)
        return made

    def _get(self, result_type: Any, name: str, *arguments: object) -> Any:
        """Call a function that gives its result through its last argument."""
        result = result_type()
        self._call(name, *arguments, byref(result))
        return result

    def _call(self, name: str, *arguments: object) -> None:
        if status := self._function(name)(*arguments):
            raise no_profiler(f"LiteRt{name} ended with status {status}")

    def _function(self, name: str) -> Any:
        try:
            return getattr(self._library, f"LiteRt{name}")
        except AttributeError:
            raise no_profiler(f"its library lacks LiteRt{name}") from None


def _text(data: bytes | None) -> str:
    return (data or b"").decode(errors="replace")


# From the events of LiteRT's profiler to spans of the model's nodes.
#
# An operator that LiteRT runs itself is known by its index. XNNPACK only names its kernels, and
# runs them in the order of the operators that it took. So products are paired off in turn, and what
# stands between two of them by its names.


class Operator(NamedTuple):
    node: int
    op: str
    producers: Sequence[int]  # Nodes.


def timed_call(events: Sequence[Event], subgraphs: Sequence[Sequence[Operator]]) -> TimedCall:
    if not (events and all(e.tag.startswith("LiteRT::Run") for e in (events[0], events[-1]))):
        raise no_profiler("its record of a run is not whole")
    spans = []
    pairings: dict[tuple[object, ...], list[int | None]] = {}  # A loop repeats its body's.
    for invocation in _invocations(events):
        number, now = invocation[0].subgraph, invocation[0].start
        operators = subgraphs[number] if number < len(subgraphs) else ()
        own = frozenset(e.operator for e in invocation if e.kind == OPERATOR)
        tags = tuple(e.tag for e in invocation if e.kind & DELEGATE_KERNEL)
        if (number, own, tags) not in pairings:
            pairings[number, own, tags] = pair_kernels(tags, _delegated(operators, own))
        nodes = iter(pairings[number, own, tags])
        for event in invocation[1:]:
            if event.kind & DELEGATE_KERNEL:  # It has a length, but no start.
                op = event.tag.partition(" (")[0]
                spans.append(Span(next(nodes), op, now, now + event.seconds, provider="XNNPACK"))
            elif event.operator < len(operators):
                node, op, _ = operators[event.operator]
                if op.isupper() and event.tag.isupper() and op != event.tag:
                    raise no_profiler(f"it has {event.tag} where the file has {op}")
                end = event.start + event.seconds
                spans.append(Span(node, op, event.start, end, provider="builtin"))
            else:  # Added in writing the file.
                continue
            now = spans[-1].end
    if any(subgraphs[:1]) and not spans:
        raise no_profiler("it recorded no operator")
    return TimedCall(events[0].start, events[-1].start + events[-1].seconds, spans)


def _invocations(events: Sequence[Event]) -> list[list[Event]]:
    """Return each run of a subgraph, as its start and then its operators and kernels."""
    found: list[list[Event]] = []
    latest: dict[int, list[Event]] = defaultdict(list)
    for event in events:
        if event.tag == "Invoke" and event.kind == 1:
            found.append([event])
            latest[event.subgraph] = found[-1]
        elif event.kind & (OPERATOR | DELEGATE_KERNEL):
            latest[event.subgraph].append(event)
    return found


def _delegated(operators: Sequence[Operator], own: frozenset[int]) -> list[Operator]:
    """LiteRT and the delegate take turns, and each runs all of its operators that are ready."""
    turns: dict[int, int] = {}
    for index, operator in enumerate(operators):
        ready = max((turns.get(node, 0) for node in operator.producers), default=0)
        turns[operator.node] = ready + (ready + ((index in own) != (0 in own))) % 2
    taken = [operator for index, operator in enumerate(operators) if index not in own]
    return sorted(taken, key=lambda operator: turns[operator.node])


def pair_kernels(tags: Sequence[str], operators: Sequence[Operator]) -> list[int | None]:
    """Return each kernel's node. Unless the products are as many on both sides, none is known."""
    kernels, kinds = list(map(_kind, tags)), [_kind(operator.op) for operator in operators]
    if not operators or kernels.count(_PRODUCT) != kinds.count(_PRODUCT):
        return [None] * len(tags)
    places = []
    for ours, theirs in zip(_stretches(kernels), _stretches(kinds), strict=True):
        matcher = SequenceMatcher(None, kernels[ours], kinds[theirs], autojunk=False)
        for _, start, end, first, last in matcher.get_opcodes():
            # Kernels that are left over prepare the next operator, or share the last one.
            # Operators that are left over were fused into a later one.
            first = max(first, last - (end - start))
            places += [
                theirs.start + min(first + n, max(first, last - 1)) for n in range(end - start)
            ]
        places.append(theirs.stop)
    return [operators[min(place, len(operators) - 1)].node for place in places[:-1]]


def _stretches(kinds: Sequence[str]) -> Iterator[slice]:
    products = [index for index, kind in enumerate(kinds) if kind == _PRODUCT]
    return (slice(last + 1, end) for last, end in pairwise([-1, *products, len(kinds)]))


def _kind(name: str) -> str:
    plain = "".join(filter(str.isalnum, name.partition(" (")[0].lower())).removeprefix("static")
    return _KINDS.get(plain, plain)
