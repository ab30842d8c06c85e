"""What `gl.compare` costs, beside one load and run of both ONNX models in ONNX Runtime.

    python -m tests.benchmarks.compare_cost BEFORE AFTER [NAME=SIZE]...

Times are processor times, the better of two. Those of `compare` include reading both files, and
its child's work. Neither side counts importing ONNX Runtime.
The status is 1 if the target is missed.
"""

import sys
import time

import onnxruntime
import psutil

import graphlab as gl
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload

MOST_TIMES, REPEATS = 10, 2


def seconds():
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def load_and_run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    onnxruntime.InferenceSession(path, options).run(None, feeds)


def main(before, after, *sizes):
    shapes = {name: int(size) for name, size in (each.split("=") for each in sizes)}
    with running(gl.load(before), Workload(shapes=shapes)) as (_, answered):
        feeds = answered.calls[0].feeds
    started, compare, ours, plain = seconds() - time.process_time(), gl.compare, [], []
    for _ in range(REPEATS):
        start = seconds()
        table = compare(before, after, feeds)
        ours.append(seconds() - start)
        start = time.process_time()
        for path in (before, after):
            load_and_run(path, feeds)
        plain.append(time.process_time() - start)
    ratio = min(ours) / min(plain)
    print(*table.attrs["notes"], sep="\n")
    print(f"compare {min(ours):.2f} s, load and run {min(plain):.2f} s, ratio {ratio:.1f}")
    print(f"Before that, the child took {started:.2f} s to start and to run one model.")
    return int(ratio > MOST_TIMES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
