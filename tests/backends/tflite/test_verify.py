"""`verify` on LiteRT."""

from dataclasses import dataclass

import numpy as np
import pytest

import graphlab as gl
from graphlab.core.editing.edit import Edit
from tests import corpus
from tests.backends.tflite import programs
from tests.backends.tflite.models import File, schema


@dataclass(frozen=True)
class Bypass(gl.passes.Pass):
    """Take an operator out, whatever it does."""

    node: str

    def propose(self, model):
        return Edit(model).bypass([model.find(self.node)], "on purpose")


def verify(file, pipeline="cleanup", inputs=None, **roots):
    return gl.verify(gl.run(gl.load(file.bytes(), **roots), pipeline), inputs)


def verdicts(table):
    return set(table["verdict"])


@pytest.mark.parametrize("entry", corpus.entries("tflite"))
def test_public_models_are_equal_wherever_litert_runs_them(entry):
    table = gl.verify(gl.run(gl.load(entry["path"]), ["inline_functions", "remove_unused_ops"]))
    assert verdicts(table) == {"equal" if entry["reference_loads"] == "yes" else "not_run"}


def test_the_sample_is_equal_whole_and_cropped():
    assert verdicts(gl.verify(gl.run(gl.datasets.load("tflite_classifier")))) == {"equal"}
    middle = gl.datasets.load("tflite_classifier", feed="stem", fetch="embedding")
    (row,) = gl.verify(gl.run(middle, "remove_unused_ops")).itertuples()
    assert row.verdict == "equal"
    assert "'stem' as the earlier model computed it" in row.detail


def test_a_wrong_pass_is_caught_and_its_node_named():
    (row,) = verify(programs.chain("ABS", "NEG", "SIN"), Bypass("neg")).itertuples()
    assert (row.verdict, row.tensor, row.culprit) == ("different", "sin", "neg")


def test_a_difference_that_only_a_later_call_shows():
    (row,) = verify(programs.accumulators(), Bypass("next_b")).itertuples()
    assert (row.verdict, row.tensor) == ("different", "b")
    assert "round 1 " not in row.detail


def test_every_signature_is_called_on_the_shared_state():
    assert verdicts(verify(programs.shared_variable())) == {"equal"}
    file = programs.shared_variable()
    file.main.table.operators[1].inputs[1] = file.main.op("SIN", [0], "written")
    file.main.table.operators.insert(0, file.main.table.operators.pop())
    (row,) = verify(file, Bypass("written")).itertuples()
    assert (row.verdict, row.tensor) == ("different", "scaled")


@pytest.mark.parametrize("node", ["out@then", "out@else"])
def test_both_branches_run(node):
    assert verdicts(verify(programs.branches(), Bypass(node))) == {"different"}


def test_a_fixed_input_is_fed_to_the_earlier_model():
    pipeline = [gl.passes.SetConstants({"p": True}), "dead_branches"]
    assert verdicts(verify(programs.branches(), pipeline)) == {"equal"}


def test_unnamed_tensors_are_found_after_their_indices_move():
    file = programs.split()
    for tensor in file.main.table.tensors:
        tensor.name = None
    table = verify(file, feed=["3", "4"])
    assert verdicts(table) == {"equal"}
    assert "'tensor_3'" in table["detail"][1]


def test_inputs_are_resized_to_the_users():
    file = File()
    x = file.main.input("x", (1,), shapeSignature=[-1])
    file.main.returns(file.main.op("NEG", [file.main.op("ABS", [x], "abs")], "y"))
    assert verdicts(verify(file, Bypass("abs"), {"x": np.arange(5)})) == {"equal"}
    assert verify(file, Bypass("abs"), {"x": [0, 0, 0, -4]})["max_error"][0] == 8


def test_strings():
    file = File()
    main = file.main
    words, index = main.input("words", (3,), "string"), main.weight("index", [2, 0], "int32")
    main.op("NEG", [index], main.tensor("unread", dtype="int32"))
    main.returns(main.op("GATHER", [words, index], main.tensor("y", dtype="string")))
    assert verdicts(verify(file)) == {"equal"}


def test_a_random_output_gets_the_same_draws():
    file = programs.chain("CAST")
    shape = file.main.weight("shape", [2], "int32")
    noise = file.main.op("RANDOM_UNIFORM", [shape], "noise", schema.RandomOptionsT())
    file.main.returns(file.main.op("ADD", [1, noise], "y"))
    assert verdicts(verify(file, "model_pruner")) == {"equal"}
    assert verdicts(verify(file, Bypass("y"))) == {"different"}


def test_a_custom_op_is_named_as_the_reason_for_not_running():
    (row,) = verify(programs.chain("Mine"), "remove_unused_ops").itertuples()
    assert row.verdict == "not_run"
    assert "custom op: Mine" in row.detail
    assert "inputs=" not in row.detail
