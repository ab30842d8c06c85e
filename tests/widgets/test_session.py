import pytest

import graphlab as gl
from graphlab.widgets.explorer import _TABS
from tests import graphs

TEXT = "x = Placeholder(); a = Neg(x); b = Neg(a); i = Identity(x); y = Neg(i)"


@pytest.fixture
def ex():
    return gl.explore(graphs.model(TEXT, fetch="y"))


def names(model):
    return model.nodes["name"].tolist()


def test_a_pass_after_an_earlier_step_starts_a_branch(ex):
    ex.apply("prune_unreachable,model_pruner")
    ex.step = 1
    ex.apply("debug_stripper")
    assert [trace.pipeline for trace in ex.branches] == [
        "prune_unreachable,model_pruner",
        "prune_unreachable,debug_stripper",
    ]
    ex.branch = 0
    assert (ex.step, names(ex.model)) == (2, ["x", "y"])


def test_back_and_forward_stop_at_the_ends(ex):
    ex.back()
    ex.apply("prune_unreachable")
    ex.forward()
    assert ex.step == 1
    ex.back()
    assert (ex.step, len(ex.trace), len(ex.model.nodes)) == (0, 2, 5)


def test_one_node_at_a_time_reaches_the_whole_pass(ex):
    gone = []
    for _ in range(2):
        ex.apply_to_one("remove_unused_ops")
        gone.append(ex.selection)
    assert gone == ["b", "a"]
    assert names(ex.model) == names(gl.run(ex.trace[0].model, "remove_unused_ops").model)
    with pytest.raises(gl.GraphlabError, match="nothing more"):
        ex.apply_to_one("remove_unused_ops")


def test_the_preview_predicts_each_pass(ex):
    predicted = ex.preview().set_index("pass")["nodes_removed"].dropna()
    assert predicted["prune_unreachable"] == 2
    for name, count in predicted.items():
        assert 5 - len(gl.run(ex.model, name).model.nodes) == count


@pytest.mark.parametrize(
    "gesture",
    [
        lambda ex: ex.apply("prune_unreachable,misspelt"),
        lambda ex: ex.load("absent.pb"),
        lambda ex: ex.set_roots("Y"),
        lambda ex: setattr(ex, "selection", "absent"),
        lambda ex: setattr(ex, "step", 7),
        lambda ex: setattr(ex, "branch", 1),
        lambda ex: setattr(ex, "tab", "Absent"),
    ],
)
def test_a_failed_gesture_leaves_the_work(ex, gesture):
    ex.apply("model_pruner")
    ex.selection = "y"
    before = ex.branches, ex.step, ex.selection
    with pytest.raises(gl.GraphlabError):
        gesture(ex)
    assert (ex.branches, ex.step, ex.selection) == before


def test_the_code_replays_roots_and_steps():
    ex = gl.explore("frozen_dropout")
    ex.set_roots(ex.model.nodes["name"].iloc[-5])
    ex.apply([gl.passes.ModelPruner(disable=["feeds_merge"]), "cleanup"])
    ex.step = 2
    replayed = {}
    exec(ex.code(), replayed)
    assert replayed["trace"].model.edges.equals(ex.model.edges)


QUICK_SAMPLES = ("two_towers", "keras_classifier", "tflite_classifier", "onnx_branches")


@pytest.mark.parametrize(
    "sample",
    [
        pytest.param(name, marks=() if name in QUICK_SAMPLES else pytest.mark.full)
        for name in gl.datasets.names()
    ],
)
def test_every_view_draws_every_sample(sample):
    ex = gl.explore(sample)
    ex.apply("model_pruner")
    ex.step = 0
    ex.apply("cleanup")
    ex.selection = int(ex.trace[0].model.nodes.index[-2])
    for title in _TABS:
        ex.tab = title
        for menu in filter(None, [getattr(ex._views.get(title), "_menu", None)]):
            for choice in menu.choice.options if menu.layout.display is None else ():
                menu.choice.value = choice
                assert ex.status.text == "", (title, choice, ex.status.detail)
        assert ex.status.text == "", (title, ex.status.detail)


def test_the_form_builds_each_pass_that_needs_no_option(ex):
    form = ex.children[0]._form
    built = {}
    for name in form._passes:
        form.choice.value = name
        try:
            built[name] = form.pipeline()
        except gl.GraphlabError as error:
            assert "needs the option" in str(error)
    assert built.pop("place_devices").machine == gl.Machine.of(ex.model)
    assert len(built) >= 10
    assert built == {name: form._passes[name]() for name in built}
