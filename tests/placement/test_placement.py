import random

import pandas as pd
import pytest

import graphlab as gl
from graphlab.analysis import best_moves, placement, placement_conflicts, traffic, transfers
from graphlab.core.devices import Device, canonical_device
from tests import graphs

CPU0, CPU1, CPU2 = (f"/device:CPU:{index}" for index in range(3))


def homes(text, **options):
    table = placement(graphs.model(text), **options).set_index("name")
    return {name: (row["device"], row["why"]) for name, row in table.iterrows()}


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("/gpu:0", "/device:GPU:0"),
        ("CPU:1", CPU1),
        ("/device:cpu:1", CPU1),
        ("/task:1/job:ps", "/job:ps/task:1"),
        ("/job:a/job:b/replica:*", "/job:b"),
        ("/device:TPU", "/device:TPU:*"),
        ("/nonsense", "/nonsense"),
    ],
)
def test_spellings(written, canonical):
    assert canonical_device(written) == canonical


def test_merging_unites_fields_and_soft_placement_opens_them():
    parse = Device.parse
    assert parse("/job:ps").merged(parse("/gpu:1")) == parse("/job:ps/gpu:1")
    assert parse("/gpu:0").merged(parse("/gpu:1"), soft=True) == Device(type="GPU")
    assert parse("/gpu:0").merged(parse("/cpu:0"), soft=True) == Device()
    with pytest.raises(gl.UsageError, match="different job"):
        parse("/job:a").merged(parse("/job:b"), soft=True)


def test_any_device_text_parses_back_or_is_refused():
    rng, pieces = random.Random(0), ["/", ":", "job", "task", "device", "gpu", "*", "1", "٣", "a"]
    parsed = 0
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 5)))
        try:
            device = Device.parse(text)
        except gl.UsageError:
            continue
        parsed += 1
        assert Device.parse(str(device)) == device
    assert parsed > 100


def test_each_node_says_why_it_is_where_it_is():
    assert homes("""
        v = VariableV2() @/cpu:1; c = Const(); set = Assign(v, c) @/cpu:2
        a = Neg(v) @/cpu:2; shape = Shape(a); b = Neg(a)
        near = Neg(b, _class=["loc:@a"])
    """) == {
        "v": (CPU1, "requested"),
        "c": (CPU1, "joins_consumers"),
        "set": (CPU1, "overruled"),
        "a": (CPU2, "requested"),
        "shape": (CPU2, "follows_input"),
        "b": (CPU0, "default"),
        "near": (CPU2, "colocated"),
    }


def test_the_default_device_completes_partial_requests():
    found = homes(
        "a = Const() @/job:ps; b = Neg(a); c = Neg(b) @/cpu:0",
        default_device="/job:worker/task:1/gpu:0",
    )
    assert [device for device, _ in found.values()] == [
        "/job:ps/task:0/device:GPU:0",
        "/job:worker/task:1/device:GPU:0",
        "/job:worker/task:1/device:CPU:0",
    ]


def test_conflicts_are_listed():
    model = graphs.model("""
        a = Const() @/cpu:1; b = Neg(a, _class=["loc:@a"]) @/cpu:2; c = Neg(b) @/nonsense
        v = VarHandleOp() @/cpu:1; r = ReadVariableOp(v) @/cpu:2
    """)
    found = placement_conflicts(model).set_index("name")[["other", "error"]]
    assert found.T.to_dict("list") == {"b": ["a", True], "c": ["", True], "r": ["v", False]}


def test_two_spellings_are_one_device():
    model = graphs.model("a = Const() @/gpu:0; b = Neg(a) @/device:GPU:0; t = NoOp(^b) @/GPU:0")
    assert transfers(model).empty
    assert gl.run(model, []).steps["cross_device_edges"].tolist() == [0]


def test_edges_pairs_and_bytes_are_three_figures():
    model = graphs.model(
        """
        x = Placeholder(shape=(None, 4)); u = Unheard(x)
        a = Add(x, x) @/cpu:1; b = Add(a, u) @/cpu:1; t = NoOp(^b) @/cpu:1
        """
    )
    known = traffic(model, batch_size=10).iloc[0]
    assert known.tolist() == [CPU0, CPU1, 3, 2, 160, 1]
    assert traffic(model)["bytes"].iloc[0] is pd.NA
    assert transfers(model).set_index("name")["edges"].to_dict() == {"x": 2, "u": 1}


def test_bytes_that_the_file_does_not_state_are_inferred():
    pytest.importorskip("tensorflow")
    model = graphs.model("x = Placeholder(shape=(None, 4)); u = Neg(x); y = Abs(u) @/cpu:1")
    assert transfers(model, batch_size=10).set_index("name")["bytes"]["u"] == 160


@pytest.mark.parametrize("name", ["two_towers", "parameter_servers"])
def test_a_suggested_move_saves_what_it_says(name):
    model = gl.datasets.load(name)
    moves = best_moves(model, most=3)
    assert len(moves) and moves["transfers_saved"].is_monotonic_decreasing
    for move in moves.itertuples():
        counts = gl.run(model, gl.passes.SetDevices(move.move_to, only=move.ids)).steps["transfers"]
        assert counts[0] - counts[1] == move.transfers_saved


def test_a_body_is_placed_once_apart_from_its_callers_and_its_boundary_is_free():
    graph = graphs.graph_def("x = Placeholder() @/cpu:1; a = f(x) @/cpu:1; y = f(a) @/cpu:1")
    function = graph.library.function.add(signature={"name": "f"}, ret={"y": "far:y:0"})
    function.signature.input_arg.add(name="arg", type="DT_FLOAT")
    function.signature.output_arg.add(name="y", type="DT_FLOAT")
    function.node_def.extend(graphs.graph_def("near = Neg(arg); far = Neg(near:y:0) @/cpu:2").node)
    model = gl.load(graph, fetch="y")
    assert placement(model).query("function == 'f'")["device"].tolist() == [CPU0, CPU2]
    assert transfers(model).query("function == 'f'")["name"].tolist() == ["near"]


def test_a_dataset_stays_with_its_source():
    assert homes("""
        n = Const(value=5, dtype="int64"); d = RangeDataset(n, n, n) @/cpu:1; t = TakeDataset(d, n)
    """)["t"] == (CPU1, "colocated")


def test_set_devices_selects_by_scope_pattern_and_op():
    model = graphs.model("t/a = Const(); t/b = Neg(t/a); tt/c = Neg(t/b)")

    def moved(**selectors):
        return gl.run(model, gl.passes.SetDevices("/gpu:1", **selectors)).decisions["name"].tolist()

    assert moved(scope="t/") == ["t/a", "t/b"]
    assert moved(pattern="[ac]$") == ["t/a", "tt/c"]
    assert moved(scope="t", ops="Neg") == ["t/b"]
    for selectors in ({"scope": "nothing"}, {"pattern": "("}):
        with pytest.raises(gl.UsageError):
            moved(**selectors)


def test_set_devices_keeps_to_the_graphs_spelling_so_that_twins_merge():
    model = graphs.model("a = Const() @/gpu:0; b = Const() @/gpu:1; y = Sub(a, b)")
    trace = gl.run(model, "set_devices('/device:GPU:0', only=b),cleanup")
    assert graphs.lines(trace.model)["y"] == "Sub(a, a)"


def test_leftover_devices_block_the_pruner():
    model = gl.datasets.towers(2, 3)
    blocked = gl.blocked_by_placement(model, "model_pruner")
    assert set(blocked["reason"]) == {"driven_by_another_device"} and len(blocked) == 6
    assert gl.run(model, "clear_devices").steps["transfers"].tolist() == [10, 0]


def test_a_duplicate_on_another_device_is_blocked():
    model = graphs.model("x = Placeholder(); a = Neg(x); b = Neg(x) @/cpu:1; y = Sub(a, b)")
    blocked = gl.blocked_by_placement(model)
    assert blocked[["name", "reason"]].to_numpy().tolist() == [["b", "twin_elsewhere"]]


def test_an_unsupported_op_splits_the_accelerated_part():
    model = graphs.model("x = Placeholder(); a = Neg(x); b = Erf(a); c = Neg(b); d = Sin(c)")
    assert gl.analysis.partitions(model, ["Neg"])["partition"].tolist() == [0, 1, 2, 3]
    assert gl.analysis.partition_transfers(model, ["Neg"])["name"].tolist() == ["a", "b", "c"]
    costs = gl.analysis.unsupported_costs(model, ["Neg"])
    assert costs.to_numpy().tolist() == [["Erf", 1, 2, 2], ["Sin", 1, 1, 1]]
