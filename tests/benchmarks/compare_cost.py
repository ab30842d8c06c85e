"""What `gl.compare` costs, beside one load and run of both ONNX models in ONNX Runtime.

    python -m tests.benchmarks.compare_cost BEFORE AFTER [NAME=SIZE]...

Times are processor times. Those of `compare` include reading both files, and its child's work. Its
first call also starts the child, which imports ONNX Runtime. Of the other calls, and of the loads
and runs, the better of two counts. Neither side counts this process's imports of `onnxruntime` and
`onnx`, but the latter is shown.
The status is 1 if the target is missed.
"""

import importlib
import multiprocessing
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


def made_up_feeds(path, shapes):
    with running(gl.load(path), Workload(shapes=shapes)) as (_, answered):
        return answered.calls[0].feeds


def main(before, after, *sizes):
    shapes = {name: int(size) for name, size in (each.split("=") for each in sizes)}
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # This process stays new.
        feeds = pool.apply(made_up_feeds, (before, shapes))
    start = time.process_time()
    importlib.import_module("onnx")
    importing = time.process_time() - start
    compare, ours, plain = gl.compare, [], []
    for _ in range(1 + REPEATS):
        start = seconds()
        table = compare(before, after, feeds)
        ours.append(seconds() - start)
        start = time.process_time()
        for path in (before, after):
            load_and_run(path, feeds)
        plain.append(time.process_time() - start)
    unit, first, later = min(plain[1:]), ours[0], min(ours[1:])
    print(*table.attrs["notes"], f"load and run: {unit:.2f} s", sep="\n")
    print(f"first call: {first:.2f} s, ratio {first / unit:.1f}")
    print(f"with the import of onnx: ratio {(first + importing) / unit:.1f}")
    print(f"later call: {later:.2f} s, ratio {later / unit:.1f}")
    return int(max(first, later) > MOST_TIMES * unit)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
