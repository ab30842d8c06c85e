"""Inferred shapes against a real run: `python -m tests.benchmarks.shapes_corpus [NAME...]`."""

import sys
import warnings
from typing import NamedTuple

import graphlab as gl
from graphlab.backends.inference import all_tensors
from graphlab.backends.running.child import RunError
from graphlab.core.graph import MAIN
from graphlab.costing.tensors import measure_shapes
from graphlab.workloads.calls import running
from graphlab.workloads.shapes import infer_types
from graphlab.workloads.workload import Workload
from tests import corpus

SECONDS = 600  # BERT and Inception take minutes to run on a CPU.


class Result(NamedTuple):
    tensors: int  # Of the main graph.
    known: int
    compared: int
    contradicted: list[str]


def compare(model):
    """Infer for the input sizes of one run. Raises `RunError` if the model does not run."""
    graph = model.graph
    feeds = set(model.roots.query("role == 'feed'")["name"])
    with running(model, Workload(timeout=SECONDS)) as (_, (calls, _)):
        inputs = {
            name: value for call in calls for name, value in call.feeds.items() if name in feeds
        }
    shapes = {name: value.shape for name, value in inputs.items()}
    tensors, open_types = list(all_tensors(model)), infer_types(model).of
    sized_types = infer_types(model, shapes).of
    measured = measure_shapes(model, Workload(inputs, timeout=SECONDS), set(tensors))
    main = [tensor for tensor in tensors if graph.scope[tensor.node] == MAIN]
    wrong = [
        f"{graph.label(tensor.node)}:{tensor.port} is {real.shape}, not {type_of(tensor)}"
        for tensor, real in measured.items()
        for type_of in (open_types, sized_types)
        if real.contradicts(type_of(tensor))
    ]
    known = sum(sized_types(tensor).fixed_shape is not None for tensor in main)
    return Result(len(main), known, len(measured), wrong)


def main(parts):
    results = []
    for entry in corpus.entries("graphdef", "metagraph", "events", "savedmodel", "onnx", "tflite"):
        if parts and not any(part in entry.id for part in parts):
            continue
        try:
            results.append(result := compare(gl.load(entry.values[0]["path"])))
        except (RunError, gl.GraphlabError) as error:
            print(f"{entry.id}: does not run ({str(error)[:90]})", flush=True)
            continue
        figures = f"{result.known} of {result.tensors} known, {result.compared} compared"
        print(f"{entry.id}: {figures}", *result.contradicted[:3], sep="\n  WRONG ", flush=True)
    tensors, known, compared = (sum(result[at] for result in results) for at in range(3))
    wrong = sum(len(result.contradicted) for result in results)
    print(
        f"{len(results)} models: {known / tensors:.1%} of {tensors:,} known; "
        f"{wrong} of {compared:,} wrong"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1:])
