"""The passes that make a training graph deployable, judged by running TensorFlow."""

import re

import numpy as np
import pytest

import graphlab as gl
from tests import corpus, graphs, oracle, training_graphs
from tests.graphs import lines, verdict
from tests.notes import notes
from tests.oracle import serve, tf, v1
from tests.training_graphs import BATCH

COND = 'x = Placeholder(); p = Placeholder(dtype="bool"); s = Switch(x, p)\n'
TRAINING_OPS = r"Switch|Merge|Random|Variable|VarHandle|Grad|Apply|Assign|Call|Save|Restore"


def fix(model, pipeline, **values):
    return gl.run(model, [gl.passes.SetConstants(values), pipeline])


def assert_deployable(model):
    nodes = model.nodes
    assert nodes["op"][nodes["op"].str.contains(TRAINING_OPS)].tolist() == []
    assert not nodes["name"].str.contains("gradients").any()


def test_a_checkpoint_becomes_a_frozen_graph_with_the_same_outputs(tmp_path):
    path = gl.datasets.path("dropout_checkpoint")
    with v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config()) as session:
        v1.train.import_meta_graph(str(path)).restore(session, str(path.with_suffix("")))
        expected = session.run("probabilities:0", {"x:0": BATCH, "training:0": False})
    model = fix(gl.load(path, fetch="probabilities"), "inference", training=False).model
    assert_deployable(model)
    assert model.roots["name"].tolist() == ["probabilities", "x"]
    np.testing.assert_array_equal(
        oracle.evaluate(model, "probabilities:0", {"x:0": BATCH}), expected
    )
    np.testing.assert_allclose(
        serve(gl.save(model, tmp_path / "out"), x=BATCH), expected, atol=1e-6
    )
    with tf.Graph().as_default():
        assert v1.train.import_meta_graph(str(gl.save(model, tmp_path / "out.meta"))) is None


@pytest.mark.parametrize("pipeline", ["inference", "freeze_variables,cleanup"])
def test_a_keras_saved_model_is_frozen(tmp_path, pipeline):
    model = gl.run(gl.datasets.load("keras_classifier"), pipeline).model
    assert_deployable(model)
    folder = gl.save(model, tmp_path / "out")
    stored = tf.train.list_variables(str(folder / "variables" / "variables"))
    assert stored == [("_CHECKPOINTABLE_OBJECT_GRAPH", [])]
    expected = serve(gl.datasets.path("keras_classifier"), x=BATCH)
    np.testing.assert_allclose(serve(folder, x=BATCH), expected, atol=1e-6)


@pytest.mark.parametrize(
    "style",
    [
        {"resource": False, "functional": False, "default_flag": True},
        {"resource": True, "functional": False},
        {"resource": True, "functional": True},
    ],
    ids=str,
)
def test_every_style_of_checkpoint_is_frozen(tmp_path, style):
    expected = training_graphs.train_checkpoint(tmp_path / "model", **style)
    trace = fix(gl.load(tmp_path / "model.meta", fetch="y"), "inference", training=False)
    assert_deployable(trace.model)
    assert set(trace.model.nodes["function"]) == {""}
    np.testing.assert_array_equal(oracle.evaluate(trace.model, "y:0", {"x:0": BATCH}), expected)


def test_a_keras_rnn_whose_signatures_share_a_loop_is_frozen(tmp_path):
    layers = [tf.keras.Input((16,)), tf.keras.layers.Reshape((4, 4)), tf.keras.layers.GRU(2)]
    net = tf.keras.Sequential(layers)
    net.export(str(tmp_path / "in"))
    model = gl.run(gl.load(tmp_path / "in"), "inference").model
    assert not model.nodes["op"].str.contains("Var").any()
    if hasattr(tf.keras, "ops"):  # Keras 2 marks a GRU as replaceable, so its functions stay.
        assert_deployable(model)
    served = tf.saved_model.load(str(gl.save(model, tmp_path / "out"))).signatures["serve"]
    np.testing.assert_allclose(served(tf.constant(BATCH))["output_0"], net(BATCH), atol=1e-6)


@pytest.mark.parametrize(
    ("seed", "unreached"),
    [
        (12, ["freeze_variables"]),
        (17, []),
        (20, ["freeze_variables"]),
        (41, ["freeze_variables"]),
    ],
)
def test_random_programs_compute_the_same_after_every_step(tmp_path, seed, unreached):
    model = gl.load(training_graphs.save_random_program(tmp_path, seed))
    trace = fix(model, "inference", serving_default_p=bool(seed % 2))
    doubted = gl.verify(trace).query("verdict != 'equal'")
    # A branch that no input takes cannot run alone if it is handed a variable.
    assert doubted["pass"].tolist() == unreached
    assert doubted["detail"].str.match("No input reaches .* cannot run alone").all()
    assert doubted["inner"].isna().all()
    ends = gl.verify(trace[1].model, trace.model).iloc[0]
    assert ends["verdict"] == ("inconclusive" if unreached else "equal")
    assert ends["detail"].code == ("unreached" if unreached else "compared")


@pytest.mark.parametrize("name", ["half-plus-two-tf2", "half-plus-two-gpu"])
def test_public_saved_models_still_serve(tmp_path, name):
    trace = gl.run(gl.load(corpus.path(f"savedmodel/{name}")), "inference")
    assert (
        serve(
            gl.save(trace.model, tmp_path / "out"),
            x=tf.constant([3.0] if "tf2" in name else [[3.0]]),
        )
        == 3.5
    )


def test_a_checkpoint_elsewhere_is_frozen_and_verified_against(tmp_path):
    path = gl.datasets.path("dropout_checkpoint")
    (tmp_path / "alone.meta").write_bytes(path.read_bytes())
    freeze = gl.passes.FreezeVariables(checkpoint=path.with_suffix(".index"))
    model = gl.load(tmp_path / "alone.meta", fetch="probabilities")
    trace = gl.run(fix(model, "inference", training=False).model, [freeze, "cleanup"])
    assert_deployable(trace.model)
    assert set(gl.verify(trace)["verdict"]) == {"equal"}


@pytest.mark.parametrize("name", ["dropout_checkpoint", "queue_training", "two_towers"])
def test_a_saved_meta_graph_names_no_node_that_is_gone(name, tmp_path):
    model = gl.datasets.load(name)
    after = gl.run(model.with_roots(fetch=gl.analysis.likely_outputs(model)[0]), "inference").model
    meta = v1.MetaGraphDef.FromString(gl.save(after, tmp_path / "out.meta").read_bytes())
    assert {node.device for node in meta.graph_def.node} == {""}
    gone = set(model.nodes["name"]) - {node.name for node in meta.graph_def.node}
    with tf.Graph().as_default():
        v1.train.import_meta_graph(meta)
    meta.ClearField("graph_def")
    rest = meta.SerializeToString()
    scoped = [name for name in gone if "/" in name]
    assert len(scoped) > 50
    assert [name for name in scoped if re.search(re.escape(name).encode() + rb":\d", rest)] == []


def test_an_unset_flag_is_pointed_out():
    trace = gl.run(gl.datasets.load("frozen_dropout"), "inference")
    assert "'training'" in notes(*trace.warnings)["training_flag"]


def test_a_graph_that_only_trains_asks_for_fetches():
    with pytest.raises(gl.UsageError, match=r"Likely outputs: .*'probabilities'"):
        gl.run(gl.datasets.load("dropout_checkpoint"), "inference")


def test_without_a_checkpoint_the_variables_stay_and_the_step_says_so():
    model = gl.datasets.load("parameter_servers", fetch="probabilities")
    steps = gl.run(model, "inference").steps.set_index("pass")
    assert steps.loc["freeze_variables", "status"] == "skipped"
    with pytest.raises(gl.PassError, match="checkpoint="):
        gl.run(model, "freeze_variables")


@pytest.fixture
def counter(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        calls = v1.Variable(10.0, name="calls", use_resource=False)
        table = v1.get_variable(
            "table",
            shape=[4],
            initializer=v1.constant_initializer([1.0, 2.0]),
            partitioner=v1.fixed_size_partitioner(2),
        )
        first, second = table
        tf.multiply(tf.convert_to_tensor(table), v1.assign_add(calls, 1.0, name="bump"), name="y")
        tf.gather(first, 1, name="row")
        session.run(v1.global_variables_initializer())
        session.run(second.assign([3.0, 4.0]))
        return v1.train.Saver().save(session, str(tmp_path / "model"))


def test_freezing_a_written_variable_is_refused_by_the_writers_name(counter):
    with pytest.raises(gl.PassError, match=r"'calls' by 'bump'.*expose_state"):
        gl.run(gl.load(counter, fetch="y"), "freeze_variables")


def test_the_other_variables_can_freeze_and_the_saver_still_works(counter, tmp_path):
    trace = gl.run(gl.load(counter, fetch=["y", "row"]), "inference")
    assert "written" in trace.why("calls")["reason"].tolist()
    with v1.Session(graph=tf.Graph()) as session:
        saver = v1.train.import_meta_graph(str(gl.save(trace.model, tmp_path / "out.meta")))
        assert session.run("row:0") == 2
        saver.restore(session, counter)
        assert session.run("y:0").tolist() == [11, 22, 33, 44]


def test_a_variable_inside_functional_control_flow_is_frozen(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable([2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([2], name="x")])
    def forward(x):
        for _ in tf.range(3):
            x = x * module.scale if x[0] > 0 else x - module.scale
        return x

    tf.saved_model.save(module, str(tmp_path / "in"), signatures=forward)
    model = gl.run(gl.load(tmp_path / "in"), "inference").model
    assert not model.nodes["op"].str.contains("Var").any()
    x = tf.constant([1.0, 1.0])
    assert serve(gl.save(model, tmp_path / "out"), x=x).tolist() == [8, 27]


def test_a_variable_with_a_second_handle_stays(tmp_path):
    with v1.Session(graph=tf.Graph()) as session:
        total = v1.Variable(1.0, name="total", use_resource=True)
        alias = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="total")
        with tf.control_dependencies([tf.raw_ops.AssignAddVariableOp(resource=alias, value=1.0)]):
            tf.identity(total.read_value(), name="y")
        session.run(total.initializer)
        prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    trace = gl.run(gl.load(prefix, fetch="y"), "freeze_variables")
    assert verdict(trace, "total") == ("kept", "aliased")


def test_a_variable_stays_if_its_function_also_gets_one_that_is_written(tmp_path):
    module = tf.Module()
    module.fixed, module.count = tf.Variable(2.0), tf.Variable(0.0)

    @tf.function(input_signature=[tf.TensorSpec([], tf.resource)])
    def square(handle):
        def step(i, x):
            value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)
            return i + 1, x * tf.reshape(value, [])

        return tf.while_loop(lambda i, _: i < 2, step, (0, 1.0))[1]

    @tf.function(input_signature=[])
    def forward():
        module.count.assign_add(3.0)
        return square(module.fixed.handle) + square(module.count.handle)

    tf.saved_model.save(module, str(tmp_path / "in"), signatures=forward)
    trace = gl.run(gl.load(tmp_path / "in"), "inference")
    assert "shared_function" in set(trace.decisions["reason"])
    assert serve(gl.save(trace.model, tmp_path / "out")) == 13


@pytest.mark.parametrize("value", ["yes", 2, [True, False], None])
def test_a_value_that_does_not_fit_is_refused(value):
    model = graphs.model('p = Placeholder(dtype="bool", shape=()); y = LogicalNot(p)')
    with pytest.raises(gl.UsageError, match=r"'p' is bool\[\]"):
        gl.run(model, gl.passes.SetConstants({"p": value}))


def test_a_scalar_fills_a_shape_up_to_the_limit():
    text = 's = Placeholder(dtype="string", shape=(2,)); x = Placeholder(shape=(10**6, 10**6))'
    model = graphs.model(text, fetch=["s", "x"])
    filled = gl.run(model, gl.passes.SetConstants({"s": "é\0"})).model
    assert filled.constant("s").tolist() == ["é\0".encode()] * 2
    with pytest.raises(gl.LimitError, match="'x'"):
        gl.run(model, gl.passes.SetConstants({"x": 0}))


def test_a_predicate_is_seen_through_casts_and_negation():
    text = """x = Placeholder(); k = Const(value=0); c = Cast(k, SrcT="int32", DstT="bool")
        n = LogicalNot(c); p = Identity(n, T="bool"); s = Switch(x, p)
        a = Neg(s); b = Square(s:1); y = Merge(a, b)"""
    trace = gl.run(graphs.model(text, fetch="y"), "dead_branches")
    after = lines(trace.model)
    assert (after["s"], after["b"], after["y"]) == ("Identity(x, ^p)", "Square(s)", "Identity(b)")
    assert verdict(trace, "a") == ("removed", "dead")
    fed = gl.run(graphs.model(text, fetch="y", feed="k"), "dead_branches")
    assert verdict(fed, "s") == ("kept", "predicate_unknown")


@pytest.mark.parametrize("fetch", ["a", "y:1"])
def test_a_dead_branch_that_is_observed_stays(fetch):
    model = graphs.model(COND + "a = Neg(s); y = Merge(a, s:1)", fetch=["y", fetch])
    trace = fix(model, "dead_branches", p=True)
    assert verdict(trace, "s") == ("kept", "deadness_observed")
    assert oracle.evaluate(trace.model, "y:0", {"x:0": 2.0}) == 2


@pytest.mark.parametrize(
    ("flag", "index", "expected"), [(True, 0, 7), (False, 1, -6), (True, 9, 36)]
)
def test_functional_if_and_case_are_inlined(flag, index, expected):
    @tf.function
    def forward(x, flag, index):
        x = tf.cond(flag, lambda: x * 2, lambda: -x)
        return tf.switch_case(index, [lambda: x + 1, lambda: x * 2, lambda: x * x])

    specs = (tf.TensorSpec([]), tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.int32))
    trace = fix(
        gl.load(forward.get_concrete_function(*specs)), "dead_branches", flag=flag, index=index
    )
    assert set(trace.model.nodes["function"]) == {""}
    assert oracle.evaluate(trace.model, "Identity:0", {"x:0": 3.0}) == expected


def test_debug_ops_go_and_their_order_and_branch_stay():
    text = f"""{COND} k = CheckNumerics(x); q = Square(k); a = Assert(p, s:1)
        y = Print(q, s:1, ^a, U=["float32"], T="float32")"""
    after = lines(gl.run(graphs.model(text, fetch="y"), "debug_stripper").model)
    assert after["q"] == "Square(x)"
    assert after["a"] == "NoOp(^p, ^s/anchor_1)"
    assert after["y"] == "Identity(q, ^a, ^s/anchor_1)"


def test_inlining_keeps_side_effects_in_order():
    with tf.Graph().as_default() as graph:
        total = v1.Variable(1.0, name="total", use_resource=True)

        @tf.function
        def double():
            total.assign(total * 2)

        @tf.function
        def step(x):
            total.assign_add(x)
            double()
            before = total.read_value()
            double()
            return before, x

        first, _ = step(v1.placeholder(tf.float32, [], name="x"))
        with tf.control_dependencies([first]):
            tf.stack([first, step(tf.constant(1.0))[0]], name="y")
    trace = gl.run(gl.load(graph, fetch=["y", "total/Assign"]), "inline_functions,cleanup")
    assert set(trace[1].model.nodes["function"]) == {""}
    assert trace.steps["control_edges"][1] > trace.steps["control_edges"][0]
    for model in (trace[1].model, trace.model):
        with oracle.session(model) as session:
            for _ in range(10):
                session.run("total/Assign")
                assert session.run("y:0", {"x:0": 2.0}).tolist() == [6, 26]


@pytest.mark.parametrize("pipeline", ["cleanup", "inline_functions,cleanup"])
def test_a_loop_still_waits_for_the_write_that_also_gives_it_an_input(pipeline):
    """TensorFlow lowers the loop, whose read then waits for a control input but not for `x`."""
    with tf.Graph().as_default() as graph:
        total = v1.Variable(1.0, name="total", use_resource=True)

        @tf.function
        def slow_write(x):
            x = tf.while_loop(lambda i, _: i < 200, lambda i, x: (i + 1, x + 1), (0, x))[1]
            total.assign(x)
            return x

        @tf.function
        def forward(x):
            start = (0, slow_write(x))
            return tf.while_loop(lambda i, _: i < 1, lambda i, x: (i + 1, x + total), start)[1]

        tf.identity(forward(v1.placeholder(tf.float32, [], name="x")), name="y")
    model = gl.load(graph, fetch=["y", "total/Assign"])
    with oracle.session(gl.run(model, pipeline).model) as session:
        for _ in range(10):
            session.run("total/Assign")
            assert session.run("y:0", {"x:0": 0.0}) == 400


def nested_calls(depth, calls_each, recursive=False):
    graph = graphs.graph_def("x = Placeholder(); y = f0(x)")
    for level in range(depth):
        inner = f"f{level + 1}" if level + 1 < depth else "f0" if recursive else "Neg"
        body = "; ".join(
            f"n{i} = {inner}({f'n{i - 1}:y:0' if i else 'a'})" for i in range(calls_each)
        )
        function = graph.library.function.add(signature={"name": f"f{level}"})
        function.signature.input_arg.add(name="a", type="DT_FLOAT")
        function.signature.output_arg.add(name="y", type="DT_FLOAT")
        function.node_def.extend(graphs.graph_def(body).node)
        function.ret["y"] = f"n{calls_each - 1}:y:0"
    return gl.load(graph, fetch="y")


def test_nested_calls_are_inlined_but_recursion_and_blowup_are_not():
    flat = gl.run(nested_calls(2, 3), "inline_functions,cleanup").model
    assert flat.nodes["op"].value_counts()["Neg"] == 9
    assert oracle.evaluate(flat, "y:0", {"x:0": 2.0}) == -2
    assert verdict(gl.run(nested_calls(2, 1, recursive=True), "inline_functions"), "y") == (
        "kept",
        "recursive",
    )
    with pytest.raises(gl.LimitError, match="inlined"):
        gl.run(nested_calls(40, 2), "inline_functions")


@pytest.mark.parametrize(
    ("guard", "text", "feed"),
    [
        ("unresolved_outputs", "x = Placeholder(); i = Custom(x); y = Neg(x)", None),
        ("dead_cycle", "x = Placeholder(); i = Neg(i); y = Neg(x)", None),
        ("still_computed", "x = Placeholder(); i = Neg(x); k = Neg(x); y = Neg(k, ^i)", ["i", "k"]),
        ("is_interface", "i = VarHandleOp(); y = VariableV2()", ["i"]),
        ("overwritten", "i = VariableV2(); x = Placeholder(); y = InplaceAdd(i, x, x)", None),
    ],
)
def test_a_guard_that_needs_no_checkpoint_can_be_asked_outside_its_pass(guard, text, feed):
    guards = (*gl.passes.RemoveUnusedOps.guards, *gl.passes.FreezeVariables.guards)
    model = graphs.model(text, fetch="y", feed=feed)
    holds = next(found for found in guards if found.name == guard).holds(model)
    assert model.nodes["name"][holds].tolist() == ["i"]
