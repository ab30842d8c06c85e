"""Every public edit, in every format, in the main graph and in a body: edit, save, reload, run."""

import numpy as np
import pytest

import graphlab as gl
from tests import formats_alike as alike
from tests import graphs
from tests.formats_alike import X, node

PROGRAM = "e = Neg(count); a = Neg(x); b = Abs(a); c = Neg(x); d = Add(b, c); y = Mul(d, half)"
BEFORE = (abs(X) - X) / 2


@pytest.fixture(
    scope="module",
    params=[(format, in_body) for format in alike.FORMATS for in_body in (False, True)],
    ids=lambda param: param[0] + ("-body" if param[1] else ""),
)
def model(request):
    return alike.build(request.param[0], PROGRAM, in_body=request.param[1])


def tensor(model, name):
    return gl.Tensor(node(model, name))


def add(edit, op, inputs, near="y", attributes=None):
    model = edit.model
    return edit.add(
        alike.native(model.format, op),
        inputs,
        "test",
        near=node(model, near),
        attributes=attributes,
    )


def bypass_and_merge(model, edit):
    return edit.bypass([node(model, "b")], "test").merge(node(model, "c"), node(model, "a"), "test")


def rewrite_op(model, edit):
    return edit.rewrite([node(model, "b")], "test", op=alike.native(model.format, "Relu"))


def rewrite_value(model, edit):
    return edit.rewrite([node(model, "half")], "test", attributes={"value": [2, 3]})


def remove_unread(model, edit):
    return edit.remove([node(model, "count"), node(model, "e")], "test")


def replace_by_existing(model, edit):
    return edit.replace(node(model, "d"), tensor(model, "b"), "test")


def replace_by_constant(model, edit):
    value = edit.constant(np.float32([4, 6]), "test", near=node(model, "d"))
    return edit.replace(node(model, "d"), value, "test")


def replace_result_by_constant(model, edit):
    value = edit.constant(np.float32([4, 6]), "test", near=node(model, "y"))
    return edit.replace(node(model, "y"), value, "test")


def replace_by_new_nodes(model, edit):
    three = edit.constant(np.float32(3), "test", near=node(model, "y"))
    [x] = model.inputs(node(model, "a"))
    scaled = add(edit, "Mul", [add(edit, "Tanh", [x]), three])
    return edit.replace(node(model, "y"), add(edit, "Sub", [scaled, tensor(model, "d")]), "test")


def replace_a_constant(model, edit):
    two = edit.constant(np.float32([2, 2]), "test", near=node(model, "half"))
    return edit.replace(node(model, "half"), add(edit, "Neg", [two], near="half"), "test")


def replace_twice(model, edit):
    edit.replace(node(model, "d"), add(edit, "Relu", [tensor(model, "c")]), "first")
    return edit.replace(node(model, "d"), add(edit, "Tanh", [tensor(model, "b")]), "second")


EDITS = {
    bypass_and_merge: -X,
    rewrite_op: (np.maximum(-X, 0) - X) / 2,
    rewrite_value: BEFORE * 2 * [2, 3],
    remove_unread: BEFORE,
    replace_by_existing: abs(X) / 2,
    replace_by_constant: [2, 3],
    replace_result_by_constant: [4, 6],
    replace_by_new_nodes: np.tanh(X) * 3 - BEFORE * 2,
    replace_a_constant: BEFORE * -4,
    replace_twice: np.tanh(abs(X)) / 2,
}


@pytest.mark.parametrize("change", EDITS, ids=lambda change: change.__name__)
def test_the_saved_model_computes_what_the_edit_says(model, change, tmp_path):
    trace = gl.run(model, lambda model: change(model, gl.Edit(model)))
    assert trace[1].status == "changed"
    for result in (trace.model, gl.run(trace, "cleanup").model):
        np.testing.assert_allclose(alike.run(result, tmp_path), EDITS[change], rtol=1e-5)


def test_inputs_and_readers(model):
    assert model.inputs(node(model, "d")) == [tensor(model, "b"), tensor(model, "c")]
    [x] = model.inputs(node(model, "a"))
    assert {node(model, "a"), node(model, "c")} <= set(model.readers(x.node))
    assert model.readers(node(model, "d")) == [node(model, "y")]


def test_a_replaced_node_keeps_its_id_and_absorbs_what_only_it_needed(model):
    trace = gl.run(model, lambda model: replace_by_constant(model, gl.Edit(model)))
    assert node(trace.model, "d") == node(model, "d")
    decided = trace.decisions.set_index("name")
    assert decided.loc["d", "action"] == "rewritten"
    assert (
        decided.loc[["a", "b", "c"], ["action", "target"]].values.tolist() == [["removed", "d"]] * 3
    )
    assert len(decided) == 4


def same_op(model, edit):
    return edit.rewrite([node(model, "b")], "test", op=alike.native(model.format, "Abs"))


def same_value(model, edit):
    return edit.rewrite([node(model, "half")], "test", attributes={"value": [0.5, 0.5]})


def same_nodes(model, edit):
    half = edit.constant(np.float32([0.5, 0.5]), "test", near=node(model, "y"))
    return edit.replace(node(model, "y"), add(edit, "Mul", [tensor(model, "d"), half]), "test")


def itself(model, edit):
    return edit.replace(node(model, "b"), tensor(model, "b"), "test")


@pytest.mark.parametrize("change", [same_op, same_value, same_nodes, itself])
def test_rewriting_to_what_a_node_is_changes_nothing(model, change):
    step = gl.run(model, lambda model: change(model, gl.Edit(model)))[1]
    assert (step.status, len(step.decisions)) == ("unchanged", 0)


def whole_numbers(edit):
    return edit.constant(np.int32([1, 2]), "test", near=node(edit.model, "y"))


def floats(edit, *shape):
    return edit.constant(np.ones(shape, "f"), "test", near=node(edit.model, "y"))


REFUSED = {
    "has no output 1": lambda m, e: add(e, "Neg", [gl.Tensor(node(m, "a"), 1)]),
    "has no op": lambda m, e: add(e, "Negg", [tensor(m, "a")]),
    "no op .*[Rr][Ee][Ll][Uu][Uu]": lambda m, e: e.rewrite([node(m, "a")], "test", op="RELUU"),
    "mixes types|inconsistent type": lambda m, e: add(e, "Add", [tensor(m, "a"), whole_numbers(e)]),
    "number of inputs|input size": lambda m, e: add(e, "Add", [tensor(m, "a")]),
    "cannot take its place": lambda m, e: e.replace(node(m, "d"), whole_numbers(e), "test"),
    "cycle": lambda m, e: e.replace(node(m, "a"), add(e, "Neg", [tensor(m, "d")]), "test"),
    "number of inputs|has input size": lambda m, e: add(e, "Transpose", [tensor(m, "a")] * 3),
    "cannot have T=|needs a float|unsupported type": lambda m, e: add(
        e, "Tanh", [whole_numbers(e)]
    ),
    "Tshape|whole numbers|type mismatch": lambda m, e: add(
        e, "Reshape", [tensor(m, "a"), floats(e, 1)]
    ),
    "matrix (product|multiplication)": lambda m, e: add(
        e, "MatMul", [floats(e, 3, 4), floats(e, 5, 6)]
    ),
    "alpha": lambda m, e: add(e, "LeakyRelu", [tensor(m, "a")], attributes={"alpha": "steep"}),
    "not a gl.Tensor": lambda m, e: add(e, "Neg", ["a"]),
    "not in the model": lambda m, e: add(e, "Neg", [gl.Tensor(10_000)]),
}


@pytest.mark.parametrize("complaint", REFUSED)
def test_what_the_runtime_would_refuse_is_refused(model, complaint):
    def propose(model):
        edit = gl.Edit(model)
        REFUSED[complaint](model, edit)
        return edit

    with pytest.raises(gl.PassError, match=complaint):
        gl.run(model, propose)


@pytest.mark.parametrize("format", alike.FORMATS)
def test_a_read_out_of_a_body_is_refused(format):
    model = alike.build(format, PROGRAM, in_body=True)
    with pytest.raises(gl.PassError, match="in another function"):
        gl.run(model, lambda m: gl.Edit(m).replace(node(m, "out"), tensor(m, "d"), "test"))


@pytest.mark.parametrize("format", alike.FORMATS)
def test_merging_into_another_dtype_is_refused(format):
    model = alike.build(format, PROGRAM)
    with pytest.raises(gl.PassError, match=r"need float32.*int32"):
        gl.run(model, lambda m: gl.Edit(m).merge(node(m, "half"), node(m, "count"), "test"))


@pytest.mark.parametrize("format", alike.FORMATS)
def test_an_edit_takes_plain_names_whole_numbers_for_floats_and_any_byte_order(format, tmp_path):
    def propose(model):
        edit = gl.Edit(model)
        values = edit.constant(np.array([-1, 2], ">f4"), "test", near="y")
        leaky = add(edit, "LeakyRelu", [values], attributes={"alpha": 3})
        return edit.replace("y", leaky, "test")

    result = gl.run(alike.build(format, "y = Neg(x)"), propose).model
    assert alike.run(result, tmp_path).tolist() == [-3, 2]


def test_a_tflite_softmax_is_not_left_with_a_beta_of_zero():
    model = alike.build("tflite", "y = Neg(x)")
    with pytest.raises(gl.PassError, match="needs the attribute 'beta'"):
        add(gl.Edit(model), "Softmax", [tensor(model, "y")])


LOOP = """x = Placeholder(); c = Const(); p = Placeholder(dtype='bool');
    enter = Enter(x, frame_name='f'); head = Merge(enter, back); flag = Enter(p, frame_name='f');
    s = Switch(head, flag); k = Const(^head); n = Mul(s:1, k); back = NextIteration(n);
    exit = Exit(s); y = Mul(exit, c)"""
ACROSS_FRAMES = {
    "into": lambda m, e: e.replace(
        "n", add(e, "Mul", [tensor(m, "k"), tensor(m, "c")], "n"), "test"
    ),
    "out of": lambda m, e: e.replace("y", add(e, "Mul", [tensor(m, "n"), tensor(m, "c")]), "test"),
    "round": lambda m, e: e.replace("n", tensor(m, "c"), "test"),
    "merge": lambda m, e: e.merge("k", "c", "test"),
    "bypass": lambda m, e: e.bypass(["enter"], "test"),
}


@pytest.mark.parametrize("case", ACROSS_FRAMES)
def test_a_read_across_a_loop_frame_is_refused(case):
    with pytest.raises(gl.PassError, match="from different loops"):
        gl.run(graphs.model(LOOP, fetch="y"), lambda m: ACROSS_FRAMES[case](m, gl.Edit(m)))
