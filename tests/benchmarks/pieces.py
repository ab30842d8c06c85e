"""Do the pieces of a split keep two cores as busy as predicted?

    python -m tests.benchmarks.pieces MODEL.onnx... [--shape NAME=SIZES]... [--seconds 10]

Each piece has a process and a core, and hands its outputs on through a queue in shared memory: a
pipe would hold it up until the next had read. The whole runs on the first of these cores, in turns
with the pieces, so that a change in the processor's speed falls on both. ONNX Runtime's optimizer
is on, as in the profile that the split balances.
"""

import multiprocessing
import os
import pickle
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click
import onnxruntime

import graphlab as gl
from graphlab.cli.options import shapes
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload
from tests.benchmarks.__main__ import markdown

WARM_UP, TURNS, SLOTS = 2, 4, 4
CONTEXT = multiprocessing.get_context("spawn")


class Link:
    """A queue from one process to another."""

    def __init__(self, names, size):
        self.names, self.count = names, 0
        self.slots = [CONTEXT.RawArray("B", size + (1 << 16)) for _ in range(SLOTS)]
        self.free, self.full = CONTEXT.Semaphore(SLOTS), CONTEXT.Semaphore(0)

    def next_slot(self):
        self.count += 1
        return memoryview(self.slots[self.count % SLOTS]).cast("B")

    def put(self, values):
        content = pickle.dumps({name: values[name] for name in self.names}, protocol=5)
        self.free.acquire()
        self.next_slot()[: len(content)] = content
        self.full.release()

    def get(self):
        self.full.acquire()
        values = pickle.loads(self.next_slot())
        self.free.release()
        return values


def stage(path, core, feeds, source, sink, parent):
    """Run as many inputs as the parent asks for, after a warm-up, and tell it their time."""
    os.sched_setaffinity(0, {core})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    inputs, outputs = (
        [e.name for e in each] for each in (session.get_inputs(), session.get_outputs())
    )
    for count in iter(parent.recv, None):
        ends = []
        for _ in range(WARM_UP + count):
            values = feeds | (source.get() if source else {})
            results = session.run(None, {name: values[name] for name in inputs if name in values})
            if sink:
                sink.put(dict(zip(outputs, results, strict=True)))
            ends.append(time.perf_counter())
        parent.send(ends[-1] - ends[WARM_UP - 1])


@contextmanager
def pipeline(paths, feeds, links):
    """Yield a function that gives the seconds in which so many inputs leave the last stage."""
    cores, ends, workers = sorted(os.sched_getaffinity(0)), [None, *links, None], {}
    for at, path in enumerate(paths):
        own, theirs = CONTEXT.Pipe()
        arguments = (path, cores[at], feeds, ends[at], ends[at + 1], theirs)
        workers[own] = CONTEXT.Process(target=stage, args=arguments, daemon=True)
        workers[own].start()
        theirs.close()

    def stream(count):
        for worker in workers:
            worker.send(count)
        return [worker.recv() for worker in workers][-1]

    stream(1)
    yield stream
    for worker, process in workers.items():
        worker.send(None)
        process.join()


def measure(path, sizes, seconds):
    model = gl.load(path)
    workload = Workload(shapes=sizes).fitted(model)
    with running(model, workload) as (_, (calls, _)):
        feeds = dict(calls[0].feeds)
    given = {name: value.shape for name, value in feeds.items()}
    pieces = gl.split(model, 2, given, seconds=gl.profile(model, feeds))
    link = Link(list(pieces.crossings["name"]), int(pieces.crossings["bytes"].sum()))
    count = max(round(seconds / TURNS * pieces.throughput), 2)
    with (
        tempfile.TemporaryDirectory() as folder,
        pipeline(pieces.save(folder), feeds, [link]) as in_pieces,
        pipeline([path], feeds, []) as at_once,
    ):
        turns = [(at_once(count // 2), in_pieces(count)) for _ in range(TURNS)]
    whole = TURNS * (count // 2) / sum(turn[0] for turn in turns)
    split = TURNS * count / sum(turn[1] for turn in turns)
    return {
        "model": path.name,
        "whole, a second": whole,
        "pieces, a second": split,
        "predicted": pieces.throughput,
        "error (target: within 15%)": f"{split / pieces.throughput - 1:+.0%}",
        "gain (target: at least 1.7)": split / whole,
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
