"""Cut and corrupted files give a model or a GraphlabError, and nothing else."""

import gzip
import random

import pytest

import graphlab as gl
from tests import graphs
from tests.backends.tensorflow.test_reading import SMALL, event_file

SAMPLES = {
    "GraphDef": lambda: gl.datasets.path("data_pipeline").read_bytes(),
    "MetaGraph": lambda: gl.datasets.path("parameter_servers").read_bytes(),
    "SavedModel": lambda: (gl.datasets.path("keras_classifier") / "saved_model.pb").read_bytes(),
    "frozen": lambda: gl.datasets.path("frozen_dropout").read_bytes(),
    "text": lambda: str(graphs.graph_def(SMALL)).encode(),
    "events": lambda: event_file(SMALL, SMALL),
    "gzip": lambda: gzip.compress(graphs.graph_def(SMALL).SerializeToString(), mtime=0),
}


def test_a_mistake_in_text_is_located_by_line_and_column():
    with pytest.raises(gl.GraphlabError, match="line:column 3:5 "):
        gl.load(b'node {\n    name: "x"\n    opp: "NoOp"\n}')


def damaged(data, rng):
    data = bytearray(data)
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.randint(1, 4)):
        position = rng.randrange(len(data))
        data[position] = rng.choice([rng.randrange(256), data[position] ^ 1, *b"^:0_"])
    return data


def use(data, folder):
    """Do all that a user would. An unforeseen error inside a pass is a failure too."""
    model = gl.load(data)
    attempts = (
        lambda: repr(gl.analysis.summary(model)),
        lambda: gl.save(gl.run(model).model, folder / "clean.meta"),
        lambda: gl.run(model, "inference").steps,
    )
    for attempt in attempts:
        try:
            attempt()
        except gl.GraphlabError as error:
            assert ", failed: " not in str(error)
    return model


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_is_a_model_or_a_clear_error(tmp_path, name):
    original, rng = SAMPLES[name](), random.Random(name)
    whole, refusals = gl.load(original), []
    for _ in range(25):
        try:
            model = use(damaged(original, rng), tmp_path)
        except gl.GraphlabError as error:
            refusals.append(error)
        else:
            if name == "gzip":  # Its checksum lets no damage through.
                assert model.nodes.equals(whole.nodes)
                assert model.edges.equals(whole.edges)
    assert refusals
    for error in refusals:  # Each blames the data by name, and not the caller or a limit.
        assert isinstance(error, gl.FormatError)
        assert "The data" in str(error)
