"""Do the pieces of a split keep two cores as busy as predicted?

    python -m tests.benchmarks.pieces MODEL.onnx... [--shape NAME=SIZES]... [--seconds 10]

Each piece has a process and a core, and hands its outputs on through a pipe. The whole runs on the
first of these cores. ONNX Runtime's optimizer is on, as in the profile that the split balances.
"""

import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import click
import onnxruntime

import graphlab as gl
from graphlab.cli.options import shapes
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload
from tests.benchmarks.__main__ import markdown

WARM_UP = 3


def stage(path, core, feeds, sent, source, sink, seconds):
    """The first stage makes the stream. The last one reports how many inputs a second arrived."""
    os.sched_setaffinity(0, {core})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs, outputs = (
        [e.name for e in each] for each in (session.get_inputs(), session.get_outputs())
    )
    ends = []

    def stream():
        while len(ends) <= WARM_UP + 1 or time.perf_counter() < ends[WARM_UP] + seconds:
            yield {}

    for received in stream() if source is None else iter(source.recv, None):
        values = feeds | received
        results = session.run(None, {name: values[name] for name in inputs if name in values})
        if sent is not None:
            sink.send(
                {name: value for name, value in zip(outputs, results, strict=True) if name in sent}
            )
        ends.append(time.perf_counter())
    rate = (len(ends) - 1 - WARM_UP) / (ends[-1] - ends[WARM_UP])
    sink.send(rate if sent is None else None)


def throughput(paths, feeds, crossing, seconds):
    context = multiprocessing.get_context("spawn")
    source, workers = None, []
    for path, core in zip(paths, sorted(os.sched_getaffinity(0))[: len(paths)], strict=True):
        reader, sink = context.Pipe(duplex=False)
        sent = None if path == paths[-1] else crossing
        arguments = (path, core, feeds, sent, source, sink, seconds)
        workers.append(context.Process(target=stage, args=arguments, daemon=True))
        workers[-1].start()
        sink.close()
        source = reader
    rate = source.recv()
    for worker in workers:
        worker.join()
    return rate


def measure(path, sizes, seconds):
    model = gl.load(path)
    workload = Workload(shapes=sizes).fitted(model)
    with running(model, workload) as (_, (calls, _)):
        feeds = dict(calls[0].feeds)
    given = {name: value.shape for name, value in feeds.items()}
    pieces = gl.split(model, 2, given, seconds=gl.profile(model, feeds))
    with tempfile.TemporaryDirectory() as folder:
        whole = throughput([path], feeds, None, seconds)
        split = throughput(pieces.save(folder), feeds, set(pieces.crossings["name"]), seconds)
    return {
        "model": path.name,
        "whole, a second": whole,
        "pieces, a second": split,
        "predicted": pieces.throughput,
        "gain": split / whole,
        "predicted gain": pieces.speedup,
        "bytes that cross": int(pieces.crossings["bytes"].sum()),
    }


@click.command()
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@shapes
@click.option("--seconds", default=10.0, help="How long each stream lasts.")
def main(models, shapes, seconds):
    click.echo(markdown([measure(path, shapes, seconds) for path in models]))


if __name__ == "__main__":
    main()
