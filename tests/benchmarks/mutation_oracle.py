"""Whether an edit can change a result: the saved file, run in its runtime on inputs of its own.

It uses none of graphlab's code. Results are the outputs of each call, and for TensorFlow also the
change in every variable.
"""

import numpy as np

SCALES = (1, 0.1, 10, 1, 100, 0.01, 3, 30, 1, 0.3)  # One for each call.


def results(path, feeds, fetches, hints, unordered):
    """Return a list of arrays for each call, or None for a call that failed."""
    if path.suffix == ".pb":
        return list(_tensorflow(path, feeds, fetches, unordered))
    return list(_onnx(path, hints) if path.suffix == ".onnx" else _tflite(path))


def steady(first, second):
    """Keep the calls that the original answers, and answers alike in two runs."""
    kept = [a if a and b and _agree(a, b) else None for a, b in zip(first, second, strict=True)]
    assert any(kept), "The original model gives no steady result."
    return kept


def judge(expected, actual):
    pairs = [(old, new) for old, new in zip(expected, actual, strict=True) if old]
    if not any(new for _, new in pairs):
        return "broken"
    return "same" if all(new and _agree(old, new) for old, new in pairs) else "changes"


def _agree(first, second):
    return all(
        a.shape == b.shape
        and (np.allclose(a, b, 1e-3, 1e-6, True) if a.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in zip(first, second, strict=True)
    )


def _value(random, dtype, shape, scale):
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        return np.asarray(scale * random.normal(random.normal(), 1, shape), dtype)
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.itemsize > 2:
        return np.asarray(random.integers(0, 2 + min(scale, 4), shape), dtype)
    limits = np.iinfo(dtype)
    spread = (limits.max - limits.min) * min(scale, 3) / 6
    values = random.normal(random.uniform(limits.min, limits.max) / 2, spread, shape)
    return np.asarray(np.clip(values, limits.min, limits.max), dtype)


def _attempt(run):
    try:
        return [np.array(value) for value in run() if value is not None] or [np.array(0)]
    except Exception:  # Each runtime has error classes of its own.
        return None


def _onnx(path, hints):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session, random = onnxruntime.InferenceSession(path, options), np.random.default_rng(7)
    for turn, scale in enumerate(SCALES):
        feeds = {}
        for given in session.get_inputs():
            dtype = given.type[len("tensor(") : -1].replace("float", "float32")
            hint = hints.get(given.name, tuple(n if isinstance(n, int) else 1 for n in given.shape))
            is_choice = isinstance(hint, list)
            feeds[given.name] = (
                np.array(hint[turn % len(hint)], dtype)
                if is_choice
                else _value(random, dtype, hint, scale)
            )
        yield _attempt(lambda feeds=feeds: session.run(None, feeds))


def _tflite(path):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=plain)
    interpreter.allocate_tensors()
    random = np.random.default_rng(7)

    def run(scale):
        for given in interpreter.get_input_details():
            value = _value(random, given["dtype"], given["shape"], scale)
            interpreter.set_tensor(given["index"], value)
        interpreter.invoke()
        return [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]

    for scale in SCALES:
        yield _attempt(lambda scale=scale: run(scale))


def _tensorflow(path, feeds, fetches, unordered):
    import tensorflow as tf

    v1, random = tf.compat.v1, np.random.default_rng(7)
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    for node in graph_def.node:
        node.device = ""
        if unordered and node.name == unordered[0]:
            node.input.append(f"^{unordered[1]}")
    config = v1.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0

    def tensor(name):
        found = graph.as_graph_element(name)
        return found.outputs[0] if getattr(found, "outputs", None) else found

    def made_up(like, scale):
        if like.dtype == tf.string:  # The keyword spotters take a sound file.
            samples = np.clip(_value(random, "float32", (16000, 1), scale / 10), -1, 1)
            return session.run(sound, {noise: samples})
        shape = [] if like.shape.rank is None else [size or 2 for size in like.shape]
        return _value(random, like.dtype.base_dtype.as_numpy_dtype, shape, scale)

    def run(scale):
        given = {x: made_up(x, scale) for x in inputs}
        # One at a time, since a fetch that reads a variable races with one that trains it.
        outputs = [session.run(tensor(name), given) for name in fetches]
        ends = session.run(variables)
        return outputs + [
            end if end.dtype == bool else end - start
            for end, start in zip(ends, starts, strict=True)
        ]

    with tf.Graph().as_default() as graph:
        try:
            tf.import_graph_def(graph_def, name="")
        except ValueError:
            if unordered is None:
                raise
            yield from [None] * len(SCALES)  # Something else still keeps the order.
            return
        noise = v1.placeholder(tf.float32)
        sound, inputs = tf.audio.encode_wav(noise, 16000), list(map(tensor, feeds))
        ops = graph.get_operations()
        variables = [op.outputs[0] for op in ops if op.type in ("Variable", "VariableV2")]
        with v1.Session(config=config) as session:
            starts = [
                np.clip(abs(made_up(variable, 0.03)), 0, 1).astype(
                    variable.dtype.base_dtype.as_numpy_dtype
                )
                for variable in variables
            ]
            session.run(
                [
                    tf.raw_ops.Assign(ref=v, value=s, validate_shape=False)
                    for v, s in zip(variables, starts, strict=True)
                ]
            )
            for scale in SCALES:
                yield _attempt(lambda scale=scale: run(scale))
