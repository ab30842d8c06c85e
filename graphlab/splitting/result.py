"""`Split`: the pieces of a model, with what each costs and what passes between them."""

import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, overload

import numpy as np
import pandas as pd

from graphlab.backends.loading import write
from graphlab.core.columns import NONE, TEXT, Ids, int32
from graphlab.core.devices import short_device
from graphlab.core.model import Model
from graphlab.core.tables import SentenceTable, records
from graphlab.core.traits import Trait
from graphlab.costing.run import unnamed_fetches
from graphlab.placement.schedule import too_little_is_known
from graphlab.placement.times import BASES, Times
from graphlab.splitting.building import PieceBuilder
from graphlab.splitting.checking import names_of, run_in_turn
from graphlab.support.errors import FormatError
from graphlab.support.files import staged_together, user_path
from graphlab.support.notes import Note, join_notes
from graphlab.support.progress import showing
from graphlab.support.terminal import printable_lines
from graphlab.support.wording import byte_size, counted, duration
from graphlab.workloads.machine import Hardware, Machine
from graphlab.workloads.workload import Values

_NOTABLE_EXCESS = 1.1  # Of a block's time over an even share.
_VERDICT = {"verdict": TEXT, "tensor": TEXT, "max_error": "Float64", "detail": object}


class Split(Sequence[Model]):
    """The pieces of a model, in order. Each reads inputs of the whole and outputs of earlier ones.

    Its times are for devices that each work on another input, while the links carry tensors.
    """

    __all__ = (
        "crossings",
        "latency",
        "machine",
        "notes",
        "piece_of",
        "save",
        "speedup",
        "table",
        "throughput",
        "verify",
        "whole",
    )

    def __init__(
        self,
        builder: PieceBuilder,
        times: Times,
        machine: Machine,
        hardware: Hardware,
        devices: Ids,
    ) -> None:
        """`devices` has each piece's place in the hardware."""
        self.whole, self.machine = builder.model, machine
        self._blocks, self._piece, self._times = builder.blocks, builder.piece, times
        self._hardware, self._devices, self._contents = hardware, devices, builder.contents()
        self._assumed = builder.assumed
        self._verdict: dict[str, Any] | None = None  # The last one.
        stem = Path(self.whole.name.removesuffix(".gz")).stem or "model"
        self._models = [
            builder.build(contents, f"{stem}-{number}-of-{builder.count}")
            for number, contents in enumerate(self._contents)
        ]

    @overload
    def __getitem__(self, index: int) -> Model: ...
    @overload
    def __getitem__(self, index: slice) -> list[Model]: ...
    def __getitem__(self, index: int | slice) -> Model | list[Model]:
        return self._models[index]

    def __len__(self) -> int:
        return len(self._models)

    @property
    def table(self) -> pd.DataFrame:
        """One row a piece. `memory_bytes` counts weights, inputs, outputs and activations."""
        blocks, graph, modules = self._blocks, self.whole.graph, self.whole.provenance.module
        received, rows = self.crossings.groupby("to")["bytes"], []
        for number, (piece, contents) in enumerate(zip(self, self._contents, strict=True)):
            own = np.flatnonzero(self._piece == number)
            working = own[(self._times.work.seconds[own] > 0) & ~blocks.is_measure[own]]
            order = own[np.argsort(blocks.rank[own])]
            order = order[np.isin(order, working)] if len(working) else order
            memory = blocks.held_bytes[contents.nodes].sum()
            memory += blocks.live_bytes[blocks.of_node[own]].max()
            sizes = received.get_group(number) if contents.received else pd.Series([0])
            is_known = not (self._is_unknown & contents.nodes).any()
            rows.append(
                {
                    "device": short_device(self._hardware.names[self._devices[number]]),
                    "starts_at": next(filter(None, modules.take(order).to_pylist()), None)
                    or graph.name_of(order[0]),
                    "nodes": int(piece.graph.ops.sum()),
                    "seconds": self._seconds[number] if is_known or self._is_timed else None,
                    "weight_bytes": int(blocks.held_bytes[contents.nodes & blocks.is_weight].sum()),
                    "memory_bytes": int(memory) if is_known or self._is_timed else None,
                    "inputs": len(names_of(piece, "feed")),
                    "outputs": len(names_of(piece, "fetch")),
                    "received_bytes": sizes.sum(skipna=False),
                }
            )
        table = pd.DataFrame(rows, dtype=object).rename_axis("piece")
        kinds = {"device": TEXT, "starts_at": TEXT, "seconds": "Float64"}
        return table.astype({column: kinds.get(str(column), "Int64") for column in table})

    @cached_property
    def crossings(self) -> pd.DataFrame:
        """One row for each tensor and each later piece that reads it."""
        graph, source, run = self.whole.graph, self.whole.source, self._blocks.run
        found = [(t, to) for to, contents in enumerate(self._contents) for t in contents.received]
        nodes, ports, to = int32([(*tensor, to) for tensor, to in found]).reshape(-1, 3).T
        types, index = run.value_types(nodes, ports)
        return pd.DataFrame(
            {
                "name": pd.array([source.tensor_name(graph, tensor) for tensor, _ in found], TEXT),
                "type": pd.array([str(types[at].for_people()) for at in index], TEXT),
                "from": self._piece[nodes],
                "to": to.astype(np.int64),
                "bytes": pd.array([types[at].bytes for at in index], "Int64"),
            }
        )

    @property
    def piece_of(self) -> "pd.Series[int]":
        """By the id of a node in the whole's main graph: the first piece that has it."""
        piece = np.full(self.whole.graph.size, NONE)
        for number in reversed(range(len(self))):
            piece[self._contents[number].nodes] = number
        ids = np.flatnonzero(piece != NONE)
        return pd.Series(piece[ids], pd.Index(ids, name="id"), name="piece")

    @property
    def latency(self) -> float | None:
        """The seconds that one input takes through all pieces and links, or None if unknown."""
        links = self._links.items()
        sending = sum(seconds + self._hardware.latency[ends] for ends, seconds in links)
        return float(self._seconds.sum() + sending) if self._is_timed else None

    @property
    def throughput(self) -> float | None:
        """Inputs a second, which the busiest device or link decides, or None if unknown."""
        slowest = max([*np.bincount(self._devices, self._seconds), *self._links.values()])
        return 1 / float(slowest) if self._is_timed and slowest else None

    @property
    def speedup(self) -> float | None:
        """The throughput over that of the whole on the machine's first device."""
        whole = self._times.work.on(self._hardware, 0)[self._blocks.nodes].sum()
        return self.throughput and float(self.throughput * whole)

    @property
    def headline(self) -> str:
        sizes = self.crossings["bytes"]
        text = f"{counted(len(self), 'piece')}, with {counted(len(sizes), 'crossing')}"
        text += "." if sizes.isna().any() else f" of {byte_size(int(sizes.sum()))} in all."
        if self.latency is None or self.throughput is None:
            return f"{text} Their time is unknown."
        rate = f"{self.throughput:,.0f}" if self.throughput >= 100 else f"{self.throughput:.3g}"
        return (
            f"{text} Estimated: {duration(self.latency)} for one input, and {rate} inputs a "
            f"second, {self.speedup:.2f} times as many as the whole."
        )

    @property
    def notes(self) -> list[str]:
        """What bounds the result, and what its figures rest on."""
        blocks, run, graph = self._blocks, self._blocks.run, self.whole.graph
        notes = self._what_bounds_it()
        if unknown := int(self._is_unknown.sum()):
            text = "The time or size of {nodes} is unknown, so pieces may need more. Give"
            text += " {option:shapes}, or a profile as {option:seconds}."
            notes.append(Note("unknown_times", text, nodes=counted(unknown, "node")))
        if (self.table["memory_bytes"] > self._hardware.memory[self._devices]).any():
            notes.append(Note("over_memory", "A piece needs more memory than its device has."))
        for caches in [*self._assumed.items()][:1]:
            text = "Caches must be equally long, as the file says: {own!r} stands in for {other!r}."
            other, own = (graph.label(cache.node) for cache in caches)
            notes.append(Note("equal_caches", text, own=own, other=other))
        counts = np.bincount(self._times.basis[blocks.nodes & graph.ops], minlength=len(BASES))
        bases = [f"{count:,} {basis}" for basis, count in zip(BASES, counts, strict=True) if count]
        text = "It is for {sizes}. Times of nodes: {bases}."
        notes.append(Note("workload", text, sizes=run.workload.describe(), bases=", ".join(bases)))
        if assumed := " ".join(self.machine.assumptions):
            notes.append(Note("assumed_machine", "Assumed: {figures}", figures=assumed))
        return notes + unnamed_fetches(self.whole)

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write every piece into a folder, or none, and return their paths."""
        paths, needs = self.write(user_path(folder))
        if needs:
            warnings.warn(needs, stacklevel=2)
        return paths

    @showing("verify")
    def verify(
        self,
        inputs: Values | None = None,
        *,
        seed: int = 0,
        tolerance: float = 1e-4,
        timeout: float = 60,
        allow_side_effects: bool = False,
    ) -> pd.DataFrame:
        """Save the pieces, run them in turn, and compare with the whole. It gives one row."""
        workload = replace(
            self._blocks.run.workload,
            seed=seed,
            timeout=timeout,
            allow_side_effects=allow_side_effects,
        )
        if inputs is not None:
            workload = replace(workload, inputs=inputs)
        verdict = run_in_turn(self.whole, self, workload, tolerance)
        self._verdict = {column: getattr(verdict, column) for column in _VERDICT}
        return SentenceTable([self._verdict], dtype=object).astype(_VERDICT)

    @property
    def file_names(self) -> list[str]:
        return [piece.name + piece.source.suffix for piece in self]

    @showing("save")
    def write(self, folder: Path) -> tuple[list[Path], str]:
        """Also return what the files need in order to run.

        Only writing shows which have data files beside them, so all are drafted first.
        """
        names, is_new = self.file_names, not folder.exists()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".graphlab-", dir=folder) as scratch:
                needs = [write(p, Path(scratch, n))[1] for p, n in zip(self, names, strict=True)]
                made = sorted(Path(scratch).iterdir())
                with staged_together(*(folder / file.name for file in made)) as drafts:
                    for file, draft in zip(made, drafts, strict=True):
                        file.replace(draft)
        except OSError as error:
            raise FormatError(f"Cannot write {folder}: {error.strerror or error}.") from error
        finally:
            if is_new:
                with suppress(OSError):
                    folder.rmdir()  # Only if nothing was written.
        return [folder / name for name in names], join_notes(*needs).replace(scratch, str(folder))

    def figures(self) -> dict[str, Any]:
        """Return all that it says as plain values."""
        return {
            "headline": self.headline,
            **{name: getattr(self, name) for name in ("latency", "throughput", "speedup", "notes")},
            "pieces": records(self.table.reset_index()),
            "crossings": records(self.crossings),
            "verification": self._verdict,
        }

    def __repr__(self) -> str:
        return printable_lines([self.headline, *self.readable_table().to_string().splitlines()])

    def _repr_html_(self) -> str:
        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        body = f"<p>{escape(self.headline)}</p>{self.readable_table().to_html()}<ul>{notes}</ul>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    def readable_table(self) -> pd.DataFrame:
        table = self.table
        columns: dict[str, tuple[str, Callable[[Any], str]]] = {
            "seconds": ("time", duration),
            "weight_bytes": ("weights", byte_size),
            "memory_bytes": ("memory", byte_size),
            "received_bytes": ("received", byte_size),
        }
        shown = table[["device", "starts_at", "nodes"]].rename(columns={"starts_at": "starts at"})
        for column, (title, spell) in columns.items():
            shown[title] = ["unknown" if pd.isna(n) else spell(n) for n in table[column]]
        return shown

    @cached_property
    def _seconds(self) -> np.ndarray:
        pairs = zip(self._devices, self._contents, strict=True)
        return np.array([self._times.work.on(self._hardware, d)[c.nodes].sum() for d, c in pairs])

    @cached_property
    def _links(self) -> dict[tuple[int, int], float]:
        """By sending and receiving device: the seconds for which one input keeps the link busy."""
        seconds: dict[tuple[int, int], float] = {}
        for src, dst, size in self.crossings[["from", "to", "bytes"]].fillna(0).to_numpy(np.int64):
            if (ends := (self._devices[src], self._devices[dst]))[0] != ends[1]:
                seconds[ends] = seconds.get(ends, 0) + size / self._hardware.bandwidth[ends]
        return seconds

    @cached_property
    def _is_unknown(self) -> np.ndarray:
        return np.asarray(self._blocks.nodes & (self._times.basis == BASES.index("unknown")))

    @cached_property
    def _is_timed(self) -> bool:
        return too_little_is_known(self._blocks.run, self._times) is None

    def _what_bounds_it(self) -> list[str]:
        blocks, graph = self._blocks, self.whole.graph
        nodes = np.flatnonzero(blocks.is_placed)
        seconds = self._times.work.on(self._hardware, 0)[nodes]
        by_block = np.bincount(blocks.of_node[nodes], seconds)
        share = by_block.max() / (seconds.sum() or 1)
        if not (self._is_timed and blocks.repeats_ops) or share * len(self) < _NOTABLE_EXCESS:
            return []
        is_inside = blocks.of_node[nodes] == by_block.argmax()
        members, slowest = nodes[is_inside], nodes[is_inside][seconds[is_inside].argmax()]
        code, text = "held_by_one_node", "{share:.0%} of the time is in {node!r}"
        if (blocks.is_state | graph.has(Trait.STATEFUL))[members].any():
            code, text = "held_by_state", f"{text} and the nodes that state ties to it"
        elif graph.ops[members].sum() > 1:
            code, text = "held_together", f"{text} and the nodes that must stay with it"
        text += ", which no cut can part."
        return [Note(code, text, share=float(share), node=graph.label(slowest))]
