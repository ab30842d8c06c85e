"""Opening and saving .pt2 archives, which needs no PyTorch."""

import hashlib
import io
import json
import pickle
import random
import shutil
import subprocess
import sys
import tracemalloc
import zipfile

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends.torch.op_table import TABLE
from graphlab.backends.torch.schemas import schema_of
from graphlab.backends.torch.sizes import InputSizes, read_size
from graphlab.workloads.workload import Workload

SAMPLE = gl.datasets.path("torch_decoder")
PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


def entries(file=SAMPLE):
    with zipfile.ZipFile(file) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def zipped(contents):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(f"model/{name}", content)
    return data.getvalue()


def edited(change, entry=PROGRAM, **more):
    contents = entries()
    change(parsed := json.loads(contents[entry]))
    return zipped(contents | {entry: json.dumps(parsed)} | more)


def test_the_tables_have_ops_devices_modules_and_lines():
    model = gl.load(SAMPLE)
    nodes = model.nodes.query("kind != 'result'").set_index("name")
    assert model.format == "torch" and model.problems.empty
    assert nodes.loc["linear", ["op", "device", "module"]].tolist() == [
        "aten.linear.default",
        "cpu",
        "layers.0.self_attn.q_proj",
    ]
    assert nodes.loc["linear", "source"].startswith("make_decoder.py:")
    assert nodes.loc["layers.1.mlp.up_proj.weight", "module"] == "layers.1.mlp.up_proj"
    assert model.attributes("view") == {"self": "%0", "size": ["%1", "%2", -1, 8]}
    assert model.constant("rotary_emb.inv_freq")[2] == pytest.approx(0.1)
    assert model.sha256 == hashlib.sha256(SAMPLE.read_bytes()).hexdigest()


def test_guards_tie_the_inputs_sizes():
    model = gl.load(SAMPLE)
    batch, seq = model.attributes("input_ids")["shape"]
    past = model.attributes("past_0")["shape"][2]
    assert model.attributes("past_2")["shape"] == (batch, 2, past, 8)
    assert model.attributes("attention_mask")["shape"] == (batch, " + ".join(sorted([past, seq])))


def test_batch_and_the_name_of_a_list_stand_for_sizes():
    shapes = {"batch": 1, "input_ids": (None, 3), "past": 5}
    found = Workload(shapes=shapes).input_shapes(gl.load(SAMPLE))
    assert found["attention_mask"] == (1, 8)
    assert [found[f"past_{n}"] for n in range(4)] == [(1, 2, 5, 8)] * 4


def test_an_unknown_size_gets_the_axis_of_each_name():
    seq = (model := gl.load(SAMPLE)).attributes("input_ids")["shape"][1]
    with pytest.raises(gl.UsageError, match=rf"'{seq}' \(axis 1 of 'input_ids'\)"):
        gl.costs(model, {"seq": 3})


def test_the_summary_sizes_outputs_and_takes_tied_weights_for_one():
    summary = gl.analysis.summary(gl.load(SAMPLE))
    assert summary.outputs["shape"][0] == (*summary.inputs["shape"][0], 64)
    assert (summary.parameters, summary.unused_parameters) == (6484, 0)


def test_nodes_that_the_exporter_adds_get_no_made_up_module():
    assert not gl.load(SAMPLE).nodes["module"].str.startswith("_").any()


def test_costs_count_tied_weights_once_and_agree_with_the_onnx_export():
    shapes = {"input_ids": (1, 3), "past_0": (1, 2, 5, 8)}  # The other inputs' sizes follow.
    costs = gl.costs(gl.load(SAMPLE), shapes=shapes)
    assert costs["flops"].notna().all()
    onnx = gl.costs(gl.datasets.load("onnx_decoder"), shapes={"batch": 1, "seq": 3, "past": 5})
    products = costs["flops"][costs["op"].str.contains("linear|attention")].sum()
    assert products == onnx["flops"][onnx["op"] == "MatMul"].sum()
    weights = 64 * 16 + 2 * (2 * 16 * 32 + 2 * 16 * 16 + 3 * 16 * 24 + 2 * 16) + 16 + 4
    assert gl.load(SAMPLE).source.weight_bytes(gl.load(SAMPLE).graph) == 4 * weights


def test_nothing_imports_torch_or_unpickles(tmp_path):
    script = f"""
import sys
sys.modules["torch"] = None
sys.addaudithook(lambda event, _: event == "pickle.find_class" and sys.exit("unpickled"))
import graphlab as gl
model = gl.datasets.load("torch_decoder")
trace = gl.run(model, "cleanup,inference,simplify")
assert len(trace.model.nodes) < len(model.nodes) - 40 and len(gl.costs(model))
gl.report(trace, {str(tmp_path / "report.html")!r})
gl.save(trace.model, {str(tmp_path / "after.pt2")!r})
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_weights_stay_on_disk(tmp_path):
    def enlarge(config):
        config["config"]["norm.weight"]["path_name"] = "large"

    path = tmp_path / "large.pt2"
    path.write_bytes(edited(enlarge, WEIGHTS, **{"data/weights/large": bytes(64 << 20)}))
    tracemalloc.start()
    gl.save(gl.run(gl.load(path), "cleanup").model, tmp_path / "after.pt2")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 << 20 < (tmp_path / "after.pt2").stat().st_size


def test_an_unchanged_model_keeps_its_program_and_other_entries(tmp_path):
    given = zipped(entries() | {"extra/notes.txt": b"mine"})
    after = entries(gl.save(gl.load(given), tmp_path / "after.pt2"))
    assert json.loads(after[PROGRAM]) == json.loads(entries()[PROGRAM])
    for name in ("extra/notes.txt", "data/sample_inputs/model.pt"):
        assert after[name] == entries(io.BytesIO(given))[name]


def test_it_is_gzipped_on_request(tmp_path):
    path = gl.save(gl.load(SAMPLE), tmp_path / "after.pt2.gz")
    assert path.read_bytes()[:2] == b"\x1f\x8b" and gl.diff(gl.load(SAMPLE), gl.load(path)).empty


def test_a_model_can_be_saved_over_its_file_and_pickled(tmp_path):
    model = gl.load(path := shutil.copy(SAMPLE, tmp_path))
    weight = model.constant("norm.weight")
    copy = pickle.loads(pickle.dumps(model.source.payload.weights["norm.weight"]))
    gl.save(gl.run(model, "cleanup").model, path)
    for found in (
        model.constant("norm.weight"),
        gl.load(path).constant("norm.weight"),
        copy.value(),
    ):
        np.testing.assert_array_equal(found, weight)


def test_a_file_that_was_overwritten_is_not_taken_for_the_weights(tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(zipped(contents := entries()))
    model = gl.load(path)
    path.write_bytes(zipped({name: data[::-1] for name, data in contents.items()}))
    with pytest.raises(gl.FormatError, match="overwritten"):
        gl.save(model, tmp_path / "after.pt2")
    assert not (tmp_path / "after.pt2").exists()


def test_a_pickled_weight_is_carried_along_unread(tmp_path):
    def pickled(config):
        config["config"]["norm.weight"] |= {"use_pickle": True, "path_name": "weight_99"}

    model = gl.load(edited(pickled, WEIGHTS, **{"data/weights/weight_99": b"no pickle"}))
    with pytest.raises(gl.UsageError, match="no constant value"):
        model.constant("norm.weight")
    after = gl.save(gl.run(model, "cleanup").model, tmp_path / "after.pt2")
    assert b"no pickle" in entries(after).values()


def test_one_of_several_programs_is_chosen_and_the_others_stay(tmp_path):
    contents = entries()
    contents |= {n.replace("/model", "/other"): d for n, d in contents.items() if "/model" in n}
    model = gl.run(gl.load(zipped(contents), signature="other"), "inference").model
    after = gl.save(model, tmp_path / "after.pt2")
    assert len(gl.load(after, signature="other").nodes) == len(model.nodes)
    assert gl.diff(gl.load(SAMPLE), gl.load(after)).empty
    with pytest.raises(gl.UsageError, match="model, other"):
        gl.load(after, signature="third")


def test_metadata_is_stripped_on_request(tmp_path):
    after = gl.save(gl.run(gl.load(SAMPLE), "strip_metadata").model, tmp_path / "after.pt2")
    assert b"make_decoder" in entries()[PROGRAM] and b"make_decoder" not in entries(after)[PROGRAM]


def without(name):
    return zipped({key: data for key, data in entries().items() if key != name})


def cut_after_an_inner_archive():
    whole = zipped(entries() | {"data/sample_inputs/last.pt": (inner := zipped({"data.pkl": ""}))})
    return whole[: whole.index(inner) + len(inner) + 10]


REFUSED = {
    "cut short": lambda: SAMPLE.read_bytes()[:-300],
    "cut short or": cut_after_an_inner_archive,
    "lacks data/weights/weight_3": lambda: without("data/weights/weight_3"),
    "too short": lambda: zipped(entries() | {"data/weights/weight_3": b"1234"}),
    "not JSON": lambda: zipped(entries() | {PROGRAM: "{"}),
    "malformed": lambda: edited(lambda program: program["graph_module"]["graph"]["nodes"].pop(0)),
    r"schema \(9\).*newer": lambda: edited(lambda p: p["schema_version"].update(major=9)),
    "archive.*newer": lambda: zipped(entries() | {"archive_version": "1"}),
    "2.8 or older": lambda: zipped(entries() | {"data/weights/model.pt": ""}),
    "AOTInductor": lambda: without(PROGRAM),
    "torch.save": lambda: zipped({"data.pkl": ""}),
    "is a zip archive. Unpack": lambda: zipped({WEIGHTS: "{}"}),
    "keras": lambda: zipped({"config.json": "{}"}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_opened_says_why(cause, tmp_path):
    (path := tmp_path / "model.pt2").write_bytes(REFUSED[cause]())
    for given in (path, path.read_bytes()):
        with pytest.raises(gl.FormatError, match=cause):
            gl.load(given)


@pytest.mark.parametrize("seed", range(12))
def test_a_program_with_a_wrong_field_opens_or_is_refused(seed, tmp_path):
    def spoil(part):
        rng = random.Random(seed)
        part = part["graph_module"]["graph"] if seed % 3 else part
        while True:
            key = rng.choice([*part] if isinstance(part, dict) else range(len(part)))
            if rng.random() < 0.25 or not (part[key] and isinstance(part[key], dict | list)):
                part[key] = rng.choice([None, -1, "x", [], {}, [[]]])
                return
            part = part[key]

    try:
        model = gl.load(edited(spoil))
    except gl.FormatError as error:
        assert "again" in str(error) or "newer" in str(error)
    else:
        after = gl.save(gl.run(model, "cleanup").model, tmp_path / "after.pt2")
        assert len(gl.load(after).nodes) <= len(model.nodes)


def symbolic(text):
    return {"as_expr": {"expr_str": text.replace("s0", "Symbol('s0', positive=True)")}}


@pytest.mark.parametrize(
    ("text", "size", "at_seven"),
    [
        ("Add(Mul(Integer(2), s0), Integer(-1))", "2*s0 - 1", 13),
        ("Pow(s0, Integer(2))", "s0*s0", 49),
        ("FloorDiv(Mul(Integer(4), s0), Integer(2))", "2*s0", 14),
        ("Add(FloorDiv(Add(s0, Integer(-1)), Integer(2)), Integer(1))", "((s0-1)//2) + 1", 4),
        ("Min(Integer(5), s0)", "min(5,s0)", 5),
        ("Pow(Integer(9), Pow(Integer(9), Integer(99)))", None, None),
        ("__import__('sys').exit(1)", None, None),
        ("(" * 5000, None, None),
    ],
    ids=range(8),
)
def test_sizes_are_parsed_and_never_evaluated(text, size, at_seven):
    assert read_size(symbolic(text), {}) == size
    assert read_size(symbolic(text), {"s0": 7}) == at_seven


def test_sizes_outside_the_guards_are_refused():
    program = {
        "range_constraints": {"s0": {"min_val": 3, "max_val": 8}},
        "guards_code": ["L['x'].size()[0] % 2 == 0"],
    }
    sizes = InputSizes(program, {"x": [symbolic("s0")], "y": [symbolic("Mul(Integer(2), s0)")]})
    assert sizes.refusal({"x": (4,), "y": (8,)}) is None
    assert sizes.bind({"y": (12,)}) == {"s0": 6}
    for shapes in ({"x": (2,)}, {"x": (10,)}, {"x": (5,)}, {"x": (4,), "y": (6,)}):
        assert sizes.refusal(shapes)


def test_a_refusal_names_a_tied_size_as_the_tables_do():
    def sized(name):
        return [{"as_expr": {"expr_str": f"Symbol('{name}')"}}]

    program = {"range_constraints": {"s2": {"min_val": 4, "max_val": None}}}
    program["guards_code"] = ["L['y'].size()[0] == 2*L['x'].size()[0]"]
    sizes = InputSizes(program, {"x": sized("s1"), "y": sized("s2")})
    assert sizes.refusal({"x": (1,)}) == "the size 2*s1 must be at least 4, and is 2"


def test_the_op_table_names_only_ops_that_exist():
    listed = [op for op in TABLE if not op.startswith(("operator.", "torch."))]
    assert [op for op in listed if schema_of(op) is None] == []
