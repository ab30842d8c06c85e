"""Do profiles add up, and does a benchmark tell 20% more work from noise?

    GRAPHLAB_CORPUS=... python -m tests.benchmarks.timing [profiles] [on_nodes] [verdicts]

A profile's sum must be within 25% of its run's own time, on each public model that takes over 1 ms
as deployed. On the models of the tuning benchmark it must reach 95% of a run without the profiler.
Of 20 benchmarks at the default settings, a model must be `same` as itself in 19, and one with 20%
more work `slower` in 18. The tries go round the formats. Exits with 1 on a miss.
"""

import sys
import warnings

import graphlab as gl
from tests import corpus
from tests.benchmarks import tuning
from tests.benchmarks.__main__ import markdown
from tests.measuring.timed_models import FORMATS, chain

TRIES = 20
FOLDERS = ("onnx", "tflite", "graphdef", "savedmodel", "metagraph", "events")


def row(check, figure, is_met):
    return {"check": check, "figure": figure, "target": "met" if is_met else "missed"}


def profiles():
    for entry in (parameter.values[0] for parameter in corpus.entries(*FOLDERS)):
        try:
            with warnings.catch_warnings(action="ignore"):
                model = gl.load(entry["path"])
                table = gl.profile(model, timeout=20)
        except gl.GraphlabError:
            continue  # It does not run on made-up inputs.
        own = table.attrs["seconds"]
        if own <= 1e-3:
            continue
        deployed = gl.benchmark(model, seconds=0.05, progress=False)["seconds"][0]
        check = f"{entry['file']}, {own * 1e3:.3g} ms profiled, {deployed * 1e3:.3g} ms deployed"
        share = table["seconds"].sum() / own
        found = row(check, f"{share:.0%}", abs(share - 1) <= 0.25)
        yield found if deployed > 1e-3 else found | {"target": "under 1 ms"}


def on_nodes():
    for path in tuning.paths():
        model, values = gl.load(path), tuning.values_for(path)
        table = gl.profile(model, values)
        deployed = gl.benchmark(model, values, seconds=0.5, progress=False)["seconds"][0]
        share, apart = (table["seconds"].sum() / run for run in (table.attrs["seconds"], deployed))
        figure = f"{share:.0%} of its own run, {apart:.0%} of a benchmark's"
        yield row(path.stem, figure, share >= 0.95)


def verdicts():
    trials = [
        {"model": model, "itself": model, "more": chain(format_, 12, size=256)}
        for format_ in FORMATS
        for model in [chain(format_, 10, size=256)]
    ]
    tables = [
        gl.benchmark(trials[number % len(trials)], progress=False).set_index("name")
        for number in range(TRIES)
    ]
    for name, check, verdict, least in (
        ("itself", "A model against itself", "same", 19),
        ("more", "20% more work", "slower", 18),
    ):
        count = sum(table["change"][name] == verdict for table in tables)
        ratios = [table["ratio"][name] for table in tables]
        figure = f"{verdict} in {count} of {TRIES}, ratios {min(ratios):.3f} to {max(ratios):.3f}"
        yield row(check, figure, count >= least)


PARTS = {"profiles": profiles, "on_nodes": on_nodes, "verdicts": verdicts}


def rows(parts=PARTS):
    return [found for part in parts for found in PARTS[part]()]


if __name__ == "__main__":
    results = rows(sys.argv[1:] or PARTS)
    print(markdown(results))
    sys.exit(any(found["target"] == "missed" for found in results))
