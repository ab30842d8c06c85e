"""Predicted and measured milliseconds a step, on two TensorFlow servers with one core each.

Each has one thread, and Grappler is off. The machine is calibrated on graphs of its own, and
nothing is fitted to the placements that are compared. They take turns with those graphs, so that
a change in the processor's speed falls on both. It needs Linux and two idle cores.

A server listens on every interface, whatever its address. So everything runs in a network
namespace that has only loopback.
"""

import fcntl
import json
import multiprocessing
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import combinations
from pathlib import Path
from statistics import median

import numpy as np

import graphlab as gl
from tests import graphs
from tests.benchmarks.__main__ import markdown

DEVICES = [f"/job:worker/task:{task}/device:CPU:0" for task in (0, 1)]
STEPS = int(os.environ.get("GRAPHLAB_SERVER_STEPS", "25"))
THREADS = int(os.environ.get("GRAPHLAB_SERVER_THREADS", "1"))  # They share the server's core.
TANGLES = (6, 7, 8)  # Seeds of graphs that had no part in shaping the simulation.
SIDE = 512
TIMEOUT_SECONDS, LIFETIME_SECONDS = 60, 600
PLACER = "PlaceDevices"
INSIDE = "--inside-namespace"


class Network:
    """Square matrices, each made by one op. A node's `device` is 0 or 1."""

    def __init__(self, side=SIDE):
        self.side, self.lines = side, []

    def add(self, name, op, *inputs, device=0):
        arguments = ", ".join([*inputs, f"_output_shapes=[({self.side}, {self.side})]"])
        self.lines.append(f"{name} = {op}({arguments}) @{DEVICES[device]}")
        return name

    def source(self, name, device=0):
        # Identity matrices keep the products away from overflow and from slow subnormal numbers.
        self.lines.append(f"{name} = Const(value=np.eye({self.side})) @{DEVICES[device]}")
        return name

    def model(self, *ends):
        waits = ", ".join(f"^{end}" for end in ends)
        return graphs.model("\n".join([*self.lines, f"done = NoOp({waits}) @{DEVICES[0]}"]))


def chains(device_of, wait=False):
    net = Network()
    for chain in (0, 1):
        value = net.source(f"c{chain}/in", device_of(chain, 0))
        for i in range(8):
            waits = ["^c0/7"] if wait and (chain, i) == (1, 0) else []
            value = net.add(
                f"c{chain}/{i}", "MatMul", value, value, *waits, device=device_of(chain, i)
            )
    return net.model("c0/7", "c1/7")


def branches(device_of):
    """A stem, four branches of 6, 3, 2 and 1 products, and a head."""
    net, ends = Network(), []
    stem = net.add("stem", "MatMul", *[net.source("in")] * 2)
    for branch, length in enumerate((6, 3, 2, 1)):
        value = stem
        for i in range(length):
            value = net.add(f"b{branch}/{i}", "MatMul", value, value, device=device_of(branch))
        ends.append(value)
    joined = net.add("join", "AddN", *ends)
    return net.model(net.add("head", "MatMul", joined, joined))


def ladder(device_of):
    """Four layers of two columns. Each does two products on the sum of the layer before."""
    net = Network()
    values = [net.source(f"in{column}", device_of(0, column)) for column in (0, 1)]
    for layer in range(4):
        before, values = values, []
        for column in (0, 1):
            name, device = f"l{layer}/{column}", device_of(layer, column)
            value = net.add(f"{name}/sum", "AddN", *before, device=device)
            value = net.add(f"{name}/a", "MatMul", value, before[column], device=device)
            values.append(net.add(f"{name}/b", "MatMul", value, before[column], device=device))
    return net.model(*values)


def tree(device_of):
    """Eight leaves of one product each, multiplied in pairs down to one."""
    net = Network()
    values = [net.source(f"in{at}", device_of(0, at)) for at in range(8)]
    values = [
        net.add(f"t0/{at}", "MatMul", v, v, device=device_of(0, at)) for at, v in enumerate(values)
    ]
    for level in (1, 2, 3):
        values = [
            net.add(
                f"t{level}/{at}",
                "MatMul",
                *values[2 * at : 2 * at + 2],
                device=device_of(level, at),
            )
            for at in range(len(values) // 2)
        ]
    return net.model(*values)


def tangle(seed, share):
    """Sixteen products, each of two among the last six values. A share is on the second server."""
    net, random = Network(), np.random.default_rng(seed)
    values, read = [net.source("in")], set()
    for at in range(16):
        read.update(inputs := random.choice(values[-6:], 2).tolist())
        values.append(net.add(f"n{at}", "MatMul", *inputs, device=int(random.random() < share)))
    return net.model(*(value for value in values if value not in read))


def placements():
    tangles = {
        (f"tangle {seed}", name): tangle(seed, share)
        for seed in TANGLES
        for name, share in {"all on one": 0, "at random": 0.5}.items()
    }
    return tangles | {
        ("tree", "all on one"): tree(lambda level, at: 0),
        ("tree", "a half on each"): tree(lambda level, at: (at << level) // 4),
        ("tree", "every other node"): tree(lambda level, at: at % 2),
        ("chains", "all on one"): chains(lambda chain, i: 0),
        ("chains", "a chain on each"): chains(lambda chain, i: chain),
        ("chains", "the same, with a control edge"): chains(lambda chain, i: chain, wait=True),
        ("chains", "every other node"): chains(lambda chain, i: i % 2),
        ("chains", "first halves on one"): chains(lambda chain, i: i // 4),
        ("branches", "all on one"): branches(lambda branch: 0),
        ("branches", "the longest apart"): branches(lambda branch: int(branch > 0)),
        ("branches", "the shortest apart"): branches(lambda branch: int(branch == 3)),
        ("ladder", "all on one"): ladder(lambda layer, column: 0),
        ("ladder", "a column on each"): ladder(lambda layer, column: column),
        ("ladder", "every other layer"): ladder(lambda layer, column: layer % 2),
    }


PROBE_LENGTH = 12


def probe(op, side, hops=False):
    net = Network(side)
    value = net.source("in")
    for i in range(PROBE_LENGTH if op else 0):
        value = net.add(f"n{i}", op, value, value, device=(i + 1) % 2 if hops else 0)
    return net.model(value)


def probes():
    return {
        "nothing": probe(None, 1),
        "MatMul": probe("MatMul", SIDE),
        "AddN": probe("AddN", SIDE),
        "small hops": probe("AddN", 1, hops=True),
        "large hops": probe("AddN", SIDE, hops=True),
    }


def calibrate(measured):
    """Return the machine, and the seconds by op. The last NoOp bears the cost of an empty step."""
    each = {name: max(measured[name] - measured["nothing"], 0) / PROBE_LENGTH for name in measured}
    latency = each["small hops"]
    bandwidth = 4 * SIDE**2 / max(each["large hops"] - each["AddN"] - latency, 1e-6)
    by_op = {"MatMul": each["MatMul"], "AddN": each["AddN"], "NoOp": measured["nothing"]}
    copying = bandwidth if THREADS == 1 else np.inf  # On loopback, copying is all that a link does.
    return gl.Machine(DEVICES, bandwidth, latency, copy_bandwidth=copying), by_op


def seconds(model, by_op):
    return model.nodes["op"].map(by_op).astype(float).fillna(0)


def config(tf):
    options = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1,
        inter_op_parallelism_threads=THREADS,
        operation_timeout_in_ms=TIMEOUT_SECONDS * 1000,
        device_count={"GPU": 0},
    )
    options.graph_options.rewrite_options.disable_meta_optimizer = True
    options.graph_options.optimizer_options.opt_level = -1  # L0: no folding, and no merging.
    return options


def serve(addresses, task, core, is_up):
    os.sched_setaffinity(0, {core})
    import tensorflow as tf

    server = tf.distribute.Server({"worker": addresses}, "worker", task, config=config(tf))
    is_up.set()
    time.sleep(LIFETIME_SECONDS)
    del server


@contextmanager
def servers():
    """Yield the first server's target."""
    cores, context = sorted(os.sched_getaffinity(0)), multiprocessing.get_context("spawn")
    if len(cores) < 2:
        raise SystemExit("This benchmark needs two cores.")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{held.getsockname()[1]}" for held in (a, b)]
    os.environ["no_grpc_proxy"] = "127.0.0.1"  # noqa: SIM112 - gRPC spells it so.
    with ExitStack() as stack:
        events = [context.Event() for _ in addresses]
        for task, is_up in enumerate(events):
            process = context.Process(target=serve, args=(addresses, task, cores[task], is_up))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        if not all(is_up.wait(TIMEOUT_SECONDS) for is_up in events):
            raise SystemExit("A server did not start.")
        yield f"grpc://{addresses[0]}"


def measure(target, models):
    """Return each model's median step. They take turns, so that a slow second falls on all."""
    import tensorflow as tf

    with ExitStack() as stack:
        sessions, folder = {}, stack.enter_context(tempfile.TemporaryDirectory())
        for key, model in models.items():
            gl.save(model, path := Path(folder, "graph.pb"))
            with tf.Graph().as_default() as graph:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
            sessions[key] = tf.compat.v1.Session(target, graph, config(tf))
            stack.callback(sessions[key].close)
        steps = {key: [] for key in models}
        for _ in range(3 + STEPS):
            for key, session in sessions.items():
                started = time.perf_counter()
                session.run("done")
                steps[key].append(time.perf_counter() - started)
    return {key: median(times[3:]) for key, times in steps.items()}


def rows():
    isolated = ["unshare", "--map-root-user", "--net", sys.executable, "-m", __spec__.name, INSIDE]
    done = subprocess.run(isolated, stdout=subprocess.PIPE, check=True, timeout=LIFETIME_SECONDS)
    return json.loads(done.stdout)


def start_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        raise SystemExit("This is not a network namespace of its own.")
    set_flags, is_up = 0x8914, 1  # SIOCSIFFLAGS and IFF_UP
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", is_up))


def compare():
    start_loopback()
    models = placements()
    with servers() as target:
        machine, by_op = calibrate(measure(target, probes()))
        for graph in dict.fromkeys(graph for graph, _ in models):
            start = models[graph, "all on one"]
            placer = gl.passes.PlaceDevices(machine, seconds(start, by_op), pin=["done"])
            models[graph, PLACER] = gl.run(start, placer).model
        measured = measure(target, probes() | models)
    machine, by_op = calibrate({name: measured.pop(name) for name in probes()})
    predicted = {k: gl.schedule(m, machine, seconds(m, by_op)).seconds for k, m in models.items()}
    errors = {key: predicted[key] / measured[key] - 1 for key in models}
    table = [
        {
            "graph": key[0],
            "placement": key[1],
            "measured": measured[key] * 1e3,
            "predicted": predicted[key] * 1e3,
            "error": f"{errors[key]:+.0%}",
        }
        for key in sorted(models, key=lambda key: key[0])
    ]
    link = f"{machine.bandwidth / 1e6:,.0f} MB/s, latency {machine.latency * 1e3:.2f} ms"
    facts = [f"{link}, {by_op['MatMul'] * 1e3:.2f} ms a product"]
    facts += verdicts(measured, predicted, errors)
    return table + [{"graph": "**all**", "placement": fact} for fact in facts]


def verdicts(measured, predicted, errors):
    apart = [
        (a, b)
        for a, b in combinations(sorted(measured, key=measured.get), 2)
        if a[0] == b[0] and measured[b] >= 1.25 * measured[a]
    ]
    sizes = np.abs(list(errors.values()))
    right = sum(predicted[a] < predicted[b] for a, b in apart)
    behind = max(measured[graph, PLACER] / time - 1 for (graph, _), time in measured.items())
    return [
        f"median error {np.median(sizes):.0%}, largest {max(sizes):.0%} (target: at most 25%)",
        f"{right} of {len(apart)} pairs that differ by a quarter ranked right (target: all)",
        f"{PLACER} at most {behind:.0%} behind the best measured (target: at most 10%)",
    ]


if __name__ == "__main__":
    print(json.dumps(compare()) if INSIDE in sys.argv else markdown(rows()))
