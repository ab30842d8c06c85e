"""Seconds that a user waits for each command and function, in a new process, imports included.

    python -m tests.benchmarks.waits [--row WORD]... [--cpu] [--repeats N] [MODEL]...

Without models it takes a small and a large one of each format, from the corpus and from the folder
that GRAPHLAB_TRANSFORMERS names. A cell in brackets is the time to a refusal.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

import graphlab as gl

IN_CORPUS = (
    "graphdef/frozen-kws-ds-cnn.pb",
    "savedmodel/basic-pitch",
    "tflite/keyword-svdf.tflite",
    "tflite/mobilenet-uint8-metadata.tflite",
    "onnx/basic-pitch.onnx",
)
TRANSFORMERS = ("piper.onnx", "smollm2.pt2")
REFUSED, MOST_SECONDS = 2, 300

SIMPLIFY = "optimize {model} --passes inference,simplify -o {result}"
COMMANDS = {
    "--help": "--help",
    "passes": "passes",
    "summary": "summary {model}",
    "optimize": "optimize {model} -o {result}",
    "optimize, simplifying": SIMPLIFY,
    "onnxslim": "{model} {result}",
    "optimize --verify": f"{SIMPLIFY} --verify",
    "report": "report {model} -o report.html",
    "diff": "diff {model} {model}",
    "check": "check {model} {model}",
    "compare": "compare {model} {model}",
    "split --profile": "split {model} -n 2 --profile -o pieces",
    "sweep": "sweep {model}",
    "tune --seconds 5": "tune {model} --seconds 5 -o {result}",
}
# Those that no command times. Each follows `gl.load`.
FUNCTIONS = {
    "gl.load": "model.nodes",
    "gl.costs, gl.tensors": "gl.costs(model), gl.tensors(model)",
    "gl.schedule": "gl.schedule(model)",
    "gl.draw": "gl.draw(model)._repr_svg_()",
    "gl.explore": "gl.explore(model)",
    "gl.profile": "gl.profile(model)",
    "gl.benchmark": "gl.benchmark(model)",
    "gl.ablate": "gl.ablate(model), gl.blocked_by_placement(model)",
    "gl.analysis, all": "from tests.benchmarks.waits import analyse; analyse(model)",
}
SCRIPT = """
import sys, graphlab as gl
try:
    model = gl.load(sys.argv[1])
    {}
except gl.GraphlabError:
    sys.exit(2)
"""


def analyse(model):
    """Call each function of `gl.analysis` that needs no more than a model or a trace."""
    trace, supported = gl.run(model), [*model.nodes.query("kind == 'op'")["op"][:1]]
    for name in gl.analysis.__all__:
        if name in ("control_edge_changes", "new_control_edges", "parallelism"):
            getattr(gl.analysis, name)(trace)
        elif name in ("partitions", "partition_transfers", "unsupported_costs"):
            getattr(gl.analysis, name)(model, supported)
        elif name not in ("fan_in", "implying_path", "joint_cost"):
            getattr(gl.analysis, name)(model)


def command_line(row, model):
    if row in FUNCTIONS:
        return [sys.executable, "-c", SCRIPT.format(FUNCTIONS[row]), model]
    places = {"model": model, "result": f"result{model.suffix}"}
    words = [word.format(**places) for word in shlex.split(COMMANDS[row])]
    return [sys.executable, "-m", "onnxslim" if row == "onnxslim" else "graphlab", *words]


def processor_time():
    return sum(os.times()[:4])


def wait(row, model, clock):
    """Return the seconds, and whether the model was refused."""
    paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    with tempfile.TemporaryDirectory() as folder:
        started = clock()
        ending = subprocess.run(
            command_line(row, model),
            cwd=folder,
            env=os.environ | {"PYTHONPATH": paths},
            capture_output=True,
            timeout=MOST_SECONDS,
        )
        seconds = clock() - started
    assert ending.returncode in (0, REFUSED, 3), (row, model, ending.stderr.decode())
    return seconds, ending.returncode == REFUSED


def cell(row, model, clock, repeats):
    if row == "onnxslim" and model.suffix != ".onnx":
        return ""
    seconds, is_refused = min(wait(row, model, clock) for _ in range(repeats))
    return f"({seconds:.2f})" if is_refused else f"{seconds:.2f}"


def default_models():
    corpus, transformers = (Path(os.environ[f"GRAPHLAB_{n}"]) for n in ("CORPUS", "TRANSFORMERS"))
    speech, program = (transformers / name for name in TRANSFORMERS)
    return [*map(corpus.joinpath, IN_CORPUS), speech, gl.datasets.path("torch_decoder"), program]


def each_row(models, words=(), clock=time.perf_counter, repeats=1):
    for row in (*COMMANDS, *FUNCTIONS):
        if not words or any(word in row for word in words):
            some = models if "{model}" in COMMANDS.get(row, "{model}") else models[:1]
            cells = {model.name: cell(row, model.absolute(), clock, repeats) for model in some}
            yield {"": f"`{row}`"} | cells


def rows():
    if not {"GRAPHLAB_CORPUS", "GRAPHLAB_TRANSFORMERS"} <= set(os.environ):
        return list(each_row([gl.datasets.path("two_towers"), gl.datasets.path("onnx_decoder")]))
    return list(each_row(default_models()))


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Path(True, path_type=Path))
@click.option("--row", "words", multiple=True, help="Only the rows whose names hold this.")
@click.option("--cpu", is_flag=True, help="Count processor time, children included.")
@click.option("--repeats", default=1, help="Take the least of so many.")
def main(models, words, cpu, repeats):
    models, clock = models or default_models(), processor_time if cpu else time.perf_counter
    print("| |", *(f"{model.name} |" for model in models))
    for row in each_row(models, words, clock, repeats):
        print("|", *(f"{text} |" for text in row.values()), flush=True)


if __name__ == "__main__":
    main()
