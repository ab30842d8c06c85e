import pytest

import graphlab as gl


def test_a_frozen_local_variable_that_starts_at_zero_is_no_difference(tmp_path):
    v1 = pytest.importorskip("tensorflow").compat.v1
    with v1.Graph().as_default(), v1.Session() as session:
        zero = v1.get_variable("zero", initializer=0.0, collections=["local_variables"])
        weight = v1.get_variable("weight", initializer=3.0)
        v1.add(v1.placeholder("float32", [], "x") * weight, zero, "y")
        session.run(weight.initializer)
        v1.train.Saver().save(session, str(tmp_path / "c"))
    trace = gl.run(gl.load(tmp_path / "c.meta", fetch="y"), "inference")
    assert "VarHandleOp" not in set(trace.model.nodes["op"])
    assert set(gl.verify(trace)["verdict"]) == {"equal"}
