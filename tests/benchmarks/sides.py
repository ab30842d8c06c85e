"""The work that each side does. Every function runs in a fresh process and returns its figures.

Each first does its work once on a small graph, so that no side pays for lazy imports.
"""

import tracemalloc

import graphlab as gl
from tests.benchmarks.meter import Meter
from tests.benchmarks.tiling import SAMPLE

TRACE_STEPS = 20
# Cleanup alone settles after a few steps. With the what-ifs between, more steps change the graph.
_TWENTY_STEPS = (
    "prune_unreachable,debug_stripper,remove_unused_ops,noop_elimination,model_pruner,"
    "set_devices(device='/device:GPU:0', ops=['Const']),common_subgraph_elimination,"
    "dependency_optimizer(stages=['reduce']),dependency_optimizer(stages=['convert']),"
    "dependency_optimizer(stages=['bypass']),dependency_optimizer(stages=['group']),"
    "clear_devices,model_pruner,common_subgraph_elimination,dependency_optimizer,"
    "prune_unreachable,set_devices(device='/device:GPU:1', ops=['Mul']),dependency_optimizer,"
    "clear_devices,dependency_optimizer"
)


def graphlab_passes(path, pipeline, clock):
    """Load, run with decisions, and save."""
    _warm_up(pipeline, path)
    meter = Meter(clock)
    model, loading = meter.timed(gl.load, path)
    trace, running = meter.timed(gl.run, model, pipeline)
    _, saving = meter.timed(gl.save, trace.model, _output(path))
    peak = meter.peak_bytes()
    _, deciding = meter.timed(lambda: trace.decisions)
    return {
        "whole_seconds": loading + running + saving,
        "pass_seconds": running + deciding,
        "peak_bytes": peak,
        "nodes": int(model.graph.ops.sum()),
    }


def grappler_pass(path, optimizer, clock):
    """Parse, optimize, and serialize."""
    from tests import oracle

    def parsed(file):
        return oracle.v1.MetaGraphDef.FromString(file.read_bytes())

    oracle.grappler(parsed(gl.datasets.path(SAMPLE)), optimizer)
    meter = Meter(clock)
    graph, running = meter.timed(oracle.grappler, parsed(path), optimizer)
    _output(path).write_bytes(graph.SerializeToString())
    return {
        "whole_seconds": meter.seconds(),
        "pass_seconds": running,
        "peak_bytes": meter.peak_bytes(),
    }


def pass_allocations(path, pipeline, clock):
    """The most that a pass allocates at once. Resident memory would hide it behind loading's."""
    _warm_up(pipeline, path)
    model = gl.load(path)
    tracemalloc.start()
    gl.run(model, pipeline)
    return {"peak_bytes": tracemalloc.get_traced_memory()[1]}


def long_trace(path, clock):
    """The memory that a loaded model holds: alone, and with a trace and its figures."""
    _warm_up(_TWENTY_STEPS, path)
    meter = Meter(clock)
    model = gl.load(path)
    alone = meter.held_bytes()
    trace = gl.run(model, _TWENTY_STEPS)
    assert len(trace.steps) == TRACE_STEPS + 1
    return {"model_bytes": alone, "trace_bytes": meter.held_bytes()}


def _warm_up(pipeline, path):
    trace = gl.run(gl.datasets.load(SAMPLE), pipeline)
    assert len(trace.decisions) and len(trace.steps)
    gl.save(trace.model, _output(path))


def _output(path):
    return path.with_name("output.pb")
