import json

import onnx.parser
import pytest

import graphlab as gl
from graphlab.plots import theme
from tests import corpus, graphs, hostile

OF_TRACE = [
    gl.plots.nodes_by_step,
    gl.plots.nodes_by_op,
    gl.plots.control_edges_by_step,
    gl.plots.device_load,
    gl.plots.transfers_by_step,
    gl.plots.name_scopes,
]
OF_MODEL = [
    gl.plots.fan_in_out,
    gl.plots.worst_offenders,
    gl.plots.device_matrix,
    gl.plots.device_flow,
]


def every_plot(trace):
    return [plot(trace) for plot in OF_TRACE] + [plot(trace[0].model) for plot in OF_MODEL]


def bars(figure):
    return {bar.name: list(bar.x) for bar in figure.data if bar.type == "bar"}


def totals(figure):
    return [sum(row) for row in zip(*bars(figure).values(), strict=True)]


def test_the_plots_by_step_show_the_steps_table():
    trace = gl.run(gl.datasets.load("two_towers"))
    steps = trace.steps.query("status in ('input', 'changed')")
    assert totals(gl.plots.nodes_by_step(trace)) == steps["nodes"].tolist()
    assert totals(gl.plots.device_load(trace)) == steps["nodes"].tolist()
    assert totals(gl.plots.control_edges_by_step(trace)) == steps["control_edges"].tolist()
    assert bars(gl.plots.transfers_by_step(trace)) == {
        "crossing edges": steps["cross_device_edges"].tolist(),
        "Send/Recv pairs": steps["transfers"].tolist(),
    }


def test_a_bypassed_gate_shows_as_a_hundred_inherited_edges():
    guards = ["drives_control", "driven_by_control", "increases_edge_count"]
    model = gl.datasets.gates(10, 10)
    figure = gl.plots.control_edges_by_step(gl.run(model, gl.passes.ModelPruner(disable=guards)))
    assert list(bars(figure).values()) == [[20, 0], [0, 100]]
    curve, _, growing = gl.plots.fan_in_out(model).data
    assert [x * y for x, y in zip(curve.x, curve.y, strict=True)] == pytest.approx(
        [x + y for x, y in zip(curve.x, curve.y, strict=True)]
    )
    assert (growing.x, growing.y) == ((11,), (10,))


def test_the_matrix_and_the_flow_hold_every_transfer():
    model = gl.datasets.towers(3, 2)
    count = len(gl.analysis.transfers(model))
    assert (
        sum(cell or 0 for row in gl.plots.device_matrix(model).data[0].z for cell in row) == count
    )
    assert sum(gl.plots.device_flow(model).data[0].link.value) == count
    cells = {cell for row in gl.plots.device_matrix(model, "bytes").data[0].text for cell in row}
    assert "unknown" in cells


def test_the_treemap_is_bounded_and_adds_up():
    model = gl.datasets.towers(40, 60)
    [tiles] = gl.plots.name_scopes(gl.run(model, "model_pruner")).data
    assert len(tiles.ids) < 1000
    top = [size for size, parent in zip(tiles.values, tiles.parents, strict=True) if parent == "0"]
    assert sum(top) == tiles.values[0] == len(model.nodes)


def test_the_treemap_pools_numbered_scopes_that_are_too_small_alone():
    cells = [f"cell_{n}/a = Neg(x); cell_{n}/b = Neg(x)" for n in range(300)]
    model = graphs.model(";".join(["x = Placeholder()", *cells]))
    [tiles] = gl.plots.name_scopes(gl.run(model, [])).data
    sizes = dict(zip(tiles.labels, tiles.values, strict=True))
    assert sizes == {"all": 601, "cell_*": 600, "1 more": 1, "a": 300, "b": 300}


def test_the_treemap_starts_below_the_scope_that_every_node_is_in():
    model = graphs.model("net/body/a1/x = Placeholder(); net/body/a2/y = Neg(net/body/a1/x)")
    [tiles] = gl.plots.name_scopes(gl.run(model, [])).data
    assert tiles.labels == ("net/body/", "a1", "a2", "x", "y")
    assert tiles.hovertext[-1].startswith("net/body/a2/y<br>")


@pytest.mark.parametrize("sample", ["tflite_classifier", "onnx_branches"])
def test_a_plot_that_does_not_apply_says_why(sample):
    empty = [figure for figure in every_plot(gl.run(gl.datasets.load(sample))) if not figure.data]
    assert len(empty) == 7
    assert all("This format has no" in figure.layout.title.subtitle.text for figure in empty)


def test_long_names_that_differ_in_the_middle_get_different_labels():
    gates = [f"loss/gradients/conv-block-{n}/conv-1/conv2d/BiasAdd_grad/tuple/gate" for n in (1, 2)]
    text = "a = NoOp(); b = NoOp(); c = NoOp();"
    text += "".join(f"{gate} = NoOp(^a, ^b, ^c);" for gate in gates)
    text += ";".join(f"{end} = NoOp(^{gates[0]}, ^{gates[1]})" for end in "xyz")
    first, second = gl.plots.worst_offenders(graphs.model(text)).layout.yaxis.ticktext
    assert "block-1" in first
    assert "block-2" in second


def test_a_single_node_draws():
    figures = every_plot(gl.run(graphs.model("x = Placeholder()")))
    assert all(figure.data or figure.layout.title.subtitle.text for figure in figures)


def test_names_are_never_markup(tmp_path):
    trace = gl.run(hostile.model(tmp_path / "names.pb"), "model_pruner")
    text = "".join(json.dumps(figure.to_plotly_json(), default=str) for figure in every_plot(trace))
    assert "&lt;script&gt;" in text
    assert not [tag for tag in ("<script", "<img", "<a ", "<b>") if tag in text]


def test_names_that_differ_in_several_places_get_different_labels():
    names = [
        f"loss/gradients/conv-block-{block}/conv-block-{block}/conv-{n}/conv2d/{grad}/tuple/gate"
        for block in (1, 2)
        for n in (1, 2)
        for grad in ("BiasAdd_grad", "Conv2D_grad")
    ]
    labels = theme.texts(names, 44)
    assert len({label.partition(" #")[0] for label in labels}) == len(names)


def test_another_default_device_changes_what_crosses():
    trace = gl.run(graphs.model("x = Placeholder() @/gpu:0; y = Neg(x); z = Add(y, y) @/cpu:0"), [])
    crossing = [
        bars(gl.plots.transfers_by_step(trace, **options))["crossing edges"]
        for options in ({}, {"default_device": "/gpu:1"})
    ]
    assert crossing == [[1], [3]]


def test_the_costliest_nodes_of_a_real_model_are_told_apart_by_name():
    model = gl.load(corpus.path("metagraph/vdcnn-many-control-edges.meta"))
    labels = gl.plots.worst_offenders(model).layout.yaxis.ticktext
    assert len({label.partition(" #")[0] for label in labels}) == 10
    assert labels[0] == "conv-block-4…FusedBatchNorm_grad…group_deps"


def test_the_memory_curve_marks_a_peak_whose_node_also_holds_an_unknown_tensor():
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[1] x) => (float[n, 1000] y) <int64[1] size = {1000}> {
        a = Neg(x)
        found = NonZero(a)
        cast = Cast<to = 1>(found)
        column = Transpose(cast)
        wide = Expand(a, size)
        y = Add(column, wide)
    }"""
    plot = gl.plots.memory_curve(gl.costs(gl.load(onnx.parser.parse_model(text))))
    assert max(plot.data[0].y) < 4000 <= plot.data[1].y[0]
    assert "at least 4.0 kB" in plot.layout.title.subtitle.text
    assert list(plot.data[0].x) == [1]
    assert plot.layout.shapes[0].path == "M1.5,0H6.5V1H1.5Z"  # The other five are unknown.
