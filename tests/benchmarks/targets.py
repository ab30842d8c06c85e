"""graphlab beside its peers: one row for each piece of work and size."""

import resource
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import graphlab as gl
from tests.benchmarks import sides
from tests.benchmarks.meter import in_own_process
from tests.benchmarks.tiling import tiled, write_frozen

PRUNING = "prune_unreachable,model_pruner"
OPTIMIZER_OF = {
    PRUNING: "pruning",
    "dependency_optimizer": "dependency",
    "common_subgraph_elimination": "common_subgraph_elimination",
}
TARGETS_FROM_NODES = 90_000
MOST_GROWTH = 1.5  # Ten times the graph may cost fifteen times as much.
_ONE_PEER_RUN_FROM_NODES = 500_000  # Grappler then takes most of a minute.


@dataclass
class Bench:
    folder: Path
    sizes: list[int]
    source: Path | None = None
    clock: str = "wall"
    repeats: int = 3
    frozen_bytes: int = 10**9
    _nodes: dict = field(default_factory=dict)
    _runs: dict = field(default_factory=dict)

    def graph(self, size):
        path = self.folder / f"{size}.meta"
        if size not in self._nodes:
            path.write_bytes(tiled(size, self.source))
            self._nodes[size] = len(gl.load(path).nodes)
        return path

    def nodes(self, size):
        self.graph(size)
        return self._nodes[size]

    def measure(self, side, size, *arguments, repeats=None):
        """Return the least of each figure over a few processes."""
        runs = self._runs.setdefault((side, size, *arguments), [])
        while len(runs) < (repeats or self.repeats):
            runs.append(in_own_process(side, self.graph(size), *arguments, self.clock))
            print(side.__name__, size, *arguments, runs[-1], file=sys.stderr)
        return {name: min(run[name] for run in runs) for name in runs[0]}

    def against_grappler(self, work, pipeline, figure, target):
        for size in self.sizes:
            for count in range(1, self.repeats + 1):  # In turns, so a slow minute falls on both.
                ours = self.measure(sides.graphlab_passes, size, pipeline, repeats=count)
                peer_runs = 1 if size >= _ONE_PEER_RUN_FROM_NODES else count
                optimizer = OPTIMIZER_OF[pipeline]
                theirs = self.measure(sides.grappler_pass, size, optimizer, repeats=peer_runs)
            wanted = target if size >= TARGETS_FROM_NODES else None
            yield _row(work, self.nodes(size), figure, ours[figure], theirs[figure], least=wanted)


def pruning(bench):
    yield from bench.against_grappler("load, prune, save", PRUNING, "whole_seconds", 10)
    yield from bench.against_grappler("load, prune, save: memory", PRUNING, "peak_bytes", 3)
    yield from bench.against_grappler("prune a loaded model", PRUNING, "pass_seconds", 60)


def passes(bench):
    for name, target in (("dependency_optimizer", 8), ("common_subgraph_elimination", 5)):
        yield from bench.against_grappler(f"`{name}`", name, "pass_seconds", target)


def growth(bench):
    """Each size beside the one before it."""
    for name in list(OPTIMIZER_OF)[1:]:
        for side, figure, label in (
            (sides.graphlab_passes, "pass_seconds", "time"),
            (sides.pass_allocations, "peak_bytes", "memory"),
        ):
            for small, large in zip(bench.sizes, bench.sizes[1:], strict=False):
                before, after = (
                    bench.measure(side, size, name, repeats=1 if label == "memory" else None)[
                        figure
                    ]
                    for size in (small, large)
                )
                most = round(MOST_GROWTH * large / small)
                work = f"`{name}`: growth of {label}"
                yield _row(work, bench.nodes(large), figure, after, before, most=most)


def summary(bench):
    model, tools = gl.datasets.path("keras_classifier"), Path(sys.executable).parent
    runs = bench.repeats + 1  # The first compiles the modules.
    ours, theirs = (
        min(_process_seconds(command, bench.clock) for _ in range(runs))
        for command in (
            [tools / "graphlab", "summary", model],
            [tools / "saved_model_cli", "show", "--all", "--dir", model],
        )
    )
    nodes = int((gl.load(model).nodes["kind"] == "op").sum())
    yield _row("`graphlab summary`", nodes, "seconds", ours, theirs, least=4)


def trace(bench):
    for size in bench.sizes:
        figures = bench.measure(sides.long_trace, size, repeats=1)
        yield _row(
            f"{sides.TRACE_STEPS} steps in a trace: memory",
            bench.nodes(size),
            "bytes",
            figures["trace_bytes"],
            figures["model_bytes"],
            most=2 if size >= TARGETS_FROM_NODES else float("inf"),
        )


def frozen(bench):
    path = bench.folder / "frozen.pb"
    in_own_process(write_frozen, path, bench.frozen_bytes)
    figures = in_own_process(sides.graphlab_passes, path, "cleanup", bench.clock)
    work = "frozen graph, load, `cleanup`, save: memory"
    yield _row(work, figures["nodes"], "bytes", figures["peak_bytes"], path.stat().st_size, most=3)


ROWS = {rows.__name__: rows for rows in (pruning, passes, summary, trace, frozen, growth)}


def _process_seconds(command, clock):
    def now():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter() if clock == "wall" else children.ru_utime + children.ru_stime

    started = now()
    subprocess.run(command, check=True, capture_output=True)
    return now() - started


def _row(work, nodes, figure, ours, peer, *, least=None, most=None):
    """With `most`, the ratio is a cost: ours over the peer's. Otherwise it is a gain."""
    is_bytes = figure.endswith("bytes")
    if most is None:
        ratio = peer / ours
        result = f"{ratio:.1f}x {'less' if is_bytes else 'faster'}"
        target = f"{least}x: {_verdict(ratio >= least)}" if least else ""
    else:
        ratio = ours / peer
        result = f"{ratio:.1f}x as much"
        target = f"at most {most}x: {_verdict(ratio <= most)}" if most < float("inf") else ""
    ours, peer = (f"{n / 1e6:,.0f} MB" if is_bytes else f"{n:.3g} s" for n in (ours, peer))
    return {
        "Work": work,
        "Nodes": nodes,
        "graphlab": ours,
        "Peer": peer,
        "Ratio": result,
        "Target": target,
    }


def _verdict(is_met):
    return "met" if is_met else "**missed**"
