"""Sentences on what a run costs and how long it takes, from its figures."""

from collections.abc import Iterator, Mapping

from graphlab.reporting.figures import FLOPS, PEAK, Row, code, joined, time_change
from graphlab.support.errors import listing
from graphlab.support.wording import byte_size, counted, coverage, duration, percent, short_count

_WIDEST_SAME = 1.1  # An interval that reaches further cannot tell that the speed is the same.
_MOST_OPS = 3


def speed_words(row: Row) -> str:
    """Put a row of a benchmark in a few words."""
    if row["change"] is None:
        return "speed unknown"
    if row["change"] != "same":
        return f"{row['change']} ({time_change(row['ratio'])} time)"
    is_narrow = row["ratio_low"] >= 1 / _WIDEST_SAME and row["ratio_high"] <= _WIDEST_SAME
    return "the same speed" if is_narrow else "no clear change in speed"


def interval(row: Row) -> str:
    return f"{time_change(row['ratio_low'])} to {time_change(row['ratio_high'])}"


def gain(run: Row) -> str:
    """The measured change in time, or else the change in FLOPs and memory where all are known."""
    if run["benchmark"]:
        part = " in the part that ran" if left_out(run) else ""
        return speed_words(run["benchmark"]["rows"][-1]) + part
    tuning = run["tuning"]
    if tuning and tuning["change"] == "faster" and not tuning["from_step"]:
        later = run["steps"][tuning["to_step"] :]
        if all(step["status"] != "changed" for step in later):
            return speed_words(tuning)
    first, last = run["steps"][0], run["steps"][-1]
    clauses = []
    if FLOPS.compares(first, last) and first["flops"]:
        clauses.append(_relative(first["flops"], last["flops"], "fewer", "FLOPs"))
    peaks = first["peak_bytes"], last["peak_bytes"]
    if PEAK.compares(first, last) and peaks[0] and not _is_slight(*peaks):
        clauses.append(_relative(*peaks, "less", "estimated peak memory"))
    return ", ".join(clauses)


def left_out(run: Row) -> str:
    """Name the outputs that the measured times do not cover."""
    timings = filter(None, (run["benchmark"], run["profile"]))
    names = list(dict.fromkeys(name for timing in timings for name in timing["left_out"] or ()))
    return f"{listing([code(name, 60) for name in names], most=2)} did not run" if names else ""


def hot_spot(run: Row) -> str:
    """Such as "`MatMul` is 84% of the time"."""
    amounts, noun = run["costs"]["flops_by_op"], "FLOPs"
    if run["profile"] and run["profile"]["seconds_by_op"]:
        amounts, noun = run["profile"]["seconds_by_op"], "time"
    elif FLOPS.caveat(run["steps"][-1]):
        return ""
    if len(amounts) < 2:
        return ""
    op, share = next(iter(_shares(amounts)))
    return f"{op} is {share} of the {noun}"


def measurements(run: Row) -> Iterator[str]:
    if missing := left_out(run):
        yield f"{missing}, so the times are for the rest of the model alone."
    if run["benchmark"]:
        yield _latency(run["benchmark"])
    if run["tuning"]:
        yield run["tuning"]["summary"]
    if run["profile"]:
        yield _profile(run["profile"])


def estimates(run: Row) -> Iterator[str]:
    yield from _costs(run["steps"][-1], run["costs"])
    if run["schedule"]:
        yield _schedule(run["schedule"])


def _is_slight(before: int, after: int) -> bool:
    return abs(after - before) < before / 100


def _relative(before: int, after: int, less: str, noun: str) -> str:
    if before == after:
        return f"the same {noun}"
    if _is_slight(before, after):
        return f"about the same {noun}"
    return f"{percent(abs(after - before), before)} {less if after < before else 'more'} {noun}"


def _shares(amounts: Mapping[str, float]) -> list[tuple[str, str]]:
    whole, parts = sum(amounts.values()), 10**12
    leaders = list(amounts.items())[:_MOST_OPS]
    return [(code(op, 40), percent(round(n / whole * parts), parts)) for op, n in leaders]


def leaders(amounts: Mapping[str, float]) -> str:
    return joined([f"{op} ({share})" for op, share in _shares(amounts)])


def _latency(benchmark: Row) -> str:
    rows = benchmark["rows"]
    first, last = rows[0], rows[-1]
    for row, subject in ((last, "result"), (first, "input")):
        if row["seconds"] is None:
            return f"The {subject} could not be timed: {code(row['detail'] or '', 300)}"
    sentence = f"One run was measured at {duration(last['seconds'])}"
    if len(rows) == 1:
        return f"{sentence}."
    sentence += (
        f", and at {duration(first['seconds'])} before: {speed_words(last)}, with a 95% interval "
        f"of {interval(last)}."
    )
    if last["change"] != "same":
        since = next(row for row in rows if row["change"] == last["change"])
        sentence += f" The first {last['change']} step is {since['step']} ({code(since['name'])})."
    if last["detail"]:
        sentence += f" {code(last['detail'], 300)}"
    return sentence


def _profile(profile: Row) -> str:
    if not profile["seconds_by_op"]:
        return "The runtime gave no times by op."
    how = " with the runtime's optimizer off" if profile["runtime_optimizer"] is False else ""
    return f"In a profile of the result{how}, most time is in {leaders(profile['seconds_by_op'])}."


def _costs(step: Row, costs: Row) -> Iterator[str]:
    flops, peak, sentences = step["flops"], step["peak_bytes"], []
    if flops:
        sentence = f"By its shapes, one run of the result takes {short_count(flops)} FLOPs"
        if step["flops_share"] < 1:
            sentence += f" in the {coverage(step['flops_share'])} of computing nodes that are known"
        if step["counted_once"]:
            sentence += ", with branches and loops taken once"
        sentences.append(f"{sentence}, most in {leaders(costs['flops_by_op'])}.")
    if peak:
        known = f"The {coverage(step['peak_share'])} of activations with a known size"
        subject = "Activations" if step["peak_share"] == 1 else known
        sentences.append(f"{subject} peak at an estimated {byte_size(peak)}.")
    if sentences:
        yield " ".join(sentences)


def _schedule(schedule: Row) -> str:
    unknown = schedule["basis"]["unknown"]
    sentence = (
        f"A simulation on an assumed machine estimates one run at {'no less than ' * bool(unknown)}"
        f"{duration(schedule['seconds'])} "
        f"on {counted(schedule['devices'], 'device')}"
    )
    if schedule["seconds_before"] is not None:
        sentence += f" ({duration(schedule['seconds_before'])} before)"
    if unknown:
        sentence += f". That leaves out {counted(unknown, 'node')} whose time is unknown"
    return f"{sentence}."
