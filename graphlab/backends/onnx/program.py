"""Timing an ONNX model. Only the constructor runs in the parent."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from graphlab.backends.onnx.runtime import OnnxRunner, with_interface
from graphlab.backends.onnx.session import as_feed, open_session, session_options
from graphlab.backends.running.base import Call, Runtime
from graphlab.backends.running.child import call
from graphlab.backends.running.program import (
    WARM_UP_RUNS,
    Engine,
    NoProfilerError,
    Plan,
    Program,
    Recording,
    Run,
    Span,
    TimedCall,
    profiled_runs,
    provider_name,
    whole_run_times,
)
from graphlab.core.model import Model
from graphlab.support.errors import UsageError, did_you_mean, listing

_NODE_ID = re.compile(r"#(\d+)#[^#]*$")
_KERNEL = "_kernel_time"
_ANSWER_SECONDS = 60


class OnnxProgram(Program):
    library = OnnxRunner.library
    reports_fusions = True

    def __init__(
        self, runtime: Runtime, model: Model, calls: Sequence[Call], engine: Engine, folder: Path
    ) -> None:
        from graphlab.backends.onnx.exchange import export_to_time
        from graphlab.backends.onnx.plans import input_nodes

        self.engine, self._calls, self._path = engine, calls, folder / "model.onnx"
        self.library = self.library._replace(sees_gpus=bool(engine.providers))
        timed = with_interface(model, calls)
        content, self._data_folder = export_to_time(timed, may_lend=not engine.times_loading)
        self._path.write_bytes(content)
        self._inputs = input_nodes(model.graph)

    @contextmanager
    def load(self) -> Iterator[Run]:
        yield self._runner(self._open(profiles=False))

    def record(self) -> list[Recording]:
        from graphlab.backends.onnx.plans import read_plan

        optimized = self._path.with_name("optimized.onnx")
        try:
            session, is_written = self._open(profiles=True, optimized=optimized), True
        except Exception:  # It cannot write what a provider compiled, or more than 2 GiB.
            session, is_written = self._open(profiles=True), False
        events = self._events(session)
        del session
        if is_written:
            files = self._path.read_bytes(), optimized.read_bytes()
            self.plan = read_plan(*files, _node_named, self._inputs)
            optimized.unlink()
            _name_as_planned(events, self.plan)
        if recordings := _recordings(events, len(self._calls))[WARM_UP_RUNS:]:
            return recordings
        raise NoProfilerError("The runs have more events than ONNX Runtime's profiler holds.")

    def _events(self, session: Any) -> list[dict[str, Any]]:
        run = self._runner(session)
        for _ in range(WARM_UP_RUNS):
            run()
        for _ in profiled_runs():
            run()
        path = Path(session.end_profiling())
        self.unprofiled_seconds = whole_run_times(self, run)
        return list(json.loads(path.read_bytes(), strict=False))

    def _runner(self, session: Any) -> Run:
        calls = [
            (list(call.fetches), {name: as_feed(value) for name, value in call.feeds.items()})
            for call in self._calls
        ]
        return lambda: [session.run(fetches, feeds) for fetches, feeds in calls]

    def _open(self, *, profiles: bool, optimized: Path | None = None) -> Any:
        level = "ORT_ENABLE_ALL" if self.engine.optimizes else "ORT_DISABLE_ALL"
        profile = self._path.with_name("profile") if profiles else None
        options = session_options(self._data_folder, level, optimized, profile)
        options.intra_op_num_threads = self.engine.threads
        # Threads that went on spinning after a run would slow the model whose turn is next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = list(self.engine.providers or ["CPUExecutionProvider"])
        session = open_session(self._path.read_bytes(), options, providers)
        for name in map(provider_name, providers):
            if name not in session.get_providers():
                raise RuntimeError(f"ONNX Runtime could not start {name}")
        return session


def checked_providers(providers: Any) -> Sequence[Any] | None:
    """Refuse a provider that this ONNX Runtime lacks. The CPU alone is the default, None."""
    listed = [providers] if isinstance(providers, str) else providers
    if not (isinstance(listed, list | tuple) and listed):
        raise UsageError(
            f"providers takes a list such as ['CPUExecutionProvider'], not {providers!r:.100}."
        )
    OnnxProgram.library.require("Choosing providers")
    available = call(OnnxProgram.library, _ANSWER_SECONDS, available_providers)
    for name in map(provider_name, listed):
        if name not in available:
            raise UsageError(
                f"This ONNX Runtime has no provider {name!r:.100}.{did_you_mean(name, available)} "
                f"It has: {listing(available)}."
            )
    return None if list(listed) == ["CPUExecutionProvider"] else tuple(listed)


def available_providers() -> list[str]:
    import onnxruntime

    return list(onnxruntime.get_available_providers())


def _node_named(name: str) -> int | None:
    found = _NODE_ID.search(name)
    return int(found[1]) if found else None


def _name_as_planned(events: Sequence[dict[str, Any]], plan: Plan) -> None:
    """The profiler calls a kernel without a name by an index, which the file does not have."""
    from graphlab.backends.onnx.plans import numbered

    planned = {kernel.name + _KERNEL for kernel in plan.kernels}
    unnamed = [e for e in events if e["name"].endswith(_KERNEL) and e["name"] not in planned]
    counts, names = Counter[str](), {}
    for name, op in {event["name"]: event["args"]["op_name"] for event in unnamed}.items():
        counts[op] += 1
        names[name] = numbered(op, counts[op]) + _KERNEL
    for event in unnamed:
        op = event["args"]["op_name"]
        if numbered(op, counts[op] + 1) + _KERNEL not in planned:  # Else some did not run.
            event["name"] = names[event["name"]]


def _recordings(events: Sequence[dict[str, Any]], calls_in_run: int) -> list[Recording]:
    """Events are listed as they end, so a call's kernels come before the call itself."""
    spans: list[Span] = []
    calls = []
    for event in events:
        name, start, seconds = event["name"], event["ts"] / 1e6, event["dur"] / 1e6
        if name.endswith(_KERNEL):
            node, facts = _node_named(name), event["args"]
            name = name.removesuffix(_KERNEL) if node is None else ""
            end = start + seconds
            spans.append(Span(node, facts["op_name"], start, end, name, facts["provider"]))
        elif name == "model_run":
            calls.append(TimedCall(start, start + seconds, spans))
            spans = []
    ends = range(calls_in_run, len(calls) + 1, calls_in_run)
    return [calls[end - calls_in_run : end] for end in ends]
