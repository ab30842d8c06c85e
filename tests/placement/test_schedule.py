"""Schedules of cases that are worked by hand."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import graphlab as gl
from graphlab.placement.simulation import simulate
from graphlab.plots.schedule import timeline
from tests import graphs
from tests.benchmarks import two_servers

GPU0, GPU1, CPU0, CPU1 = "/device:GPU:0", "/device:GPU:1", "/device:CPU:0", "/device:CPU:1"
# A tensor of 250 floats takes 1 s on the wire, and arrives 0.5 s later.
MACHINE = gl.Machine([GPU0, GPU1], bandwidth=1000, latency=0.5)
X = "x = Placeholder(shape=(250,));"
SIZED = "_output_shapes=[(250,)]"


def run(text, machine=MACHINE, fetch=None, **seconds):
    return gl.schedule(graphs.model(text, fetch=fetch), machine, seconds)


def spans(table):
    return {row.name: (row.start, row.end) for row in table.itertuples() if row.end > row.start}


def test_a_device_runs_one_node_at_a_time_in_the_order_they_become_ready():
    found = run(X + "a = Neg(x); b = Neg(a); c = Abs(x)", a=1, b=2, c=4)
    assert spans(found) == {"a": (0, 1), "c": (1, 5), "b": (5, 7)}
    assert (found.seconds, found.parallelism, found.lower_bound) == (7, 7 / 4, 4)
    assert found["critical"].all() and found.transfers.empty


def test_readers_on_one_device_share_a_transfer():
    found = run(X + f"a = Neg(x, {SIZED}); b = Neg(a) @/gpu:1; c = Abs(a) @/gpu:1", a=1, b=2, c=3)
    assert spans(found) == {"a": (0, 1), "b": (2.5, 4.5), "c": (4.5, 7.5)}
    (pair,) = found.transfers.itertuples()
    assert (pair.name, pair.bytes, pair.start, pair.end, pair.critical) == ("a", 1000, 1, 2.5, True)
    assert found.devices["busy_seconds"].to_dict() == {GPU0: 1, GPU1: 5}


def test_transfers_take_turns_on_a_link_but_their_latencies_overlap():
    text = X + f"a = Neg(x, {SIZED}); b = Abs(x, {SIZED}); y = Add(a, b) @/gpu:1"
    found = run(text, a=0, b=0, y=1)
    assert found.transfers[["start", "end"]].to_numpy().tolist() == [[0, 1.5], [1, 2.5]]
    assert found.seconds == 3.5


def test_links_between_hosts_and_speeds_have_their_own_figures():
    hosts = ["/job:a/gpu:0", "/job:a/gpu:1", "/job:b/gpu:0"]
    links = {"network_bandwidth": 100, "network_latency": 2}
    machine = gl.Machine(hosts, 1000, 0.5, speed={hosts[2]: 4}, **links)
    text = X + "near = Neg(x) @/job:a/gpu:1; far = Neg(x) @/job:b/gpu:0"
    assert spans(run(text, machine, near=1, far=1)) == {"near": (1.5, 2.5), "far": (12, 12.25)}


A, B = "/job:a/device:CPU:0", "/job:b/device:CPU:0"


def on_servers(text, copy_bandwidth=2000, **seconds):
    """Copying a tensor takes 0.5 s, on each side."""
    machine = gl.Machine([A, B], 1000, 0.5, copy_bandwidth=copy_bandwidth)
    return run(text.replace(")", f", {SIZED})"), machine, **seconds)


def test_a_server_sends_nothing_before_it_first_runs_out_of_work():
    text = f"x = Const(value=0.0); a = Neg(x); b = Abs(x); far = Neg(a) @{B}; d = Neg(b)"
    seconds = {"a": 1, "b": 2, "d": 3, "far": 4}
    assert spans(on_servers(text, **seconds))["far"] == (7.5, 11.5)
    assert spans(on_servers(text, np.inf, **seconds))["far"] == (2.5, 6.5)


def test_a_server_carries_on_with_a_reader_before_it_sends():
    text = f"""
        x = Const(value=0.0) @{B}; v = Neg(x) @{B}
        a = Neg(v); b = Neg(a); far = Neg(a) @{B}; c = Abs(v)
    """
    found = on_servers(text, v=0, a=1, b=2, c=4, far=9)
    # Of the two orders, that with c first is the slower.
    assert spans(found) == {"c": (1.5, 5.5), "a": (5.5, 6.5), "b": (6.5, 8.5), "far": (10, 19)}
    assert found["critical"].all()


def test_a_busy_server_copies_in_before_it_goes_on():
    text = f"""
        x = Const(value=0.0) @{B}; s = Neg(x) @{B}
        y = Const(value=0.0); a = Neg(y); b = Neg(a); z = Add(b, s)
    """
    found = spans(on_servers(text, s=1, a=2, b=2, z=1))
    assert found == {"s": (0, 1), "a": (0, 2), "b": (2.5, 4.5), "z": (4.5, 5.5)}


@pytest.mark.parametrize("seed", range(8))
def test_servers_keep_every_order_and_do_one_thing_at_a_time(seed):
    rng, devices = np.random.default_rng(seed), [A, B, "/job:c/cpu:0", "/job:b/gpu:0"]
    lines = ["n0 = Const(value=0.0)"]
    for at in range(1, 40):
        a, b, wait = rng.integers(at, size=3)
        lines.append(f"n{at} = Add(n{a}, n{b}, ^n{wait}, {SIZED}) @{rng.choice(devices)}")
    model, seconds = graphs.model("\n".join(lines)), rng.integers(0, 3, 40)
    machine = gl.Machine(devices, 1000, seed % 2, copy_bandwidth={"CPU": 2000})
    found, edges = gl.schedule(model, machine, dict(enumerate(seconds))), model.edges
    assert (found["start"][edges["dst"]].to_numpy() >= found["end"][edges["src"]].to_numpy()).all()
    assert (found.transfers["start"].to_numpy() >= found["end"][found.transfers["id"]]).all()
    for _, own in found.sort_values(["start", "end"]).groupby("device"):
        assert (own["start"].to_numpy()[1:] >= own["end"].to_numpy()[:-1]).all()
    assert found.query("critical")["end"].max() <= found.seconds
    assert found.query("critical")["start"].min() == 0


def test_a_run_is_cut_short_only_if_it_cannot_beat_the_time_given():
    text = f"""
        x = Const(value=0.0) @{B}; v = Neg(x) @{B}
        a = Neg(v); b = Neg(a); far = Neg(a) @{B}; c = Abs(v)
    """
    whole = on_servers(text, v=0, a=1, b=2, c=4, far=9)
    scenario, risk = whole.scenario, whole.simulated.risk
    given = scenario.tasks, scenario.hardware, scenario.placed.assigned
    found = {limit: simulate(*given, to_beat=limit + risk).seconds for limit in range(25)}
    assert all(limit < seconds for limit, seconds in found.items() if seconds != whole.seconds)
    assert found[0] < found[24] == whole.seconds


def test_no_gain_is_promised_from_a_branch_that_real_servers_run_in_turn():
    """With these figures they took 18.3 ms alone, and 22.5 ms with the longest branch apart."""
    machine = gl.Machine(two_servers.DEVICES, 3.4e9, 2.2e-4)
    alone, apart = (two_servers.branches(lambda at, n=n: n * (at > 0)) for n in (0, 1))
    seconds = two_servers.seconds(alone, {"MatMul": 1.17e-3, "NoOp": 1.1e-3})
    assert gl.schedule(apart, machine, seconds).seconds == pytest.approx(22.5e-3, rel=0.15)
    placed = gl.run(alone, gl.passes.PlaceDevices(machine, seconds, ["done"], effort=0.2)).model
    assert gl.schedule(placed, machine, seconds).seconds == pytest.approx(18.3e-3, rel=0.15)


def test_feeds_and_fetches_pass_through_the_clients_cpu():
    machine = gl.Machine([CPU0, GPU0], 1000, 0.5)
    found = run(X + f"y = Neg(x, {SIZED}) @/gpu:0", machine, y=1)
    assert spans(found) == {"y": (1.5, 2.5)} and found.seconds == 4


CHAINS = """
    p = Const(); a = Neg(p); b = Neg(a)
    q = Const() @/gpu:1; c = Neg(q, ^b) @/gpu:1; d = Neg(c, ^p) @/gpu:1
"""


def test_a_control_edge_costs_the_time_that_it_serializes():
    found = run(CHAINS, fetch=["b", "d"], a=2, b=2, c=1, d=2)
    assert found.seconds == 7.5
    table = found.control_edges()[["src_name", "dst_name", "critical", "waited", "seconds_saved"]]
    assert table.to_numpy().tolist() == [["b", "c", True, 4.5, 3.5], ["p", "d", False, 0, 0]]
    assert found.control_edges(most=1)["seconds_saved"].isna().tolist() == [False, True]


def test_only_the_longer_chain_is_critical():
    found = run(CHAINS.replace(", ^b", ""), a=2, b=2, c=1, d=2)
    assert found.query("critical")["name"].tolist() == ["p", "a", "b"]


def test_parallelism_by_step_and_by_name():
    model = graphs.model(CHAINS, fetch=["b", "d"])
    seconds = {"a": 2, "b": 2, "c": 1, "d": 2}
    trace = gl.run(model, "set_devices('/gpu:0')")
    table = gl.analysis.parallelism(trace, MACHINE, seconds)
    figures = ["work", "longest_path", "seconds", "seconds_without_control"]
    assert table[figures].to_numpy().tolist() == [[7, 7, 7.5, 4], [7, 7, 7, 7]]
    named = gl.analysis.parallelism({"before": model, "after": trace}, MACHINE, seconds)
    assert named["seconds"].to_dict() == {"before": 7.5, "after": 7}
    with pytest.raises(gl.UsageError, match="takes a trace"):
        gl.analysis.parallelism(model)


def test_peak_memory_counts_buffers_once_and_frees_them():
    text = f"""
        w = Const(value=np.zeros(250)); r = Identity(w); a = Neg(r, {SIZED}); b = Neg(a, {SIZED})
        c = Neg(b, {SIZED}); d = Neg(c, {SIZED}) @/gpu:1
    """
    found = run(text, gl.Machine([GPU0, GPU1], 1000, memory=2500), a=1, b=1, c=1, d=1)
    assert found.devices["peak_bytes"].tolist() == [3000, 2000]
    assert found.devices["fits"].tolist() == [False, True]


LOOP = """
    zero = Const(); enter = Enter(zero, frame_name="f"); merge = Merge(enter, next)
    test = Less(merge, merge); go = LoopCond(test); switch = Switch(merge, go); exit = Exit(switch)
    body = Neg(switch:1) @/gpu:1; back = Identity(body); next = NextIteration(back); y = Neg(exit)
"""


def test_what_follows_a_loop_waits_for_its_body_and_each_iteration_sends():
    model, machine = graphs.model(LOOP, fetch="y"), gl.Machine([GPU0, GPU1], np.inf, 0.5)
    assert gl.schedule(model, machine, {"test": 1, "go": 0, "body": 2, "y": 1}).seconds == 5
    profile = pd.DataFrame({"seconds": 0.0, "calls": 10}, model.nodes.index)
    assert gl.schedule(model, machine, profile).seconds == 10


def test_a_call_takes_its_share_of_its_bodys_time():
    graph = graphs.graph_def("x = Placeholder(); a = f(x); y = f(a)")
    function = graph.library.function.add(signature={"name": "f"}, ret={"y": "inner:y:0"})
    function.signature.input_arg.add(name="arg", type="DT_FLOAT")
    function.signature.output_arg.add(name="y", type="DT_FLOAT")
    function.node_def.extend(graphs.graph_def("inner = Neg(arg)").node)
    model = gl.load(graph, fetch="y")
    found = gl.schedule(model, MACHINE, {"inner@f": 6, "a": 0, "y": 1})
    assert spans(found) == {"a": (0, 3), "y": (3, 7)}
    assert gl.schedule(model, MACHINE, {"a": 2, "y": 1}).seconds == 3


def test_estimates_come_from_costs_and_the_result_counts_each_basis():
    model = graphs.model("""
        x = Placeholder(shape=(10, 10)); m = MatMul(x, x, _output_shapes=[(10, 10)])
        y = Neg(m, _output_shapes=[(10, 10)])
    """)
    found = gl.schedule(model, gl.Machine([CPU0], flops=1000, memory_bandwidth=1200), {"y": 5})
    assert found.seconds == pytest.approx(2000 / 1000 + 1200 / 1200 + 5, abs=1e-5)
    assert found.attrs["basis"] == {"measured": 0, "given": 1, "estimated": 2, "unknown": 0}
    assert "1 given, 2 estimated" in found.summary


def test_missing_devices_and_kernels_fall_back_to_a_cpu():
    text = "c = Const(); far = Neg(c) @/job:ps; s = AsString(c) @/gpu:1"
    found = run(text, far=1, s=1)
    assert found["device"].tolist() == [GPU0, "/job:ps/task:0/device:CPU:0", CPU0]
    assert "does not list the device of 1 node, such as 'far'" in found.attrs["notes"][0]


@pytest.mark.parametrize("name", ["two_towers", "parameter_servers"])
def test_the_transfers_are_those_that_tensorflow_makes(name):
    model = gl.datasets.load(name)
    found = gl.schedule(model, seconds=pd.Series(1e-6, model.nodes.index), shapes=None)
    counted = gl.analysis.transfers(model, default_device=found.machine.devices[0])
    columns = ["name", "port", "src_device", "dst_device"]
    ours, theirs = (sorted(t[columns].to_numpy().tolist()) for t in (found.transfers, counted))
    assert ours == theirs and ours


def test_the_chrome_trace_has_every_slice_and_none_overlap(tmp_path):
    text = X + f"a = Neg(x, {SIZED}); b = Abs(x, {SIZED}); y = Add(a, b) @/gpu:1"
    run(text, a=0, b=0, y=1).save_trace(tmp_path / "run.json")
    events = json.loads((tmp_path / "run.json").read_text())["traceEvents"]
    slices = [(e["name"], e["tid"], e["ts"], e["dur"]) for e in events if e.get("dur")]
    assert slices == [("y", 2, 2.5e6, 1e6), ("a", 3, 0, 1.5e6), ("b", 4, 1e6, 1.5e6)]
    assert [e["args"]["name"] for e in events if e["name"] == "process_name"] == [GPU0, GPU1]


def test_a_schedule_behaves_as_a_table():
    found = run(X + "a = Neg(x)", a=1)
    assert type(found[["start"]]) is pd.DataFrame and len(pd.concat([found, found])) == 4
    assert pickle.loads(pickle.dumps(found))["end"].tolist() == [0, 1]
    assert "estimated 1 s" in repr(found) and "bandwidth" in found._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"devices": []}, "list of devices"),
        ({"devices": GPU0}, "list of devices"),
        ({"devices": ["/gpu:0", GPU0]}, "2 times"),
        ({"devices": ["gpu"]}, "not a device name"),
        ({"devices": {GPU0, GPU1}}, "list of devices"),
        ({"bandwidth": 0}, "above 0"),
        ({"bandwidth": 1e-320}, "takes from"),
        ({"latency": 10**400}, "takes from"),
        ({"memory": {"/gpu:0": 1, GPU0: 2}}, "twice"),
        ({"bandwidth": "fast"}, "above 0"),
        ({"latency": -1}, "0 or more"),
        ({"latency": np.nan}, "0 or more"),
        ({"memory": {GPU1: 1}}, "no device or device type"),
        ({"speed": {"GPU": True}}, "above 0"),
    ],
)
def test_a_bad_machine_gets_a_message(arguments, message):
    with pytest.raises(gl.UsageError, match=message):
        gl.Machine(**{"devices": [GPU0]} | arguments)


@pytest.mark.parametrize(
    ("seconds", "message"),
    [
        ({"a": -1}, "0 or more"),
        ({"a": np.inf}, "finite"),
        ({"a": 1e308}, "at most 1e"),
        ({"a": 10**400}, "must hold numbers"),
        ({"seconds": {"a": 1}, "calls": {"a": -2}}, "node 'a' -2 calls"),
        ({"a": "slow"}, "must hold numbers"),
        ({99: 1}, "does not have"),
        ({"b": 1}, "no node named"),
        ({"a": 1, 1: 2}, "more than one"),
        ([1, 2], "Series or dict"),
        ("absent.csv", "Cannot read times"),
    ],
)
def test_bad_times_get_a_message(seconds, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.schedule(graphs.model(X + "a = Neg(x)"), MACHINE, seconds)


def test_times_of_another_model_are_refused_wherever_they_are_taken():
    times = graphs.model(X + "other = Neg(x)").nodes.assign(seconds=1.0, calls=1)
    model = graphs.model(X + "a = Neg(x)")
    for use in (
        lambda: gl.schedule(model, MACHINE, times),
        lambda: gl.analysis.parallelism({"one": model}, MACHINE, times),
        lambda: gl.analysis.best_moves(model, objective="time", seconds=times),
        lambda: gl.run(model, gl.passes.PlaceDevices(MACHINE, times)),
        lambda: gl.draw(model, colour=times),
    ):
        with pytest.raises(gl.UsageError, match="of another model: their node 1 is 'other'"):
            use()


def test_whether_tensors_of_unknown_size_fit_is_unknown():
    text = X + "w = Placeholder(shape=(None,)); y = Add(x, w)"
    ample, scant = (run(text, gl.Machine([GPU0], memory=size), y=1) for size in (1e6, 10))
    assert ample.devices["fits"][GPU0] is pd.NA
    assert "without 1 tensor of unknown size" in " ".join(ample.attrs["notes"])
    assert not scant.devices["fits"][GPU0]
    assert run(text, gl.Machine([GPU0]), y=1).devices["fits"][GPU0]


def test_a_run_of_every_end_says_so():
    text = X + "a = Neg(x); b = Abs(x)"
    assert "all 2 of its ends run together" in run(text, a=1, b=1).attrs["notes"][0]
    assert run(text, fetch=["a", "b"], a=1, b=1).attrs["notes"] == []


def test_the_default_machine_has_the_graphs_devices_and_says_what_it_assumes():
    machine = gl.Machine.of(gl.datasets.towers(2), latency=0)
    assert machine.devices == (CPU0, GPU0, GPU1)
    assumed = [sentence.split()[0] for sentence in machine.assumptions]
    assert assumed == ["bandwidth", "flops", "memory_bandwidth", "memory"]
    assert machine.assumptions[0] == "bandwidth is taken as 10 GB/s."


def test_the_timeline_has_a_bar_for_each_node_and_transfer():
    found = run(
        X + f"a = Neg(x, {SIZED}); <b> = Neg(a) @/gpu:1; c = Abs(a)", a=1, c=1, **{"<b>": 2}
    )
    plot = timeline(found)
    bars = {bar.name: list(zip(bar.customdata, bar.base, bar.x, strict=True)) for bar in plot.data}
    assert bars == {
        "node": [("node:3", 1, 1)],
        "critical node": [("node:1", 0, 1), ("node:2", 2.5, 2)],
        "critical transfer": [("node:1", 1, 1.5)],
    }
    assert plot.layout.yaxis.ticktext == ("GPU:0", "GPU:1", "to GPU:1")
    assert plot.data[1].hovertext[1].startswith("&lt;b&gt;")
    assert len(timeline(found, before=found).layout.yaxis.ticktext) == 6


def test_the_timeline_of_a_large_graph_stays_light():
    model = gl.datasets.towers(2, 1500)
    found = gl.schedule(model, seconds=pd.Series(1e-3, model.nodes.index))
    assert 100 < sum(len(bar.x) for bar in timeline(found).data) <= 3000 < len(found)
    assert 0 < sum(len(bar.x) for bar in timeline(found, window=(0, 0.01)).data) < 50


@pytest.mark.parametrize(
    "text",
    [
        "id,seconds\n1,0.5\n2,1.25\n",
        "\ufeffID,Name,Seconds\r\n1.0,a,0.5\r\n,,\r\n\r\n2.0,b,1.25E+00\r\n0.0,x,\r\n",
        'Times of one run;;\n;;\n"id";"name";"seconds"\n1;"a;b";0,5\n2;b;1,25\n',
        "sep=\t\n id \t seconds \n 1 \t .5\n 2 \t 1.25",
    ],
)
def test_times_are_read_as_spreadsheets_save_them(text, tmp_path):
    (tmp_path / "times.csv").write_bytes(text.encode())
    model = graphs.model("x = Placeholder(); a = Neg(x); b = Abs(a)")
    assert gl.schedule(model, seconds=tmp_path / "times.csv")["end"].tolist() == [0, 0.5, 1.75]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,seconds\n1,0.5\n\n2,3 ms", "line 4 has '3 ms' for seconds"),
        ("id,seconds\n1.5,1", "line 2 has '1.5' for id"),
        ("id,seconds\n,1", "line 2 has '' for id"),
        ("id;seconds\n1.000;1", "thousands separator"),
        ("id,seconds\n1,0,5", "line 2 has more cells"),
        ("node,time\n1,1", "no header"),
    ],
)
def test_a_doubtful_cell_of_times_is_named(text, message, tmp_path):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(gl.FormatError, match=message):
        gl.schedule(graphs.model("x = Placeholder(); a = Neg(x)"), seconds=tmp_path / "times.csv")
