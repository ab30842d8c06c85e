"""A run's outcome as a headline and as sentences. Names stand between backticks, as in Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import pandas as pd

from graphlab.core.devices import short_device
from graphlab.core.model import Model
from graphlab.core.roots import INFERRED
from graphlab.core.tables import records
from graphlab.core.traits import Trait
from graphlab.pipeline.trace import Trace
from graphlab.reporting.figures import Row, code, joined
from graphlab.reporting.performance import (
    estimated_gains,
    estimates,
    left_out,
    measured_gain,
    measurements,
    timing_remarks,
)
from graphlab.support.notes import Note
from graphlab.support.wording import byte_size, counted, percent

COMPARED = {"nodes": "node", "control_edges": "control edge", "transfers": "Send/Recv pair"}
_AS_TUNING_VERIFIES = {"runtime_optimizer": True, "options": {"runtime_optimizer": True}}


# What verification found for a run, in one word and in one sentence.


class Verdicts(NamedTuple):
    """The rows may end before the run does, if passes were applied after it was verified."""

    rows: Sequence[Row] | None
    statuses: Sequence[str]  # Of every step, from the input on.

    @classmethod
    def of(cls, trace: Trace, table: pd.DataFrame) -> Self:
        return cls(records(table), [step.status for step in trace])

    @classmethod
    def of_run(cls, run: Row) -> Self:
        return cls(run["verification"], [step["status"] for step in run["steps"]])

    @property
    def outputs(self) -> str:
        """Complete "outputs ...": differ, equal, not confirmed or not checked."""
        found = {row["verdict"] for row in self.rows or ()}
        if "different" in found:
            return "differ"
        if not found:
            return "not checked"
        return "equal" if found == {"equal"} and self.is_whole else "not confirmed"

    @property
    def sentence(self) -> Note:
        rows = self.rows or ()
        rest = "" if self.is_whole else f" What follows step {len(rows)} has not been verified."
        return Note(f"outputs_{self.outputs.replace(' ', '_')}", "{text}", text=_told(rows) + rest)

    @property
    def is_whole(self) -> bool:
        return "changed" not in self.statuses[len(self.rows or ()) + 1 :]


def with_tuning_verdicts(trace: Trace, table: pd.DataFrame | None) -> pd.DataFrame | None:
    """Continue the verdicts on a trace's first steps with those of a `tune` that began there."""
    rows = known = [] if table is None else records(table)
    for step in trace:
        result = {} if step.tuning is None else step.tuning.attrs
        if result.get("verification") and result["from_step"] == len(rows):
            *_, last = found = result["verification"]
            own = {"step": step.index, "pass": step.name, "changes": None, "share_run": None}
            rows = [*rows, *found, last | own]
    if rows is known:
        return table
    whole = pd.DataFrame(rows, dtype=object).astype({"step": "int64", "changes": "Int64"})
    whole.attrs |= _AS_TUNING_VERIFIES if table is None else table.attrs
    return whole


def named_step(row: Row) -> str:
    return f"step {row['step']} ({code(row['pass'])})"


def _told(verdicts: Sequence[Row]) -> str:
    for row in verdicts:
        if row["verdict"] == "different":
            where = f" in {code(row['tensor'])}" if row["tensor"] else ""
            size = f", by up to {row['max_error']:.3g}" if row["max_error"] else ""
            blame = f" The node responsible is {code(row['culprit'])}." if row["culprit"] else ""
            return f"Outputs differ after {named_step(row)}{where}{size}.{blame}"
    if not verdicts:
        return "No pass ran, so there were no outputs to compare."
    counts = Counter(row["verdict"].replace("_", " ") for row in verdicts)
    if set(counts) == {"equal"}:
        steps = "the step" if len(verdicts) == 1 else f"the {len(verdicts):,} steps"
        return (
            f"Outputs were equal after {steps}, on the inputs that were tried.{_untried(verdicts)}"
        )
    listed = joined([f"{count:,} {verdict}" for verdict, count in counts.items()])
    return f"Outputs were not confirmed. Of the steps: {listed}."


def _untried(verdicts: Sequence[Row]) -> str:
    """A step is `equal` only if each change that no input reached is otherwise accounted for."""
    measured = [row for row in verdicts if row.get("share_run") is not None]
    changes = sum(row["changes"] for row in measured)
    ran = sum(round(row["changes"] * row["share_run"]) for row in measured)
    if ran == changes:
        return ""
    rest = "The rest were checked on their own, or cannot affect the outputs."
    return f" Those reached {ran:,} of the {counted(changes, 'change')}. {rest}"


# The headline, and the findings.


def is_safe(run: Row) -> bool:
    return all(step["safe"] for step in run["steps"])


def differs(run: Row) -> bool:
    return outputs(run) == "differ"


def outputs(run: Row) -> str:
    return Verdicts.of_run(run).outputs


def tone(run: Row) -> str:
    """How far the result can be trusted, as a class of the page's style."""
    if differs(run):
        return "bad"
    if not is_safe(run) or outputs(run) == "not confirmed":
        return "doubtful"
    return "good" if outputs(run) == "equal" else "neutral"


def headline(run: Row) -> str:
    """Such as "1.41 times as fast, 41% fewer nodes, outputs equal"."""
    is_changed = any(step["status"] == "changed" for step in run["steps"])
    is_moot = outputs(run) == "not checked" and not is_changed
    clauses = [
        _gain(run) if is_changed else "nothing changed",
        "" if is_moot else f"outputs {outputs(run)}",
        "" if is_safe(run) else "unsafe options",
    ]
    text = ", ".join(filter(None, clauses))
    return "; ".join(filter(None, [text[0].upper() + text[1:], left_out(run)]))


def node_change(before: int, after: int) -> str:
    if before == after:
        return "the same number of nodes"
    if not before:
        return "more nodes"
    return f"{percent(abs(after - before), before)} {'fewer' if after < before else 'more'} nodes"


def _gain(run: Row) -> str:
    """A measured time leads. Beside it, only a fall in nodes is news."""
    before, after = run["steps"][0]["nodes"], run["steps"][-1]["nodes"]
    if speed := measured_gain(run):
        return f"{speed}, {node_change(before, after)}" if after < before else speed
    return ", ".join([node_change(before, after), *estimated_gains(run)])


def findings(run: Row, trace: Trace) -> list[str]:
    """The verdict, and then what anyone would ask. What only the author would comes last."""
    steps, verdicts, model = run["steps"], run["verification"], trace[0].model
    return [
        *([] if verdicts is None else [Verdicts.of_run(run).sentence]),
        *_risks(steps),
        *measurements(run),
        *_shrinkage(steps, run["ops"]),
        *_weights(steps, model, trace.model),
        *estimates(run),
        *_guessed_outputs(model),
        *_crossings(steps, run["traffic"]),
        *_control_edges(steps),
        *_causes(steps),
        *_obstacles(run["blockers"]),
        *timing_remarks(run),
    ]


def comparison(runs: Sequence[Row]) -> list[str]:
    """Say which of several pipelines did best, and which cannot be trusted. They count from 1."""
    if len(runs) < 2:
        return []
    rivals = [run for run in runs if not differs(run)]
    sentences = list(_recommendation(runs))
    if any(wrong := [differs(run) for run in runs]):
        sentences.append(f"{_pipelines(wrong, 'changes', 'change')} the outputs.")
    if any(unsafe := [not is_safe(run) for run in runs]):
        sentences.append(f"{_pipelines(unsafe, 'uses', 'use')} unsafe options.")
    for figure, noun in COMPARED.items():
        ends = [run["steps"][-1][figure] for run in rivals]
        if not ends or None in ends or (min(ends) == max(ends) and figure != "nodes"):
            continue
        if min(ends) == max(ends) and len(rivals) == len(runs):
            sentences.append(f"Every pipeline leaves {counted(ends[0], noun)}.")
        elif min(ends) != max(ends):
            chosen = [not differs(run) and run["steps"][-1][figure] == min(ends) for run in runs]
            among = "" if len(rivals) == len(runs) else " of those that are not wrong"
            sentences.append(
                f"{_pipelines(chosen, 'leaves', 'leave')} the fewest {noun}s{among}: "
                f"{min(ends):,}. The most is {max(ends):,}."
            )
    for speed in ("faster", "slower"):
        if any(chosen := [run["steps"][-1]["speed"] == speed and not differs(run) for run in runs]):
            sentences.append(f"{_pipelines(chosen, 'is', 'are')} {speed} than the input.")
    if all(run["steps"][-1]["speed"] == "same" for run in runs):
        sentences.append("None is measurably faster or slower than the input.")
    if len({run["steps"][0]["nodes"] for run in runs}) > 1:
        sentences.append(
            "They start from graphs of different sizes. “Before” is that of the first."
        )
    elif any(run["roots"] != runs[0]["roots"] for run in runs):
        sentences.append("They start from different roots, so they must keep different nodes.")
    return sentences


def _recommendation(runs: Sequence[Row]) -> Iterator[str]:
    """Of the pipelines with equal outputs, name the fastest, or else the one with fewest nodes."""

    def merit(run: Row) -> tuple[float, int]:
        last = run["steps"][-1]
        return last["latency_ratio"] if last["speed"] in ("faster", "slower") else 1, last["nodes"]

    if right := [run for run in runs if outputs(run) == "equal" and is_safe(run)]:
        best = min(right, key=merit)
        number = next(number for number, run in enumerate(runs, 1) if run is best)
        yield f"Pipeline {number} is the best whose outputs are equal: {_gain(best)}."


def _shrinkage(steps: Sequence[Row], ops: Sequence[Row]) -> Iterator[str]:
    before, after = steps[0]["nodes"], steps[-1]["nodes"]
    sentence = f"The graph {'still has' if len(steps) > 1 else 'has'} {counted(after, 'node')}."
    if after < before:
        share = percent(before - after, before)
        sentence = f"The graph shrank by {share}, from {before:,} to {counted(after, 'node')}."
    elif after > before:
        sentence = f"The graph grew from {before:,} to {counted(after, 'node')}."
    losses = Counter({row["op"]: row["before"] - row["after"] for row in ops})
    if +losses:
        sentence += f" The ops that lost most: {_leaders(losses)}."
    yield sentence


def _weights(steps: Sequence[Row], first: Model, last: Model) -> Iterator[str]:
    """The bytes alone would suggest that parameters went, so say what became of the variables."""
    sizes = [steps[end]["weight_bytes"] for end in (0, -1)]
    if None in sizes or abs(sizes[1] - sizes[0]) <= sizes[0] / 100:
        return
    sentence = f"Constants and weights went from {byte_size(sizes[0])} to {byte_size(sizes[1])}."
    before, after = (int(model.graph.has(Trait.VARIABLE).sum()) for model in (first, last))
    if before > after:
        sentence += f" Variables went from {before:,} to {after:,}."
    elif before:
        sentence += " No variable went: the change is in constants."
    elif sizes[1] > sizes[0] and any(step["pass"] == "fold_constants" for step in steps):
        sentence += " Values that every run used to compute are now stored."
    yield sentence


def _causes(steps: Sequence[Row]) -> Iterator[str]:
    removed: Counter[str] = Counter()
    for earlier, step in pairwise(steps):
        removed[step["pass"]] += earlier["nodes"] - step["nodes"]
    if steps[-1]["nodes"] < steps[0]["nodes"]:
        yield f"The steps that removed most nodes: {_leaders(removed)}."


def _obstacles(blockers: Sequence[Row]) -> Iterator[str]:
    for most in blockers[:1]:
        yield (
            f"The commonest reason why a node had to stay, for {most['nodes']:,} of them: "
            f"“{most['sentence']}” ({code(most['guard'])} in {code(most['pass'])})"
        )


def _guessed_outputs(model: Model) -> Iterator[str]:
    sources = model.roots["source"][model.roots["role"] == "fetch"]
    if len(sources) > 1 and (sources == INFERRED).all():
        yield (
            f"The file names no outputs, so all {len(sources):,} nodes that nothing consumes were "
            "kept as outputs. Name the outputs that you need, and more can go."
        )


def _control_edges(steps: Sequence[Row]) -> Iterator[str]:
    counts = [step["control_edges"] for step in steps]
    if not any(counts):
        return
    subject = "Control edges, which make one node wait for another,"
    sentence = f"{subject} went from {counts[0]:,} to {counts[-1]:,}"
    if counts[0] == counts[-1]:
        sentence = f"{subject} began and ended at {counts[0]:,}"
    rises = [(later - earlier, at) for at, (earlier, later) in enumerate(pairwise(counts), 1)]
    rise, at = max(rises, default=(0, 0))
    if rise <= 0:
        yield f"{sentence}, and rose at no step."
        return
    sentence += (
        f". They rose most at {named_step(steps[at])}, from {counts[at - 1]:,} to {counts[at]:,}"
    )
    if inherited := steps[at]["control_edges_inherited"]:
        sentence += f", where {inherited:,} new ones stand in for removed nodes"
    yield f"{sentence}."


def _crossings(steps: Sequence[Row], traffic: Sequence[Row]) -> Iterator[str]:
    first, last = steps[0], steps[-1]
    if not (first["transfers"] or last["transfers"]):
        return
    sentence = (
        f"One run makes {counted(last['transfers'], 'transfer')} between devices "
        f"({first['transfers']:,} before)."
    )
    if last["transfers"]:
        busiest = max(traffic, key=lambda row: row["transfers"])
        src, dst = (code(short_device(busiest[end])) for end in ("src_device", "dst_device"))
        sentence += f" Of these, {busiest['transfers']:,} go from {src} to {dst}."
        known = sum(row["bytes"] or 0 for row in traffic)
        unknown = sum(row["unknown_size"] for row in traffic)
        if not unknown:
            sentence += f" In all they carry {byte_size(known)}."
        elif known:
            sentence += (
                f" In all they carry {byte_size(known)}, not counting {unknown:,} of unknown size."
            )
        else:
            sentence += " Their size is unknown."
    yield sentence


def _risks(steps: Sequence[Row]) -> Iterator[str]:
    if unsafe := [step for step in steps if not step["safe"]]:
        more = f" and {len(unsafe) - 1:,} more" if len(unsafe) > 1 else ""
        where = named_step(unsafe[0]) + more
        yield f"Unsafe options were used in {where}: outputs may have changed."


def _pipelines(chosen: Sequence[bool], singular: str, plural: str) -> str:
    numbers = [str(number) for number, is_chosen in enumerate(chosen, 1) if is_chosen]
    if len(numbers) == 1:
        return f"Pipeline {numbers[0]} {singular}"
    return f"Pipelines {joined(numbers)} {plural}"


def _leaders(counts: Counter[str]) -> str:
    return joined([f"{code(name)} ({n:,})" for name, n in counts.most_common(3) if n > 0])
