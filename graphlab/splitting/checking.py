"""Running saved pieces in turn, and comparing what comes out with the whole's outputs."""

from collections.abc import Sequence
from dataclasses import replace

from graphlab.backends.loading import load, write
from graphlab.backends.running.base import Call, Failure, Outputs, Runtime
from graphlab.backends.running.child import RunError, TimeLimitError
from graphlab.backends.running.samples import tells_something
from graphlab.core.model import Model
from graphlab.core.walks import fan_in
from graphlab.support.errors import listing
from graphlab.support.notes import Note, remark_of
from graphlab.support.wording import counted
from graphlab.verification.comparison import Tolerance, compare, severity
from graphlab.verification.experiment import has_state
from graphlab.verification.sides import Side, random_ops
from graphlab.verification.verdicts import Verdict, about
from graphlab.workloads.calls import running
from graphlab.workloads.signatures import roots_of_one_run
from graphlab.workloads.workload import Workload, optional_inputs


def names_of(model: Model, role: str) -> list[str]:
    return list({root.name: None for root in model.root_rows if root.role == role})


def run_in_turn(
    whole: Model,
    pieces: Sequence[Model],
    workload: Workload,
    tolerance: float,
) -> Verdict:
    try:
        with running(whole, workload) as (runtime, (calls, _)):
            feeds = {name: value for call in calls for name, value in call.feeds.items()}
            fetches = list({name: None for call in calls for name in call.fetches})
            [expected] = runtime.run(
                _seeded(whole, runtime), [calls[0]._replace(feeds=feeds, fetches=fetches)]
            )
            values: Outputs = dict(feeds)
            plan = _fetches_by_piece(pieces, fetches, runtime)
            for piece, needed in zip(pieces, plan, strict=True):
                values |= _run_saved(piece, needed, values, runtime) if needed else {}
    except TimeLimitError as error:
        return about("not_run", None, "time_limit", "{why}.", why=remark_of(error))
    except RunError as error:
        text = "The whole model cannot run: {why}."
        return about("not_run", None, "cannot_run", text, why=remark_of(error))

    expected = {name: value for name, value in expected.items() if not isinstance(value, Failure)}
    lost = Failure("no piece gives it")
    gaps = {n: compare(v, values.get(n, lost), Tolerance(tolerance)) for n, v in expected.items()}
    name = max(gaps, key=lambda name: severity(gaps[name]), default=None)
    if name is not None and (gap := gaps[name]).complaint:
        text, verdict = "From the pieces, {name!r} {complaint}.", "different"
        if gap.error is not None and has_state(whole):
            text += " The model has state or random ops, which may start otherwise in a piece."
            verdict = "inconclusive"
        note = Note("difference", text, name=name, complaint=gap.complaint)
        return Verdict(verdict, name, gap.error, None, note)
    wanted = roots_of_one_run(whole).query("role == 'fetch'")["name"]
    if mute := [n for n in wanted if expected.get(n) is None or not tells_something(expected[n])]:
        text = "{names} gave the whole no value to compare. Try other {option:inputs}."
        names = listing(list(map(repr, mute)), most=3)
        return about("inconclusive", mute[0], "left_out", text, names=names)
    text = "Ran {pieces} in turn, as saved, and compared {outputs} with the whole's."
    facts = {"pieces": counted(len(pieces), "piece"), "outputs": counted(len(gaps), "output")}
    largest = float(max((gap.error or 0 for gap in gaps.values()), default=0))
    return Verdict("equal", None, largest, None, Note("compared", text, **facts))


def _seeded(model: Model, runtime: Runtime) -> Model:
    """A piece keeps the whole's ids, so a random op gets the same draws in both."""
    return Side(model, runtime, seeds={n: n + 1 for n in random_ops(model, runtime)}).seeded


def _fetches_by_piece(
    pieces: Sequence[Model], outputs: Sequence[str], runtime: Runtime
) -> list[list[str]]:
    """Leave out what only the outputs need that the whole could not give: it may fail or hang."""
    wanted, plan = set(outputs), []
    for piece in reversed(pieces):
        roots = [r for r in piece.root_rows if r.role == "fetch" and r.name in wanted]
        needed = fan_in(piece.graph, piece.graph.mask([root.id for root in roots]))
        feeds = (root for root in piece.root_rows if root.role == "feed")
        wanted.update(r.name for r in feeds if needed[r.id] or not runtime.feeds_any_tensor)
        plan.append(list({root.name: None for root in roots}))
    return plan[::-1]


def _run_saved(piece: Model, fetches: list[str], values: Outputs, runtime: Runtime) -> Outputs:
    """A piece that fails gives the reason in place of each output, and later ones hand it on."""
    feeds = names_of(piece, "feed")
    given = {name: values[name] for name in (*feeds, *optional_inputs(piece)) if name in values}
    for failure in (value for value in given.values() if isinstance(value, Failure)):
        return dict.fromkeys(fetches, failure)
    (folder := runtime.settings.folder / piece.name).mkdir()
    write(_seeded(piece, runtime), file := folder / (piece.name + piece.source.suffix))
    # A format that can be fed anywhere does not always store which tensors are its ends.
    saved = load(file, fetch=fetches, feed=feeds) if runtime.feeds_any_tensor else load(file)
    try:
        own = runtime.for_other(saved, replace(runtime.settings, folder=folder))
        return own.run(saved, [Call(given, fetches)])[0]
    except TimeLimitError:
        raise
    except RunError as error:
        return dict.fromkeys(fetches, Failure(f"{piece.name} does not run ({error})"))
