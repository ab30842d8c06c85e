import pandas as pd
import pytest

import graphlab as gl
from graphlab.costing.costs import cost_table
from graphlab.plots.costs import cost_by_op, cost_by_scope, memory_curve
from graphlab.widgets.costs import _figures
from tests.benchmarks.costs import onnx_chain
from tests.costing.test_costs import dense


def profile(seconds):
    columns = {"name": list(seconds), "seconds": list(seconds.values())}
    return pd.DataFrame(columns).assign(op="Add", function="", calls=2)


def bars(plot):
    return dict(zip(plot.layout.yaxis.ticktext, plot.data[0].x, strict=True))


def test_flops_by_op_add_up_to_the_total():
    costs = gl.costs(dense(2))
    assert bars(cost_by_op(costs)) == {"MatMul": 128, "Relu": 8}
    assert bars(cost_by_op(costs, most=1)) == {"MatMul": 128, "1 more": 8}


def test_a_scope_with_most_of_the_time_is_shown_by_its_parts():
    table = profile({"net/a/x": 2.0, "net/a/y": 2.0, "net/b/x": 3.0, "<b>/z": 1.0})
    assert bars(cost_by_scope(table)) == {"net/a": 4, "net/b": 3, "&lt;b&gt;": 1}


def test_a_node_in_a_branch_counts_for_the_module_that_the_file_states():
    table = profile({"node_1": 1.0, "node_2/Attention": 2.0, "dense/MatMul": 3.0})
    table["module"] = ["attention", "attention", "dense"]
    table["function"] = ["", "node_2/else_branch", "body"]
    assert bars(cost_by_scope(table)) == {"attention": 3, "body()": 3}


def test_a_long_curve_is_thinned_and_keeps_its_peak():
    costs = gl.costs(onnx_chain(2400))
    costs.loc[costs.index[1001], "live_bytes"] = 10**6
    curve = memory_curve(costs).data[0]
    assert len(curve.y) <= 2000
    assert max(curve.y) == 10**6


@pytest.mark.parametrize("plot", [cost_by_op, cost_by_scope, memory_curve])
def test_a_plot_says_what_it_lacks(plot):
    assert "shapes=" in plot(cost_table(dense("batch"))).layout.meta["message"]
    with pytest.raises(gl.UsageError, match=r"gl\.costs"):
        plot(dense(2))


def test_the_explorers_total_says_that_it_takes_each_branch_once():
    costs = gl.costs(dense(2))
    assert _figures(costs)["FLOPs"] == "136"
    costs.attrs["counted_once"] = 1
    assert _figures(costs)["FLOPs"] == "136 with each branch and loop once"
