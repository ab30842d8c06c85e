"""From the events of LiteRT's profiler to spans of the model's nodes.

An operator that LiteRT runs itself is known by its index. XNNPACK only names its kernels, and runs
them in the order of the operators that it took. So products are paired off in turn, and what stands
between two of them by its names.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from graphlab.backends.running.program import Span, TimedCall
from graphlab.backends.tflite.runtime.profiler import DELEGATE_KERNEL, OPERATOR, Event, no_profiler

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
