import os

import numpy as np
import pandas as pd
import pytest

import graphlab as gl
from graphlab.analysis import best_moves
from graphlab.passes import PlaceDevices, SetDevices
from graphlab.support.notes import code_of
from tests import corpus, graphs

CPU0, GPU0, GPU1 = "/device:CPU:0", "/device:GPU:0", "/device:GPU:1"
TWO = gl.Machine([GPU0, GPU1], bandwidth=1e4, latency=0.01)
SIZED = "_output_shapes=[(250,)]"
SEEDS = range(int(os.environ.get("GRAPHLAB_PLACEMENT_SEEDS", "12")))


def chains(length=4):
    """Two chains from a constant of 1,000 bytes each, with a second for every link."""
    lines = [f"{side}/0 = Const(value=np.zeros(250))" for side in "ab"]
    for side in "ab":
        lines += [f"{side}/{i + 1} = Neg({side}/{i}, {SIZED})" for i in range(length)]
    model = graphs.model("\n".join(lines))
    return model, (model.nodes["op"] == "Neg").astype(float)


def devices(model, machine, seconds):
    return gl.schedule(model, machine, seconds).set_index("name")["device"].to_dict()


def test_each_chain_gets_a_device_and_each_move_a_reason():
    model, seconds = chains()
    trace = gl.run(model, PlaceDevices(TWO, seconds))
    after = gl.schedule(trace.model, TWO, seconds)
    assert after.seconds == 4 and after.transfers.empty
    moved = after.query("device == @GPU1")["name"]
    reasons = trace.decisions.set_index("name")["reason"]
    assert set(reasons[moved]) == {"runs_alongside", "joins_neighbours"}
    assert "from 8 s to 4 s" in trace[-1].notes[0]
    assert gl.run(trace.model, PlaceDevices(TWO, seconds))[-1].status == "unchanged"


def test_nothing_moves_over_a_link_that_is_too_slow():
    model = graphs.model(f"x = Placeholder(shape=(250,)); a = Neg(x, {SIZED}); b = Abs(x, {SIZED})")
    slow = gl.Machine([GPU0, GPU1], bandwidth=1)
    assert gl.run(model, PlaceDevices(slow, {"a": 1, "b": 1}))[-1].status == "unchanged"


def test_pipeline_text_replays_it(tmp_path):
    model, seconds = chains()
    machine = gl.Machine([GPU0, GPU1], latency=0, memory={"GPU": np.inf}, speed={GPU1: 2})
    profile = pd.DataFrame({"seconds": seconds, "calls": 2})
    profile.to_csv(tmp_path / "times.csv")
    for times in (seconds, profile, tmp_path / "times.csv"):
        trace = gl.run(model, PlaceDevices(machine, times, {"a/1": "/gpu:1"}, seed=3, effort=0.2))
        again = gl.run(model, trace.pipeline)
        assert again.pipeline == trace.pipeline and again[-1].pass_.machine == machine
        assert again.model.nodes.equals(trace.model.nodes) and trace[-1].status == "changed"


def test_pins_hold_nodes_or_send_them():
    model, seconds = chains()
    held = gl.run(model, PlaceDevices(TWO, seconds, pin=["a/", "b/1"]))
    found = devices(held.model, TWO, seconds)
    assert {found[name] for name in ("a/0", "a/4", "b/1")} == {GPU0} and found["b/4"] == GPU1
    sent = gl.run(model, PlaceDevices(TWO, seconds, pin={"a/": GPU1, "b/": GPU1}))
    assert set(devices(sent.model, TWO, seconds).values()) == {GPU1}
    assert set(sent.decisions["reason"]) == {"pinned"}


STATE = f"""
    v = VariableV2(shape=(250,)) @/cpu:0; r = Neg(v, {SIZED}); set = Assign(v, r, {SIZED})
    c = Const(); text = AsString(c); spare = Assign(v, c)
"""
FAST_GPU = gl.Machine([CPU0, GPU0], latency=0, speed={"GPU": 10})
STATE_SECONDS = {"r": 1, "set": 1, "text": 1}


def test_state_stays_unless_freed_and_an_op_without_a_kernel_stays_on_a_cpu():
    model = graphs.model(STATE, fetch=["set", "text"])
    kept, freed = (gl.run(model, PlaceDevices(FAST_GPU, STATE_SECONDS, free=f)) for f in ([], "v"))
    for trace, home in ((kept, CPU0), (freed, GPU0)):
        found = gl.analysis.placement(trace.model).set_index("name")["device"]
        assert found[["v", "set", "spare", "r", "text"]].tolist() == [home] * 3 + [GPU0, CPU0]
    assert graphs.verdict(kept, "v") == ("kept", "stateful")
    assert graphs.verdict(freed, "r") == ("rewritten", "faster_device")
    assert graphs.verdict(freed, "spare") == ("rewritten", "colocated")


@pytest.mark.parametrize(("op", "home"), [("MatrixLogarithm", CPU0), ("Neg", GPU0)])
def test_a_call_stays_on_a_cpu_if_its_body_needs_one(op, home):
    graph = graphs.graph_def("x = Const(); y = PartitionedCall(x)")
    graph.node[1].attr["f"].func.name = "f"
    body = graph.library.function.add(signature={"name": "f"})
    body.signature.input_arg.add(name="p", type=graph.node[0].attr["dtype"].type)
    body.signature.output_arg.add(name="q", type=graph.node[0].attr["dtype"].type)
    body.node_def.add(name="n", op=op, input=["p"], attr={"T": graph.node[0].attr["dtype"]})
    body.ret["q"] = "n:y:0" if op == "Neg" else "n:output:0"
    placed = gl.run(gl.load(graph), PlaceDevices(FAST_GPU, {"y": 10})).model
    assert devices(placed, FAST_GPU, {"y": 10})["y"] == home


def test_every_node_that_runs_elsewhere_has_a_reason():
    model = gl.datasets.load("while_rnn")
    seconds = pd.Series(1.0, model.nodes.index)
    trace = gl.run(model, PlaceDevices(FAST_GPU, seconds, effort=0))
    before, after = (gl.schedule(step.model, FAST_GPU, seconds)["device"] for step in trace)
    reasons = trace.decisions.set_index("id")["reason"][before.index[before != after]]
    assert "follows_value" in set(reasons)
    assert not {"stateful", "needs_cpu"} & set(reasons)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": {"v": GPU0, "set": CPU0}}, "must share a device"),
        ({"pin": {"text": GPU0}}, "needs a CPU"),
        ({"pin": {"r": GPU1}}, "but the machine has"),
        ({"pin": ["nowhere/"]}, "No node is in the scope"),
        ({"pin": [1.5]}, "names, scopes or ids"),
        ({"seed": -1}, "whole number"),
        ({"effort": "much"}, "0 or more"),
        ({"effort": 1e308}, "up to 1,000,000"),
        ({"machine": {"devices": [GPU0], "bandwith": 1}}, "bandwidth"),
        ({"machine": 2}, "gl.Machine"),
    ],
)
def test_bad_options_get_a_message(options, message):
    given = {"machine": FAST_GPU, "seconds": STATE_SECONDS} | options
    with pytest.raises(gl.UsageError, match=message):
        gl.run(graphs.model(STATE, fetch=["set", "text"]), PlaceDevices(**given))


def test_memory_comes_before_time_and_it_says_when_nothing_fits():
    model, seconds = chains()

    def placed(memory):
        machine = gl.Machine([GPU0, GPU1], speed={GPU1: 0.01}, memory=memory)
        return machine, gl.run(model, PlaceDevices(machine, seconds))

    assert placed(5000)[1][-1].status == "unchanged"
    machine, tight = placed(3000)
    assert gl.schedule(tight.model, machine, seconds).devices["fits"].all()
    assert "makes_room" in set(tight.decisions["reason"])
    step = placed(1500)[1][-1]
    assert step.status == "skipped" and "No placement was found that fits" in step.notes[0]


def test_when_nothing_fits_it_names_only_what_holds_nodes_back():
    model = graphs.model("v = VariableV2(shape=(250,)); r = Neg(v)")

    def advice(**options):
        placer = PlaceDevices(gl.Machine([GPU0, GPU1], memory=10), {"r": 1}, **options)
        return gl.run(model, placer)[-1].notes[0].partition("which has 10 B.")[2]

    assert advice() == " Stateful nodes move only with free=True."
    assert advice(pin=["v"], free=True) == " Pinned nodes stay there."
    assert advice(free=True) == ""


def test_a_gain_that_rests_on_transfers_of_unknown_size_says_so():
    model = graphs.model("x = Placeholder(shape=(None,)); a = Neg(x); b = Abs(x)")
    placer = PlaceDevices(gl.Machine([GPU0, GPU1], bandwidth=1), {"a": 1, "b": 1})
    notes = gl.run(model, placer)[-1].notes
    assert "from 2 s to 1 s" in notes[0]
    assert "The size of 1 transfer is unknown, so only latency counts." in notes


def random_case(seed):
    rng, names = np.random.default_rng(seed), ["", "/cpu:0", "/gpu:0", "/gpu:1", "/job:far/gpu:0"]
    lines = ["n0 = Placeholder(shape=(250,))"]
    for node in range(1, 30):
        a, b, c = (f"n{index}" for index in rng.integers(node, size=3))
        call = rng.choice(
            [
                "Const(value=np.zeros(250))",
                "VariableV2(shape=(250,))",
                f"Identity({a}, {SIZED})",
                f"Add({a}, {b}, {SIZED})",
                f"Add({a}, {b}, ^{c}, {SIZED})",
                f"Neg({a}, {SIZED}, _class=['loc:@{b}'])",
                f"MatrixSquareRoot({a}, {SIZED})",
            ]
        )
        lines.append(f"n{node} = {call} @{rng.choice(names)}".removesuffix(" @"))
    model = graphs.model("\n".join(lines))
    machine = gl.Machine(
        [*rng.permutation(names[1:4]).tolist(), names[4]], 10 ** rng.uniform(2, 5), 0.05
    )
    return model, machine, pd.Series(rng.exponential(size=30), model.nodes.index)


def assert_feasible(model, found, seconds):
    assert np.allclose(found["end"] - found["start"], seconds[found.index])
    for _, own in found.sort_values(["start", "end"]).groupby("device"):
        assert (own["start"].to_numpy()[1:] >= own["end"].to_numpy()[:-1]).all()
    arrival = found.transfers.groupby(["id", "port", "dst_device"])["end"].min()
    for edge in model.edges.itertuples():
        src, dst = found.loc[edge.src], found.loc[edge.dst]
        assert dst["start"] >= src["end"]
        if src["device"] != dst["device"]:
            assert dst["start"] >= arrival[edge.src, edge.src_port, dst["device"]] > src["end"]
    assert found.lower_bound <= found.seconds * (1 + 1e-9)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graphs_get_feasible_schedules_and_placements(seed):
    model, machine, seconds = random_case(seed)
    trace = gl.run(model, PlaceDevices(machine, seconds, pin=["n7"], seed=seed, effort=0.1))
    before, after = (gl.schedule(step.model, machine, seconds) for step in trace)
    assert_feasible(model, before, seconds)
    assert_feasible(trace.model, after, seconds)
    assert after.seconds <= before.seconds
    stays = (before["op"] == "VariableV2") | (before["name"] == "n7")
    assert after["device"][stays].equals(before["device"][stays])
    assert after.query("op == 'MatrixSquareRoot'")["device"].str.contains("CPU").all()
    group = gl.analysis.placement(model)["group"].drop(0)  # A feed enters at the client.
    assert (after["device"].groupby(group).nunique() == 1).all()
    moved = after.index[after["device"] != before["device"]]
    assert set(moved) <= set(trace.decisions.query("action == 'rewritten'")["id"])


def test_the_first_move_does_not_depend_on_how_many_are_asked_for():
    model = random_case(1)[0]
    assert best_moves(model, most=1).equals(best_moves(model, most=50).head(1))


@pytest.mark.parametrize("objective", ["bytes", "time"])
def test_a_move_saves_the_bytes_or_time_that_it_says(objective):
    model, machine, seconds = random_case(2)
    timed = {"machine": machine, "seconds": seconds} if objective == "time" else {}

    def cost(model):
        if timed:
            return gl.schedule(model, **timed).seconds
        return gl.analysis.transfers(model)["bytes"].sum()

    moves = best_moves(model, most=3, objective=objective, **timed)
    assert len(moves)
    for move in moves.to_dict("records"):
        after = gl.run(model, SetDevices(move["move_to"], only=move["ids"])).model
        saved = move["seconds_saved" if timed else "bytes_saved"]
        assert cost(model) - cost(after) == pytest.approx(saved)
    pinned = best_moves(model, objective=objective, pin=moves["ids"][0], **timed)
    assert moves["name"][0] not in set(pinned["name"])


def test_moves_leave_the_parameter_server_its_variables_unless_they_are_freed():
    model = gl.load(corpus.path("graphdef/a3c-pong-parameter-server.pbtxt"))
    variables = set(model.nodes.index[model.nodes["op"].str.startswith("Variable")])
    options = {"most": 100, "default_device": "/job:worker/task:0"}
    assert not variables & set(best_moves(model, **options)["ids"].explode())
    assert variables & set(best_moves(model, free=True, **options)["ids"].explode())


def test_it_asks_for_sizes_rather_than_place_by_unknown_times():
    model = gl.datasets.towers(2, depth=4)
    machine = gl.Machine([CPU0, GPU0, GPU1])
    step = gl.run(model, PlaceDevices(machine))[-1]
    assert step.status == "skipped" and code_of(step.notes[0]) == "times_unknown"
    assert "shapes={" in step.notes[0]
    sized = gl.run(model, PlaceDevices(machine, shapes={"batch": 10**6}, effort=0.1))[-1]
    assert sized.status == "changed" and code_of(sized.notes[0]) == "placed"


def test_it_says_how_much_of_the_run_state_and_pins_hold_in_place():
    model = graphs.model(STATE, fetch="set")

    def shares(**options):
        notes = gl.run(model, PlaceDevices(FAST_GPU, {"r": 1, "set": 3}, **options))[-1].notes
        return {note.code: note.facts["share"] for note in notes if "held" in code_of(note)}

    assert shares() == pytest.approx({"held_by_state": 3 / 3.1}, rel=1e-3)
    assert shares(pin="r") == pytest.approx({"held_by_pins": 0.25, "held_by_state": 0.75})
    assert shares(free=True) == {}
