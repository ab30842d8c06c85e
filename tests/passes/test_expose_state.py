"""With its state handed from call to call, a frozen model does what the stateful one did."""

import random

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.tensorflow import variables
from tests import oracle
from tests.backends.tensorflow.test_state import checkpointed, saved_runnable
from tests.notes import notes
from tests.oracle import tf, v1
from tests.training_graphs import control_flow

PIPELINE = "inference,expose_state,inference"


def first_state(model):
    names = model.roots["name"][model.roots["name"].str.endswith("/initial")]
    return {name.removesuffix("/initial"): model.constant(name) for name in names}


def calls_in_turn(model, inputs):
    """Return `y` for each `x`, and the last state."""
    state, results, inputs_of = first_state(model), [], set(model.roots["name"])
    with oracle.session(model) as session:
        for x in inputs:
            # A state that is overwritten before it is read needs no input.
            feed = {f"{name}/in:0": v for name, v in state.items() if f"{name}/in" in inputs_of}
            feed["x:0"] = x
            y, state = session.run(["y:0", {name: f"{name}/out:0" for name in state}], feed)
            results.append(y)
    return results, state


@pytest.mark.parametrize("pipeline", [PIPELINE, "expose_state,inference,simplify"], ids=str)
def test_a_stateful_keras_rnn_is_frozen(tmp_path, pipeline):
    layers = [tf.keras.Input((4, 3), 2, name="x"), tf.keras.layers.LSTM(5, stateful=True)]
    net, x = tf.keras.Sequential(layers), tf.random.stateless_normal((2, 4, 3), (1, 2))
    net(x)  # So that the first state is not zero.
    trace = gl.run(gl.load(net), pipeline)
    model = trace.model
    assert not model.nodes["op"].str.contains("Var").any()
    exposing = next(step.index for step in trace if step.name == "expose_state")
    assert ("written_variables" in notes(*trace[:exposing].warnings)) == (pipeline == PIPELINE)
    assert "written_variables" not in notes(*trace.warnings)
    saved_runnable(model, tmp_path / "out.pb")
    loaded = tf.saved_model.load(str(saved_runnable(model, tmp_path / "out")))
    keys = model.roots.set_index("name")["key"].to_dict()
    state = {keys[f"{name}/in"]: tf.constant(v) for name, v in first_state(model).items()}
    assert len(state) == 2
    for signature in ("serve", "serving_default", "serve"):
        results = loaded.signatures[signature](x=x, **state)
        np.testing.assert_allclose(results["output_0"], net(x), atol=1e-6)
        state = {key: results[key.removesuffix("_in") + "_out"] for key in state}


@pytest.mark.parametrize("is_sequential", [True, False])
def test_a_stateful_keras_rnn_keeps_its_batch_size_so_that_its_output_is_verified(is_sequential):
    x, rnn = tf.keras.Input((4, 3), 5, name="x"), tf.keras.layers.GRU(2, stateful=True)
    net = tf.keras.Sequential([x, rnn]) if is_sequential else tf.keras.Model({"x": x}, rnn(x))
    trace = gl.run(gl.load(net), "inference")
    verdicts = gl.verify(trace)
    assert set(verdicts["verdict"]) == {"equal"}
    assert not verdicts["detail"].str.contains("refused").any()


@pytest.mark.parametrize("seed", range(8))
def test_random_reads_and_writes_in_order_give_the_same_values(tmp_path, seed):
    rng, inputs = random.Random(seed), [1.0, -2.0, 0.5]
    with checkpointed(tmp_path / "c") as x:
        variables = [v1.Variable([1.0, n], name=f"v{n}", use_resource=seed % 2) for n in range(2)]
        y = last = tf.add(x, [0.0, 1.0])
        for _ in range(8):
            variable, other = rng.sample(variables, 2)
            with tf.control_dependencies([last, y]):
                if rng.random() < 0.4:
                    y = y * 0.5 + (variable.sparse_read(1) if seed % 2 else variable.read_value())
                else:
                    write = rng.choice([v1.assign, v1.assign_add, v1.assign_sub])
                    last = write(variable, y * 2 if rng.random() < 0.7 else other.read_value() + 0)
                    last = last.op
        with tf.control_dependencies([last]):
            tf.add(y, 0.0, name="y")
    with v1.Session(graph=tf.Graph(), config=oracle.unoptimized_config()) as session:
        v1.train.import_meta_graph(f"{tmp_path}/c.meta").restore(session, f"{tmp_path}/c")
        expected = [session.run("y:0", {"x:0": x}) for x in inputs]
        model = gl.run(gl.load(tmp_path / "c", fetch="y"), PIPELINE).model
        results, state = calls_in_turn(model, inputs)
        np.testing.assert_array_equal(results, expected)
        for name, value in state.items():
            read = session.graph.get_collection("variables", name)[0]
            np.testing.assert_array_equal(value, session.run(read))


def test_each_signature_gets_the_state_that_it_uses(tmp_path):
    module, specs = tf.Module(), [tf.TensorSpec([], name="x")]
    module.total = tf.Variable(1.0, name="total")
    bodies = {
        "add": lambda x: module.total.assign_add(x) * 10,
        "put": lambda x: module.total.assign(x) * 10,
        "peek": lambda x: module.total * x,
        "apart": lambda x: -x,
    }
    for name, body in bodies.items():
        setattr(module, name, tf.function(body, input_signature=specs, autograph=False))
    model = gl.run(gl.load(module), PIPELINE).model
    loaded = tf.saved_model.load(str(saved_runnable(model, tmp_path / "out")))
    given, results = {"x": tf.constant(2.0), "total_in": tf.constant(3.0)}, {}
    for name, signature in loaded.signatures.items():
        found = signature(**{key: given[key] for key in signature.structured_input_signature[1]})
        results[name] = {key: float(value) for key, value in found.items()}
    assert results == {
        "add": {"output_0": 50, "total_out": 5},
        "put": {"output_0": 20, "total_out": 2},
        "peek": {"output_0": 6},
        "apart": {"output_0": -2},
    }
    own = gl.run(
        gl.load(module, fetch=model.roots.query("source == 'add'")["name"].iloc[0]), PIPELINE
    )
    assert tf.saved_model.load(str(gl.save(own.model, tmp_path / "own"))).signatures


@pytest.mark.parametrize("resource", [True, False])
@pytest.mark.parametrize(
    ("guard", "forward"),
    [
        ("unordered", lambda v, x: v1.assign_add(v, [x]) + v1.assign(v, [x])),
        ("unordered", lambda v, x: v * x + v1.assign(v, [x])),
        ("not_plain", lambda v, x: v1.scatter_add(v, [0], [x]) * 2),
        ("not_plain", lambda v, x: tf.cond(x > 0, lambda: v1.assign(v, [x]) * 2, lambda: x[None])),
    ],
)
def test_state_that_has_no_single_value_stays(tmp_path, resource, guard, forward):
    with control_flow(functional=resource), checkpointed(tmp_path / "c") as x:
        tf.identity(forward(v1.Variable([1.0], name="v", use_resource=resource), x), name="y")
    trace = gl.run(gl.load(tmp_path / "c", fetch="y"), gl.passes.ExposeState())
    assert trace.why("v")["reason"].tolist() == [guard]
    assert "'v'" in notes(trace.warnings[0])["nodes_stay"]


def test_a_references_old_read_that_is_used_after_the_write_stays(tmp_path):
    with checkpointed(tmp_path / "c") as x:
        variable = v1.Variable(1.0, name="v", use_resource=False)
        with tf.control_dependencies([v1.assign_add(variable, variable * x)]):
            tf.negative(variable, name="y")  # TensorFlow gives the new value here.
    trace = gl.run(gl.load(tmp_path / "c", fetch="y"), gl.passes.ExposeState())
    assert trace.why("v")["reason"].tolist() == ["unordered"]


@pytest.mark.parametrize("resource", [True, False])
def test_verification_hands_the_state_on_and_judges_the_next_one(tmp_path, monkeypatch, resource):
    with checkpointed(tmp_path / "c") as x:
        variable = v1.Variable(1.0, name="v", use_resource=resource)
        old = variable.read_value() * 2
        with tf.control_dependencies([v1.assign_add(variable, old * x).op]):
            tf.negative(old, name="y")
    model = gl.load(tmp_path / "c", fetch="y")
    assert set(gl.verify(gl.run(model, PIPELINE))["verdict"]) == {"equal"}
    monkeypatch.setitem(variables._OP_OF_UPDATE, "AssignAdd", "Sub")
    wrong = gl.verify(gl.run(model, "expose_state"))
    assert wrong["verdict"].tolist() == ["different"]
