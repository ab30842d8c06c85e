"""`compare`: the error of each layer between two models, and where their times differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from graphlab.backends.loading import load
from graphlab.backends.registry import format_of
from graphlab.backends.running.child import RunError
from graphlab.comparing.layers import LayerRow, Layers, compare_layers
from graphlab.core.columns import TEXT
from graphlab.core.model import Model
from graphlab.core.tables import records
from graphlab.measuring.profile import profile
from graphlab.measuring.timing import checked_seconds
from graphlab.support.arguments import whole_number
from graphlab.support.errors import UsageError, listing
from graphlab.support.notes import Note
from graphlab.support.progress import showing
from graphlab.support.wording import counted, duration, percent
from graphlab.workloads.shapes import Shapes
from graphlab.workloads.workload import Values, Workload

_COLUMNS = dict.fromkeys(LayerRow._fields, TEXT) | {"is_output": "bool", "id": "Int64"}
_COLUMNS |= dict.fromkeys(["error", "own_error", "cosine", "max_error"], "float64")
_MODULES_NAMED = 3


@showing("compare")
def compare(
    before: Any,
    after: Any,
    inputs: Values | None = None,
    shapes: Shapes | None = None,
    *,
    timing: bool = False,
    seed: int = 0,
    device: str = "cpu",
    timeout: float = 600,
    allow_side_effects: bool = False,
) -> pd.DataFrame:
    """Run two models on the same inputs. One row for each tensor that both compute, in order.

    `error` is the relative L2 error that has built up so far. `own_error` is what the layer adds
    when it is given the first model's values, so the guilty one has the largest. `name`, `module`
    and the node's `id` are those in `before`. `attrs` has the `share_matched` of its tensors, the
    `first_non_finite` one, the shapes of the `inputs`, and `notes`.

    Args:
        before: A model or a path.
        after: The same model when quantized, converted or optimized. Its format may be another.
        inputs: Values by the first model's feed names, or a list of such dicts, one a call.
            Others are made up, which a quantized model was not calibrated for.
        shapes: Sizes for those, by input or by name, such as `{"batch": 8}`.
        timing: Also profile both. `attrs["timing"]` then has their seconds by module.
        seed: For the inputs and variables that are made up, and for random ops.
        device: Where a PyTorch program runs, such as "cuda:0".
        timeout: Seconds that one model may take to load and run.
        allow_side_effects: Also run ops that write files, call Python or use the network.
    """
    workload = Workload(
        inputs,
        shapes,
        timeout=checked_seconds("timeout", timeout),
        seed=whole_number("seed", seed, least=0),
        allow_side_effects=allow_side_effects,
        device=device,
    )
    before, after = (each if isinstance(each, Model) else load(each) for each in (before, after))
    try:
        layers = compare_layers(before, after, workload)
    except RunError as error:
        text = "Cannot compare the models: {error}."
        raise UsageError(Note("cannot_compare", text, error=error)) from error
    if not layers.rows:
        text = "{before} and {after} have no tensor in common, by name, by origin or as an output."
        raise UsageError(Note("nothing_matched", text, before=before.name, after=after.name))

    table = pd.DataFrame(layers.rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    broken = [row for row in layers.rows if row.non_finite]
    broken = [row for row in broken if row.non_finite == "after"] or broken
    table.attrs = {
        "before": before.name,
        "after": after.name,
        "tensors": layers.tensors,
        "share_matched": len(table) / layers.tensors,
        "first_non_finite": broken[0].name if broken else None,
        "inputs": {name: value.shape for name, value in layers.fed[0].items()},
        "notes": _notes(layers, broken[:1], before, after, is_made_up=inputs is None),
    }
    if timing:
        by_module = _time_by_module((before, after), layers.fed, workload)
        table.attrs["timing"] = records(by_module)
        table.attrs["notes"] += _time_notes(by_module, after)
    return table


def _notes(
    layers: Layers, broken: Sequence[LayerRow], before: Model, after: Model, *, is_made_up: bool
) -> list[str]:
    notes: list[str] = []
    for row in broken:
        text = "The first NaN or infinity is in {name!r}, in {where}."
        names = {"before": before.name, "after": after.name}
        if before.name == after.name:
            names = {"before": "the first model", "after": "the second model"}
        where = names.get(row.non_finite, "both models")
        notes.append(Note("non_finite", text, name=row.name, where=where))
    if layers.lost_outputs:
        text = "Outputs of {after} that could not be compared: {outputs}."
        outputs = listing(list(map(repr, layers.lost_outputs)))
        notes.append(Note("lost_outputs", text, after=after.name, outputs=outputs))
    worst = max(layers.rows, key=lambda row: row.own_error or 0)
    if not any(row.error for row in layers.rows):
        notes.append(Note("no_error", "Every matched tensor holds the same values."))
    elif worst.own_error and not broken:
        text = "{name!r} ({what}) adds the most error by itself: {error:.3g}."
        what = f"{worst.op} in {worst.module}" if worst.module else worst.op
        notes.append(Note("worst_layer", text, name=worst.name, what=what, error=worst.own_error))
    text = "{matched:,} of the {tensors} of {before} have a counterpart ({share})."
    counts = {"matched": len(layers.rows), "tensors": counted(layers.tensors, "tensor")}
    share = percent(len(layers.rows), layers.tensors)
    notes.append(Note("matched", text, **counts, before=before.name, share=share))
    if layers.in_bodies:
        text = "Of a branch or loop only the results are compared. They hold {nodes}."
        notes.append(Note("in_bodies", text, nodes=counted(layers.in_bodies, "node")))
    if layers.no_own_error:
        text = "Some layers have no own error: on the first model's values they fail ({why})."
        notes.append(Note("no_own_error", text, why=layers.no_own_error))
    if is_made_up and layers.fed[0]:
        text = "The inputs are made up. Give real ones with {option:inputs}."
        notes.append(Note("made_up_inputs", text))
    return notes


def _time_by_module(
    models: Sequence[Model], fed: Sequence[Mapping[str, Any]], workload: Workload
) -> pd.DataFrame:
    """The greatest loss comes first. A module whose kernels were not found has no time."""
    columns, is_whole = {}, {}
    for label, model, inputs in zip(("before", "after"), models, fed, strict=True):
        device = workload.device if format_of(model).runtime.uses_gpus else "cpu"
        timeout, may_act = workload.timeout, workload.allow_side_effects
        times = profile(model, inputs, device=device, timeout=timeout, allow_side_effects=may_act)
        unseen = times["module"][times["calls"].isna()]
        timed = times[times["seconds"].notna() & ~times["module"].isin(unseen)]
        columns[label] = timed.groupby("module")["seconds"].sum().astype(float)
        is_whole[label] = unseen.empty
    table = pd.DataFrame(columns).fillna({label: 0 for label in columns if is_whole[label]})
    table["change"] = table["after"] - table["before"]
    return table.sort_values("change", ascending=False).rename_axis("module").reset_index()


def _time_notes(by_module: pd.DataFrame, after: Model) -> list[str]:
    if by_module["change"].isna().all():
        return [Note("no_times", "The runtime gave no times by node for one of the models.")]
    notes: list[str] = []
    for code, how, sign in (("time_lost", "slower", 1), ("time_gained", "faster", -1)):
        changes = by_module.set_index("module")["change"] * sign
        if (changes := changes[changes > 0]).size:
            parts = [
                f"{module or 'the top level'} ({duration(seconds)})"
                for module, seconds in changes.nlargest(_MODULES_NAMED).items()
            ]
            text = "{after} is {how} by {total} in {count}, most in {parts}."
            facts = {"total": duration(changes.sum()), "count": counted(changes.size, "module")}
            notes.append(Note(code, text, after=after.name, how=how, parts=listing(parts), **facts))
    return notes
