"""Do the pieces of the corpus's models give the whole's outputs?

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.split_corpus [part of a name]...

Each model is cut into two pieces and into five. The original file and the saved pieces are run by
their own runtime: graphlab only makes up the inputs. It exits with 1 if any pieces differ or fail.
"""

import sys
import tempfile
import warnings
import zlib
from collections import Counter
from contextlib import suppress

import numpy as np

import graphlab as gl
from graphlab.core.traits import Trait
from graphlab.core.walks import fan_in
from graphlab.support.notes import code_of
from graphlab.workloads.calls import running
from graphlab.workloads.workload import Workload
from tests import corpus

FOLDERS = ("onnx", "tflite", "graphdef", "savedmodel", "metagraph", "events")
COUNTS = (2, 5)
TIMEOUT_SECONDS = 120


def onnx_runner(path, model):
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(onnx.load(path).SerializeToString(), options)

    def run(values, fetches):
        feeds = {each.name: values[each.name] for each in session.get_inputs()}
        return dict(zip(fetches, session.run(fetches, feeds), strict=True))

    return run


def tflite_runner(path, model):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=plain)

    def named(ends, role):
        """A file's tensors need not have names. Then they go by position."""
        own = [each["name"] for each in ends]
        return own if set(own) == set(names(model, role)) else names(model, role)

    inputs = named(interpreter.get_input_details(), "feed")
    outputs = named(interpreter.get_output_details(), "fetch")

    def run(values, fetches):
        given = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for each, name in given:
            interpreter.resize_tensor_input(each["index"], values[name].shape)
        interpreter.allocate_tensors()
        for each, name in given:
            interpreter.set_tensor(each["index"], values[name])
        interpreter.invoke()
        made = zip(interpreter.get_output_details(), outputs, strict=True)
        return {name: interpreter.get_tensor(each["index"]) for each, name in made}

    return run


def tensorflow_runner(path, model):
    """Random ops are seeded by name, and so is a variable that no checkpoint has.

    The result of a training op is the variables that it leaves.
    """
    import tensorflow as tf
    from tensorflow.python.tools.saved_model_utils import get_saved_model_tag_sets

    v1, graph = tf.compat.v1, tf.Graph()
    config = v1.ConfigProto(
        inter_op_parallelism_threads=1,
        intra_op_parallelism_threads=1,
        operation_timeout_in_ms=TIMEOUT_SECONDS * 1000,
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = v1.Session(graph=graph, config=config)
    with graph.as_default():
        if path.is_dir():
            tags = get_saved_model_tag_sets(str(path))[0]
            v1.saved_model.load(session, tags, str(path), clear_devices=True)
        else:
            tf.import_graph_def(seeded(graph_def_of(path)), name="")
        variables = start_variables(session)

    def element(name):
        found = graph.as_graph_element(name)
        return found.outputs[0] if getattr(found, "outputs", None) else found

    def run(values, fetches):
        feeds = {element(name): values[name] for name in names(model, "feed") if name in values}
        results = session.run({name: element(name) for name in fetches}, feeds)
        is_training = any(value is None for value in results.values())
        return results | (session.run(variables) if is_training else {})

    return run


def graph_def_of(path):
    import tensorflow as tf
    from google.protobuf import text_format

    v1 = tf.compat.v1
    if path.suffix == ".meta":
        return v1.MetaGraphDef.FromString(path.read_bytes()).graph_def
    if path.suffix[1:].isdecimal():  # An event file, whose last record may be cut off.
        events = []
        with suppress(tf.errors.DataLossError):
            events += v1.train.summary_iterator(str(path))
        return v1.GraphDef.FromString([e.graph_def for e in events if e.graph_def][-1])
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_bytes(), v1.GraphDef())
    return v1.GraphDef.FromString(path.read_bytes())


def seeded(graph_def):
    for node in graph_def.node:
        node.device = ""
        if node.op.startswith(("Random", "Truncated", "Multinomial")) and "seed2" in node.attr:
            node.attr["seed"].i, node.attr["seed2"].i = 1, zlib.crc32(node.name.encode()) + 1
    return graph_def


def start_variables(session):
    """Fill those that have no value, and return a read of each variable."""
    import tensorflow as tf

    raw, reads, tests = tf.raw_ops, {}, {}
    for op in session.graph.get_operations():
        if op.type == "VarHandleOp":
            reads[op.name] = raw.ReadVariableOp(resource=op.outputs[0], dtype=op.get_attr("dtype"))
            tests[op] = raw.VarIsInitializedOp(resource=op.outputs[0])
        elif op.type in ("Variable", "VariableV2"):
            reads[op.name], tests[op] = op.outputs[0], raw.IsVariableInitialized(ref=op.outputs[0])
    fills = []
    for op in (op for op, is_set in session.run(tests).items() if not is_set):
        dtype, seed = op.get_attr("dtype"), [zlib.crc32(op.name.encode()), 0]
        shape = tf.TensorShape(op.get_attr("shape"))
        if not shape.is_fully_defined():
            del reads[op.name]
            continue
        value = tf.zeros(shape, dtype)
        if dtype.is_floating:
            value = tf.random.stateless_uniform(shape, tf.constant(seed, "int64"), 0, 0.03, dtype)
        if op.type == "VarHandleOp":
            fills.append(raw.AssignVariableOp(resource=op.outputs[0], value=value))
        else:
            fills.append(raw.Assign(ref=op.outputs[0], value=value, validate_shape=False).op)
    session.run(fills)
    return reads


RUNNERS = {"onnx": onnx_runner, "tflite": tflite_runner, "tensorflow": tensorflow_runner}


def names(model, role):
    return list(dict.fromkeys(model.roots.query("role == @role")["name"]))


def in_turn(paths, models, calls):
    """Return the results of each call. A piece is asked for what is wanted of it and no more."""
    runners = [
        RUNNERS[model.format](path, model) for path, model in zip(paths, models, strict=True)
    ]
    results = []
    for call in calls:
        wanted, plan, values = set(call.fetches), [], dict(call.feeds)
        for model in reversed(models):
            plan.insert(0, [name for name in names(model, "fetch") if name in wanted])
            wanted.update(inputs_for(model, plan[0]))
        for run, fetches in zip(runners, plan, strict=True):
            values |= run(values, fetches) if fetches else {}
        results.append(values)
    return results


def inputs_for(model, fetches):
    if model.format != "tensorflow" or not fetches:
        return names(model, "feed") if fetches else []
    needed = fan_in(model.graph, model.graph.mask(list(map(model.find, fetches))))
    return [root.name for root in model.root_rows if root.role == "feed" and needed[root.id]]


def agree(a, b):
    if isinstance(a, np.ndarray | np.floating) and a.dtype.kind == "f":
        return a.shape == np.shape(b) and np.allclose(a, b, 1e-4, 1e-6, equal_nan=True)
    return np.array_equal(a, b)


def judge(path, model):
    """Yield a verdict for each number of pieces."""
    seconds, expected = dict.fromkeys(model.nodes.index, 1.0), None
    # The nodes that freezing adds have no given time, so they need sizes.
    shapes = Workload(shapes={"batch": 1}).fitted(model).shapes if path.is_dir() else None
    for count in COUNTS:
        try:
            pieces = gl.split(model, count, shapes, seconds=seconds)
        except gl.UsageError as error:
            yield "refused", code_of(error) or str(error)
            return
        if expected is None:
            try:
                with running(model, Workload(timeout=TIMEOUT_SECONDS)) as (_, (calls, _)):
                    expected = in_turn([path], [model], calls)
            except Exception as error:  # Each runtime has error classes of its own.
                yield "the whole does not run", f"{error!s:.200}"
                return
        with tempfile.TemporaryDirectory() as folder:
            try:
                found = in_turn(pieces.save(folder), pieces, calls)
            except Exception as error:
                yield "FAILS", f"{count} pieces: {error!s:.300}"
                continue
        ran = set(
            pieces.whole.nodes["name"][pieces.piece_of.index.intersection(pieces.whole.nodes.index)]
        )
        differing = [
            name
            for call, whole, own in zip(calls, expected, found, strict=True)
            for name in whole
            if (name in call.fetches or name in own.keys() & ran)
            and not agree(whole[name], own.get(name))
        ]
        verified = pieces.verify(timeout=TIMEOUT_SECONDS).iloc[0]
        detail = f"{count} pieces {differing[:3]}. verify: {verified['verdict']}"
        if verified["verdict"] != "equal":
            detail += f" ({verified['detail']:.200})"
        yield "DIFFERS" if differing or verified["verdict"] == "different" else "same", detail


def variants(path):
    """The model as it loads, each of its signatures, and what a training graph predicts."""
    yield "", (model := gl.load(path))
    sources = set(model.roots.query("role == 'fetch'")["source"])
    if len(signatures := sorted(sources - {"train_op"})) > 1:
        yield from ((name, gl.load(path, signature=name)) for name in signatures)
    elif sources <= {"train_op", "inferred"} and model.graph.has(Trait.VARIABLE).any():
        yield "predictions", gl.load(path, fetch=gl.analysis.likely_outputs(model)[:3])


def main(wanted):
    totals = Counter()
    for entry in (parameter.values[0] for parameter in corpus.entries(*FOLDERS)):
        if any(part in entry["file"] for part in wanted or [""]):
            for variant, model in variants(entry["path"]):
                for verdict, detail in judge(entry["path"], model):
                    totals[verdict] += 1
                    print(entry["file"], variant, f"{verdict}:", *detail.split(), flush=True)
    print(dict(totals))
    return bool(totals["DIFFERS"] or totals["FAILS"])


if __name__ == "__main__":
    if not corpus.IS_PRESENT:
        sys.exit("Set GRAPHLAB_CORPUS to the folder that holds manifest.tsv.")
    warnings.simplefilter("ignore")
    sys.exit(main(sys.argv[1:]))
