"""`inference,simplify` beside other optimizers: nodes left but for constants, and time."""

import tempfile
from pathlib import Path

import psutil

import graphlab as gl
from graphlab.core.traits import Trait
from tests import corpus
from tests.benchmarks.meter import Meter, in_own_process

HUB = {
    "all-MiniLM-L6-v2": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "the same, quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper ljspeech": (
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    ),
}
ONNX = ("basic-pitch", "densenet121-light", "silero-vad-nested-if")
TENSORFLOW = (
    *(f"graphdef/frozen-{name}.pb" for name in ("kws-ds-cnn", "kws-lstm-while", "lstm-unrolled")),
    "savedmodel/basic-pitch",
)
_WARM_UP = """<ir_version: 10, opset_import: ["": 18]>
    g (float[1] x) => (float[1] y) <float[1] w = {1}> { n = Neg(w) y = Add(x, n) }"""


def count(path):
    graph = gl.load(path).graph
    return int((graph.ops & ~graph.has(Trait.CONSTANT)).sum())


def graphlab(source, target):
    lifted = "fold_constants(max_growth=None)," if "densenet" in str(source) else ""
    gl.save(gl.run(gl.load(source), f"inference,{lifted}simplify").model, target)


def onnxslim(source, target):
    import onnx
    import onnxslim

    onnx.save(onnxslim.slim(onnx.load(source)), target)


def onnxsim(source, target):
    import onnx
    import onnxsim

    onnx.save(onnxsim.simplify(onnx.load(source))[0], target)


def onnxscript(source, target):
    import onnx
    from onnxscript import optimizer

    onnx.save(optimizer.optimize(onnx.load(source)), target)


def onnxruntime(source, target):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(target), 4
    onnxruntime.InferenceSession(str(source), options, providers=["CPUExecutionProvider"])


def grappler(source, target):
    """Its default pipeline without remapping, after optimize_for_inference's batch-norm fold."""
    from tensorflow.python.grappler import tf_optimizer
    from tensorflow.python.tools.optimize_for_inference_lib import fold_batch_norms

    from tests import oracle

    frozen = gl.run(gl.load(source), "inference").model
    fetch = frozen.roots.query("role == 'fetch'")["name"].tolist()
    config = oracle.v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.remapping, options.min_graph_nodes = options.OFF, -1
    meta = oracle.meta_graph(fold_batch_norms(oracle.saved_graph_def(frozen)), fetch)
    Path(target).write_bytes(tf_optimizer.OptimizeGraph(config, meta).SerializeToString())


def _processor_seconds():
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(optimizer, source, suffix):
    """Load, optimize and save. A tiny model goes first, to import and to start any runtime."""
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, f"result{suffix}")
        if suffix == ".onnx":
            import onnx.parser

            onnx.save(onnx.parser.parse_model(_WARM_UP), tiny := Path(folder, "tiny.onnx"))
            optimizer(tiny, target)
        meter, started = Meter("cpu"), _processor_seconds()
        optimizer(source, target)
        return _processor_seconds() - started, meter.peak_bytes(), count(target)


def rows(peers=(onnxslim, onnxsim, onnxscript, onnxruntime)):
    from huggingface_hub import hf_hub_download

    paths = {name: corpus.path(f"onnx/{name}.onnx") for name in ONNX}
    paths |= {name: Path(hf_hub_download(*place)) for name, place in HUB.items()}
    table = []
    for name, path in paths.items():
        row = {"Model": name, "Input": count(path)}
        for optimizer in (graphlab, *peers):
            seconds, memory, nodes = in_own_process(measure, optimizer, path, ".onnx")
            row[optimizer.__name__] = f"{nodes:,} ({seconds:.2f} s)"
            if optimizer is graphlab and name in HUB:
                row["graphlab's memory / file"] = memory / path.stat().st_size
        table.append(row)
        print(row, flush=True)
    for name in TENSORFLOW:
        row = {"Model": name, "Input": count(corpus.path(name))}
        for optimizer in (graphlab, grappler):
            with tempfile.TemporaryDirectory() as folder:
                optimizer(corpus.path(name), target := Path(folder, "result.pb"))
                row[optimizer.__name__] = count(target)
        table.append(row)
        print(row, flush=True)
    return table
