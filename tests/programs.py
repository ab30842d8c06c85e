"""Seeded random TensorFlow programs, built with its own API, and what they do when run.

They nest calls, branches and loops, in v1 or v2 control flow, around ref and resource variables and
a table. Every read and write waits for the one before, through control edges of many shapes, so no
result depends on scheduling. A tally is increased outside that order, which shows whether the same
side effects run. Every fifth program is a SavedModel, with a variable that can be frozen.
"""

import random
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import graphlab as gl
from tests import oracle
from tests.oracle import tf, v1

ops = tf.raw_ops
OUTPUTS, STATE = ["first", "second", "done"], ["state"]
# The values of x and p, and what is fetched. Fetching less must not run more than it did.
CALLS = [(3, True, OUTPUTS), (-5, False, OUTPUTS), (2, True, ["first"]), (7, False, ["first"])]


def differences(seed, pipelines=("cleanup", "inference")):
    """Return a line for each pipeline that fails on the program or changes what it does."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        path = write_program(seed, Path(folder))
        model = gl.load(path) if path.is_dir() else gl.load(path, fetch=[*OUTPUTS, *STATE, "init"])
        expected = behaviour(path)
        for index, pipeline in enumerate(pipelines):
            try:
                result = gl.run(model, pipeline).model
                got = behaviour(oracle.save_quietly(result, Path(folder, f"{index}{path.suffix}")))
            except (gl.GraphlabError, tf.errors.OpError, ValueError) as error:
                found.append(f"{pipeline}: {type(error).__name__}: {str(error)[:300]}")
                continue
            if got != expected:
                found.append(f"{pipeline}: expected {expected}, got {got}")
    return found


def write_program(seed, folder):
    """Write a GraphDef or a SavedModel, and return its path."""
    rng = random.Random(seed)
    with tf.Graph().as_default() as graph, control_flow(v2=rng.random() < 0.6):
        _Program(rng).build()
        if seed % 5:
            (folder / "program.pb").write_bytes(graph.as_graph_def().SerializeToString())
            return folder / "program.pb"
        builder = v1.saved_model.Builder(str(folder / "program"))
        signatures = {
            "serving_default": _signature(graph, ["x", "p"], OUTPUTS),
            "state": _signature(graph, [], STATE),
        }
        with v1.Session(config=_config()) as session:
            session.run("init")
            builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
        return folder / "program"


def behaviour(path):
    """Return the fetched values and the whole state, after each of several calls."""
    if path.is_dir():
        meta = SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0]
        graph_def, saver = meta.graph_def, meta.saver_def
        start = saver.restore_op_name, {saver.filename_tensor_name: f"{path}/variables/variables"}
    else:
        graph_def, start = v1.GraphDef.FromString(path.read_bytes()), ("init", {})
    bodies = [graph_def.node, *(function.node_def for function in graph_def.library.function)]
    for node in (node for body in bodies for node in body):
        if node.op.endswith("PartitionedCall"):  # A call has optimizer settings of its own.
            node.attr["config_proto"].s = _config().SerializeToString()

    names, results = {node.name for node in graph_def.node}, []
    with tf.Graph().as_default(), v1.Session(config=_config()) as session:
        tf.import_graph_def(graph_def, name="")
        if start[0]:
            session.run(*start)
        for x, p, fetch in CALLS:
            feed = {f"{name}:0": value for name, value in (("x", x), ("p", p)) if name in names}
            results += session.run([f"{name}:0" for name in fetch], feed)
            results += session.run("state:0").tolist()
    return np.array(results).tolist()


@contextmanager
def control_flow(v2):
    switch = {True: v1.enable_control_flow_v2, False: v1.disable_control_flow_v2}
    before = v1.control_flow_v2_enabled()
    switch[v2]()
    try:
        yield
    finally:
        switch[before]()


def _config():
    config = oracle.unoptimized_config(cpus=1)
    config.inter_op_parallelism_threads = -1  # In the caller's thread, so that a seed repeats.
    config.operation_timeout_in_ms = 0
    return config


def _signature(graph, inputs, outputs):
    inputs, outputs = (
        {
            name: v1.saved_model.build_tensor_info(graph.get_tensor_by_name(f"{name}:0"))
            for name in names
        }
        for names in (inputs, outputs)
    )
    return v1.saved_model.build_signature_def(inputs, outputs)


class _Program:
    def __init__(self, rng):
        self.rng, self.constructs = rng, rng.randint(1, 4)  # Tracing them is most of the cost.
        self.x, self.p = v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.bool, [], "p")
        self.variable, self.tally, self.weight = (
            v1.Variable(value, use_resource=True).handle for value in (1.0, 0.0, 4.0)
        )
        self.ref = v1.Variable(2.0, use_resource=False)
        self.table = ops.MutableHashTableV2(
            key_dtype=tf.int64, value_dtype=tf.float32, shared_name="table"
        )

    def build(self):
        v1.variables_initializer(v1.global_variables(), name="init")
        state = [_read(self.variable), _read(self.tally), self.ref * 1.0, self.look_up()]
        tf.stack(state, name="state")
        block = _Block(self, [self.x], None, depth=0, in_function=False).run(
            self.rng.randint(5, 10)
        )
        tf.identity(block.pick(), name="first")
        tf.add_n(block.values, name="second")
        tf.identity(block.after(self.x), name="done")

    def look_up(self):
        return tf.reshape(
            ops.LookupTableFindV2(table_handle=self.table, keys=np.int64(0), default_value=9.0), []
        )


def _read(handle):
    return ops.ReadVariableOp(resource=handle, dtype=tf.float32)


class _Block:
    """A run of statements. `last` is the op that the next access to state waits for."""

    def __init__(self, program, values, last, depth, in_function):
        self.program, self.rng, self.values, self.last = program, program.rng, list(values), last
        self.depth, self.in_function = depth, in_function

    def run(self, statements):
        for _ in range(statements):
            choices = [self.compute, self.hand_on, self.relay, self.count, self.read, self.write]
            choices += [self.read, self.write]
            if self.program.constructs and self.depth < 3:
                choices += [self.branch, self.loop, self.call] * 2
            self.rng.choice(choices)()
        return self

    def pick(self):
        return self.rng.choice(self.values[-4:])

    def waiting(self):
        return tf.control_dependencies([] if self.last is None else [self.last])

    def after(self, value):
        """Return the value, once all accesses so far are done."""
        with self.waiting():
            return self.rng.choice([tf.identity, tf.identity, tf.stop_gradient, tf.negative])(value)

    # Plain statements

    def compute(self):
        a, b = self.pick(), self.rng.choice([self.pick(), _read(self.program.weight), 2.0])
        op = self.rng.choice([tf.add, tf.subtract, tf.maximum])
        self.values += [op(a, b) for _ in range(self.rng.randint(1, 2))]

    def hand_on(self):
        value = self.pick()
        ways = [
            lambda: tf.identity(value),
            lambda: tf.stop_gradient(value),
            lambda: tf.identity_n([value, self.pick()])[0],
            lambda: tf.debugging.check_numerics(value, "finite"),
            lambda: self.after(value),
        ]
        self.values.append(self.rng.choice(ways)())

    def relay(self):
        """Pass the order on through nodes that a pass may want to remove."""
        value, earlier = self.pick(), self.last
        ways = [
            lambda: self.after(value).op,
            lambda: tf.group(self.after(value), value),
            lambda: tf.negative(tf.identity(self.after(value))).op,
            lambda: tf.identity_n([value, self.after(self.pick())])[0].op,
            lambda: ops.Assert(condition=True, data=[self.after(value)]),
        ]
        self.last = self.rng.choice(ways)()
        if earlier is not None and self.rng.random() < 0.3:
            self.last = tf.group(self.last, earlier)

    def count(self):
        added = ops.AssignAddVariableOp(
            resource=self.program.tally, value=float(self.rng.randint(1, 99))
        )
        with tf.control_dependencies([added] if self.rng.random() < 0.7 else []):
            self.values.append(tf.identity(self.pick()))

    def read(self):
        program = self.program
        ways = [lambda: _read(program.variable), program.look_up]
        if not self.in_function:
            ways.append(lambda: program.ref * 1.0)
        with self.waiting():
            value = self.rng.choice(ways)()
        self.values.append(value)
        self.follow(value)

    def write(self):
        program, value = self.program, self.pick()
        ways = [
            lambda: ops.AssignVariableOp(resource=program.variable, value=value),
            lambda: ops.AssignSubVariableOp(resource=program.variable, value=value),
            lambda: ops.LookupTableInsertV2(
                table_handle=program.table, keys=np.int64(0), values=value
            ),
        ]
        if not self.in_function:
            ways.append(lambda: v1.assign_add(program.ref, value).op)
        with self.waiting():
            self.last = self.rng.choice(ways)()

    def follow(self, value):
        """Make later accesses wait for this value, and not just for its op."""
        ways = [
            tf.identity,
            tf.stop_gradient,
            tf.negative,
            lambda v: tf.identity_n([self.pick(), v])[0],
        ]
        self.last = self.rng.choice(ways)(value).op

    # Statements with bodies. Each body takes and returns a value that carries the order, and one
    # that does not.

    def body(self, ordered, plain, *, is_function, waits=True):
        in_function = self.in_function or is_function
        if waits and ordered.graph is not v1.get_default_graph():
            ordered = tf.identity(ordered)  # A captured value has no op in the body yet.
        elif waits and ordered.op.type == "Switch":
            ordered = tf.identity(ordered)
        inner = _Block(
            self.program,
            [ordered, plain],
            ordered.op if waits else None,
            self.depth + 1,
            in_function,
        )
        inner.run(self.rng.randint(0, 4))
        return inner.after(inner.pick()), inner.pick()

    def enter(self, build):
        """Order a construct by a control edge into it, or by the value that its body awaits."""
        self.program.constructs -= 1
        if self.rng.random() < 0.5:
            results = build(self.after(self.pick()), self.pick(), True)
        else:
            ordered, plain = self.pick(), self.pick()
            with self.waiting():
                results = build(ordered, plain, False)
        self.values += self.rng.choice([results, results, results[:1], results[1:], []])
        self.follow(results[0])

    @property
    def is_v2(self):
        return self.in_function or v1.control_flow_v2_enabled()

    def branch(self):
        flag = self.rng.choice(
            [
                lambda: self.program.p,
                lambda: self.pick() > 0,
                lambda: tf.constant(self.rng.random() < 0.5),
            ]
        )()
        flag = tf.identity(flag)

        def build(ordered, plain, waits):
            def side():
                return self.body(ordered, plain, is_function=self.is_v2, waits=waits)

            if self.is_v2 and self.rng.random() < 0.25:
                return tf.switch_case(tf.cast(flag, tf.int32), [side, side])
            return tf.cond(flag, side, side)

        self.enter(build)

    def loop(self):
        turns = self.rng.randint(0, 3)

        def turn(index, ordered, plain):
            return index + 1, *self.body(ordered, plain, is_function=self.is_v2)

        def build(ordered, plain, _):
            anything = [tf.TensorShape([]), tf.TensorShape(None), tf.TensorShape(None)]
            return tf.while_loop(
                lambda index, *_: index < turns, turn, [0, ordered, plain], anything
            )[1:]

        self.enter(build)

    def call(self):
        def build(ordered, plain, waits):
            def function(ordered, plain):
                return self.body(ordered, plain, is_function=True, waits=waits)

            specs = [tf.TensorSpec(None)] * 2
            if self.rng.random() < 0.5:  # This kind adds no control edges of its own.
                return v1.wrap_function(function, specs)(ordered, plain)
            traced = tf.function(function, autograph=False).get_concrete_function(*specs)
            results = traced(ordered, plain)
            return traced(*results) if waits and self.rng.random() < 0.3 else results

        self.enter(build)
