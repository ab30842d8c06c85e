"""What `gl.compare` costs, beside one load and run of both ONNX models in ONNX Runtime.

    python -m tests.benchmarks.compare_cost BEFORE AFTER [NAME=SIZE]...

Times are processor times. Those of `compare` include reading both files and starting its child.
The status is 1 if the target is missed.
"""

import sys
import time

import onnxruntime
import psutil

import graphlab as gl
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload

MOST_TIMES = 10


def seconds():
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def load_and_run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    onnxruntime.InferenceSession(path, options).run(None, feeds)


def main(before, after, *sizes):
    shapes = {name: int(size) for name, size in (each.split("=") for each in sizes)}
    compare = gl.compare  # Imports are not counted, on either side.
    start = seconds()
    table = compare(before, after, shapes=shapes)
    ours = seconds() - start
    with running(gl.load(before), Workload(shapes=table.attrs["inputs"])) as (_, answered):
        feeds = answered.calls[0].feeds
    start = time.process_time()
    for path in (before, after):
        load_and_run(path, feeds)
    plain = time.process_time() - start
    print(*table.attrs["notes"], table.nlargest(5, "own_error").iloc[:, :6].to_string(), sep="\n")
    print(f"compare {ours:.2f} s, load and run {plain:.2f} s, ratio {ours / plain:.1f}")
    return int(ours > MOST_TIMES * plain)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
