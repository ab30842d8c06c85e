"""What verification costs: beside optimizing, and as graphs grow.

    python -m tests.benchmarks.verify_cost [MODEL]...

For each model it runs `graphlab optimize --passes inference,simplify` with and without `--verify`.
Without models it verifies generated graphs of two sizes. Times are processor times, children
included. The status is 1 if a target is missed.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

import graphlab as gl
from tests import graphs
from tests.backends.onnx.models import parse

MOST_TIMES_OPTIMIZE, MOST_BYTES, MOST_GROWTH = 5, 3e9, 15
SMALL, LARGE = 1_000, 10_000


def command(model, *flags):
    """Return the status, the seconds, and the most memory that its processes had at one time."""
    with tempfile.TemporaryDirectory() as folder:
        line = ["optimize", model, "--passes", "inference,simplify", "-o", Path(folder, model.name)]
        start, peak = sum(psutil.Process().cpu_times()[2:4]), 0
        process = psutil.Popen(
            [sys.executable, "-m", "graphlab", *line, *flags], stdout=subprocess.DEVNULL
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.05)
    return process.returncode, sum(psutil.Process().cpu_times()[2:4]) - start, peak


def beside_optimize(model):
    (_, plain, _), (status, seconds, peak) = command(model), command(model, "--verify")
    print(
        f"{model.name}: status {status}, {seconds:.1f} s against {plain:.1f} s, "
        f"{seconds / plain:.1f} times, {peak / 1e9:.2f} GB",
        flush=True,
    )
    return not status and seconds <= MOST_TIMES_OPTIMIZE * plain and peak <= MOST_BYTES


def wide(count):
    """Here and below, a product with one goes. Only a run can vouch for that."""
    numbers = range(count // 3)
    branch = "e{0} = Elu<alpha = {0}.5>(x) m{0} = Mul(e{0}, one) s{0} = Sin(m{0})"
    nodes, ends = " ".join(map(branch.format, numbers)), ", ".join(f"s{n}" for n in numbers)
    head = "g (float[N, 4] x) => (float[N, 4] y) <float one = {1}>"
    return gl.load(parse(f"{head} {{ {nodes} y = Sum({ends}) }}"))


def functions(count):
    numbers = range(count // 5)
    calls = " ".join(f"h{n + 1} = own.f{n}(h{n})" for n in numbers)
    body = "(x) => (y) { k = Constant<value_float = 1.0>() c = Cos(x) m = Mul(c, k) y = Sin(m) }"
    bodies = " ".join(f'<domain: "own", opset_import: ["": 18]> f{n} {body}' for n in numbers)
    main = f"g (float[N, 4] h0) => (float[N, 4] h{len(numbers)}) {{ {calls} }}"
    return gl.load(parse(f'<ir_version: 10, opset_import: ["": 18, "own": 1]> {main} {bodies}'))


def chain(count):
    links = range(count // 2)
    nodes = "; ".join(f"m{n} = Mul(h{n}, one); h{n + 1} = Sin(m{n})" for n in links)
    text = f"h0 = Placeholder(shape=(None, 4)); one = Const(value=1.0); {nodes}"
    return graphs.model(text, fetch=f"h{len(links)}")


def seconds_so_far():
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))


def growth(build):
    seconds = []
    for count in (12, SMALL, LARGE):  # The first starts the runtime.
        trace = gl.run(build(count), "simplify_arithmetic")
        assert trace[1].status == "changed"
        start = seconds_so_far()
        verdict = gl.verify(trace, timeout=600)["verdict"].item()
        seconds.append(seconds_so_far() - start)
    _, small, large = seconds
    print(
        f"{build.__name__}: {verdict}, {small:.1f} s to {large:.1f} s, {large / small:.1f} times",
        flush=True,
    )
    return verdict == "equal" and large <= MOST_GROWTH * small


if __name__ == "__main__":
    models = list(map(Path, sys.argv[1:]))
    met = list(map(beside_optimize, models) if models else map(growth, (wide, functions, chain)))
    sys.exit(not all(met))
