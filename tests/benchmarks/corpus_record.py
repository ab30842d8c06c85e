"""Record the decisions, costs and saved bytes of the corpus, or compare with an earlier record.

python -m tests.benchmarks.corpus_record NEW.json [EARLIER.json]

A change that should only move code must list nothing.
"""

import csv
import hashlib
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import graphlab as gl

PIPELINES = ("cleanup", "inference,simplify")


def digest(*parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]


def facts(path):
    model = gl.load(path)
    costs = gl.costs(model)
    found = {name: int(costs[name].sum()) for name in ("flops", "parameters")}
    for pipeline in PIPELINES:
        try:
            trace = gl.run(model, pipeline)
        except gl.UsageError:  # A graph that only trains has nothing for inference.
            found[f"{pipeline}: nodes"] = None
            continue
        decisions = trace.decisions[["pass", "name", "action", "reason"]]
        found[f"{pipeline}: nodes"] = int((trace.model.nodes["kind"] == "op").sum())
        found[f"{pipeline}: decisions"] = digest(decisions.to_csv().encode())
        with tempfile.TemporaryDirectory() as folder:
            gl.save(trace.model, Path(folder, "model" if path.is_dir() else "model.bin"))
            files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
            found[f"{pipeline}: bytes"] = digest(*map(Path.read_bytes, files))
    return found


def main(target, earlier=None):
    warnings.simplefilter("ignore")
    corpus, record = Path(os.environ["GRAPHLAB_CORPUS"]), {}
    before = json.loads(Path(earlier).read_text()) if earlier else {}
    with (corpus / "manifest.tsv").open() as manifest:
        names = [row["file"] for row in csv.DictReader(manifest, delimiter="\t")]
    for name in names:
        record[name] = facts(corpus / name)
        for key in {**before.get(name, {}), **record[name]} if earlier else ():
            if (old := before.get(name, {}).get(key)) != (new := record[name].get(key)):
                print(f"{name}: {key}: {old} -> {new}", flush=True)
    Path(target).write_text(json.dumps(record, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
