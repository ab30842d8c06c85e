"""Verifying and timing torch.export programs, and opening live ones."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.workloads.critical_values import CriticalValues
from tests.torch_programs import Module, exported, nn, torch

X = torch.linspace(-2, 2, 12).reshape(3, 4)


def counting(m, x):
    m.total.add_(x.sum(0) * 1)
    return x.sin()


@pytest.mark.filterwarnings("ignore:No complete tensor")
def test_an_exported_program_opens_with_its_weights_as_they_are():
    dense = nn.Linear(4, 2, dtype=torch.bfloat16)
    dense.weight = nn.Parameter(dense.weight.detach().t().contiguous().t())
    model = gl.load(torch.export.export(dense, (X.bfloat16(),)))
    expected = dense.weight.detach().float().numpy()
    dense.weight.data.zero_()
    np.testing.assert_array_equal(model.constant("weight"), expected)


def test_a_module_gets_the_line_that_exports_it():
    with pytest.raises(gl.UsageError, match=r"gl\.load\(torch\.export\.export\("):
        gl.load(Module(counting))


def test_the_decoder_verifies_with_no_inputs_given():
    verdicts = gl.verify(gl.run(gl.datasets.load("torch_decoder"), "inference,simplify"))
    assert set(verdicts["verdict"]) - {"unchanged"} == {"equal"}


def test_made_up_inputs_aim_at_the_numbers_that_a_program_compares_with():
    def compares(m, x):
        return x.clamp(max=50), x != 51, x > 52.5, x.clamp(min=m.least)

    model = gl.load(exported(compares, X, least=torch.tensor(-53.0)))
    found = CriticalValues(model).of_values(int(model.in_role("feed").argmax()))
    assert set(found) == {("match", 51), *(("threshold", n) for n in (50, 52.5, -53))}


def test_a_buffers_update_is_verified():
    def subtract(model):
        [add] = model.nodes.query("op == 'aten.add.Tensor'").index
        return gl.Edit(model).rewrite(add, "It is wrong.", op="aten.sub.Tensor")

    model = gl.load(exported(counting, X, total=torch.zeros(4)))
    verdicts = gl.verify(gl.run(model, ["functionalize", "simplify_arithmetic", subtract]))
    assert list(verdicts["verdict"]) == ["equal", "equal", "different"]


def test_inputs_outside_the_guards_do_not_run():
    sizes = [{0: torch.export.Dim("rows", max=4)}]
    trace = gl.run(gl.load(exported(lambda _, x: (x * 1).sin(), X, sizes=sizes)), "simplify")
    verdicts = gl.verify(trace, inputs={"inputs_0": np.ones((9, 4))})
    assert "equal" not in set(verdicts["verdict"])
    assert "at most 4" in " ".join(map(str, verdicts["detail"]))


def test_a_program_without_weights_is_optimized_but_does_not_run():
    with torch.device("meta"):
        file = exported(lambda m, x: m.dense(x * 1), torch.ones(2, 4), dense=nn.Linear(4, 4))
    trace = gl.run(gl.load(file), "simplify")
    assert set(trace.model.nodes["device"]) == {"meta"} and trace.model.graph.ops.sum() == 1
    assert set(gl.verify(trace)["verdict"]) == {"not_run"}


def test_a_profile_times_each_node_and_each_turn_of_a_loop():
    def function(_, x):
        return torch.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, z.sin()), (x[0, 0] * 0, x))

    model = gl.load(exported(function, X))
    profile = gl.profile(model).set_index("op")
    assert profile.loc["aten.sin.default", "calls"] == 3
    assert (profile["seconds"] > 0).all() and len(profile) == model.graph.ops.sum()


@pytest.mark.full
def test_a_benchmark_times_both_ends_of_a_trace():
    times = gl.benchmark(gl.run(gl.datasets.load("torch_decoder"), "inference"), seconds=0.2)
    assert len(times) >= 2 and (times["seconds"] > 0).all()
