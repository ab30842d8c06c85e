"""Opening a TF1 model again with another of its Savers."""

from dataclasses import replace

from graphlab.backends.loading import load
from graphlab.backends.tensorflow.savers import savers
from graphlab.core.model import Model
from graphlab.pipeline.recipe import load_options, recipe
from graphlab.pipeline.trace import Trace


def saver_choices(trace: Trace) -> dict[str, bool]:
    """Tell of each Saver whether it is in use. Without a second one, or a file, there is none."""
    model = trace[0].model
    found = savers(model.graph) if model.format == "tensorflow" else {}
    if len(found) < 2 or recipe(trace[:1]).loading is None:
        return {}
    in_use = model.roots.query("role == 'restore' and source == 'saver'")["id"].tolist()
    return {name: restore in in_use for name, restore in found.items()}


def with_saver(model: Model, saver: str, fetch: list[str], feed: list[str]) -> Model:
    options = load_options(model)
    options["saver"] = saver
    return replace(load(model.path, fetch=fetch or None, feed=feed, **options), name=model.name)
