"""The costs of one run as a few figures, each with the share that it covers."""

from typing import NamedTuple, Self

import pandas as pd

from graphlab.support.wording import byte_size, counted


class Totals(NamedTuple):
    """None is unknown. With a share below 1, a figure sums only what is known."""

    flops: int | None
    flops_share: float  # Of the nodes that compute, or may do so.
    counted_once: int  # Such nodes in branches and loops, of which the data decides the calls.
    parameters: int | None
    parameters_share: float  # Of the nodes that have any.
    peak_bytes: int | None
    peak_share: float  # Of the activations.
    peak_node: int | None
    peak_tensors: dict[str, int]  # Bytes by name, largest first.
    notes: list[str]

    @classmethod
    def of(cls, costs: pd.DataFrame) -> Self:
        return cls(*(costs.attrs[name] for name in cls._fields))

    def texts(self) -> dict[str, str]:
        """Return the three figures by their labels, as people read them."""
        flops = _covering(self.flops, short_count(self.flops), self.flops_share, "computing nodes")
        if self.counted_once and self.flops is not None:
            flops += f", with {counted(self.counted_once, 'node')} in branches or loops taken once"
        parameters, peak = short_count(self.parameters), byte_size(self.peak_bytes)
        return {
            "FLOPs": flops,
            "parameters": _covering(self.parameters, parameters, self.parameters_share, "layers"),
            "peak memory": _covering(self.peak_bytes, peak, self.peak_share, "activations"),
        }


def short_count(count: float | None) -> str:
    if count is None:
        return "unknown"
    for unit, scale in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= scale:
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f}"


def coverage(share: float) -> str:
    """Give a share that is neither none nor all."""
    return f"{min(max(share, 0.01), 0.99):.0%}"


def _covering(value: int | None, text: str, share: float, things: str) -> str:
    if value is None or share == 1:
        return text
    return f"{text} in the {coverage(share)} of {things} that are known"
