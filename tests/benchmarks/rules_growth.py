"""A rule's processor time on 1,000 and on 10,000 matches."""

import time

import graphlab as gl
from graphlab import ops
from tests.formats_alike import build


@gl.rule(ops.Add)
def join_constants(add, match):
    inner = match.absorb(add.a, ops.Add)
    return ops.Add(inner.a, sum(match.constants(inner.b, add.b)))


(x,), (weight,) = gl.patterns.variables("x"), gl.patterns.constants("weight")


@gl.rule(x * ops.Sigmoid(x) * weight)
def weight_first(x, weight):
    return ops.Mul(ops.Tanh(x), weight)  # Only its time counts.


def separate(count):
    return [
        f"a{n} = Add(t{n}, half); b{n} = Add(a{n}, half); t{n + 1} = Abs(b{n})"
        for n in range(count)
    ]


def overlapping(count):
    return [f"t{n + 1} = Add(t{n}, half)" for n in range(count)]


def formulas(count):
    return [
        f"a{n} = Sigmoid(t{n}); b{n} = Mul(a{n}, half); t{n + 1} = Mul(t{n}, b{n})"
        for n in range(count)
    ]


def seconds(format, rule, lines, count):
    model = build(format, "; ".join(["t0 = Neg(x)", *lines(count), f"y = Neg(t{count})"]))
    gl.tensors(build(format, "y = Neg(x)"))  # Starts the runtime, where inference needs one.
    started = time.process_time()
    trace = gl.run(model, rule)
    elapsed = time.process_time() - started
    assert (trace.decisions["action"] == "removed").sum() >= count - 1
    return elapsed


def rows():
    table = []
    for format in ("onnx", "tensorflow"):
        for rule, lines in (
            (join_constants, separate),
            (join_constants, overlapping),
            (weight_first, formulas),
        ):
            few, many = (seconds(format, rule, lines, count) for count in (1_000, 10_000))
            table.append(
                {
                    "Format": format,
                    "Matches": lines.__name__,
                    "1,000": few,
                    "10,000": many,
                    "Ratio": many / few,
                }
            )
    return table
