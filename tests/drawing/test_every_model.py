"""The first map, every function, and a sample of nodes at each step, of many models."""

import os
import random

import numpy as np
import pytest

import graphlab as gl
from graphlab.core.traits import Kind
from graphlab.drawing import draw_for_report, svg
from graphlab.drawing.map import Map
from graphlab.drawing.outline import BoxKind, Outline
from graphlab.drawing.overview import open_overview
from graphlab.drawing.scene import Scene
from graphlab.drawing.selection import select
from tests import corpus
from tests.drawing.pictures import EXPLORER, REPORT, Picture

NODES_A_STEP = int(os.environ.get("GRAPHLAB_DRAWN_NODES", "1"))
FOLDERS = ("events", "graphdef", "metagraph", "onnx", "savedmodel", "tflite")


def check(trace):
    outline, rng = Outline(trace), random.Random(0)

    def picture(scene, map_, box):
        placed = map_.place()
        return Picture(svg.content(scene, placed, select(scene, placed, box))["svg"]).check()

    first, map_ = Scene(outline, trace[:1]), Map(outline)
    for function, body in trace[0].model.graph.bodies().items():
        box = map_.reveal(function)
        assert box.node == function or outline.callees(box) == [function]
        if len(body):
            alone = Map(outline)
            alone.top = box
            assert picture(first, alone, None).boxes
            assert set(body) <= {node for inner in outline.children(box) for node in inner.nodes}

    for step in trace:
        if step.status in ("input", "changed"):
            scene = Scene(outline, trace[: step.index + 1], max(step.index - 1, 0))
            graph = step.model.graph
            choices = scene.changed if step.index else np.flatnonzero(graph.alive)
            choices = choices[graph.kind[choices] != Kind.FUNCTION].tolist()
            for node in rng.sample(choices, min(NODES_A_STEP, len(choices))):
                map_.reset()
                boxes = picture(scene, map_, map_.reveal(node)).boxes
                [box] = [box for box in boxes if "selected" in box.classes]
                assert (box.node, "gone" in box.classes) == (node, not graph.holds(node))
    for subject in (trace[0].model, trace):
        picture = Picture(gl.draw(subject)).check()
        assert picture.boxes
        assert picture.smallest_text(EXPLORER) >= 10
    assert Picture(draw_for_report(trace)).check().smallest_text(REPORT) >= 10


@pytest.mark.parametrize("sample", gl.datasets.names())
def test_a_sample_is_legible_at_first_and_can_be_drawn_everywhere(sample):
    check(gl.run(gl.datasets.load(sample), "inline_functions,cleanup"))


@pytest.mark.parametrize("entry", corpus.entries(*FOLDERS))
def test_a_public_model_is_legible_at_first_and_can_be_drawn_everywhere(entry):
    tags = {"tags": ["serve"]} if "two-metagraphs" in entry["file"] else {}
    check(gl.run(gl.load(entry["path"], **tags), "cleanup"))


@pytest.mark.parametrize(
    ("file", "landmarks"),
    [
        ("savedmodel/keras-lstm", ["lstm/PartitionedCall", "dense", "Other functions"]),
        ("metagraph/inception-v3-11k.meta", ["hub_input", "Mixed_5b", "Mixed_7c"]),
        ("metagraph/bert-train-17k.meta", ["embeddings", "layer_* x 12", "pooler", "Training"]),
        ("graphdef/a3c-pong-parameter-server.pbtxt", ["local", "l*, Elu x 4", "rnn", "global"]),
        (
            "onnx/densenet121-light.onnx",
            ["conv2_* x 6", "conv3_* x 12", "conv4_* x 24", "conv5_* x 16"],
        ),
        ("metagraph/nmt-train-tfdata.meta", ["encoder", "decoder", "Training"]),
        ("savedmodel/basic-pitch", ["cq_t2010v2_1", "harmonic_stacking"]),
        ("onnx/basic-pitch.onnx", ["cq_t2010v2_1", "conv2d_1", "conv2d_4"]),
        ("onnx/silero-vad-nested-if.onnx", ["stft", "encoder", "decoder"]),
        ("tflite/mobilenet-uint8-metadata.tflite", ["Conv2d_* x 13", "Logits"]),
    ],
)
def test_the_first_map_shows_the_network(file, landmarks):
    titles = Picture(gl.draw(gl.load(corpus.path(file)))).titles()
    assert set(landmarks) <= set(titles)
    assert len(titles) < 35


@pytest.mark.parametrize("file", ["savedmodel/keras-lstm", "onnx/silero-vad-nested-if.onnx"])
def test_the_figures_of_the_boxes_add_up_to_those_of_the_run_and_of_each_step(file):
    trace = gl.run(gl.load(corpus.path(file)), "inference,simplify")
    outline = Outline(trace)
    changed = [step.index for step in trace if step.status == "changed"]
    for since, step in [(0, len(trace) - 1), *((step - 1, step) for step in changed)]:
        scene, map_ = Scene(outline, trace[: step + 1], since), Map(outline)
        open_overview(map_)
        before, after = (len(trace[at].model.nodes.query("kind == 'op'")) for at in (since, step))
        for frame in map_.frames:
            parts = np.sum([scene.tally(box)[:2] for box in outline.children(frame)], axis=0)
            own = frame.shape is BoxKind.NODE
            expected = (after, after - before) if frame is outline.root else scene.tally(frame)[:2]
            assert parts.tolist() == [expected[0] - own, expected[1]]
