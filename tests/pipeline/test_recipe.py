"""A recipe is run, and must give the trace that it was made from."""

import shlex
from dataclasses import dataclass

import pytest

import graphlab as gl
from graphlab.cli import main
from graphlab.pipeline.recipe import recipe
from tests import corpus, graphs

CHAIN = "x = Placeholder(); s = StopGradient(x); n = Neg(s); y = Abs(n); z = Neg(y)"


def figures(trace):
    return trace.steps.drop(columns="seconds").to_dict("records"), trace.model.roots.to_dict()


def replayed(trace, **names):
    exec(recipe(trace).code, names)
    return names["trace"]


def assert_repeats(trace, folder):
    assert figures(replayed(trace)) == figures(trace)
    command = recipe(trace).command("report", "-o", str(folder / "again.json"))
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(command)[1:])
    [first] = gl.read_results(gl.report(trace, folder / "first.json"))["runs"]
    [again] = gl.read_results(folder / "again.json")["runs"]
    assert (again["ops"], again["roots"]) == (first["ops"], first["roots"])


@pytest.fixture
def path(tmp_path):
    return gl.save(graphs.model(CHAIN), tmp_path / "it's $(a) model.pb")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fetch": "y"},
        {"fetch": ["y", "z"], "feed": "n"},
        {"non_differentiable_rewrites": False},
    ],
    ids=str,
)
def test_it_holds_what_the_model_was_loaded_with(path, tmp_path, options):
    assert_repeats(gl.run(gl.load(path, **options)), tmp_path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("savedmodel/half-plus-two-tf2", {"signature": "regress_x_to_y"}),
        ("tflite/two-signatures.bin", {"signature": "sub"}),
        ("tflite/two-signatures.bin", {}),
        ("onnx/nested-loop.onnx", {}),
    ],
)
def test_it_holds_the_signature(tmp_path, name, options):
    trace = gl.run(gl.load(corpus.path(name), **options))
    assert_repeats(trace, tmp_path)
    assert ("--signature" in recipe(trace).model_arguments) == bool(options)


def test_it_holds_the_tags(tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved = SavedModel()
    for tags, text in ((["serve"], "x = Placeholder()"), (["serve", "gpu"], CHAIN)):
        meta = saved.meta_graphs.add(meta_info_def={"tags": tags})
        meta.graph_def.ParseFromString(graphs.graph_def(text).SerializeToString())
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    assert_repeats(gl.run(gl.load(tmp_path, tags="gpu,serve")), tmp_path)


@pytest.mark.parametrize("name", ["control_gates", "onnx_branches", "tflite_classifier"])
def test_a_preset_that_was_cut_short_on_a_sample(tmp_path, name):
    trace = gl.run(gl.datasets.load(name))[:3]
    assert_repeats(trace, tmp_path)
    assert f"gl.datasets.path('{name}')" in recipe(trace).code


def assert_no_command(trace, why):
    assert recipe(trace).command("report") is None
    assert why in " ".join(recipe(trace).obstacles)


def test_a_model_from_memory_has_code_but_no_command():
    model = graphs.model(CHAIN)
    trace = gl.run(model.with_roots(fetch="n"))
    assert_no_command(trace, "from memory")
    assert figures(replayed(trace, model=model)) == figures(trace)


@pytest.mark.parametrize("earlier", ["model_pruner", "grappler('pruning')"])
def test_the_result_of_earlier_passes_is_not_its_file(path, earlier):
    assert_no_command(gl.run(gl.run(gl.load(path), earlier).model), "Passes had changed")


def test_a_file_that_changed_is_not_offered(path):
    trace = gl.run(gl.load(path))
    gl.save(trace.model, path)
    assert_no_command(trace, "has changed or moved")
    path.unlink()
    assert_no_command(trace, "has changed or moved")


def test_own_passes_are_named_in_the_code(path):
    def drop_abs(model):
        return gl.Edit(model).bypass(model.nodes["op"] == "Abs", "unwanted")

    @dataclass(frozen=True)
    class DropForRecipe(gl.Pass):
        op: str

        def propose(self, model):
            return gl.Edit(model).bypass(model.nodes["op"] == self.op, "unwanted")

    trace = gl.run(gl.load(path), [drop_abs, DropForRecipe("StopGradient"), "cleanup"])
    assert_no_command(trace, "your own passes: drop_abs")
    assert figures(replayed(trace, drop_abs=drop_abs)) == figures(trace)


def test_a_raised_budget_and_an_untypable_name_need_python(path, tmp_path):
    trace = gl.run(gl.load(path), edge_budget=10**9)
    assert_no_command(trace, "edge budget")
    assert "edge_budget=1000000000" in recipe(trace).code
    trace = gl.run(gl.load(path.rename(tmp_path / "a\x1b[2J.pb")))
    assert_no_command(trace, "cannot be typed")
    assert figures(replayed(trace)) == figures(trace)
